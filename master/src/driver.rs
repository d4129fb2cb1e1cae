//! The one task that owns the cluster, and the handle through which the services reach it.
//!
//! It takes all the input that is waiting, allocates once, and sends what came of it. So a burst
//! costs one round, and an idle master answers at once. When its queue is full the services stop
//! reading, and HTTP/2's flow control slows the peers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream::{self, BoxStream, StreamExt};
use offerd_cluster::{Closed, Cluster, Link, Output, Page, Record, Stored, Ticket};
use offerd_model::agent::Order;
use offerd_model::framework::{Event, Subscription};
use offerd_model::{Term, Time};
use offerd_proto::v1;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use crate::events::Journal;
use crate::history::Recorder;
use crate::leadership::Office;
use crate::notices;
use crate::outbox::Outbox;
use crate::output_reads::OutputReads;
use offerd_model::history::Entry;

/// Jobs that can wait for the driver. Each holds one message of a peer at most.
const QUEUE: usize = 1024;

type Job = Box<dyn FnOnce(&mut State, Time) + Send>;

/// For an agent.
#[derive(Debug)]
pub(crate) enum AgentMail {
    Order(Order),
    Read(v1::OutputOrder),
}

/// All that the driver owns.
#[derive(Debug)]
pub(crate) struct State {
    pub(crate) cluster: Cluster,
    pub(crate) agents: HashMap<Link, AgentLink>,
    pub(crate) frameworks: HashMap<Link, Outbox<Event>>,
    links: u64,
    /// The cluster asks for one write at a time, so there is always room.
    to_store: mpsc::Sender<Vec<Record>>,
    recorder: Arc<Recorder<Entry>>,
    journal: Arc<Journal>,
    waiting: Vec<(Ticket, oneshot::Sender<Result<(), String>>)>,
}

#[derive(Debug)]
pub(crate) struct AgentLink {
    pub(crate) outbox: Outbox<AgentMail>,
    pub(crate) reads: OutputReads,
}

impl State {
    pub(crate) fn new_link(&mut self) -> Link {
        self.links += 1;
        Link(self.links)
    }

    /// For a framework on the network, and for one in this process.
    pub(crate) fn admit_framework(
        &mut self,
        link: Link,
        subscription: Subscription,
        mut outbox: Outbox<Event>,
        now: Time,
    ) -> Result<(), offerd_cluster::Error> {
        let id = self.cluster.subscribe(link, subscription, now)?;
        outbox.widen(self.cluster.tasks_to_list(id));
        self.frameworks.insert(link, outbox);
        Ok(())
    }

    /// Waits for a write, and says why if it fails.
    pub(crate) fn outcome_of(
        &mut self,
        ticket: Ticket,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let (sender, outcome) = oneshot::channel();
        self.waiting.push((ticket, sender));
        async { outcome.await.unwrap_or_else(|_| Err(stopping().message().into())) }
    }

    /// Ends a connection from the master's side, or notes that the peer has.
    pub(crate) fn drop_link(&mut self, link: Link, end: Result<(), Status>, now: Time) {
        let is_denied =
            end.as_ref().is_err_and(|status| status.code() == tonic::Code::PermissionDenied);
        self.close(link, end);
        if is_denied {
            self.cluster.link_denied(link, now)
        } else {
            self.cluster.link_lost(link, now)
        }
    }

    pub(crate) fn mail_agent(&mut self, link: Link, mail: AgentMail, now: Time) {
        if self.agents.get(&link).is_some_and(|agent| agent.outbox.push(mail).is_err()) {
            self.drop_laggard(link, now);
        }
    }

    fn drop_laggard(&mut self, link: Link, now: Time) {
        tracing::warn!("disconnecting a peer that has stopped reading");
        self.agents.remove(&link);
        self.frameworks.remove(&link);
        self.cluster.link_lost(link, now);
    }

    fn close(&mut self, link: Link, end: Result<(), Status>) {
        if let Some(agent) = self.agents.remove(&link) {
            agent.outbox.close(end);
        } else if let Some(outbox) = self.frameworks.remove(&link) {
            outbox.close(end);
        }
    }

    /// Sending can drop a peer, which frees its offers, so it goes on until nothing comes out.
    fn advance(&mut self, now: Time) {
        loop {
            self.cluster.advance(now);
            let outputs = self.cluster.take_outputs();
            if outputs.is_empty() {
                return;
            }
            outputs.into_iter().for_each(|output| self.send(output, now));
        }
    }

