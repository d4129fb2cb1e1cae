//! How a store is doing, for `offerd status` and the metrics.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use offerd_model::views::{StoreState, StoreView, StoreViewParts};

/// How full a store is.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Space {
    pub(super) used: u64,
    pub(super) capacity: u64,
    /// If it is nearly full, or is known to refuse writes: that state, and the cause with the way out.
    pub(super) trouble: Option<(StoreState, String)>,
}

/// Tells how a store is doing, without keeping it open. Clones share the figures.
#[derive(Debug, Clone)]
pub(crate) struct StoreHealth(Arc<Mutex<Figures>>);

#[derive(Debug)]
struct Figures {
    place: String,
    /// Why the last write failed, and when.
    failure: Option<(String, Instant)>,
    space: Space,
}

impl StoreHealth {
    pub(super) fn new(place: String) -> Self {
        Self(Arc::new(Mutex::new(Figures { place, failure: None, space: Space::default() })))
    }

    pub(crate) fn view(&self) -> StoreView {
        let Figures { place, failure, space } = &*self.lock();
        let failure = failure.as_ref().map(|(why, _)| (StoreState::Failing, why.clone()));
        let (state, problem) = failure.or(space.trouble.clone()).unzip();
        StoreViewParts {
            place: place.clone(),
            state: state.unwrap_or(StoreState::Ok),
            problem,
            used_bytes: space.used,
            capacity_bytes: space.capacity,
        }
        .into()
    }

    pub(super) fn note_write(&self, outcome: &Result<(), String>) {
        let failure = &mut self.lock().failure;
        match (outcome, failure.is_some()) {
            (Err(why), false) => tracing::error!("{why}"),
            (Ok(()), true) => tracing::info!("the store takes writes again"),
            _ => {}
        }
        *failure = outcome.clone().err().map(|why| (why, Instant::now()));
    }

    pub(super) fn note_space(&self, space: Space) {
        let old = &mut self.lock().space;
        if let (None, Some((_, why))) = (&old.trouble, &space.trouble) {
            tracing::warn!("{why}");
        }
        *old = space;
    }

    /// If the last write failed: how long ago that was.
    pub(super) fn since_failure(&self) -> Option<Duration> {
        self.lock().failure.as_ref().map(|(_, at)| at.elapsed())
    }

    fn lock(&self) -> MutexGuard<'_, Figures> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
