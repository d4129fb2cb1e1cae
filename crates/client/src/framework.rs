use std::time::Duration;

use offerd_model::framework::{self, Call, Resize};
use offerd_model::limits;
use offerd_proto::v1;
use prost::Message;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::ledger::Ledger;
use crate::route::Route;
use crate::stream::{Arrival, Calls, keep_open};
use crate::{
    Demand, DemandId, Error, ErrorKind, Event, FrameworkId, LaunchId, Offer, Resources,
    Subscription, TaskId, TaskSpec,
};

/// Events read ahead of [`Framework::next`].
const READ_AHEAD: usize = 4096;
/// More than the bytes that wrapping one call in a batch adds to it.
const ENVELOPE_BYTES: usize = 64;
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// A scheduler's session with the cluster. It lasts across broken connections, and restarts and
/// changes of the master.
///
/// Keep calling [`Framework::next`]. The other methods only queue a call, and return at once.
///
/// Dropping it leaves its tasks running for the failover timeout, in which another process can take
/// them over with [`Subscription::resume`]. [`Framework::teardown`] ends them.
#[derive(Debug)]
pub struct Framework {
    id: FrameworkId,
    route: Route,
    ledger: Ledger,
    calls: Calls,
    arrivals: mpsc::Receiver<Arrival>,
    ended: Option<Result<(), Error>>,
    _stream: JoinSet<()>,
}

impl Framework {
    pub(crate) async fn subscribe(route: Route, subscription: Subscription) -> Result<Self, Error> {
        subscription.validate()?;
        let (sender, mut arrivals) = mpsc::channel(READ_AHEAD);
        let mut stream = JoinSet::new();
        stream.spawn(keep_open(route.clone(), subscription, sender));
        match arrivals.recv().await {
            Some(Arrival::Opened(
                calls,
                first @ framework::Event::Subscribed { framework: id, .. },
            )) => {
                let mut ledger = Ledger::new(fastrand::u64(..));
                ledger.hear(first);
                Ok(Self { id, route, ledger, calls, arrivals, ended: None, _stream: stream })
            }
            Some(Arrival::Ended(Err(error))) => Err(error),
            _ => Err(Error::new(ErrorKind::Other, "the master did not confirm the subscription")),
        }
    }

    /// The framework's id. Keep it to take the framework over after a restart.
    pub fn id(&self) -> FrameworkId {
        self.id
    }

