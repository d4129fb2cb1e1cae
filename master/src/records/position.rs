//! How far a store has come, and the rule for one that has gone back in time.
//!
//! A store goes back when etcd is restored from a snapshot, or when the embedded store's file is replaced
//! by an older copy. Nothing in the store itself shows that. So each write raises the store's [`Position`],
//! and each master remembers, outside the store, the highest that it has seen.

use offerd_model::Term;
use serde::{Deserialize, Serialize};

use super::{Contents, Entries, Write, get, put};

pub(crate) const POSITION: &str = "position";

/// A point in the life of a store. A later one is greater.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    term: u64,
    /// The writes that the leader of that term had begun.
    writes: u64,
}

impl Position {
    /// Where the store stands once a term has begun.
    pub fn start_of(term: Term) -> Self {
        Self { term: term.0, writes: 0 }
    }

    /// Where these records stand. Release 0.2 raises only the term.
    pub fn of(entries: &Entries) -> Self {
        let term = Term(get(entries, "term").unwrap_or_default());
        Self::start_of(term).max(get(entries, POSITION).unwrap_or_default())
    }

    pub fn term(self) -> Term {
        Term(self.term)
    }

    /// Moves on by one write, and returns the record that must be part of that write.
    pub fn advance(&mut self) -> Write {
        self.writes += 1;
        put(POSITION, self)
    }
}

impl Contents {
    /// Returns whether the store has gone back from `seen`, the highest position that it is known to have had.
    /// Call this before [`Contents::begin_term`].
    ///
    /// If it has, it is treated as a restored backup. The next term is higher than the one that was seen, so
    /// that agents accept it and no id is used twice. And the store no longer claims to list every agent and
    /// framework, so that those which it has lost are adopted, and their tasks are not killed.
    pub fn allow_for(&mut self, seen: Position) -> bool {
        let has_gone_back = self.position < seen;
        if has_gone_back {
            self.term = seen.term();
            self.cluster.whole_since = Term(u64::MAX);
        }
        has_gone_back
    }
}

#[cfg(test)]
mod tests {
    use offerd_model::Time;

    use super::*;
    use crate::records::apply;

    /// Begins a term with a clock that stands still. Returns the contents, and whether the store had gone back.
    fn begin(entries: &mut Entries, seen: Position) -> (Contents, bool) {
        let mut contents = Contents::decode(entries).unwrap();
        let has_gone_back = contents.allow_for(seen);
        apply(entries, contents.begin_term(Time::default()));
        (contents, has_gone_back)
    }

    #[test]
    fn a_store_that_lacks_a_write_or_a_term_is_taken_for_a_backup_and_uses_no_term_twice() {
        let mut entries = Entries::new();
        apply(&mut entries, Contents::new().unwrap().begin_term(Time::default()));
        let (mut copy, mut seen) = (entries.clone(), Position::of(&entries));
        apply(&mut entries, [seen.advance()]);
        let (next, has_gone_back) = begin(&mut copy.clone(), seen);
        assert_eq!((has_gone_back, next.term, next.cluster.whole_since), (true, Term(2), Term(2)));

        let (next, has_gone_back) = begin(&mut entries, seen);
        assert_eq!((has_gone_back, next.term, next.cluster.whole_since), (false, Term(2), Term(0)));

        let (next, has_gone_back) = begin(&mut copy, Position::of(&entries));
        assert_eq!((has_gone_back, next.term, next.cluster.whole_since), (true, Term(3), Term(3)));
    }
}
