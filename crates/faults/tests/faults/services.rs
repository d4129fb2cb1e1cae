//! A service, with its real logic and its real records.
//!
//! Each master runs it in rounds, as its controller does: it takes in what has come, stores what has changed, publishes
//! the endpoints, and only then sends the calls. `copies.rs` has what must hold of its copies.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_cluster::{Closed, Error, Link};
use offerd_master::records::services::{ServiceKey, ServiceWrites};
use offerd_model::{FrameworkId, Term, Time};
use offerd_services::{Change, Head, Saved, Service};

use crate::network::Down;
use crate::store::Writer;
use crate::world::{Bug, Step, Verdict, World};

pub(crate) const NAME: &str = "web";
/// The links of the service are numbered from here, above those of jobs.
const FIRST_LINK: u64 = 1 << 40;
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct ServiceController {
    service: Option<Service>,
    writes: ServiceWrites,
    link: Option<Link>,
    links: u64,
    subscribe_at: Time,
    inbox: Vec<(Link, Down)>,
    requests: Vec<Change>,
    teardowns: Vec<FrameworkId>,
    /// When the round under way began, and when the next is due if nothing comes.
    advanced_at: Time,
    wake_at: Option<Time>,
    is_writing: bool,
    /// If the last write has failed: when to try again.
    retry_at: Option<Time>,
}

fn key() -> ServiceKey {
    ("shop".parse().unwrap(), NAME.parse().unwrap())
}

impl ServiceController {
    pub(crate) fn load(stored: BTreeMap<ServiceKey, Saved>, rng: &mut fastrand::Rng) -> Self {
        let service = stored.get(&key()).map(|saved| Service::load(saved.clone(), rng.u64(..)));
        let wake_at = Some(Time::default());
        Self { service, writes: ServiceWrites::new(stored), wake_at, ..Self::default() }
    }

    pub(crate) fn owns(link: Link) -> bool {
        link.0 >= FIRST_LINK
    }

    pub(crate) fn deliver(&mut self, link: Link, message: Down) {
        self.inbox.push((link, message));
    }

    pub(crate) fn service(&self) -> Option<&Service> {
        self.service.as_ref()
    }

    pub(crate) fn request(&mut self, change: Change) {
        self.requests.push(change);
    }

    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        self.wake_at.filter(|_| !self.is_writing).map(|at| at.max(now + Duration::from_millis(1)))
    }

    fn take_in(&mut self, first_launch: u64, now: Time) -> Verdict {
        for (link, message) in std::mem::take(&mut self.inbox) {
            let Some(service) = self.service.as_mut().filter(|_| self.link == Some(link)) else {
                continue;
            };
            match message {
                Down::Event(event) => service.hear(*event, self.retry_at.is_none(), now),
                Down::Closed(Some(Closed::Unstored(_))) => {
                    (self.link, self.subscribe_at) = (None, now + RETRY_AFTER)
                }
                Down::Closed(Some(Closed::TornDown)) => self.lose_framework(first_launch, now),
                other => return Err(format!("the service got {other:?}")),
            }
        }
        Ok(())
    }

    fn lose_framework(&mut self, first_launch: u64, now: Time) {
        (self.link, self.subscribe_at) = (None, now + RETRY_AFTER);
        self.teardowns
            .extend(self.service.as_mut().and_then(|own| own.lose_framework(first_launch)));
        self.service.take_if(|service| service.head().is_removed);
    }

    /// A change that the service refuses is dropped.
    fn carry_out(&mut self, change: Change, first_launch: u64, now: Time) {
        match (&mut self.service, change) {
            (Some(service), change) => {
                if let Ok((head, _)) = service.head().changed(change, "owner", now) {
                    service.set_head(head);
                }
            }
            (None, Change::Apply(spec)) => {
                self.service = Some(Service::new(Head::new(*spec, "owner", now), first_launch))
            }
            (None, _) => {}
        }
    }
}

