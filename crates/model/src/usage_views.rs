//! Allocation beside use, over the last few minutes. These serialize to the JSON of `offerd usage`.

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
