//! The connected agents and frameworks, by the links that the cluster knows them by.

use std::collections::HashMap;

use offerd_cluster::Link;
use offerd_model::agent::Order;
use offerd_model::framework::Event;
use offerd_proto::v1;
use tonic::Status;

use super::outbox::{Outbox, Overflow, Weighed};
use super::output_reads::OutputReads;

/// What the master sends to an agent.
#[derive(Debug)]
pub(crate) enum AgentMessage {
    Order(Order),
    ReadOutput(v1::OutputOrder),
    OpenStream(v1::StreamOrder),
}

impl Weighed for AgentMessage {}

#[derive(Debug, Default)]
pub(super) struct Peers {
    agents: HashMap<Link, Agent>,
    frameworks: HashMap<Link, Outbox<Event>>,
    last_link: u64,
}

#[derive(Debug)]
struct Agent {
    outbox: Outbox<AgentMessage>,
    reads: OutputReads,
}

impl Peers {
    pub(super) fn new_link(&mut self) -> Link {
        self.last_link += 1;
        Link(self.last_link)
    }

    pub(super) fn add_agent(&mut self, link: Link, outbox: Outbox<AgentMessage>) {
        self.agents.insert(link, Agent { outbox, reads: OutputReads::default() });
    }

    pub(super) fn add_framework(&mut self, link: Link, outbox: Outbox<Event>) {
        self.frameworks.insert(link, outbox);
    }

    pub(super) fn output_reads(&mut self, link: Link) -> Option<&mut OutputReads> {
        self.agents.get_mut(&link).map(|agent| &mut agent.reads)
    }

    /// A message for a peer that has gone is dropped. After an overflow, the peer must be removed.
    pub(super) fn send_to_agent(&self, link: Link, message: AgentMessage) -> Result<(), Overflow> {
        self.agents.get(&link).map_or(Ok(()), |agent| agent.outbox.push(message))
    }

    /// As [`Peers::send_to_agent`].
    pub(super) fn send_to_framework(&self, link: Link, event: Event) -> Result<(), Overflow> {
        self.frameworks.get(&link).map_or(Ok(()), |outbox| outbox.push(event))
    }

    /// Removes a peer, and ends its stream with `end` after what is queued.
    pub(super) fn close(&mut self, link: Link, end: Result<(), Status>) {
        if let Some(agent) = self.agents.remove(&link) {
            agent.outbox.close(end);
        } else if let Some(outbox) = self.frameworks.remove(&link) {
            outbox.close(end);
        }
    }

    /// Removes a peer whose stream an overflow has already ended.
    pub(super) fn remove(&mut self, link: Link) {
        self.agents.remove(&link);
        self.frameworks.remove(&link);
    }
}
