//! What a change of roles would do, in three steps. Only the first and the last need the cluster,
//! so the long one can run on another thread.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_allocator::{Allocator, Copying, GrantKey};
use offerd_model::outcome::{
    Forecast, ForecastParts, RevocationForecastParts, RoleDiff, ShareForecast, ShareForecastParts,
};
use offerd_model::{RoleName, Time, limits};

use crate::Cluster;

/// A copy of the allocator, and a change to try on it.
#[derive(Debug)]
pub struct DryRun {
    allocator: Allocator,
    diffs: Vec<RoleDiff>,
    now: Time,
}

/// What came of a [`DryRun`], for [`Cluster::forecast`].
#[derive(Debug)]
pub struct Rehearsed {
    roles: Vec<ShareForecast>,
    /// The first of them, and how many more.
    revoked: Vec<(GrantKey, Duration)>,
    unlisted: usize,
    at: Time,
}

impl DryRun {
    /// From a copy whose last step was taken at `now`.
    pub fn of(copy: Copying, diffs: Vec<RoleDiff>, now: Time) -> Self {
        Self { allocator: copy.finish(), diffs, now }
    }

    /// Makes the change on the copy, and runs it until it is at rest.
    pub fn run(mut self) -> Rehearsed {
        let before = standings(&self.allocator);
        self.diffs.into_iter().for_each(|diff| self.allocator.set_role(&diff.name, diff.after));
        let mut revoked = self.allocator.rehearse(self.now);
        let unlisted = revoked.drain(revoked.len().min(limits::FORECAST_ENTRIES)..).len();
        let after = standings(&self.allocator);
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
        Rehearsed { roles, revoked, unlisted, at: self.now }
    }
}

fn standings(allocator: &Allocator) -> BTreeMap<RoleName, (f64, u64)> {
    let roles = allocator
        .role_names(None)
        .filter_map(|name| Some((name, allocator.role(name).filter(|role| role.tasks > 0)?)));
    roles.map(|(name, role)| (name.clone(), (role.share, role.tasks))).collect()
}

impl Cluster {
    /// Abandons any earlier copy.
    pub fn begin_copy(&mut self) -> Copying {
        self.allocator.begin_copy()
    }

    /// Takes one short step of a copy, and returns whether that was the last.
    pub fn copy_more(&mut self, copy: &mut Copying) -> bool {
        self.allocator.copy_more(copy)
    }

    /// Copies the allocator in one step. The cluster is not changed by anything that follows.
    pub fn dry_run(&self, diffs: Vec<RoleDiff>, now: Time) -> DryRun {
        DryRun { allocator: self.allocator.clone(), diffs, now }
    }

    /// Names the tasks that were revoked on the copy. One that has ended meanwhile is left out.
    pub fn forecast(&self, Rehearsed { roles, revoked, unlisted, at }: Rehearsed) -> Forecast {
        let still_there = revoked.iter().filter_map(|(grant, after)| {
            Some((&self.tasks[self.task_ids.get(grant)?].record, *after))
        });
        let listed = still_there.clone().map(|(task, after)| {
            let (name, role, agent) = (task.name.clone(), task.role.clone(), task.agent.clone());
            RevocationForecastParts {
                id: task.id,
                name,
                role,
                agent,
                age: at - task.launched_at,
                after,
            }
            .into()
        });
        ForecastParts {
            roles,
            revoked: listed.collect(),
            revocations: (still_there.count() + unlisted) as u64,
        }
        .into()
    }
}