    /// Waits for the next event. It is safe to cancel, as in `select!`.
    ///
    /// The end of a task counts as dealt with when this is next called. Until then the cluster keeps
    /// it for a process that takes the framework over.
    ///
    /// An error is final: the framework was torn down, taken over or refused.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            let event = self.ledger.next_event();
            self.flush();
            if let Some(event) = event {
                return Ok(event);
            }
            if let Some(end) = self.ended.clone() {
                return Err(end.err().unwrap_or_else(|| {
                    Error::new(ErrorKind::Ended, "the framework has been torn down")
                }));
            }
            self.receive().await;
        }
    }

    /// Leaves the [`Event::TaskEnded`] that has just come with the cluster until
    /// [`Framework::acknowledge`], as when it is yet to be written down somewhere else.
    pub fn keep_end(&mut self) {
        self.ledger.keep_end();
    }

    /// Says that an end which was [kept](Framework::keep_end) is dealt with.
    pub fn acknowledge(&mut self, task: TaskId) {
        self.ledger.acknowledge(task);
        self.flush();
    }

    /// States a demand, or replaces the one with its id. That clears its filters.
    ///
    /// A count is of launches in all. Every launch uses up one, whatever becomes of it.
    pub fn set_demand(&mut self, demand: Demand) -> Result<(), Error> {
        demand.validate()?;
        self.route.check_needs(demand.all_needs())?;
        self.ledger.set_demand(demand);
        self.flush();
        Ok(())
    }

    /// Raises a demand's count, as for a task that is to run again. It does nothing to a demand that
    /// is open-ended or withdrawn.
    pub fn demand_more(&mut self, id: &DemandId, launches: u64) {
        if let Some(mut demand) =
            self.ledger.demand(id).filter(|demand| demand.count.is_some()).cloned()
        {
            demand.count = demand.count.map(|count| count.saturating_add(launches));
            self.ledger.set_demand(demand);
            self.flush();
        }
    }

    /// Sets a demand's count so that exactly this many launches are wanted beyond those already made. It
    /// suits a framework that keeps a number of tasks running, and can be called after every event.
    /// It does nothing to a demand that is open-ended or withdrawn.
    pub fn demand_exactly(&mut self, id: &DemandId, launches: u64) {
        self.ledger.demand_exactly(id, launches);
        self.flush();
    }

    /// Ends a demand. Its offers are rescinded, and its tasks run on.
    pub fn withdraw_demand(&mut self, id: &DemandId) {
        self.ledger.withdraw_demand(id);
        self.flush();
    }

    /// Asks why a demand waits. The answer is an [`Event::Waiting`], unless the connection breaks.
    pub fn explain(&mut self, id: &DemandId) {
        _ = self.calls.send(Call::Explain(id.clone()).into());
    }

    /// Launches tasks on an offer, toward its demand, and hands back what they leave.
    ///
    /// Each launch ends in one [`Event::TaskEnded`]: as never started, if the offer had just been
    /// rescinded. An error means that a task is not valid, or that together they are over 4 MiB. The
    /// offer is then still open.
    pub fn accept(
        &mut self,
        offer: &Offer,
        tasks: impl IntoIterator<Item = TaskSpec>,
    ) -> Result<Vec<LaunchId>, Error> {
        self.accept_together(
            std::slice::from_ref(offer),
            tasks.into_iter().map(|task| (offer.demand.clone(), task)),
        )
    }

    /// Launches a gang on all its offers, which come in one batch. The tasks fill their slots in order.
    ///
    /// If one of them is revoked or lost or never starts, the master revokes the rest.
    pub fn accept_gang(
        &mut self,
        offers: &[Offer],
        tasks: impl IntoIterator<Item = TaskSpec>,
    ) -> Result<Vec<LaunchId>, Error> {
        let demands = offers.iter().take(1).cycle().map(|offer| offer.demand.clone());
        self.accept_together(offers, demands.zip(tasks))
    }

    /// As [`Framework::accept`], on several offers of one agent and role. Each task names its demand.
    pub fn accept_together(
        &mut self,
        offers: &[Offer],
        tasks: impl IntoIterator<Item = (DemandId, TaskSpec)>,
    ) -> Result<Vec<LaunchId>, Error> {
        if offers.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "there is no offer to accept"));
        }
        let accept = self.ledger.draft_accept(offers, tasks);
        for launch in &accept.launches {
            launch.spec.validate()?;
            self.route.check_needs(launch.spec.needs())?;
        }
        let wire = v1::FrameworkCall::from(Call::Accept(accept.clone()));
        if wire.encoded_len() + ENVELOPE_BYTES > limits::MESSAGE_BYTES {
            return Err(Error::new(
                ErrorKind::Invalid,
                "the tasks are over 4 MiB together: launch fewer on one offer",
            ));
        }
        self.ledger.accept(&accept, offers);
        _ = self.calls.send(wire);
        Ok(accept.launches.iter().map(|launch| launch.id).collect())
    }

    /// Hands an offer back. Its demand is offered nothing on that agent for `filter`.
    pub fn decline(&mut self, offer: &Offer, filter: Duration) {
        self.ledger.decline(offer.id, filter);
        self.flush();
    }

    /// Ends a task, with `grace` in place of its own. It can be called right after the launch.
    pub fn kill(&mut self, launch: LaunchId, grace: Option<Duration>) {
        self.ledger.kill(launch, grace);
        self.flush();
    }

    /// Hands back part of what a running task has. `resources` are the new amounts of the kinds that
    /// they name. Have the task free its memory first: a size below what it uses is refused.
    ///
    /// The answer is an [`Event::TaskUpdated`] with the new size, or an [`Event::ResizeRefused`].
    /// If the connection breaks first there may be neither, and the task is as it was.
    pub fn shrink(&mut self, task: TaskId, resources: Resources) {
        self.ledger.resize(Resize { task, resources, offer: None });
        self.flush();
    }

    /// As [`Framework::shrink`], but the task can grow by what `offer` holds, and the rest of that
    /// goes back. The offer must be on the task's agent. It uses up one launch of its demand.
    pub fn grow(&mut self, task: TaskId, resources: Resources, offer: &Offer) {
        self.ledger.resize(Resize {
            task,
            resources,
            offer: Some((offer.id, offer.demand.clone())),
        });
        self.flush();
    }

    /// The launches whose end has not been heard.
    pub fn open_launches(&self) -> Vec<LaunchId> {
        self.ledger.open_launches().collect()
    }

    /// Kills every task and removes the framework. It does not wait for the tasks to end.
    pub async fn teardown(mut self) -> Result<(), Error> {
        let confirmed = async {
            loop {
                _ = self.calls.send(Call::Teardown.into());
                let stream = self.calls.clone();
                while self.ended.is_none() && stream.same_channel(&self.calls) {
                    self.receive().await;
                }
                match self.ended.take() {
                    // The confirmation was lost with the stream.
                    Some(Err(error)) if error.kind() == ErrorKind::NotFound => return Ok(()),
                    Some(end) => return end,
                    None => {}
                }
            }
        };
        tokio::time::timeout(TEARDOWN_TIMEOUT, confirmed).await.unwrap_or_else(|_| {
            Err(Error::new(
                ErrorKind::Unavailable,
                "no master answered: the tasks are killed when the failover timeout has passed",
            ))
        })
    }

    async fn receive(&mut self) {
        match self.arrivals.recv().await {
            Some(Arrival::Opened(calls, subscribed)) => {
                self.calls = calls;
                self.ledger.hear(subscribed);
            }
            Some(Arrival::Event(event)) => self.ledger.hear(event),
            Some(Arrival::Broke(error)) => self.ledger.stream_broke(error),
            Some(Arrival::Ended(end)) => self.ended = Some(end),
            None => {
                self.ended = Some(Err(Error::new(
                    ErrorKind::Other,
                    "the task that kept the stream has gone",
                )))
            }
        }
    }

    fn flush(&mut self) {
        for call in self.ledger.calls.drain(..) {
            _ = self.calls.send(call.into());
        }
    }
}
