//! A listing comes in pages, so that a long one cannot stall allocation.

use std::collections::BTreeMap;
use std::ops::Bound;

/// How many entries a page of most listings looks at, whether or not they match.
pub(crate) const PAGE_ENTRIES: usize = 1000;
/// A page of tasks ends sooner, once their long commands have this many bytes.
pub(crate) const PAGE_COMMAND_BYTES: usize = 256 << 10;

/// Part of a listing.
#[derive(Debug, Clone, PartialEq)]
pub struct Page<T, Key> {
    /// The items, in order of key. There may be none even though more follow.
    pub items: Vec<T>,
    /// What to pass as `after` for the next page. `None` after the last.
    pub next: Option<Key>,
}

impl<T, Key: Clone> Page<T, Key> {
    /// Looks at the first `most` of `entries`, and lists those for which `view` gives an item.
    pub(crate) fn of<'a, V>(
        most: usize,
        entries: impl Iterator<Item = (&'a Key, V)>,
        view: impl Fn(&Key, V) -> Option<T>,
    ) -> Self
    where
        Key: 'a,
    {
        let entries: Vec<_> = entries.take(most).collect();
        let next = entries.get(most - 1).map(|&(key, _)| key.clone());
        Self {
            items: entries.into_iter().filter_map(|(key, value)| view(key, value)).collect(),
            next,
        }
    }
}

/// The entries that follow the key `after`, or all of them.
pub(crate) fn entries_after<K: Ord, V>(
    map: &BTreeMap<K, V>,
    after: Option<K>,
) -> impl Iterator<Item = (&K, &V)> {
    map.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
}
