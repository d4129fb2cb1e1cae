//! Sums the history's entries up by role, for `offerd usage`.

use std::collections::BTreeMap;

use offerd_model::explanation::Wait;
use offerd_model::history::{
    Account, AccountParts, Entry, Happening, Hours, Setbacks, SetbacksParts, Waited, WaitedParts,
};
use offerd_model::{Reason, RoleName, TaskState, Time};

use super::SeenTasks;

#[derive(Debug)]
pub(crate) struct Accounts {
    since: Time,
    seen: SeenTasks,
    roles: BTreeMap<RoleName, Sums>,
}

#[derive(Debug, Default)]
struct Sums {
    tasks: u64,
    allocated: Hours,
    used: Hours,
    successes: u64,
    seconds: f64,
    longest_seconds: f64,
    paused_seconds: f64,
    output_lost: u64,
    waits: BTreeMap<Wait, Waited>,
    setbacks: BTreeMap<Reason, Setbacks>,
}

impl Accounts {
    pub(crate) fn since(since: Time) -> Self {
        Self { since, seen: SeenTasks::default(), roles: BTreeMap::new() }
    }

    /// An entry that began before `since` counts in proportion: a task that ran for two hours, one of
    /// them after `since`, adds half of what it held.
    pub(crate) fn add(&mut self, Entry { from, until, event }: Entry) {
        let (whole, within) =
            ((until - from).as_secs_f64(), (until - from.max(self.since)).as_secs_f64());
        let part = if whole > 0.0 { within / whole } else { 1.0 };
        match event {
            Happening::Task { record, .. } if !self.seen.insert(record.id) => {}
            Happening::Task { record, status, allocated, used } => {
                let sums = self.roles.entry(record.role.clone()).or_default();
                sums.tasks += 1;
                sums.allocated.add(allocated, part);
                sums.used.add(used, part);
                sums.output_lost = sums.output_lost.saturating_add(status.output_lost);
                let paused = record.pauses.total(until).as_secs_f64();
                sums.paused_seconds += paused * part;
                if status.state == TaskState::Finished {
                    sums.successes += 1;
                    let ran = (whole - paused).max(0.0);
                    sums.seconds += ran;
                    sums.longest_seconds = sums.longest_seconds.max(ran);
                } else if let Some(reason) = status.reason.filter(|_| status.state.is_terminal()) {
                    let new = || {
                        SetbacksParts { reason, tasks: 0, cpu_hours: 0.0, summary: String::new() }
                            .into()
                    };
                    let setbacks = sums.setbacks.entry(reason).or_insert_with(new);
                    setbacks.tasks += 1;
                    setbacks.summary = status.to_string();
                    setbacks.cpu_hours += allocated.cpu_hours * part;
                }
            }
            Happening::Wait { role, why, .. } => {
                let (wait, summary) =
                    why.unwrap_or_else(|| (Wait::Other, "its framework did not ask why".into()));
                let new = || WaitedParts { wait, seconds: 0.0, summary: String::new() }.into();
                let waited =
                    self.roles.entry(role).or_default().waits.entry(wait).or_insert_with(new);
                waited.seconds += within;
                waited.summary = summary;
            }
        }
    }

    pub(crate) fn finish(self) -> impl Iterator<Item = Account> {
        self.roles.into_iter().map(|(name, sums)| {
            let mut waits = Vec::from_iter(sums.waits.into_values());
            let mut setbacks = Vec::from_iter(sums.setbacks.into_values());
            waits.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
            setbacks.sort_by_key(|each| std::cmp::Reverse(each.tasks));
            let Sums { tasks, allocated, used, longest_seconds, paused_seconds, .. } = sums;
            let mean_seconds = sums.seconds / sums.successes.max(1) as f64;
            AccountParts {
                name,
                tasks,
                allocated,
                used,
                mean_seconds,
                longest_seconds,
                waits,
                setbacks,
                paused_seconds,
                output_lost: sums.output_lost,
            }
            .into()
        })
    }
}
