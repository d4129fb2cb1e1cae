//! The cluster's steady clock. It reads the machine's clock once and counts on from there with the monotonic one,
//! so that setting the machine's clock cannot fire or delay a timer.

use std::time::{Duration, SystemTime};

use offerd_model::{ClockOffset, Time};
use tokio::time::Instant;

/// A smaller difference is left alone, so that a date does not change each time that it is shown.
const LEAST_STEP: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Clock {
    started: Instant,
    started_at: Time,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { started: Instant::now(), started_at: SystemTime::now().into() }
    }

    pub(super) fn now(&self) -> Time {
        self.started_at + self.started.elapsed()
    }

    pub(super) fn instant(&self, time: Time) -> Instant {
        self.started + (time - self.started_at)
    }

    /// The offset of the machine's clock, if that has been set since it was `known`.
    pub(super) fn new_offset(&self, known: ClockOffset) -> Option<ClockOffset> {
        // The steady clock is read twice, so that a stall between the readings is not taken for a step.
        let (before, date, after) = (self.now(), Time::from(SystemTime::now()), self.now());
        let step = (known.date(before) - date).max(date - known.date(after));
        (step >= LEAST_STEP).then(|| ClockOffset::between(after, date))
    }
}
