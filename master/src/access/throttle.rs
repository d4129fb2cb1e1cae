//! Limits on how much of the master's time and memory one credential can take.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use offerd_model::limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

#[derive(Debug)]
pub(super) struct Throttle {
    open_calls: Arc<Semaphore>,
    /// A leaky bucket. Each costly call moves this time on by its part of a second, and a call is
    /// refused if that would put it more than a burst ahead of the clock.
    spent_until: Mutex<Instant>,
    turn: Arc<Semaphore>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Exhausted {
    #[error("has {} calls open, which is the most: end some", limits::OPEN_CALLS)]
    OpenCalls,
    #[error("has made over {} such calls a second: slow down", limits::COSTLY_CALLS)]
    CostlyCalls,
}

impl Throttle {
    pub(super) fn new() -> Self {
        Self {
            open_calls: Semaphore::new(limits::OPEN_CALLS).into(),
            spent_until: Instant::now().into(),
            turn: Semaphore::new(1).into(),
        }
    }

    /// The call counts as open until the permit is dropped.
    pub(super) fn open_call(&self, is_costly: bool) -> Result<OwnedSemaphorePermit, Exhausted> {
        let open = self.open_calls.clone().try_acquire_owned().map_err(|_| Exhausted::OpenCalls)?;
        if is_costly && !self.spend(Instant::now()) {
            return Err(Exhausted::CostlyCalls);
        }
        Ok(open)
    }

    /// Only one permit exists at a time.
    pub(super) async fn take_turn(&self) -> OwnedSemaphorePermit {
        self.turn.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    fn spend(&self, now: Instant) -> bool {
        let cost = Duration::from_secs(1) / limits::COSTLY_CALLS;
        let mut spent_until = self.spent_until.lock().unwrap_or_else(PoisonError::into_inner);
        let after = now.max(*spent_until) + cost;
        let is_within = after <= now + cost * limits::COSTLY_BURST;
        if is_within {
            *spent_until = after;
        }
        is_within
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costly_calls_come_in_one_burst_and_then_at_their_rate() {
        let (throttle, start) = (Throttle::new(), Instant::now());
        let spent_after = |seconds| {
            (0..10_000).filter(|_| throttle.spend(start + Duration::from_secs(seconds))).count()
        };
        assert_eq!([0, 0, 1, 3600].map(spent_after), [500, 0, 100, 500]);
    }

    #[test]
    fn a_call_that_ends_makes_room_for_another() {
        let throttle = Throttle::new();
        let mut open: Vec<_> =
            (0..limits::OPEN_CALLS).map(|_| throttle.open_call(false).unwrap()).collect();
        assert_eq!(throttle.open_call(false).unwrap_err(), Exhausted::OpenCalls);
        open.pop();
        assert!(throttle.open_call(false).is_ok());
    }
}
