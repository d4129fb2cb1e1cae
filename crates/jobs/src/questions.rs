//! When a job asks why its tasks wait. Each answer costs the master a pass over the agents.

use std::time::Duration;

use offerd_client::Time;

/// How long tasks may wait with no offer before the master is asked why. The gap then doubles.
const FIRST_GAP: Duration = Duration::from_secs(1);
pub(crate) const LONGEST_GAP: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Questions {
    pub(crate) next_at: Time,
    pub(crate) longest_gap: Duration,
    gap: Duration,
    has_asked: bool,
}

impl Questions {
    pub(crate) fn new(now: Time) -> Self {
        Self {
            next_at: now + FIRST_GAP,
            longest_gap: LONGEST_GAP,
            gap: FIRST_GAP,
            has_asked: false,
        }
    }

    pub(crate) fn note_asked(&mut self, now: Time) {
        self.has_asked = true;
        self.wait((self.gap * 2).min(self.longest_gap), now);
    }

    /// A job with more tasks than fit waits all the time, so once it knows why, it seldom asks again.
    pub(crate) fn note_offers(&mut self, now: Time) {
        self.wait(if self.has_asked { self.longest_gap } else { FIRST_GAP }, now);
    }

    /// A task waits afresh.
    pub(crate) fn note_retry(&mut self, now: Time) {
        self.next_at = self.next_at.max(now + FIRST_GAP);
    }

    fn wait(&mut self, gap: Duration, now: Time) {
        (self.next_at, self.gap) = (now + gap, gap);
    }
}
