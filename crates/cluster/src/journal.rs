//! Keeps the store up with the cluster, and holds back answers until it is.
//!
//! A change marks its entry, and the next write carries every marked entry as it then stands. One
//! write is under way at a time, so a burst costs two. A write that fails marks its entries again,
//! since some of it may have been stored: the store always comes to agree with the cluster.
//!
//! Allocation never waits for the store. Only a peer whose own entry is unstored does: its link is
//! *gated*, and what is sent to it is held until the write is done, or dropped with the link if that fails.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_model::Time;

use crate::stored::{Key, Record};
use crate::{Change, Closed, Cluster, Link, Output, Timer};

const RETRY_EVERY: Duration = Duration::from_secs(1);

/// Names a write. When it has succeeded, so has all that earlier ones were to store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Debug, Clone, Default)]
pub(crate) struct Journal {
    /// Without a store, as in a simulation of policy, everything is stored at once.
    pub(crate) has_store: bool,
    marked: BTreeSet<Key>,
    proposed: Vec<Change>,
    is_wanted: bool,
    /// The last write that was begun, and the last that succeeded.
    begun: Ticket,
    stored: Ticket,
    under_way: Option<Write>,
    gates: BTreeMap<Link, (Ticket, Vec<Output>)>,
}

#[derive(Debug, Clone)]
struct Write {
    keys: Vec<Key>,
    changes: Vec<Change>,
}

impl Journal {
    /// Has an entry stored.
    pub(crate) fn mark(&mut self, key: Key) -> Ticket {
        if !self.has_store {
            return self.stored;
        }
        self.marked.insert(key);
        self.next_write()
    }

    pub(crate) fn is_stored(&self, ticket: Ticket) -> bool {
        ticket <= self.stored
    }

    /// Holds what is sent on a link until all that is marked now has been stored.
    pub(crate) fn gate(&mut self, link: Link) {
        if self.has_store {
            self.gates.entry(link).or_default().0 = self.next_write();
        }
    }

    pub(crate) fn retry(&mut self) {
        self.is_wanted |= !self.marked.is_empty();
    }

    /// The changes that are yet to be applied.
    pub(crate) fn changes(&self) -> impl Iterator<Item = &Change> {
        self.proposed.iter().chain(self.under_way.iter().flat_map(|write| &write.changes))
    }

    fn next_write(&mut self) -> Ticket {
        self.is_wanted = true;
        Ticket(self.begun.0 + 1)
    }
}

impl Cluster {
    /// Has a change stored, and applied if that succeeds. [`Output::Written`] says which.
    pub fn propose(&mut self, change: Change) -> Ticket {
        self.journal.proposed.push(change);
        self.journal.next_write()
    }

    /// The write that stores all that has been done so far.
    pub fn checkpoint(&mut self) -> Ticket {
        self.journal.next_write()
    }

    /// Answers [`Output::Write`]. After an error the store may hold all of that write, or none.
    pub fn written(&mut self, outcome: Result<(), String>, now: Time) {
        let Write { keys, changes } = self.journal.under_way.take().expect("a write was asked for");
        let ticket = self.journal.begun;
        let gates = self.journal.gates.extract_if(.., |_, (awaited, _)| *awaited <= ticket);
        let gates: Vec<_> = gates.map(|(link, (_, held))| (link, held)).collect();
        match &outcome {
            Ok(()) => {
                self.journal.stored = ticket;
                self.outputs.splice(..0, gates.into_iter().flat_map(|(_, held)| held));
                changes.into_iter().for_each(|change| self.apply(change, now));
                self.finish_removals();
            }
            Err(why) => {
                self.journal.marked.extend(keys);
                self.timers.insert((now + RETRY_EVERY, Timer::RetryWrite));
                gates.into_iter().for_each(|(link, _)| self.turn_away(link, why, now));
            }
        }
        self.outputs.push(Output::Written(ticket, outcome));
    }

    /// What there is to do, in order.
    pub fn take_outputs(&mut self) -> Vec<Output> {
        self.begin_write();
        let (mut outputs, gates) = (std::mem::take(&mut self.outputs), &mut self.journal.gates);
        if !gates.is_empty() {
            let mut pass =
                |output: Output| match output.link().and_then(|link| gates.get_mut(&link)) {
                    Some((_, held)) => {
                        held.push(output);
                        None
                    }
                    None => Some(output),
                };
            outputs = outputs.into_iter().filter_map(&mut pass).collect();
        }
        outputs
    }

    fn begin_write(&mut self) {
        if self.journal.under_way.is_some() || !std::mem::take(&mut self.journal.is_wanted) {
            return;
        }
        let changes = std::mem::take(&mut self.journal.proposed);
        let marked = std::mem::take(&mut self.journal.marked).into_iter();
        let mut records: BTreeMap<_, _> =
            marked.map(|key| (key.clone(), self.record(key))).collect();
        records
            .extend(changes.iter().flat_map(Change::records).map(|record| (record.key(), record)));
        self.journal.begun.0 += 1;
        self.journal.under_way = Some(Write { keys: records.keys().cloned().collect(), changes });
        self.outputs.push(Output::Write(records.into_values().collect()));
    }

    fn record(&self, key: Key) -> Record {
        match key {
            Key::Role(name) => Record::Role(name.clone(), self.policy.roles.get(&name).cloned()),
            Key::Setting(key) => Record::Setting(key, self.policy.settings.clone()),
            Key::Drain(name) => Record::Drain(name.clone(), self.policy.drains.get(&name).copied()),
            Key::Agent(name) => {
                let agent =
                    self.agent_keys.get(&name).map(|key| self.agents[key.index()].to_store());
                Record::Agent(name, agent.map(Box::new))
            }
            Key::Framework(id) => Record::Framework(id, self.framework_to_store(id)),
            Key::Stop(name, task) => {
                Record::Stop(name.clone(), task, self.operator_stops.get(&(name, task)).copied())
            }
        }
    }

    /// For a link that has ended while it was gated. By the time of the write, what it was to hear is stale.
    pub(crate) fn drop_held(&mut self, link: Link) {
        if self.journal.gates.remove(&link).is_some() {
            self.outputs.retain(|output| output.link() != Some(link));
        }
    }

    /// The peer hears nothing that the store could contradict.
    fn turn_away(&mut self, link: Link, why: &str, now: Time) {
        let framework = self.framework_links.get(&link).copied();
        self.link_lost(link, now);
        framework.into_iter().for_each(|id| self.remove_if_never_stored(id, now));
        self.outputs.retain(|output| output.link() != Some(link));
        self.outputs.push(Output::Close(link, Closed::Unstored(why.into())));
    }
}
