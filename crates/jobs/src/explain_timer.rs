//! When a job or a service asks the master why its tasks wait. It asks seldom, since each answer makes the master
//! look at every agent.

use std::time::Duration;

use offerd_client::Time;

/// How long tasks may wait with no offer before the master is asked why. The gap then doubles.
const FIRST_GAP: Duration = Duration::from_secs(1);
pub(crate) const LONGEST_GAP: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct ExplainTimer {
    next_at: Time,
    longest_gap: Duration,
    gap: Duration,
    has_asked: bool,
}

impl ExplainTimer {
    pub fn new(now: Time) -> Self {
        Self {
            next_at: now + FIRST_GAP,
            longest_gap: LONGEST_GAP,
            gap: FIRST_GAP,
            has_asked: false,
        }
    }

    /// When to ask next, if tasks are still waiting then.
    pub fn next_at(&self) -> Time {
        self.next_at
    }

    pub(crate) fn set_longest_gap(&mut self, gap: Duration) {
        self.longest_gap = gap;
    }

    pub fn note_asked(&mut self, now: Time) {
        self.has_asked = true;
        self.wait((self.gap * 2).min(self.longest_gap), now);
    }

    /// A job with more tasks than fit waits all the time, so once it knows why, it seldom asks again.
    pub(crate) fn note_offers(&mut self, now: Time) {
        self.wait(if self.has_asked { self.longest_gap } else { FIRST_GAP }, now);
    }

    /// A task is to be retried, or its back-off has ended. An offer is likely soon, so the job does not ask at once.
    pub(crate) fn note_retry(&mut self, now: Time) {
        self.next_at = self.next_at.max(now + FIRST_GAP);
    }

    fn wait(&mut self, gap: Duration, now: Time) {
        (self.next_at, self.gap) = (now + gap, gap);
    }
}
