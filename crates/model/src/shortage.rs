//! What the cluster is short of, for an autoscaler.

use offerd_resources::Resources;
use serde::Serialize;

use crate::{Constraint, RoleName};

record! {
    /// Tasks of one role and one shape that wait, and that more machines would let start.
    #[derive(Serialize)]
    pub struct Shortage from ShortageParts {
        /// Their role.
        pub role: RoleName,
        /// The resources of one task.
        pub shape: Resources,
        /// How many wait, as far as the role's limit would let them run. An open-ended demand counts as one.
        pub count: u64,
        /// What a new agent must meet to be of use to them.
        pub constraints: Vec<Constraint>,
        /// What it must be able to do, such as `containers`.
        pub needs: Vec<String>,
        /// They start only so many at a time.
        pub gang: Option<u32>,
    }
}

impl Shortage {
    /// The resources of all its tasks.
    pub fn total(&self) -> Resources {
        let all = |(kind, amount): (&offerd_resources::Kind, u64)| {
            (kind.clone(), amount.saturating_mul(self.count))
        };
        self.shape.iter().map(all).collect()
    }
}
