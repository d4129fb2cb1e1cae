//! Traces in the Standard Workload Format. Each job behaves as one of `offerd run` does, and its user is the person
//! who submits it. It is one task, or a gang if it is wider than an agent.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::time::Duration;

use offerd_model::{Invalid, Preemption, RoleChange, RoleName, RolePolicy, limits};
use offerd_resources::{Kind, Resources, UNIT};

use crate::Work;
use crate::experiment::{Experiment, Step};
use crate::scenario::check_agents;

const FIELDS: usize = 18;
/// The longest line that is read. A file that is not a trace may have no line ends at all.
const LINE_BYTES: u64 = 64 << 10;

/// The cluster on which to replay a trace.
#[derive(Debug, Clone)]
pub struct Replay {
    /// The number of agents.
    pub agents: u64,
    /// What each has.
    pub resources: Resources,
    /// What the roles are.
    pub roles_from: RolesFrom,
    /// How the jobs give way.
    pub preemption: Preemption,
    /// The policy.
    pub roles: BTreeMap<RoleName, RolePolicy>,
    /// See [`Experiment::seed`].
    pub seed: u64,
}

/// The field of a trace that gives a job's role.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RolesFrom {
    /// User N is the role `user-N`.
    User,
    /// Group N is the role `group-N`.
    #[default]
    Group,
}

impl RolesFrom {
    fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Group => "group",
        }
    }
}

/// One line of a trace. A field that the trace does not know is `None`.
struct Line {
    submitted: Option<Duration>,
    runs_for: Option<Duration>,
    processors: Option<u64>,
    timeout: Option<Duration>,
    user: Option<u64>,
    group: Option<u64>,
}

/// A job as it is replayed.
#[derive(Debug, Clone)]
pub(crate) struct TraceJob {
    pub(crate) submitted: Duration,
    /// It is no more than the timeout.
    pub(crate) runs_for: Duration,
    pub(crate) timeout: Option<Duration>,
    pub(crate) tasks: u64,
    /// The thousandths of a cpu that each task takes.
    pub(crate) cpus_each: u64,
    pub(crate) role: RoleName,
    user: Option<u64>,
    preemption: Preemption,
}

impl TraceJob {
    /// The jobs whose user is not known count as one person's.
    pub(crate) fn person(&self) -> String {
        self.user.map_or("unknown".into(), |user| format!("user-{user}"))
    }

    pub(crate) fn work(&self) -> Work {
        let mut work = Work::new([(Kind::CPUS, self.cpus_each)].into_iter().collect());
        work.placement.gang = (self.tasks > 1).then_some(self.tasks as u32);
        let &Self { tasks, runs_for, timeout, preemption, .. } = self;
        Work { tasks: Some(tasks), duration: Some(runs_for), timeout, preemption, ..work }
    }
}

impl Replay {
    /// Checks the cluster, before any trace is read.
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.resources.get(&Kind::CPUS) < UNIT {
            return Err(Invalid::new(
                "a job of a trace takes whole cpus: give each agent some, as cpus=8",
            ));
        }
        check_agents(self.agents, &self.resources)
    }
}

