//! Forecasts what a change of roles would do.
//!
//! There are three steps: copy the allocator, run the change on the copy, and name the tasks that it revoked or paused.
//! Only the first and the last need the cluster, so the long one in between can run on another thread.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_allocator::{Allocator, Copying, GrantKey, Interruptions};
use offerd_model::outcome::{
    Forecast, ForecastParts, RevocationForecast, RevocationForecastParts, RoleDiff, ShareForecast,
    ShareForecastParts,
};
use offerd_model::{RoleName, Time, limits};

use crate::tasks::Tasks;

/// A copy of the allocator, and a change to try on it.
#[derive(Debug)]
pub struct DryRun {
    allocator: Allocator,
    diffs: Vec<RoleDiff>,
    now: Time,
}

/// What came of a [`DryRun`], for [`Cluster::forecast`](crate::Cluster::forecast).
#[derive(Debug)]
pub struct DryRunOutcome {
    roles: Vec<ShareForecast>,
    revoked: Interrupted,
    paused: Interrupted,
    at: Time,
}

/// The tasks that gave way in one manner.
#[derive(Debug)]
struct Interrupted {
    /// The first of them, each with how long after the change.
    first: Vec<(GrantKey, Duration)>,
    unlisted: usize,
}

impl Interrupted {
    fn of(mut all: Vec<(GrantKey, Duration)>) -> Self {
        let unlisted = all.drain(all.len().min(limits::FORECAST_ENTRIES)..).len();
        Self { first: all, unlisted }
    }

    /// Names the first of them, and counts them all. One that has ended since `at` is left out.
    fn list(&self, tasks: &Tasks, at: Time) -> (Vec<RevocationForecast>, u64) {
        let name = |&(grant, after): &(GrantKey, Duration)| {
            let task = tasks[tasks.id_of(grant)?].record();
            let (name, role, agent) = (task.name.clone(), task.role.clone(), task.agent.clone());
            Some(
                RevocationForecastParts {
                    id: task.id,
                    name,
                    role,
                    agent,
                    age: task.run_time(at),
                    after,
                }
                .into(),
            )
        };
        let listed: Vec<_> = self.first.iter().filter_map(name).collect();
        let count = listed.len() + self.unlisted;
        (listed, count as u64)
    }
}

impl DryRun {
    /// From a copy whose last step was taken at `now`.
    pub fn of(copy: Copying, diffs: Vec<RoleDiff>, now: Time) -> Self {
        Self::new(copy.finish(), diffs, now)
    }

    pub(crate) fn new(allocator: Allocator, diffs: Vec<RoleDiff>, now: Time) -> Self {
        Self { allocator, diffs, now }
    }

    /// Makes the change on the copy, and runs it until it is at rest.
    pub fn run(mut self) -> DryRunOutcome {
        let before = shares_and_tasks(&self.allocator);
        for diff in self.diffs {
            self.allocator.set_role(&diff.name, diff.after);
        }
        let Interruptions { revoked, paused } =
            offerd_allocator::dry_run(&mut self.allocator, self.now);
        let [revoked, paused] = [revoked, paused].map(Interrupted::of);
        let after = shares_and_tasks(&self.allocator);
        let names: std::collections::BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let forecast = |name: &RoleName| {
            let [(share_before, tasks_before), (share_after, tasks_after)] =
                [&before, &after].map(|all| all.get(name).copied().unwrap_or_default());
            ShareForecast::from(ShareForecastParts {
                name: name.clone(),
                share_before,
                share_after,
                tasks_before,
                tasks_after,
            })
        };
        let mut roles: Vec<_> = names.into_iter().map(forecast).collect();
        if roles.len() > limits::FORECAST_ENTRIES {
            roles.retain(|role| role.tasks_before != role.tasks_after);
            roles.truncate(limits::FORECAST_ENTRIES);
        }
        DryRunOutcome { roles, revoked, paused, at: self.now }
    }
}

/// The share and the number of tasks of each role that has any.
fn shares_and_tasks(allocator: &Allocator) -> BTreeMap<RoleName, (f64, u64)> {
    let roles = allocator
        .role_names(None)
        .filter_map(|name| Some((name, allocator.role(name).filter(|role| role.tasks > 0)?)));
    roles.map(|(name, role)| (name.clone(), (role.share, role.tasks))).collect()
}

impl DryRunOutcome {
    pub(crate) fn into_forecast(self, tasks: &Tasks) -> Forecast {
        let [(revoked, revocations), (paused, pauses)] =
            [self.revoked, self.paused].map(|all| all.list(tasks, self.at));
        ForecastParts { roles: self.roles, revoked, revocations, paused, pauses }.into()
    }
}
