//! Connects a controller's frameworks to the cluster, within the process.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::stream::{BoxStream, SelectAll, StreamExt};
use offerd_cluster::{Error, Link};
use offerd_model::framework::{Call, Event, Subscription};
use offerd_model::{FrameworkId, Invalid, Time, limits};
use tonic::{Code, Status};

use crate::driver::{DriverHandle, DriverState, Outbox};

const RESUBSCRIBE_AFTER: Duration = Duration::from_secs(1);

/// The links of one controller. `Id` is the controller's own name for what a framework runs, such as a job.
pub(super) struct FrameworkLinks<Id> {
    driver: DriverHandle,
    connections: BTreeMap<Id, Connection>,
    incoming: SelectAll<BoxStream<'static, Delivery<Id>>>,
    /// These two wait for [`FrameworkLinks::flush`].
    calls: Vec<(Link, Vec<Call>)>,
    teardowns: Vec<FrameworkId>,
}

#[derive(Default)]
struct Connection {
    link: Option<Link>,
    /// While there is no link: the earliest time to subscribe again.
    retry_at: Time,
}

/// Something that has come on a link. [`FrameworkLinks::receive`] unpacks it.
pub(super) struct Delivery<Id> {
    id: Id,
    link: Link,
    events: Result<Vec<Event>, Status>,
}

pub(super) enum Received {
    Events(Vec<Event>),
    End(LinkEnd),
}

/// Why a link has ended, or could not be made.
pub(super) enum LinkEnd {
    /// The cause may pass, so the framework should subscribe again.
    Unavailable,
    /// The framework has been torn down or taken over.
    Gone,
    /// The subscription or a call breaks a rule of the cluster, and would do so again.
    Rejected(Invalid),
}

impl<Id: Clone + Ord + Send + 'static> FrameworkLinks<Id> {
    pub(super) fn new(driver: DriverHandle) -> Self {
        Self {
            driver,
            connections: BTreeMap::new(),
            incoming: SelectAll::new(),
            calls: Vec::new(),
            teardowns: Vec::new(),
        }
    }

    /// When `id` may next subscribe, or `None` if it is connected.
    pub(super) fn subscribe_at(&self, id: Id) -> Option<Time> {
        match self.connections.get(&id) {
            Some(Connection { link: Some(_), .. }) => None,
            Some(Connection { retry_at, .. }) => Some(*retry_at),
            None => Some(Time::default()),
        }
    }

    /// The outer error means that the term has ended.
    pub(super) async fn subscribe(
        &mut self,
        id: Id,
        subscription: Subscription,
        now: Time,
    ) -> Result<Result<(), LinkEnd>, Status> {
        let (outbox, events) = Outbox::new(limits::OUTBOX_MESSAGES);
        let subscribe =
            |state: &mut DriverState, now| state.subscribe_framework(subscription, outbox, now);
        let outcome = self.driver.ask(subscribe).await?;
        let connection = self.connections.entry(id.clone()).or_default();
        let link = match outcome {
            Ok(link) => link,
            Err(error) => {
                connection.retry_at = now + RESUBSCRIBE_AFTER;
                return Ok(Err(match error {
                    Error::NotFound(_) | Error::TakenOver => LinkEnd::Gone,
                    Error::Invalid(why) => LinkEnd::Rejected(why),
                    _ => LinkEnd::Unavailable,
                }));
            }
        };
        connection.link = Some(link);
        self.incoming
            .push(events.map(move |events| Delivery { id: id.clone(), link, events }).boxed());
        Ok(Ok(()))
    }

    /// Waits for the next delivery. It returns `None` at once if there are no links. Safe to cancel.
    pub(super) async fn next(&mut self) -> Option<Delivery<Id>> {
        self.incoming.next().await
    }

    /// `None` if the delivery came on a link that `id` no longer uses.
    pub(super) fn receive(&mut self, delivery: Delivery<Id>, now: Time) -> Option<(Id, Received)> {
        let Delivery { id, link, events } = delivery;
        let connection = self.connections.get_mut(&id).filter(|own| own.link == Some(link))?;
        let received = match events {
            Ok(events) => Received::Events(events),
            Err(end) => {
                *connection = Connection { link: None, retry_at: now + RESUBSCRIBE_AFTER };
                Received::End(match end.code() {
                    Code::Aborted => LinkEnd::Gone,
                    Code::InvalidArgument => LinkEnd::Rejected(Invalid::new(end.message())),
                    _ => LinkEnd::Unavailable,
                })
            }
        };
        Some((id, received))
    }

    /// Ignores whatever more comes on the link of `id`, which is to subscribe as a new framework.
    pub(super) fn abandon(&mut self, id: Id) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.link = None;
        }
    }

    pub(super) fn remove(&mut self, id: Id) {
        self.connections.remove(&id);
    }

    /// Queues calls. They are dropped if `id` is not connected, as they would be on a broken stream.
    pub(super) fn send(&mut self, id: Id, calls: Vec<Call>) {
        if let Some(link) = self.connections.get(&id).and_then(|connection| connection.link) {
            self.calls.push((link, calls));
        }
    }

    /// Queues the removal of a framework, which kills any tasks that it still has.
    pub(super) fn tear_down(&mut self, framework: FrameworkId) {
        self.teardowns.push(framework);
    }

    /// Sends all that is queued to the driver, as one command.
    pub(super) async fn flush(&mut self) -> Result<(), Status> {
        let calls = std::mem::take(&mut self.calls);
        let teardowns = std::mem::take(&mut self.teardowns);
        let send = |state: &mut DriverState, now| {
            let cluster = state.cluster_mut();
            for (link, calls) in calls {
                for call in calls {
                    cluster.handle_call(link, call, now);
                }
            }
            for framework in teardowns {
                _ = cluster.teardown(framework, now);
            }
        };
        self.driver.send(send).await
    }
}
