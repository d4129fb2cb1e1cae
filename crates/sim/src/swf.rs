//! Traces in the Standard Workload Format. Each group is a role, and each job is one task.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::time::Duration;

use offerd_model::{Invalid, RoleChange, RoleName, RolePolicy, limits};
use offerd_resources::{Kind, Resources, UNIT};

use crate::Work;
use crate::experiment::{Experiment, Step};
use crate::scenario::{DEFAULT_ANSWER, check_agents};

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
    /// The policy. Group N is the role `group-N`.
    pub roles: BTreeMap<RoleName, RolePolicy>,
    /// See [`Experiment::seed`].
    pub seed: u64,
}

/// One line of a trace. A field that the trace does not know is `None`.
struct Job {
    submitted: Option<Duration>,
    runs_for: Option<Duration>,
    processors: Option<u64>,
    group: Option<u64>,
}

/// The framework of one group, and its work for each width of job.
#[derive(Default)]
struct Group {
    framework: usize,
    works: BTreeMap<u64, usize>,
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
    let (mut jobs, mut unknown, mut too_wide, mut line) = (Vec::new(), 0, 0, Vec::new());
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
            Some(Job { processors: Some(width), .. }) if width > widest => too_wide += 1,
            Some(Job {
                submitted: Some(at),
                runs_for: Some(duration),
                processors: Some(width),
                group,
            }) => jobs.push((at, duration, width, group)),
            Some(_) => unknown += 1,
        }
        if jobs.len() > crate::experiment::MAX_STEPS {
            break;
        }
    }
    let mut experiment = Experiment::new(replay.seed, None);
    let left_out = [
        (unknown, "with no known submit time, run time or processors".into()),
        (too_wide, format!("wider than an agent's {widest} cpus")),
    ];
    let left_out = left_out
        .into_iter()
        .filter(|&(count, _): &(u64, String)| count > 0)
        .map(|(count, why)| format!("Jobs left out, {why}: {count}."));
    let Some(start) = jobs.iter().map(|&(at, ..)| at).min() else {
        return Err(Invalid::new(
            left_out.fold("it has no job to replay.".to_owned(), |text, note| text + " " + &note),
        ));
    };
    experiment.notes =
        [format!("Jobs replayed: {}.", jobs.len())].into_iter().chain(left_out).collect();
    experiment.add(
        Duration::ZERO,
        Step::Agents(replay.agents, Box::new(replay.resources.clone().into())),
    )?;
    for (name, policy) in &replay.roles {
        experiment
            .add(Duration::ZERO, Step::Role(name.clone(), RoleChange::from(policy).into()))?;
    }
    let mut groups = BTreeMap::<_, Group>::new();
    for (at, duration, width, group) in jobs {
        let work = groups.entry(group).or_default().work(group, width, &mut experiment)?;
        experiment.add(at - start, Step::Submit { work, tasks: 1, duration: Some(duration) })?;
    }
    let idle = replay.roles.keys().filter(|&name| !experiment.roles.contains(name));
    let idle: Vec<_> = idle
        .map(|name| format!("Role {name} has a policy and no job. The role of group N is group-N."))
        .collect();
    experiment.notes.extend(idle);
    Ok(experiment.in_order())
}

impl Group {
    fn work(
        &mut self,
        group: Option<u64>,
        width: u64,
        experiment: &mut Experiment,
    ) -> Result<usize, Invalid> {
        if let Some(&work) = self.works.get(&width) {
            return Ok(work);
        }
        if self.works.len().is_multiple_of(limits::DEMANDS) {
            let role =
                group.map_or(Ok(RoleName::default()), |group| format!("group-{group}").parse())?;
            self.framework = experiment.add_framework(Duration::ZERO, &role, DEFAULT_ANSWER)?;
        }
        let shape = [(Kind::CPUS, width * UNIT)].into_iter().collect();
        let work = experiment.add_work(
            Duration::ZERO,
            self.framework,
            Work { tasks: Some(0), ..Work::new(shape) },
        )?;
        self.works.insert(width, work);
        Ok(work)
    }
}

/// `None` for a comment or a blank line.
fn parse_job(line: &str) -> Result<Option<Job>, Invalid> {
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
    Ok(Some(Job {
        submitted: field(2, "the submit time", u32::MAX.into())?.map(Duration::from_secs_f64),
        runs_for: field(4, "the run time", limits::DURATION.as_secs() / 10)?
            .map(Duration::from_secs_f64),
        processors: allocated.or(whole(8, "the processors asked for")?.filter(|&count| count > 0)),
        group: whole(13, "the group")?,
    }))
}
