//! The number of each index's present or next attempt.

use std::ops::Range;

use rangemap::RangeMap;

/// Only the numbers above 1 take memory, and neighbours with the same number share it.
#[derive(Debug, Default)]
pub(crate) struct Attempts(RangeMap<u64, u32>);

impl Attempts {
    pub(crate) fn of(&self, index: u64) -> u32 {
        self.0.get(&index).copied().unwrap_or(1)
    }

    pub(crate) fn count_one(&mut self, index: u64) {
        self.set(index..index + 1, self.of(index).saturating_add(1));
    }

    pub(crate) fn forget(&mut self, index: u64) {
        self.0.remove(index..index + 1);
    }

    pub(crate) fn set(&mut self, run: Range<u64>, attempt: u32) {
        if !run.is_empty() {
            self.0.insert(run, attempt);
        }
    }

    pub(crate) fn within(&self, range: &Range<u64>) -> Vec<(Range<u64>, u32)> {
        let cut = |run: &Range<u64>| run.start.max(range.start)..run.end.min(range.end);
        self.0.overlapping(range).map(|(run, &attempt)| (cut(run), attempt)).collect()
    }
}
