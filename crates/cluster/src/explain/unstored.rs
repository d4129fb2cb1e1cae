//! The detached jobs whose launches the master cannot store.
//!
//! Such a job declines its offers, or lets them lapse. To the allocator that looks like a fault of the job, so its
//! diagnosis would send the user to the wrong place.

use std::collections::BTreeSet;

use offerd_model::FrameworkId;
use offerd_model::explanation::{DemandExplanation, Wait};

#[derive(Debug, Clone, Default)]
pub(crate) struct UnstoredJobs {
    frameworks: BTreeSet<FrameworkId>,
    /// The store's error, which names it and the way out.
    why: String,
}

impl UnstoredJobs {
    pub(crate) fn new(frameworks: BTreeSet<FrameworkId>, why: String) -> Self {
        Self { frameworks, why }
    }

    pub(super) fn contains(&self, framework: FrameworkId) -> bool {
        self.frameworks.contains(&framework)
    }

    /// Names the store as the cause, if the demand is of one of these jobs.
    pub(super) fn correct(&self, explanation: &mut DemandExplanation) {
        if self.contains(explanation.framework) {
            explanation.wait = Wait::Store;
            explanation.summary =
                format!("a launch must be stored before it is sent, and that fails: {}", self.why);
            explanation.advice = vec![
                "Mend the store: `offerd status` says how it stands. The job then goes on by itself."
                    .into(),
            ];
            (explanation.until, explanation.expected_start) = (None, None);
            explanation.agents.clear();
        }
    }
}
