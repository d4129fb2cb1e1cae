//! Allocation beside use, over time. These serialize to the JSON of `offerd usage` and `offerd task show`.

use std::time::Duration;

use offerd_resources::Resources;
use serde::Serialize;

use crate::{DemandId, FrameworkId, RoleName, Time};

record! {
    /// The cpus and memory of a framework's or a role's tasks at one moment.
    #[derive(Serialize)]
    pub struct UsageSample from UsageSampleParts {
        /// The moment.
        pub at: Time,
        /// What they had, with what they borrowed.
        pub allocated: Resources,
        /// What they used.
        pub used: Resources,
    }
}

record! {
    /// A shape that would fit what the tasks of one demand have really used.
    #[derive(Serialize)]
    pub struct Suggestion from SuggestionParts {
        /// The demand.
        pub demand: DemandId,
        /// How many tasks it is based on.
        pub tasks: u64,
        /// What the newest of them had.
        pub shape: Resources,
        /// The same, with the cpus and memory that would do.
        pub suggested: Resources,
    }
}

record! {
    /// What one framework or one role has left idle. The averages are over `history`.
    #[derive(Serialize)]
    pub struct UsageView from UsageViewParts {
        /// `None` for a role.
        pub framework: Option<FrameworkId>,
        /// The name of the framework or the role.
        pub name: String,
        /// The framework's roles, or the role. A role's figures leave out its children's.
        pub roles: Vec<RoleName>,
        /// Its tasks that have not ended.
        pub tasks: u64,
        /// What it was allocated on average, with what it borrowed.
        pub allocated: Resources,
        /// What it used on average.
        pub used: Resources,
        /// What was allocated and not used, on average.
        pub idle: Resources,
        /// The dominant share of the cluster that `idle` is, from 0 to 1.
        pub idle_share: f64,
        /// For a framework: one for each demand whose tasks have been measured.
        pub suggestions: Vec<Suggestion>,
        /// Oldest first. The last is the present.
        pub history: Vec<UsageSample>,
    }
}

record! {
    /// The cluster's totals at one moment.
    pub struct ClusterSample from ClusterSampleParts {
        /// The moment.
        pub at: Time,
        /// What the agents had.
        pub capacity: Resources,
        /// What tasks held.
        pub allocated: Resources,
        /// The cpus and memory that they used.
        pub used: Resources,
    }
}

record! {
    /// What one task has used over its life, in equal steps from its launch.
    #[derive(Serialize)]
    pub struct UsageHistory from UsageHistoryParts {
        /// The length of a step. It grows with the task's age, so there are never many.
        #[serde(serialize_with = "crate::time::serialize_seconds")]
        pub step: Duration,
        /// One for each step. It is `None` if the master had no measurement, as before it began to lead.
        pub steps: Vec<Option<UsageStep>>,
    }
}

record! {
    /// What a task used in one step of a [`UsageHistory`]. The figures are exact to about 1%.
    #[derive(Copy, Eq, Serialize)]
    pub struct UsageStep from UsageStepParts {
        /// On average, in thousandths of a cpu.
        #[serde(serialize_with = "crate::usage::in_units")]
        pub cpus: u64,
        /// The most bytes of memory.
        pub mem: u64,
    }
}
