//! A set of a job's indices. A run of consecutive indices takes no more memory than a single one.

use std::ops::Range;

use rangemap::RangeSet;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Indices {
    runs: RangeSet<u64>,
    count: u64,
}

impl Indices {
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// Adds a run of indices, none of which may be in the set yet.
    pub(crate) fn add(&mut self, run: Range<u64>) {
        if !run.is_empty() {
            self.count += run.end - run.start;
            self.runs.insert(run);
        }
    }

    /// Removes an index, which must be in the set.
    pub(crate) fn remove(&mut self, index: u64) {
        self.count -= 1;
        self.runs.remove(index..index + 1);
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.runs.iter().cloned()
    }

    pub(crate) fn within(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        self.runs
            .overlapping(range)
            .map(|run| run.start.max(range.start)..run.end.min(range.end))
            .collect()
    }

    /// Writes the set as `3,10-12`. After `most` runs it ends in `...`.
    pub(crate) fn describe(&self, most: usize) -> String {
        let words = self.runs().map(|run| match run.end - run.start {
            1 => run.start.to_string(),
            _ => format!("{}-{}", run.start, run.end - 1),
        });
        words
            .take(most)
            .chain((self.runs.len() > most).then(|| "...".into()))
            .collect::<Vec<_>>()
            .join(",")
    }
}
