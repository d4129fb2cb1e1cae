//! The outputs that the driver has yet to take.
//!
//! A peer must hear nothing that the store could contradict after a crash. For example, a new framework must
//! not learn its id before that id is stored. So a link can be *held*: what is sent on it waits here until a given
//! write has succeeded. Other links are not delayed.

mod output;

use std::collections::BTreeMap;

use offerd_model::agent::Order;
use offerd_model::framework::Event;
use offerd_model::history::Entry;

pub use self::output::{Link, Notice, Output};
use crate::error::Closed;
use crate::store::{Record, Ticket, WriteBehind};

#[derive(Debug, Clone)]
pub(crate) struct Outbox {
    queue: Vec<Output>,
    held: BTreeMap<Link, Held>,
    /// A cluster with no store keeps no history either.
    keeps_history: bool,
}

#[derive(Debug, Clone, Default)]
struct Held {
    until: Ticket,
    outputs: Vec<Output>,
}

impl Outbox {
    pub(crate) fn new(keeps_history: bool) -> Self {
        Self { queue: Vec::new(), held: BTreeMap::new(), keeps_history }
    }

    /// Sends an order to an agent, if it is connected.
    pub(crate) fn order(&mut self, link: Option<Link>, order: Order) {
        if let Some(link) = link {
            self.queue.push(Output::Order(link, order));
        }
    }

    /// Sends an event to a framework, if it is connected.
    pub(crate) fn tell(&mut self, link: Option<Link>, event: Event) {
        if let Some(link) = link {
            self.queue.push(Output::Event(link, event));
        }
    }

    pub(crate) fn close(&mut self, link: Link, why: Closed) {
        self.queue.push(Output::Close(link, why));
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        self.queue.push(Output::Notice(notice));
    }

    pub(crate) fn keeps_history(&self) -> bool {
        self.keeps_history
    }

    /// The caller has checked [`Self::keeps_history`], to save making the entry.
    pub(crate) fn add_to_history(&mut self, entry: Entry) {
        self.queue.push(Output::History(entry));
    }

    pub(crate) fn write(&mut self, records: Vec<Record>) {
        self.queue.push(Output::Write(records));
    }

    pub(crate) fn report_write(&mut self, ticket: Ticket, outcome: Result<(), String>) {
        self.queue.push(Output::Written(ticket, outcome));
    }

    /// Holds what is sent on a link until all that is marked now has been stored.
    pub(crate) fn hold(&mut self, link: Link, store: &mut WriteBehind) {
        if store.has_store() {
            self.held.entry(link).or_default().until = store.request_write();
        }
    }

    /// This write has succeeded. What waited for it goes first, since it is older than anything in the queue.
    pub(crate) fn release(&mut self, ticket: Ticket) {
        let released = self.held.extract_if(.., |_, held| held.until <= ticket);
        self.queue.splice(..0, released.flat_map(|(_, held)| held.outputs));
    }

    /// This write has failed. Drops what waited for it, and returns the links, which must now be refused.
    pub(crate) fn abandon(&mut self, ticket: Ticket) -> Vec<Link> {
        self.held.extract_if(.., |_, held| held.until <= ticket).map(|(link, _)| link).collect()
    }

    /// Closes a link whose write has failed, without sending anything else on it.
    pub(crate) fn refuse(&mut self, link: Link, why: &str) {
        self.queue.retain(|output| output.link() != Some(link));
        self.close(link, Closed::Unstored(why.into()));
    }

    /// If a link that has ended was held, drops all that was to be sent on it. That would be stale by the time
    /// the write is done.
    pub(crate) fn drop_held(&mut self, link: Link) {
        if self.held.remove(&link).is_some() {
            self.queue.retain(|output| output.link() != Some(link));
        }
    }

    /// Takes the outputs in order, except for those of held links.
    pub(crate) fn take(&mut self) -> Vec<Output> {
        let queue = std::mem::take(&mut self.queue);
        if self.held.is_empty() {
            return queue;
        }
        let mut ready = Vec::with_capacity(queue.len());
        for output in queue {
            match output.link().and_then(|link| self.held.get_mut(&link)) {
                Some(held) => held.outputs.push(output),
                None => ready.push(output),
            }
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELD: Link = Link(1);
    const OTHER: Link = Link(2);

    /// An event for `HELD` waits for the returned write.
    fn holding() -> (Outbox, Ticket) {
        let (mut outbox, mut store) = (Outbox::new(true), WriteBehind::new(true));
        outbox.hold(HELD, &mut store);
        outbox.tell(Some(HELD), Event::Synced);
        outbox.tell(Some(OTHER), Event::Synced);
        assert_eq!(outbox.take(), [Output::Event(OTHER, Event::Synced)]);
        (outbox, store.request_write())
    }

    #[test]
    fn a_held_link_keeps_its_order_and_delays_no_other() {
        let (mut outbox, ticket) = holding();
        outbox.release(Ticket::default());
        assert_eq!(outbox.take(), [], "an earlier write releases nothing");
        outbox.close(HELD, Closed::Done);
        outbox.release(ticket);
        assert_eq!(
            outbox.take(),
            [Output::Event(HELD, Event::Synced), Output::Close(HELD, Closed::Done)]
        );
    }

    #[test]
    fn a_link_whose_write_failed_hears_only_why() {
        let (mut outbox, ticket) = holding();
        outbox.tell(Some(HELD), Event::Synced);
        assert_eq!(outbox.abandon(ticket), [HELD]);
        outbox.refuse(HELD, "full");
        assert_eq!(outbox.take(), [Output::Close(HELD, Closed::Unstored("full".into()))]);
    }
}
