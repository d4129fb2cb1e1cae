//! Times how long a counted demand waits for an offer, for the history.

use std::time::Duration;

use offerd_model::Time;
use offerd_model::explanation::Wait;

/// A shorter wait is not recorded.
const LEAST_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(super) struct WaitClock {
    since: Option<Time>,
    /// What the framework was last told. That is given as the cause of later waits too, until it asks again.
    why: Option<(Wait, String)>,
}

impl WaitClock {
    pub(super) fn is_running(&self) -> bool {
        self.since.is_some()
    }

    pub(super) fn why(&self) -> Option<&(Wait, String)> {
        self.why.as_ref()
    }

    pub(super) fn set_why(&mut self, why: (Wait, String)) {
        self.why = Some(why);
    }

    /// Ends the present wait, and begins another if `is_waiting`. Returns when the one that ended began, if it was
    /// long enough to record.
    pub(super) fn lap(&mut self, is_waiting: bool, now: Time) -> Option<Time> {
        let since = std::mem::replace(&mut self.since, is_waiting.then_some(now))?;
        (now - since >= LEAST_WAIT).then_some(since)
    }
}
