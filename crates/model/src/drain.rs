use std::time::Duration;

use crate::Time;

record! {
    /// How to drain agents. The default begins now, lets their tasks finish, and lasts until they are resumed.
    #[derive(Default, Eq)]
    pub struct DrainPlan from DrainPlanParts {
        /// When it begins. Until then the agents take the tasks that will end in time.
        pub at: Option<Time>,
        /// So long after it begins, the tasks that are left are revoked, even guaranteed ones.
        pub deadline: Option<Duration>,
        /// So long after it begins, the agents go back in service.
        pub lasts: Option<Duration>,
        /// Why, for people.
        pub reason: String,
    }
}
