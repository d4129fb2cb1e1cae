//! Keeps costly work to a small part of the master's time.

use std::time::Duration;

use offerd_model::Time;

/// How much rest can be put off, so that a burst of small jobs is done at once.
const CREDIT: Duration = Duration::from_millis(100);

/// A leaky bucket. Work earns rest, which must be taken before more is done. Work is counted and not timed, so that a
/// simulation comes out the same on every machine.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Pace {
    /// When the rest that has been earned would end, if it were all taken.
    rested_at: Time,
}

impl Pace {
    pub(crate) fn ready_at(self) -> Time {
        Time::from_micros(self.rested_at.as_micros().saturating_sub(CREDIT.as_micros() as u64))
    }

    /// Notes `count` pieces of work, each of which earns `rest`.
    pub(crate) fn spend(&mut self, now: Time, rest: Duration, count: usize) {
        let earned = rest.saturating_mul(count.try_into().unwrap_or(u32::MAX));
        self.rested_at = self.rested_at.max(now) + earned;
    }
}
