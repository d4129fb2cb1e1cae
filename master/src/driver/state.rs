//! What a command sees of the driver: the cluster, and the means to carry out the cluster's outputs.

use std::sync::Arc;

use offerd_cluster::{Closed, Cluster, Error, Link, Output, Ticket};
use offerd_model::agent::{AgentSpec, KnownTask};
use offerd_model::framework::{Event, Subscription};
use offerd_model::history::Entry;
use offerd_model::{AgentName, TaskId, Time};
use offerd_proto::v1;
use offerd_proto::v1::output_report::Result as OutputAnswer;
use tonic::{Code, Status};

use super::outbox::{Outbox, Overflow};
use super::peers::{AgentMessage, Peers};
use super::{Writes, notices};
use crate::error::status::refused;
use crate::history::{EventLog, Recorder};

#[derive(Debug)]
pub(crate) struct DriverState {
    cluster: Cluster,
    peers: Peers,
    writes: Writes,
    history: Arc<Recorder<Entry>>,
    events: Arc<EventLog>,
}

impl DriverState {
    pub(super) fn new(
        cluster: Cluster,
        writes: Writes,
        history: Arc<Recorder<Entry>>,
        events: Arc<EventLog>,
    ) -> Self {
        Self { cluster, peers: Peers::default(), writes, history, events }
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(crate) fn cluster_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }

    /// Connects an agent. `known` are the tasks that it lists.
    pub(crate) fn register_agent(
        &mut self,
        spec: AgentSpec,
        known: Vec<KnownTask>,
        outbox: Outbox<AgentMessage>,
        now: Time,
    ) -> Result<Link, Error> {
        let link = self.peers.new_link();
        let undate =
            |task: KnownTask| KnownTask { status: self.cluster.undate(task.status), ..task };
        let known = known.into_iter().map(undate).collect();
        self.cluster.register(link, spec, known, now)?;
        self.peers.add_agent(link, outbox);
        Ok(link)
    }

    /// Connects a framework, which may be on the network or in this process.
    pub(crate) fn subscribe_framework(
        &mut self,
        subscription: Subscription,
        mut outbox: Outbox<Event>,
        now: Time,
    ) -> Result<Link, Error> {
        let link = self.peers.new_link();
        let id = self.cluster.subscribe(link, subscription, now)?;
        // A framework that returns is first sent all its tasks, which must not count as a backlog.
        outbox.widen(self.cluster.tasks_to_list(id));
        self.peers.add_framework(link, outbox);
        Ok(link)
    }

    /// Ends a connection from the master's side, or notes that the peer has ended it.
    pub(crate) fn disconnect(&mut self, link: Link, end: Result<(), Status>, now: Time) {
        let is_denied = end.as_ref().is_err_and(|status| status.code() == Code::PermissionDenied);
        self.peers.close(link, end);
        if is_denied {
            self.cluster.link_denied(link, now)
        } else {
            self.cluster.link_lost(link, now)
        }
    }

    /// Asks a task's agent for some of its output. `agent` names the agent if the cluster has forgotten
    /// the task. This numbers the `order`, and the future waits for the answer to that number.
    pub(crate) fn read_output(
        &mut self,
        task: TaskId,
        agent: Option<&AgentName>,
        order: v1::OutputOrder,
        now: Time,
    ) -> Result<impl Future<Output = Result<OutputAnswer, Status>> + use<>, Status> {
        let gone = || {
            Status::unavailable(
                "the master or the task's agent is going away: try again when it is back",
            )
        };
        let link = self.cluster.output_link(task, agent).map_err(refused)?;
        let (request, answer) = self.peers.output_reads(link).ok_or_else(gone)?.open()?;
        let order = v1::OutputOrder { request, ..order };
        let sent = self.peers.send_to_agent(link, AgentMessage::ReadOutput(order));
        self.drop_if_overflowed(link, sent, now);
        Ok(async move { answer.await.map_err(|_| gone()) })
    }

    /// Tells an agent that a client waits for it with a stream.
    pub(crate) fn order_stream(
        &mut self,
        agent: &AgentName,
        order: v1::StreamOrder,
        now: Time,
    ) -> Result<(), Error> {
        let link = self.cluster.stream_link(agent)?;
        let sent = self.peers.send_to_agent(link, AgentMessage::OpenStream(order));
        self.drop_if_overflowed(link, sent, now);
        Ok(())
    }

    /// Takes an agent's answer to [`DriverState::read_output`].
    pub(crate) fn answer_output(&mut self, link: Link, report: v1::OutputReport) {
        if let Some(reads) = self.peers.output_reads(link) {
            reads.answer(report);
        }
    }

    /// Waits for the write that the cluster gave this ticket for, and says why if it fails.
    pub(crate) fn stored(
        &mut self,
        ticket: Ticket,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        self.writes.wait_for(ticket)
    }

    /// Lets the cluster decide, and carries out its outputs. Sending can drop a peer, which frees its
    /// offers for others, so this goes on until there is no more output.
    pub(super) fn advance(&mut self, now: Time) {
        loop {
            self.cluster.advance(now);
            let outputs = self.cluster.take_outputs();
            if outputs.is_empty() {
                return;
            }
            for output in outputs {
                self.carry_out(output, now);
            }
        }
    }

    fn carry_out(&mut self, output: Output, now: Time) {
        match output {
            Output::Order(link, order) => {
                let sent = self.peers.send_to_agent(link, AgentMessage::Order(order));
                self.drop_if_overflowed(link, sent, now);
            }
            Output::Event(link, event) => {
                let sent = self.peers.send_to_framework(link, event);
                self.drop_if_overflowed(link, sent, now);
            }
            Output::Close(link, why) => self.peers.close(link, end_of_stream(why)),
            Output::Notice(notice) => {
                notices::log(&notice);
                if let Some(event) = notices::event(notice) {
                    self.events.add(event);
                }
            }
            Output::History(entry) => self.history.add(entry),
            Output::Write(records) => self.writes.start(records),
            Output::Written(ticket, outcome) => self.writes.finish(ticket, &outcome),
        }
    }

    fn drop_if_overflowed(&mut self, link: Link, sent: Result<(), Overflow>, now: Time) {
        if sent.is_err() {
            tracing::warn!("disconnecting a peer that has stopped reading");
            self.peers.remove(link);
            self.cluster.link_lost(link, now);
        }
    }
}

/// The code tells a peer whether to connect again: it should after `UNAVAILABLE`, and not otherwise.
fn end_of_stream(why: Closed) -> Result<(), Status> {
    match why {
        Closed::Done => Ok(()),
        Closed::TornDown | Closed::TakenOver | Closed::Replaced | Closed::AgentRemoved => {
            Err(Status::aborted(why.to_string()))
        }
        Closed::Silent | Closed::Unstored(_) => Err(Status::unavailable(why.to_string())),
        Closed::Invalid(message) => Err(Status::invalid_argument(message)),
    }
}