    fn send(&mut self, output: Output, now: Time) {
        match output {
            Output::Order(link, order) => self.mail_agent(link, AgentMail::Order(order), now),
            Output::Event(link, event) => {
                if self.frameworks.get(&link).is_some_and(|outbox| outbox.push(event).is_err()) {
                    self.drop_laggard(link, now);
                }
            }
            Output::Close(link, why) => {
                let end = match why {
                    Closed::Done => Ok(()),
                    Closed::TornDown
                    | Closed::TakenOver
                    | Closed::Replaced
                    | Closed::AgentRemoved => Err(Status::aborted(why.to_string())),
                    Closed::Silent | Closed::Unstored(_) => {
                        Err(Status::unavailable(why.to_string()))
                    }
                    Closed::Invalid(message) => Err(Status::invalid_argument(message)),
                };
                self.close(link, end);
            }
            Output::Notice(notice) => {
                notices::log(&notice);
                notices::event(notice).into_iter().for_each(|event| self.journal.add(event));
            }
            Output::History(entry) => self.recorder.add(entry),
            Output::Write(records) => drop(self.to_store.try_send(records)),
            Output::Written(ticket, outcome) => {
                let answered = self.waiting.extract_if(.., |(awaited, _)| *awaited <= ticket);
                answered.for_each(|(_, waiting)| drop(waiting.send(outcome.clone())));
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Driver {
    state: State,
    jobs: mpsc::Receiver<Job>,
    office: watch::Receiver<Office>,
    /// Why this master may not be the leader any more.
    doubt: Option<String>,
    /// The wall clock is read once, so a step in it cannot fire or delay a timer.
    epoch: (Instant, Time),
}

impl Driver {
    pub(crate) fn new(
        term: Term,
        stored: Stored,
        office: watch::Receiver<Office>,
        to_store: mpsc::Sender<Vec<Record>>,
        recorder: Arc<Recorder<Entry>>,
        journal: Arc<Journal>,
    ) -> (Self, Handle) {
        let epoch = (Instant::now(), SystemTime::now().into());
        let (sender, jobs) = mpsc::channel(QUEUE);
        let state = State {
            cluster: Cluster::recover(term, stored, epoch.1),
            agents: HashMap::new(),
            frameworks: HashMap::new(),
            links: 0,
            to_store,
            recorder,
            journal,
            waiting: Vec::new(),
        };
        (Self { state, jobs, office, doubt: None, epoch }, Handle(sender))
    }

    pub(crate) async fn run(mut self) {
        let (started, epoch) = self.epoch;
        let mut burst = Vec::new();
        loop {
            let deadline =
                self.state.cluster.next_deadline().map(|deadline| started + (deadline - epoch));
            tokio::select! {
                received = self.jobs.recv_many(&mut burst, QUEUE) => if received == 0 { return; },
                () = sleep_until(deadline.unwrap_or(started)), if deadline.is_some() => {}
                Ok(()) = self.office.changed(), if self.doubt.is_some() => {}
            }
            let now = epoch + started.elapsed();
            self.check_office(now);
            burst.drain(..).for_each(|job| job(&mut self.state, now));
            self.state.advance(now);
        }
    }

    /// Before each burst, so that a master which was frozen past its lease does nothing when it thaws.
    fn check_office(&mut self, now: Time) {
        let doubt = self.office.borrow_and_update().doubt();
        match (&self.doubt, &doubt) {
            (None, None) => return,
            (None, Some(doubt)) => tracing::warn!("{doubt}"),
            (Some(_), None) => tracing::info!("this master is sure that it leads again"),
            (Some(_), Some(_)) => {}
        }
        self.state.cluster.suspend(doubt.clone(), now);
        self.doubt = doubt;
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Handle(mpsc::Sender<Job>);

impl Handle {
    /// Queues a job, and does not wait for it to run.
    pub(crate) async fn send(
        &self,
        job: impl FnOnce(&mut State, Time) + Send + 'static,
    ) -> Result<(), Status> {
        self.0.send(Box::new(job)).await.map_err(|_| stopping())
    }

    /// Waits until the master is stopping.
    pub(crate) async fn stopped(&self) -> Status {
        self.0.closed().await;
        stopping()
    }

    /// Runs a job, and returns its result.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut State, Time) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.send(move |state, now| _ = reply.send(job(state, now))).await?;
        answer.await.map_err(|_| stopping())
    }

    /// The cluster is asked for a page only when the reader is ready for it.
    pub(crate) fn pages<View: Send + 'static, Key: Send + 'static>(
        &self,
        page: impl Fn(&Cluster, Option<Key>, Time) -> Page<View, Key> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<Vec<View>, Status>> {
        let (driver, page) = (self.clone(), Arc::new(page));
        let pages = stream::try_unfold(Some(None), move |after| {
            let (driver, page) = (driver.clone(), page.clone());
            async move {
                let Some(after) = after else { return Ok(None) };
                let Page { items, next } =
                    driver.ask(move |state, now| page(&state.cluster, after, now)).await?;
                Ok(Some((items, next.map(Some))))
            }
        });
        pages.boxed()
    }
}

pub(crate) fn stopping() -> Status {
    Status::unavailable("the master is stopping, or no longer leads")
}