impl World {
    /// The first half of a round. If nothing is to be stored, the second follows at once.
    pub(crate) fn control_service(&mut self, term: Term) -> Verdict {
        let (controller, now) = (&mut self.masters.get_mut(&term).unwrap().services, self.now);
        let has_input = !controller.inbox.is_empty() || !controller.requests.is_empty();
        if controller.is_writing || !(has_input || controller.wake_at.is_some_and(|at| at <= now)) {
            return Ok(());
        }
        controller.take_in(self.rng.u64(..), now)?;
        if let Some(service) = &controller.service {
            self.checker.copies.note_launches(&service.saved());
        }
        for change in std::mem::take(&mut controller.requests) {
            controller.carry_out(change, self.rng.u64(..), now);
        }
        controller.advanced_at = now;
        if let Some(service) = &mut controller.service {
            service.advance(now);
            for notice in service.take_notices() {
                self.checker.count(if notice.contains("rolled back") {
                    "rollback"
                } else {
                    "notice"
                });
            }
        }
        controller.writes.note(&key(), controller.service.as_ref().map(Service::saved));
        let writes = controller.writes.pending();
        if writes.is_empty() || controller.retry_at.is_some_and(|at| now < at) {
            return self.send_service_calls(term);
        }
        controller.is_writing = true;
        self.after(0..300, Step::Store(term, Writer::Services, writes));
        if self.bug == Some(Bug::ServiceActsBeforeStoring) {
            self.send_service_calls(term)?;
        }
        Ok(())
    }

    pub(crate) fn note_service_stored(&mut self, term: Term, outcome: Verdict) -> Verdict {
        let controller = &mut self.masters.get_mut(&term).unwrap().services;
        controller.is_writing = false;
        controller.retry_at = outcome.is_err().then_some(self.now + RETRY_AFTER);
        if outcome.is_ok() {
            controller.writes.note_stored();
        }
        self.send_service_calls(term)
    }

    fn send_service_calls(&mut self, term: Term) -> Verdict {
        let (master, now) = (self.masters.get_mut(&term).unwrap(), self.now);
        let (controller, cluster) = (&mut master.services, &mut master.cluster);
        if let Some(service) = &mut controller.service
            && controller.link.is_none()
            && controller.subscribe_at <= now
        {
            controller.links += 1;
            let link = Link(FIRST_LINK + controller.links);
            match cluster.subscribe(link, service.subscription(), now) {
                Ok(_) => controller.link = Some(link),
                Err(Error::Unavailable(_)) => controller.subscribe_at = now + RETRY_AFTER,
                // Only a restored store can lack its framework, unless it has been removed.
                Err(Error::NotFound(_) | Error::TakenOver)
                    if self.checker.restored_in.is_some() || service.head().is_removed =>
                {
                    controller.lose_framework(self.rng.u64(..), now);
                    controller.wake_at = Some(now);
                    return Ok(());
                }
                Err(error) => return Err(format!("the service cannot subscribe: {error}")),
            }
        }
        controller.wake_at = controller.retry_at;
        let is_stored = controller.retry_at.is_none();
        if let Some(service) = &mut controller.service {
            if term == self.store.leader && self.checker.restored_in.is_none() {
                self.checker.copies.check_endpoints(&service.endpoints())?;
            }
            let calls = service.take_calls(is_stored, now);
            if let Some(link) = controller.link {
                for call in calls {
                    self.checker.copies.note_call(&call);
                    cluster.handle_call(link, call, now);
                }
            }
            controller.teardowns.extend(service.framework_to_end().filter(|_| is_stored));
            let subscribe_at = controller.link.is_none().then_some(controller.subscribe_at);
            let times =
                [controller.retry_at, subscribe_at, service.next_deadline(controller.advanced_at)];
            controller.wake_at = times.into_iter().flatten().min();
        }
        for framework in controller.teardowns.drain(..) {
            _ = cluster.teardown(framework, now);
        }
        Ok(())
    }
}
