//! What a simulation found. These types serialize to the JSON of `offerd sim`.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_cluster::Baseline;
use offerd_model::{RoleName, format_duration};
use offerd_resources::Kind;
use serde::Serialize;

use crate::World;
use crate::meter::{Slowdowns, WaitTimes};
use crate::timeline::Timeline;

/// How many stretches of time [`Run::overview`] has.
const OVERVIEW: usize = 10;

/// One experiment, under each policy.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Report {
    /// The seed that repeats it.
    pub seed: u64,
    /// What the reader should know.
    pub notes: Vec<String>,
    /// offerd's policy, and then each baseline.
    pub runs: Vec<Run>,
}

/// One experiment under one policy.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Run {
    /// The policy, in words.
    pub policy: String,
    /// The length of the run.
    pub seconds: f64,
    /// See [`Averages::fairness_error`]. `None` for EASY backfilling, which has no roles.
    pub fairness_error: Option<f64>,
    /// See [`Averages::utilisation`].
    pub utilisation: BTreeMap<Kind, f64>,
    /// `None` unless the scenario says what tasks use.
    pub measured: Option<Measured>,
    /// The tasks of all roles together.
    #[serde(flatten)]
    pub tasks: Tasks,
    /// Each role that had a framework.
    pub roles: Vec<RoleRun>,
    /// The run in a few hundred stretches.
    pub timeline: Vec<Averages>,
    /// The run in a few stretches.
    #[serde(skip)]
    pub overview: Vec<Averages>,
}

/// One role in one run.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RoleRun {
    /// Its name.
    pub name: RoleName,
    /// Its shares, on average over the run.
    #[serde(flatten)]
    pub shares: Shares,
    /// What became of its tasks.
    #[serde(flatten)]
    pub tasks: Tasks,
}

/// What a role's own frameworks had, and were owed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Shares {
    /// The dominant share of its tasks. Offers and holds do not count.
    pub share: f64,
    /// Its share if resources could be divided and moved at will.
    pub fair_share: f64,
}

/// Averages over a stretch of time.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Averages {
    /// Its start, in seconds.
    pub from: f64,
    /// Its end.
    pub to: f64,
    /// The sum over the roles of how far each was below its fair share, moment by moment.
    pub fairness_error: f64,
    /// The fraction of each resource that tasks held.
    pub utilisation: BTreeMap<Kind, f64>,
    /// `None` unless the scenario says what tasks use.
    pub measured: Option<Measured>,
    /// The shares.
    pub roles: BTreeMap<RoleName, Shares>,
}

/// What agents measured, on average.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Measured {
    /// The fraction of the cluster's cpus that tasks really used.
    pub cpus_used: f64,
    /// The tasks that ran on borrowed cpus.
    pub borrowers: f64,
}

/// What became of tasks.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Tasks {
    /// Those that ran to their end.
    pub finished: u64,
    /// Those that were still wanted and not running when the run ended.
    pub waiting: u64,
    /// Attempts that were revoked.
    pub revocations: u64,
    /// The times that a task was paused.
    pub pauses: u64,
    /// The CPU-seconds of all attempts.
    pub cpu_seconds: f64,
    /// The CPU-seconds of the revoked attempts.
    pub lost_cpu_seconds: f64,
    /// The CPU-seconds in which tasks waited for a disk or a cpu.
    pub stalled_cpu_seconds: f64,
    /// `None` if no task started, or all came from an endless supply.
    pub waits: Option<Waits>,
    /// The mean, over the tasks that ended by themselves, of the time from submission to end divided by the run time.
    /// A run counts as 10 s or more, a quotient as 1 or more, and a gang once.
    pub bounded_slowdown: Option<f64>,
}

/// Seconds from submission to first start.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Waits {
    /// The mean.
    pub mean: f64,
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The longest.
    pub max: f64,
}

pub(crate) fn policy_name(baseline: Baseline) -> String {
    match baseline {
        Baseline::None => "offerd".into(),
        Baseline::NoRevocation => "no revocation".into(),
        Baseline::FixedInterval(every) => format!("offers every {}", format_duration(every)),
        Baseline::NoDelay => "no delay".into(),
        Baseline::FirstFit => "first fit".into(),
        Baseline::BestFit => "best fit".into(),
        Baseline::NoLending => "no lending".into(),
        Baseline::NoGuard => "no guard".into(),
    }
}

impl Run {
    pub(crate) fn new(baseline: Baseline, world: &World, timeline: &Timeline<'_>) -> Self {
        let whole = timeline.averages(1).pop().unwrap_or_default();
        let role = |(name, shares): (RoleName, Shares)| RoleRun {
            tasks: Tasks::of(world, [&name]),
            name,
            shares,
        };
        Self {
            policy: policy_name(baseline),
            seconds: world.elapsed().as_secs_f64(),
            fairness_error: Some(whole.fairness_error),
            utilisation: whole.utilisation,
            measured: whole.measured,
            tasks: Tasks::of(world, timeline.roles),
            roles: whole.roles.into_iter().map(role).collect(),
            timeline: timeline.averages(usize::MAX),
            overview: timeline.averages(OVERVIEW),
        }
    }

