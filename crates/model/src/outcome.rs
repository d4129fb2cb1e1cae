//! What a change of roles does, or would do.

use std::time::Duration;

use serde::Serialize;

use crate::{AgentName, RoleName, RolePolicy, TaskId};

record! {
    /// How to make a change of roles.
    #[derive(Copy, Default, Eq)]
    pub struct ChangeOptions from ChangeOptionsParts {
        /// Change nothing, and forecast what the change would do.
        pub dry_run: bool,
        /// Allow guarantees that cannot all be met, and resources or agents that the cluster lacks.
        pub force: bool,
    }
}

record! {
    /// One role's policy before and after a change. `None` is no policy.
    #[derive(Serialize)]
    pub struct RoleDiff from RoleDiffParts {
        /// The role.
        pub name: RoleName,
        /// Whether it had no policy, demand or task before.
        pub new: bool,
        /// Its policy before.
        pub before: Option<RolePolicy>,
        /// Its policy after.
        pub after: Option<RolePolicy>,
    }
}

record! {
    /// One role's share now, and once the cluster has come to rest after a change.
    #[derive(Serialize)]
    pub struct ShareForecast from ShareForecastParts {
        /// The role. Its figures include its children's.
        pub name: RoleName,
        /// Its share now.
        pub share_before: f64,
        /// Its share after.
        pub share_after: f64,
        /// Its tasks now.
        pub tasks_before: u64,
        /// Its tasks after.
        pub tasks_after: u64,
    }
}

record! {
    /// A task that would be revoked or paused.
    #[derive(Serialize)]
    pub struct RevocationForecast from RevocationForecastParts {
        /// The task.
        pub id: TaskId,
        /// Its framework's name for it.
        pub name: String,
        /// Its role.
        pub role: RoleName,
        /// Its agent.
        pub agent: AgentName,
        /// How long it has run by now.
        #[serde(serialize_with = "crate::time::serialize_seconds")]
        pub age: Duration,
        /// How long after the change that would happen.
        #[serde(serialize_with = "crate::time::serialize_seconds")]
        pub after: Duration,
    }
}

record! {
    /// What the allocator does on a copy of the cluster, if frameworks take what they are offered,
    /// want revoked tasks again, and no task ends before its timeout.
    #[derive(Serialize)]
    pub struct Forecast from ForecastParts {
        /// The roles that have tasks before or after.
        pub roles: Vec<ShareForecast>,
        /// The first of the tasks, running now, that would be revoked.
        pub revoked: Vec<RevocationForecast>,
        /// How many of them there are.
        pub revocations: u64,
        /// The first of the tasks, running now, that would be paused and would lose nothing.
        pub paused: Vec<RevocationForecast>,
        /// How many of them there are.
        pub pauses: u64,
    }
}

record! {
    /// What came of a change of roles.
    #[derive(Serialize)]
    pub struct RolesChanged from RolesChangedParts {
        /// The roles that were set or removed.
        pub changes: Vec<RoleDiff>,
        /// Only for a dry run.
        pub forecast: Option<Forecast>,
    }
}
