//! An ordered set for the many sets that nearly always have one element.

use std::collections::BTreeSet;

/// Most roles have one framework, most frameworks one demand, and most demands one offer at a time. Such sets
/// change on every placement, so the least element is kept outside the tree, where it costs no allocation and no search.
#[derive(Debug, Clone)]
pub(crate) struct SortedSet<T> {
    least: Option<T>,
    rest: BTreeSet<T>,
}

impl<T> Default for SortedSet<T> {
    fn default() -> Self {
        Self { least: None, rest: BTreeSet::new() }
    }
}

impl<T: Copy + Ord> SortedSet<T> {
    pub(crate) fn len(&self) -> usize {
        usize::from(self.least.is_some()) + self.rest.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.least.is_none()
    }

    pub(crate) fn first(&self) -> Option<T> {
        self.least
    }

    pub(crate) fn last(&self) -> Option<T> {
        self.rest.last().copied().or(self.least)
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = T> + Clone {
        self.least.into_iter().chain(self.rest.iter().copied())
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) {
        match self.least {
            None => self.least = Some(value),
            Some(least) if least == value => {}
            Some(least) => {
                self.least = Some(least.min(value));
                self.rest.insert(least.max(value));
            }
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, value: T) {
        if self.least != Some(value) {
            self.rest.remove(&value);
        } else if self.rest.is_empty() {
            self.least = None;
        } else {
            self.least = self.rest.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_ordered_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut model) = (SortedSet::default(), BTreeSet::new());
        for _ in 0..1000 {
            let value = random.u8(..4);
            if random.bool() {
                set.insert(value);
                model.insert(value);
            } else {
                set.remove(value);
                model.remove(&value);
            }
            assert!(set.iter().eq(model.iter().copied()));
            assert_eq!((set.len(), set.is_empty()), (model.len(), model.is_empty()));
            assert_eq!((set.first(), set.last()), (model.first().copied(), model.last().copied()));
        }
    }
}
