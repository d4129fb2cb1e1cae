//! The one task that runs all services.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::events::EventKind;
use offerd_model::service::ServiceChange;
use offerd_model::{Time, limits};
use offerd_services::{Saved, Service};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::requests::{Planned, ServiceRequest};
use super::{Directory, Reply, Services};
use crate::controllers::agenda::Agenda;
use crate::controllers::inbox::{Inbox, QUEUE};
use crate::controllers::links::{FrameworkLinks, LinkEnd, Received};
use crate::driver::{DriverHandle, DriverState};
use crate::error::status::unstored;
use crate::history::{EventLog, event};
use crate::records::services::{ServiceKey, ServiceWrites};
use crate::stores::SharedStore;

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct ServiceController {
    requests: mpsc::Receiver<(ServiceRequest, Reply)>,
    services: BTreeMap<ServiceKey, Service>,
    agenda: Agenda<ServiceKey>,
    links: FrameworkLinks<ServiceKey>,
    writes: ServiceWrites,
    /// If the last write has failed: when to try again.
    retry_at: Option<Time>,
    directory: watch::Sender<Directory>,
    store: SharedStore,
    driver: DriverHandle,
    events: Arc<EventLog>,
}

impl ServiceController {
    pub(crate) fn new(
        stored: BTreeMap<ServiceKey, Saved>,
        store: SharedStore,
        driver: DriverHandle,
        events: Arc<EventLog>,
    ) -> (Self, Services) {
        let (sender, requests) = mpsc::channel(QUEUE);
        let load = |(key, saved): (&ServiceKey, &Saved)| {
            (key.clone(), Service::load(saved.clone(), fastrand::u64(..)))
        };
        let mut this = Self {
            requests,
            services: stored.iter().map(load).collect(),
            agenda: Agenda::default(),
            links: FrameworkLinks::new(driver.clone()),
            writes: ServiceWrites::new(stored),
            retry_at: None,
            directory: watch::Sender::default(),
            store,
            driver,
            events,
        };
        // The first caller must find the endpoints as the last master left them.
        for key in Vec::from_iter(this.services.keys().cloned()) {
            this.publish(&key);
            this.agenda.wake(key);
        }
        let services = Services { requests: sender, directory: this.directory.subscribe() };
        (this, services)
    }

    /// Runs until the driver stops.
    pub(crate) async fn run(mut self) {
        let mut inbox = Inbox::default();
        while let Ok(next_round) = self.round(inbox).await {
            inbox =
                Inbox::gather(&mut self.requests, &mut self.links, sleep_until(next_round)).await;
        }
    }

    /// Returns when the next round is due if no input comes.
    async fn round(
        &mut self,
        inbox: Inbox<ServiceKey, (ServiceRequest, Reply)>,
    ) -> Result<Instant, Status> {
        let (clock_offset, now) =
            self.driver.read(|cluster, now| (cluster.clock_offset(), now)).await?;
        let started = Instant::now();
        for delivery in inbox.deliveries {
            if let Some((key, received)) = self.links.receive(delivery, now) {
                self.tell(&key, received, now);
            }
        }
        let mut replies = Vec::new();
        for (request, reply) in inbox.requests {
            match self.carry_out(&request, clock_offset.date(now)).await {
                Ok(outcome) if !request.is_dry_run => replies.push((outcome, reply)),
                outcome => _ = reply.send(outcome),
            }
        }
        self.agenda.wake_due(now);
        let awake = self.agenda.awake();
        for key in &awake {
            let saved = self.services.get_mut(key).map(|service| {
                service.advance(now);
                service.saved()
            });
            self.writes.note(key, saved);
        }

        let must_write = !replies.is_empty() || self.retry_at.is_none_or(|at| at <= now);
        let stored = if must_write { self.write(now).await } else { Ok(()) };
        for key in &awake {
            self.publish(key);
        }
        for (outcome, reply) in replies {
            _ = reply.send(stored.clone().map(|()| outcome).map_err(unstored));
        }

        // A shutdown delay counts from here, however long the write has taken.
        let published_at = now + started.elapsed();
        for key in &awake {
            self.send_calls(key, now, published_at).await?;
        }
        self.links.flush().await?;
        let next = [self.agenda.next_timer(), self.retry_at].into_iter().flatten().min();
        Ok(started + next.map_or(limits::DURATION, |at| at - now))
    }

