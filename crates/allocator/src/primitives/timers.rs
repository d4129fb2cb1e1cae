//! Deadlines. Each policy keeps its own, and the allocator fires the earliest of all.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_model::Time;

use super::{DemandKey, FrameworkKey};

/// What happens at a deadline. Timers that are due at the same time fire in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// An agent that a framework has just declined may be offered to it again.
    EndDeclineRest(FrameworkKey),
    /// A filter that a demand put on an agent ends.
    EndFilter(DemandKey),
    EndBackOff(FrameworkKey),
    /// A gathering hold has not filled in time.
    EndGathering(DemandKey),
    /// A gathering hold was expected to have filled. It has not, so more may be backfilled.
    Backfill,
    /// A demand has waited long enough for a preference.
    Relax(DemandKey),
    /// A `min-run` that stood in the way of a claim ends.
    EndMinRun,
    /// The tasks of an earlier master have had time to be reported.
    EndRecovery,
}

/// Timers in order of time. Its owner cancels a timer when the thing that it names goes away.
#[derive(Debug, Clone, Default)]
pub(crate) struct Timers(BTreeSet<(Time, Timer)>);

impl Timers {
    pub(crate) fn set(&mut self, at: Time, timer: Timer) {
        self.0.insert((at, timer));
    }

    pub(crate) fn cancel(&mut self, at: Time, timer: Timer) {
        self.0.remove(&(at, timer));
    }

    pub(crate) fn first(&self) -> Option<(Time, Timer)> {
        self.0.first().copied()
    }
}

/// The length of a back-off on its `times`th use: `first`, then twice that, and so on up to `longest`.
pub(crate) fn doubling(first: Duration, times: u32, longest: Duration) -> Duration {
    offerd_model::doubled(first, times.saturating_sub(1), longest)
}