/// Reads a trace. Its first job is submitted at time zero.
pub fn parse_swf(mut trace: impl BufRead, replay: &Replay) -> Result<Experiment, Invalid> {
    replay.validate()?;
    let widest = replay.resources.get(&Kind::CPUS) / UNIT;
    let most = widest * replay.agents.min(limits::GANG.into());
    let (mut jobs, mut line) = (Vec::new(), Vec::new());
    let (mut unknown, mut too_wide, mut cut_short) = (0, 0, 0);
    for number in 1_u64.. {
        let at_line =
            |problem: &dyn std::fmt::Display| Invalid::new(format!("line {number}: {problem}"));
        line.clear();
        match trace
            .by_ref()
            .take(LINE_BYTES)
            .read_until(b'\n', &mut line)
            .map_err(|error| at_line(&error))? as u64
        {
            0 => break,
            LINE_BYTES => {
                return Err(at_line(
                    &"it is over 64 KiB long: name a trace in the Standard Workload Format",
                ));
            }
            _ => {}
        }
        match parse_job(&String::from_utf8_lossy(&line)).map_err(|error| at_line(&error))? {
            None => {}
            Some(Line { processors: Some(width), .. }) if width > most => too_wide += 1,
            Some(Line {
                submitted: Some(submitted),
                runs_for: Some(length),
                processors: Some(width),
                timeout,
                user,
                group,
            }) => {
                let number = if replay.roles_from == RolesFrom::User { user } else { group };
                let role =
                    number.map(|number| format!("{}-{number}", replay.roles_from.word()).parse());
                let (runs_for, tasks) =
                    (timeout.map_or(length, |timeout| timeout.min(length)), width.div_ceil(widest));
                cut_short += u64::from(runs_for < length);
                jobs.push(TraceJob {
                    submitted,
                    runs_for,
                    timeout,
                    tasks,
                    cpus_each: width * UNIT / tasks,
                    role: role.transpose()?.unwrap_or_default(),
                    user,
                    preemption: replay.preemption,
                });
            }
            Some(_) => unknown += 1,
        }
        if jobs.len() > crate::experiment::MAX_STEPS {
            break;
        }
    }
    let mut experiment = Experiment::new(replay.seed, None);
    let left_out = [
        (unknown, "with no known submit time, run time or processors".into()),
        (too_wide, format!("wider than the {most} cpus that one job can have")),
    ];
    let left_out = left_out
        .into_iter()
        .filter(|&(count, _): &(u64, String)| count > 0)
        .map(|(count, why)| format!("Jobs left out, {why}: {count}."));
    let Some(start) = jobs.iter().map(|job| job.submitted).min() else {
        return Err(Invalid::new(
            left_out.fold("it has no job to replay.".to_owned(), |text, note| text + " " + &note),
        ));
    };
    experiment.notes =
        [format!("Jobs replayed: {}.", jobs.len())].into_iter().chain(left_out).collect();
    if cut_short > 0 {
        experiment.notes.push(format!(
            "Jobs that end at their requested time, though they ran for longer: {cut_short}."
        ));
    }
    experiment.add(
        Duration::ZERO,
        Step::Agents(replay.agents, Box::new(replay.resources.clone().into())),
    )?;
    for (name, policy) in &replay.roles {
        experiment
            .add(Duration::ZERO, Step::Role(name.clone(), RoleChange::from(policy).into()))?;
    }
    for job in jobs {
        experiment.add_job(TraceJob { submitted: job.submitted - start, ..job })?;
    }
    let word = replay.roles_from.word();
    let idle = replay.roles.keys().filter(|&name| !experiment.roles.contains(name));
    let idle: Vec<_> = idle
        .map(|name| {
            format!("Role {name} has a policy and no job. The role of {word} N is {word}-N.")
        })
        .collect();
    experiment.notes.extend(idle);
    Ok(experiment.in_order())
}

/// `None` for a comment or a blank line.
fn parse_job(line: &str) -> Result<Option<Line>, Invalid> {
    let fields: Vec<_> = line
        .trim_start_matches('\u{feff}')
        .split(';')
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .collect();
    match fields.len() {
        0 => return Ok(None),
        FIELDS => {}
        count => {
            return Err(Invalid::new(format!(
                "a job has {FIELDS} fields split by spaces, and this has {count}"
            )));
        }
    }
    let field = |number: usize, what: &str, most: u64| match fields[number - 1].parse::<f64>() {
        Ok(-1.0) => Ok(None),
        Ok(value) if (0.0..=most as f64).contains(&value) => Ok(Some(value)),
        _ => Err(Invalid::text(
            fields[number - 1],
            format!("cannot be field {number}, {what}: use a number from 0 to {most}, or -1"),
        )),
    };
    let whole = |number, what| {
        Ok::<_, Invalid>(field(number, what, u32::MAX.into())?.map(|value| value.ceil() as u64))
    };
    let allocated = whole(5, "the processors")?.filter(|&count| count > 0);
    Ok(Some(Line {
        submitted: field(2, "the submit time", u32::MAX.into())?.map(Duration::from_secs_f64),
        runs_for: field(4, "the run time", limits::DURATION.as_secs() / 10)?
            .map(Duration::from_secs_f64),
        processors: allocated.or(whole(8, "the processors asked for")?.filter(|&count| count > 0)),
        timeout: field(9, "the requested time", u32::MAX.into())?
            .map(|seconds| Duration::from_secs_f64(seconds).min(limits::DURATION))
            .filter(|timeout| !timeout.is_zero()),
        user: whole(12, "the user")?,
        group: whole(13, "the group")?,
    }))
}