    /// The roles, in falling order of what they held.
    pub fn largest_roles(&self) -> Vec<&RoleRun> {
        let mut roles: Vec<_> = self.roles.iter().collect();
        roles.sort_by(|a, b| b.shares.share.total_cmp(&a.shares.share));
        roles
    }
}

impl Tasks {
    fn of<'a>(world: &World, roles: impl IntoIterator<Item = &'a RoleName>) -> Self {
        let (mut tasks, WaitTimes(mut waits)) = (Self::default(), WaitTimes::default());
        let mut slowdowns = Slowdowns::default();
        for role in roles {
            slowdowns.add(world.slowdowns(role));
            let tally = world.tally(role);
            tasks.finished += tally.finished;
            tasks.waiting += world.waiting(role);
            tasks.revocations += tally.revoked;
            tasks.pauses += tally.pauses;
            tasks.cpu_seconds += tally.cpu_seconds;
            tasks.lost_cpu_seconds += tally.lost_cpu_seconds;
            tasks.stalled_cpu_seconds += tally.stalled_cpu_seconds;
            if let Some(more) = world.waits(role) {
                waits += &more.0;
            }
        }
        Self { waits: Waits::of(&WaitTimes(waits)), bounded_slowdown: slowdowns.mean(), ..tasks }
    }
}

impl Waits {
    pub(crate) fn of(WaitTimes(waits): &WaitTimes) -> Option<Self> {
        let at = |quantile| waits.value_at_quantile(quantile) as f64 / 1e6;
        (!waits.is_empty()).then(|| Self {
            mean: waits.mean() / 1e6,
            p50: at(0.5),
            p99: at(0.99),
            max: at(1.0),
        })
    }
}

/// A heading, and how to fill the cells beneath it.
pub type Column<T> = (&'static str, fn(&T) -> String);

/// The table that compares the runs.
pub const RUN_COLUMNS: &[Column<Run>] = &[
    ("POLICY", |run| run.policy.clone()),
    ("LENGTH", |run| rough_time(run.seconds)),
    ("FAIRNESS ERROR", |run| run.fairness_error.map(percent).unwrap_or_default()),
    ("UTILISATION", |run| {
        run.utilisation
            .iter()
            .map(|(kind, &part)| format!("{kind} {}", percent(part)))
            .collect::<Vec<_>>()
            .join(", ")
    }),
    ("CPUS USED", |run| run.measured.map(|all| percent(all.cpus_used)).unwrap_or_default()),
    ("FINISHED", |run| run.tasks.finished.to_string()),
    ("WAIT P50 / P99", |run| run.tasks.wait_cell()),
    ("SLOWDOWN", |run| {
        run.tasks.bounded_slowdown.map(|mean| format!("{mean:.1}")).unwrap_or_default()
    }),
    ("PAUSED", |run| run.tasks.pauses_cell()),
    ("REVOKED", |run| run.tasks.revocations.to_string()),
    ("WORK LOST", |run| run.tasks.lost_cell()),
];

/// The table of one run's roles.
pub const ROLE_COLUMNS: &[Column<RoleRun>] = &[
    ("ROLE", |role| role.name.to_string()),
    ("SHARE", |role| percent(role.shares.share)),
    ("FAIR SHARE", |role| percent(role.shares.fair_share)),
    ("FINISHED", |role| role.tasks.finished.to_string()),
    ("STILL WAITING", |role| {
        Some(role.tasks.waiting)
            .filter(|&count| count > 0)
            .map(|count| count.to_string())
            .unwrap_or_default()
    }),
    ("WAIT P50 / P99", |role| role.tasks.wait_cell()),
    ("PAUSED", |role| role.tasks.pauses_cell()),
    ("REVOKED", |role| role.tasks.revocations.to_string()),
    ("WORK LOST", |role| role.tasks.lost_cell()),
    ("STALLED", |RoleRun { tasks, .. }| {
        let stalled = Some(tasks.stalled_cpu_seconds).filter(|&stalled| stalled > 0.0);
        stalled.map(|stalled| percent(stalled / tasks.cpu_seconds)).unwrap_or_default()
    }),
];

impl Tasks {
    fn wait_cell(&self) -> String {
        self.waits
            .map(|waits| format!("{} / {}", rough_time(waits.p50), rough_time(waits.p99)))
            .unwrap_or_default()
    }

    fn pauses_cell(&self) -> String {
        if self.pauses == 0 { String::new() } else { self.pauses.to_string() }
    }

    fn lost_cell(&self) -> String {
        if self.lost_cpu_seconds == 0.0 {
            return "0".into();
        }
        format!(
            "{:.2} cpu-h ({})",
            self.lost_cpu_seconds / 3600.0,
            percent(self.lost_cpu_seconds / self.cpu_seconds)
        )
    }
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// Seconds to a tenth of a unit that suits them, as `1.5h`.
pub fn rough_time(seconds: f64) -> String {
    let units = [("d", 86_400.0, 2.0), ("h", 3600.0, 2.0), ("m", 60.0, 2.0), ("s", 1.0, 1.0)];
    match units.into_iter().find(|&(_, unit, least)| seconds >= unit * least - 1e-6) {
        Some((name, unit, _)) => format!("{}{name}", (seconds / unit * 10.0).round() / 10.0),
        None => format_duration(Duration::from_millis((seconds * 1e3).round() as u64)),
    }
}
