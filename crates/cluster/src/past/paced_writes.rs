//! Stores entries that change all the time, at a bounded rate.
//!
//! Shares change with every launch, and a launch must cost no write. So an entry that has changed waits for a
//! *round*. A round takes entries in turn until it has reached its size, and the larger it was, the longer is the
//! pause before the next. With nothing to store there is no timer.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_model::Time;

use crate::store::{Key, WriteBehind};
use crate::timers::{Timer, Timers};

/// How long the first change after a quiet time waits, so that those which follow from it are stored with it.
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_secs(5);
/// Sizes are in periods of a timeline, which take about 50 bytes each. A round is full at this size.
const ROUND_SIZE: u32 = 1000;
const PAUSE_PER_SIZE: Duration = Duration::from_millis(20);
/// What an entry counts for besides its periods. It keeps a round to one of etcd's transactions.
const ENTRY_SIZE: u32 = 10;

#[derive(Debug, Clone)]
pub(super) struct PacedWrites {
    has_store: bool,
    waiting: BTreeSet<Key>,
    /// The entries that the store has, or has been sent.
    stored: BTreeSet<Key>,
    /// The next round goes on after this entry, so that each gets its turn.
    last: Option<Key>,
    not_before: Time,
    is_timer_set: bool,
}

impl PacedWrites {
    pub(super) fn new(has_store: bool, stored: BTreeSet<Key>) -> Self {
        let (waiting, not_before) = Default::default();
        Self { has_store, waiting, stored, last: None, not_before, is_timer_set: false }
    }

    pub(super) fn has_store(&self) -> bool {
        self.has_store
    }

    pub(super) fn note_changed(&mut self, key: Key) {
        if self.has_store {
            self.waiting.insert(key);
        }
    }

    /// An entry that was never stored needs no deletion. So names that come and go cannot pile up here.
    pub(super) fn note_removed(&mut self, key: Key) {
        if self.stored.contains(&key) {
            self.waiting.insert(key);
        } else {
            self.waiting.remove(&key);
        }
    }

    /// Sets [`Timer::StorePast`] if any entry waits.
    pub(super) fn schedule(&mut self, timers: &mut Timers, now: Time) {
        if !self.is_timer_set && !self.waiting.is_empty() {
            self.is_timer_set = true;
            timers.set(self.not_before.max(now + FIRST_DELAY), Timer::StorePast);
        }
    }

    /// Handles [`Timer::StorePast`]. `prepare` readies an entry, and gives its size if it exists.
    pub(super) fn round(
        &mut self,
        mut prepare: impl FnMut(&Key) -> Option<usize>,
        store: &mut WriteBehind,
        now: Time,
    ) {
        let mut size = 0;
        while size < ROUND_SIZE
            && let Some(periods) = self.store_next(&mut prepare, store)
        {
            size += ENTRY_SIZE + periods as u32;
        }
        self.not_before = now + LEAST_PAUSE.max(PAUSE_PER_SIZE * size);
        self.is_timer_set = false;
    }

    /// Stores every entry that waits, however many there are.
    pub(super) fn flush(
        &mut self,
        mut prepare: impl FnMut(&Key) -> Option<usize>,
        store: &mut WriteBehind,
    ) {
        while self.store_next(&mut prepare, store).is_some() {}
    }

    /// Marks the entry whose turn it is, and returns its size.
    fn store_next(
        &mut self,
        prepare: impl FnOnce(&Key) -> Option<usize>,
        store: &mut WriteBehind,
    ) -> Option<usize> {
        let mut later = self
            .last
            .iter()
            .flat_map(|last| self.waiting.range(last..).filter(move |&key| key != last));
        let key = later.next().or(self.waiting.first())?.clone();
        self.waiting.remove(&key);
        let size = prepare(&key);
        match size {
            Some(_) => self.stored.insert(key.clone()),
            None => self.stored.remove(&key),
        };
        store.mark(key.clone());
        self.last = Some(key);
        Some(size.unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_never_stop_changing_take_turns_at_a_bounded_rate() {
        let (mut writes, mut timers) = (PacedWrites::new(true, BTreeSet::new()), Timers::default());
        let keys =
            BTreeSet::from_iter((0..100).map(|n| Key::Shares(format!("r{n}").parse().unwrap())));
        let (mut now, mut taken) = (Time::default(), Vec::new());
        while taken.len() < keys.len() {
            for key in &keys {
                writes.note_changed(key.clone());
            }
            writes.schedule(&mut timers, now);
            now = timers.next_deadline().unwrap();
            assert_eq!(timers.pop_due(now), Some(Timer::StorePast));
            let prepare = |key: &Key| {
                taken.push(key.clone());
                Some(90)
            };
            writes.round(prepare, &mut WriteBehind::new(true), now);
        }
        assert_eq!(taken, Vec::from_iter(keys));
        assert_eq!(now - Time::default(), FIRST_DELAY + 9 * ROUND_SIZE * PAUSE_PER_SIZE);
    }
}
