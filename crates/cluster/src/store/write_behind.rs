//! Writes changes to the store in the background, so that allocation never waits for it.
//!
//! The table that owns an entry marks it when it changes. The next write carries the latest value of every marked
//! entry. Only one write is under way at a time, so a burst of changes costs two writes.
//!
//! A write that fails may have been stored all the same. So its entries are marked again, and a later write makes
//! the store agree with the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_model::{AgentName, Time};

use super::{Key, Record};
use crate::policy::Change;
use crate::timers::{Timer, Timers};

const RETRY_EVERY: Duration = Duration::from_secs(1);

/// Names a write. Once it has succeeded, all that earlier writes were to store is stored too.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Debug, Clone, Default)]
pub(crate) struct WriteBehind {
    /// A simulation of policy has no store. Then every entry counts as stored at once.
    has_store: bool,
    marked: BTreeSet<Key>,
    /// Changes of policy for the next write. They take effect only if it succeeds.
    proposed: Vec<Change>,
    is_write_wanted: bool,
    last_begun: Ticket,
    last_stored: Ticket,
    under_way: Option<Write>,
}

#[derive(Debug, Clone)]
struct Write {
    keys: Vec<Key>,
    changes: Vec<Change>,
}

impl WriteBehind {
    pub(crate) fn new(has_store: bool) -> Self {
        Self { has_store, ..Self::default() }
    }

    pub(crate) fn has_store(&self) -> bool {
        self.has_store
    }

    pub(crate) fn is_stored(&self, ticket: Ticket) -> bool {
        ticket <= self.last_stored
    }

    /// Whether the removal of this agent has been proposed, and has neither succeeded nor failed yet.
    pub(crate) fn is_removing(&self, name: &AgentName) -> bool {
        let under_way = self.under_way.iter().flat_map(|write| &write.changes);
        let mut changes = self.proposed.iter().chain(under_way);
        changes.any(|change| matches!(change, Change::RemoveAgent(agent) if agent == name))
    }

    /// Notes that an entry has changed, and returns the write that will store it.
    pub(crate) fn mark(&mut self, key: Key) -> Ticket {
        if !self.has_store {
            return self.last_stored;
        }
        self.marked.insert(key);
        self.request_write()
    }

    pub(crate) fn propose(&mut self, change: Change) -> Ticket {
        self.proposed.push(change);
        self.request_write()
    }

    /// Returns a write that will store all that has been marked or proposed so far.
    pub(crate) fn request_write(&mut self) -> Ticket {
        self.is_write_wanted = true;
        Ticket(self.last_begun.0 + 1)
    }

    /// Handles [`Timer::RetryWrite`].
    pub(crate) fn retry(&mut self) {
        self.is_write_wanted |= !self.marked.is_empty();
    }

    /// Begins a write, if one is wanted and none is under way. `read` gives the present value of an entry.
    pub(crate) fn begin(&mut self, read: impl Fn(Key) -> Record) -> Option<Vec<Record>> {
        if self.under_way.is_some() || !std::mem::take(&mut self.is_write_wanted) {
            return None;
        }
        let changes = std::mem::take(&mut self.proposed);
        let marked = std::mem::take(&mut self.marked).into_iter();
        let mut records: BTreeMap<_, _> = marked.map(|key| (key.clone(), read(key))).collect();
        records.extend(changes.iter().flat_map(Record::of).map(|record| (record.key(), record)));
        self.last_begun.0 += 1;
        self.under_way = Some(Write { keys: records.keys().cloned().collect(), changes });
        Some(records.into_values().collect())
    }

    /// The write under way has succeeded. Returns its ticket, and the changes of policy that now take effect.
    pub(crate) fn succeed(&mut self) -> (Ticket, Vec<Change>) {
        let write = self.under_way.take().expect("a write was asked for");
        self.last_stored = self.last_begun;
        (self.last_begun, write.changes)
    }

    /// The write under way has failed, and its changes of policy are dropped. Returns its ticket.
    pub(crate) fn fail(&mut self, timers: &mut Timers, now: Time) -> Ticket {
        let write = self.under_way.take().expect("a write was asked for");
        self.marked.extend(write.keys);
        timers.set(now + RETRY_EVERY, Timer::RetryWrite);
        self.last_begun
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Drain;

    fn name(text: &str) -> AgentName {
        text.parse().unwrap()
    }

    /// In this cluster no agent is draining.
    fn read(key: Key) -> Record {
        let Key::Drain(agent) = key else { panic!("only drains are marked") };
        Record::Drain(agent, None)
    }

    #[test]
    fn what_changes_during_a_write_goes_into_one_more() {
        let mut store = WriteBehind::new(true);
        let first = store.mark(Key::Drain(name("a")));
        assert_eq!(store.begin(read), Some(vec![Record::Drain(name("a"), None)]));
        let later = ["b", "c", "b"].map(|agent| store.mark(Key::Drain(name(agent))));
        assert_eq!(store.begin(read), None);
        assert_eq!(store.succeed(), (first, vec![]));
        assert!(store.is_stored(first) && !store.is_stored(later[0]));

        assert_eq!(store.begin(read).map(|records| records.len()), Some(2));
        store.succeed();
        assert!(later.iter().all(|&ticket| store.is_stored(ticket)));
        assert_eq!(store.begin(read), None);
    }

    #[test]
    fn a_change_whose_write_failed_is_undone_in_the_store() {
        let (mut store, mut timers) = (WriteBehind::new(true), Timers::default());
        let drain = Some(Drain::default());
        let ticket = store.propose(Change::Drain(vec![name("a")], drain.clone()));
        assert_eq!(store.begin(read), Some(vec![Record::Drain(name("a"), drain)]));
        assert_eq!(store.fail(&mut timers, Time::default()), ticket);
        assert_eq!(store.begin(read), None, "it waits for the timer");

        assert_eq!(timers.pop_due(Time::default() + RETRY_EVERY), Some(Timer::RetryWrite));
        store.retry();
        assert_eq!(store.begin(read), Some(vec![Record::Drain(name("a"), None)]));
        assert_eq!(store.succeed().1, []);
    }
}