    fn tell(&mut self, key: &ServiceKey, received: Received, now: Time) {
        let Some(service) = self.services.get_mut(key) else { return };
        self.agenda.wake(key.clone());
        match received {
            Received::Events(events) => {
                for event in events {
                    service.hear(event, self.retry_at.is_none(), now);
                }
            }
            Received::End(LinkEnd::Unavailable) => {}
            Received::End(LinkEnd::Rejected(why)) => service.hear_rejection(&why, now),
            Received::End(LinkEnd::Gone) => {
                if let Some(framework) = service.lose_framework(fastrand::u64(..)) {
                    self.links.tear_down(framework);
                }
                if service.head().is_removed {
                    self.services.remove(key);
                    self.links.remove(key.clone());
                }
            }
        }
    }

    async fn carry_out(
        &mut self,
        request: &ServiceRequest,
        date: Time,
    ) -> Result<ServiceChange, Status> {
        let Planned { head, mut outcome, demand, stops_first } =
            request.plan(&self.services, date)?;
        if let Some(demand) = demand {
            let judge = move |state: &mut DriverState, now| {
                state.cluster_mut().would_rule_out(&demand, now)
            };
            outcome.is_ruled_out = self.driver.ask(judge).await?;
        }
        if outcome.is_ruled_out && stops_first {
            return Err(Status::failed_precondition(format!(
                "service {} would have to stop a copy first, and the new one could not start. It needs an agent that is in service, meets its constraints, has its volumes and holds {}, within its role's limit. It keeps serving as it is",
                request.key.1, outcome.service.shape
            )));
        }
        if !request.is_dry_run {
            let new = || Service::new(head.clone(), fastrand::u64(..));
            self.services.entry(request.key.clone()).or_insert_with(new).set_head(head.clone());
            self.agenda.wake(request.key.clone());
        }
        Ok(outcome)
    }

    async fn write(&mut self, now: Time) -> Result<(), String> {
        let stored = self.store.write(&self.writes.pending()).await;
        if stored.is_ok() {
            self.writes.note_stored();
            // Each service may have calls that have waited for this.
            if self.retry_at.is_some() {
                self.wake_all_at(now);
            }
        }
        self.retry_at = stored.is_err().then_some(now + RETRY_AFTER);
        stored
    }

    fn wake_all_at(&mut self, at: Time) {
        for key in self.services.keys() {
            self.agenda.sleep(key, Some(at));
        }
    }

    /// Shows a service as it is now, and records what has become of its updates.
    fn publish(&mut self, key @ (role, name): &ServiceKey) {
        let Some(service) = self.services.get_mut(key) else {
            self.directory.send_if_modified(|directory| directory.remove(key).is_some());
            return;
        };
        for notice in service.take_notices() {
            let mut event = event(EventKind::Service, format!("service {name} of {role} {notice}"));
            event.role = Some(role.clone());
            self.events.add(event);
        }
        let (view, endpoints) = (Arc::new(service.view()), Arc::new(service.endpoints()));
        self.directory.send_if_modified(|directory| match directory.get_mut(key) {
            Some((old_view, old_endpoints)) => {
                replace(old_view, view) | replace(old_endpoints, endpoints)
            }
            None => directory.insert(key.clone(), (view, endpoints)).is_none(),
        });
    }

    /// Subscribes a service if it has no link, queues its calls, and lets it sleep until its next deadline.
    /// It was last advanced at `advanced_at`.
    async fn send_calls(
        &mut self,
        key: &ServiceKey,
        advanced_at: Time,
        now: Time,
    ) -> Result<(), Status> {
        let is_stored = self.retry_at.is_none();
        let Some(service) = self.services.get_mut(key) else {
            self.agenda.sleep(key, None);
            return Ok(());
        };
        if self.links.subscribe_at(key.clone()).is_some_and(|at| at <= now)
            && let Err(ended) =
                self.links.subscribe(key.clone(), service.subscription(), now).await?
        {
            self.tell(key, Received::End(ended), now);
            self.agenda.sleep(key, Some(now));
            return Ok(());
        }
        self.links.send(key.clone(), service.take_calls(is_stored, now));
        if let Some(framework) = service.framework_to_end().filter(|_| is_stored) {
            self.links.tear_down(framework);
        }
        let timer = service
            .next_deadline(advanced_at)
            .into_iter()
            .chain(self.links.subscribe_at(key.clone()))
            .min();
        self.agenda.sleep(key, timer);
        Ok(())
    }
}

/// Returns whether the value has changed.
fn replace<T: PartialEq>(old: &mut Arc<T>, new: Arc<T>) -> bool {
    let has_changed = *old != new;
    if has_changed {
        *old = new;
    }
    has_changed
}
