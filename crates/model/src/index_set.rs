//! The indices of a job that runs only some of them.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Invalid, limits};

/// A set of indices, written as `2,5-9`. It is never empty. `0-8:4` is every fourth: `0,4,8`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IndexSet {
    /// Each run of consecutive indices in order, with how many indices come before it.
    runs: Arc<[(Range<u64>, u64)]>,
}

impl IndexSet {
    /// The indices from 0 that a job of `count` tasks has.
    #[doc(hidden)]
    pub fn first(count: u64) -> Self {
        Self { runs: [(0..count, 0)].into() }
    }

    /// How many indices it has.
    pub fn count(&self) -> u64 {
        self.count_below(u64::MAX)
    }

    /// One more than its highest index.
    pub fn end(&self) -> u64 {
        self.runs.last().map_or(0, |(run, _)| run.end)
    }

    /// Whether it has this index.
    pub fn contains(&self, index: u64) -> bool {
        self.next_from(index) == Some(index)
    }

    /// Its lowest index that is not below `index`.
    #[doc(hidden)]
    pub fn next_from(&self, index: u64) -> Option<u64> {
        let (run, _) = self.runs.get(self.runs.partition_point(|(run, _)| run.end <= index))?;
        Some(run.start.max(index))
    }

    /// How many of its indices are below `index`.
    #[doc(hidden)]
    pub fn count_below(&self, index: u64) -> u64 {
        let begun = &self.runs[..self.runs.partition_point(|(run, _)| run.start < index)];
        begun.last().map_or(0, |(run, before)| before + run.end.min(index) - run.start)
    }

    /// The bytes of memory that it takes.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        size_of_val(&*self.runs)
    }
}

impl FromStr for IndexSet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wrong = || Invalid::text(text, "is not a list of indices: write it as 2,5-9");
        let number = |text: &str| text.trim().parse::<u64>().map_err(|_| wrong());
        let mut stated = Vec::new();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let (span, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            let (first, last, step) = (number(first)?, number(last)?, number(step)?);
            if first > last || last == u64::MAX || step == 0 {
                return Err(wrong());
            }
            if step == 1 {
                stated.push(first..last + 1);
            } else {
                let each = (first..=last).step_by(step as usize).take(limits::INDEX_RUNS + 1);
                stated.extend(each.map(|index| index..index + 1));
            }
            if stated.len() > limits::INDEX_RUNS {
                return Err(Invalid::new(format!(
                    "a list of indices can have {} separate runs: put the values in a file, for --each",
                    limits::INDEX_RUNS
                )));
            }
        }
        stated.sort_by_key(|run| run.start);
        let mut runs: Vec<(Range<u64>, u64)> = Vec::new();
        for next in stated {
            match runs.last_mut() {
                Some((run, _)) if next.start <= run.end => run.end = run.end.max(next.end),
                Some(&mut (Range { start, end }, before)) => {
                    runs.push((next, before + end - start))
                }
                None => runs.push((next, 0)),
            }
        }
        if runs.is_empty() { Err(wrong()) } else { Ok(Self { runs: runs.into() }) }
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (place, (run, _)) in self.runs.iter().enumerate() {
            write!(f, "{}{}", if place == 0 { "" } else { "," }, run.start)?;
            if run.end - run.start > 1 {
                write!(f, "-{}", run.end - 1)?;
            }
        }
        Ok(())
    }
}

serialize_as_text!(IndexSet);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_sorted_and_merged_and_counted() {
        let set: IndexSet = " 20-28:4, 7-9,2,5-7 ,".parse().unwrap();
        assert_eq!(set.to_string(), "2,5-9,20,24,28");
        assert_eq!((set.count(), set.end()), (9, 29));
        assert_eq!([0, 2, 3, 7, 10, 29].map(|index| set.count_below(index)), [0, 0, 1, 3, 6, 9]);
        assert_eq!([0, 6, 10, 29].map(|at| set.next_from(at)), [Some(2), Some(6), Some(20), None]);
    }

    #[test]
    fn what_is_no_list_or_too_long_a_one_is_refused() {
        for text in ["", "9-5", "a", "-1", "1-9:0", "18446744073709551615", "0-99999999999999:2"] {
            assert!(text.parse::<IndexSet>().is_err(), "{text}");
        }
    }
}
