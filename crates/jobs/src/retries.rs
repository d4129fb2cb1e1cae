//! The indices that are to run again, and how long each must wait first.
//!
//! A task that keeps failing must not take the master's and an agent's time in a tight loop. Its first retry is at
//! once, since most failures are passing, and each further one waits twice as long. The waits are not stored, so after
//! a failover a task is retried once at once.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use offerd_client::Time;

use crate::indices::Indices;

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// How long a task waits after it has failed so many times.
pub(crate) fn back_off(failures: u32) -> Duration {
    let times = failures.checked_sub(2);
    times.map_or(Duration::ZERO, |times| offerd_model::doubled(FIRST_WAIT, times, LONGEST_WAIT))
}

#[derive(Debug, Default)]
pub(crate) struct Retries {
    all: Indices,
    /// Those of them that may run now.
    ready: Indices,
    /// The others, with when each may.
    delayed: BTreeSet<(Time, u64)>,
}

impl Retries {
    /// Adds indices that may run at once.
    pub(crate) fn add(&mut self, run: Range<u64>) {
        self.all.add(run.clone());
        self.ready.add(run);
    }

    /// Makes an index that is ready wait.
    pub(crate) fn delay(&mut self, index: u64, at: Time) {
        self.ready.remove(index);
        self.delayed.insert((at, index));
    }

    /// Takes the lowest of the first `most` ready indices that is not excluded.
    pub(crate) fn take(&mut self, most: usize, is_excluded: impl Fn(u64) -> bool) -> Option<u64> {
        let index = self.ready.runs().flatten().take(most).find(|&index| !is_excluded(index))?;
        self.all.remove(index);
        self.ready.remove(index);
        Some(index)
    }

    /// Makes ready those whose wait is over.
    pub(crate) fn advance(&mut self, now: Time) {
        while let Some(&(_, index)) = self.delayed.first().filter(|&&(at, _)| at <= now) {
            self.delayed.pop_first();
            self.ready.add(index..index + 1);
        }
    }

    pub(crate) fn end_waits(&mut self) {
        (self.ready, self.delayed) = (self.all.clone(), BTreeSet::new());
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.delayed.first().map(|&(at, _)| at)
    }

    pub(crate) fn count(&self) -> u64 {
        self.all.count()
    }

    pub(crate) fn delayed(&self) -> u64 {
        self.delayed.len() as u64
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.all.runs()
    }

    pub(crate) fn within(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        self.all.within(range)
    }
}
