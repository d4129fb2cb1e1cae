//! A service's side of the framework API.

#[cfg(test)]
mod rig;
mod saved;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeSet;

use offerd_client::{Event, Ledger};
use offerd_jobs::held_calls::{HeldCalls, UNSTORED_FILTER};
use offerd_model::framework::{self, Call, ImageLookup, Reconcile, Subscription};
use offerd_model::service::{CopyFailure, CopyFailureParts, ServiceSpec};
use offerd_model::{
    AttributeName, FrameworkId, Invalid, Offer, Reason, TaskHealth, TaskSpec, TaskState,
    TaskUpdate, Time,
};

pub use self::saved::{Change, Head, Saved};
use crate::back_off::{BackOff, FAILURES, STABLE};
use crate::copy::{SavedCopy, ServiceCopy};
use crate::demands::{Demands, Want, demand_id, version_of};
use crate::plan::{Copies, Goal};
use crate::versions::Version;

/// When part of a role's guarantee comes free, its task of highest priority is promoted. That should be a copy.
const PRIORITY: i32 = 1_000_000;

#[derive(Debug)]
pub struct Service {
    head: Head,
    copies: Copies,
    back_off: BackOff,
    demands: Demands,
    ledger: Ledger,
    held: HeldCalls,
    subscription: Subscription,
    last_failure: Option<CopyFailure>,
    has_found_room: bool,
    /// What has become of its updates, in sentences that follow its name.
    notices: Vec<String>,
}

/// Making it, changing it and storing it.
impl Service {
    /// `first_launch` must be random.
    pub fn load(Saved { head, copies }: Saved, first_launch: u64) -> Self {
        let (name, mut ledger) =
            (head.versions.current().spec.name.to_string(), Ledger::new(first_launch));
        for (&launch, SavedCopy { term, agent, version, index, task, .. }) in &copies {
            let (term, agent, task, index) = (*term, agent.clone(), *task, *index);
            ledger.inherit(Reconcile {
                launch,
                term,
                agent,
                task,
                demand: demand_id(*version),
                name: name.clone(),
                index,
            });
        }
        let mut subscription = Subscription::new(name);
        (subscription.resume, subscription.person) =
            (head.framework, Some(head.created_by.clone()));
        Self {
            head,
            copies: copies.into_iter().map(|(launch, copy)| (launch, copy.into())).collect(),
            back_off: BackOff::default(),
            demands: Demands::default(),
            ledger,
            held: HeldCalls::default(),
            subscription,
            last_failure: None,
            has_found_room: false,
            notices: Vec::new(),
        }
    }

    pub fn new(head: Head, first_launch: u64) -> Self {
        Self::load(Saved { head, copies: Default::default() }, first_launch)
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    /// Takes the result of [`Head::changed`].
    pub fn set_head(&mut self, head: Head) {
        if head.versions.wanted() != self.head.versions.wanted() {
            self.back_off = BackOff::default();
        }
        self.head = head;
    }

    pub fn saved(&self) -> Saved {
        let copies = self.copies.iter().map(|(&launch, copy)| (launch, copy.saved().clone()));
        Saved { head: self.head.clone(), copies: copies.collect() }
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Its spec as it was last applied, or rolled back to.
    pub fn spec(&self) -> &ServiceSpec {
        &self.head.versions.current().spec
    }

    /// Whether a copy must stop before its successor can start, were this the head.
    pub fn stops_first(&self, head: &Head) -> bool {
        let writes = |number| {
            head.versions.get(number).is_some_and(|own| own.spec.written_volume().is_some())
        };
        let mut present = self.copies.values().filter(|copy| copy.is_present());
        head.surge == 0
            || writes(head.versions.wanted())
            || present.any(|copy| writes(copy.version()))
    }
}

/// What the cluster says.
impl Service {
    /// The subscription with which to open a new stream.
    pub fn subscription(&mut self) -> Subscription {
        self.subscription.next_attempt()
    }

    /// `can_store` is false while the store refuses writes, so that no launch could be sent.
    pub fn hear(&mut self, event: framework::Event, can_store: bool, now: Time) {
        if let framework::Event::Subscribed { framework, incarnation, .. } = event {
            self.head.framework = Some(framework);
            self.subscription.confirm(framework, incarnation);
            self.held.note_new_stream();
            self.ledger.calls.clear();
        }
        self.ledger.hear(event);
        while let Some(event) = self.ledger.next_event() {
            match event {
                Event::Offers(offers) => {
                    for offer in offers {
                        match can_store {
                            true => self.launch_on(offer, now),
                            false => self.ledger.decline(offer.id, UNSTORED_FILTER),
                        }
                    }
                }
                Event::TaskUpdated(task) | Event::Revoking(task) => self.updated(&task, now),
                Event::TaskEnded(task) => self.ended(&task, now),
                Event::Waiting(why) => self.demands.hear(why),
                Event::ImageLookedUp(lookup) => self.looked_up(lookup, now),
                _ => {}
            }
        }
    }

    /// The cluster has closed the stream over one of the service's calls, which can only be a demand.
    pub fn hear_rejection(&mut self, why: &Invalid, now: Time) {
        self.set_back(
            self.head.versions.wanted(),
            format!("the cluster refuses its demand: {why}"),
            now,
        );
    }

    /// Its framework has been torn down or taken over. Unless it has been removed, it begins again with no copies.
    /// Returns the old framework, which the caller tears down in case it is still there.
    pub fn lose_framework(&mut self, first_launch: u64) -> Option<FrameworkId> {
        let framework = self.head.framework.take();
        *self = Self::new(self.head.clone(), first_launch);
        self.notices.extend(
            (!self.head.is_removed).then(|| "has lost its framework, and starts new copies".into()),
        );
        framework
    }

    /// Once it has been removed and its copies have ended: the framework to tear down. That also kills the copies on
    /// agents that return later.
    pub fn framework_to_end(&self) -> Option<FrameworkId> {
        let is_empty = !self.copies.values().any(ServiceCopy::is_present);
        self.head.framework.filter(|_| self.head.is_removed && is_empty)
    }

    fn launch_on(&mut self, offer: Offer, now: Time) {
        let number = version_of(&offer.demand).unwrap_or_default();
        let indices = self.indices_to_start(number, now).into_iter().take(offer.slots as usize);
        let tasks =
            Vec::from_iter(indices.map(|index| (offer.demand.clone(), self.task(number, index))));
        self.demands.note_offer(number);
        if tasks.is_empty() {
            self.has_found_room |= number == self.head.versions.wanted();
            return self.ledger.decline(offer.id, Default::default());
        }
        let offers = [offer];
        let accept = self.ledger.draft_accept(&offers, tasks);
        self.ledger.accept(&accept, &offers);
        let rack = offers[0].attributes.get(AttributeName::RACK);
        for question in accept.launches.iter().filter_map(|launch| self.ledger.question(launch.id))
        {
            let (agent, rack) = (question.agent.clone(), rack.map(Into::into));
            self.copies.insert(
                question.launch,
                ServiceCopy::launched(question.term, agent, rack, number, question.index),
            );
        }
        self.ledger.calls.push(Call::Accept(accept));
    }

    fn task(&self, number: u32, index: u64) -> TaskSpec {
        let mut task =
            self.version(number).task().named(self.spec().name.as_str()).with_index(index);
        (task.priority, task.user_is_default) = (PRIORITY, false);
        task.attempt = self.back_off.failures(number, index) + 1;
        for (name, value) in
            [("OFFERD_SERVICE", task.name.clone()), ("OFFERD_SERVICE_VERSION", number.to_string())]
        {
            if task.secrets.iter().all(|secret| secret.variable != name) {
                task.env.entry(name.into()).or_insert(value);
            }
        }
        task
    }

    fn updated(&mut self, task: &TaskUpdate, now: Time) {
        let Some(agent) = task.agent.clone() else { return };
        let stranger = || ServiceCopy::launched(task.id.term(), agent, None, 0, task.index);
        let copy = self.copies.entry(task.launch).or_insert_with(stranger);
        // An agent stops a task by itself when it passes a limit.
        let is_failure = task.status.health == Some(TaskHealth::Unhealthy)
            || task
                .status
                .reason
                .is_some_and(|reason| reason.state_when_stopped() == TaskState::Failed);
        let failed = (is_failure && !copy.saved().is_retired).then(|| copy.clone());
        copy.hear(task, now);
        if let Some(failed) = failed {
            copy.retire(&task.status.message);
            self.note_failure(&failed, task, now);
        }
    }

    fn ended(&mut self, task: &TaskUpdate, now: Time) {
        let Some(copy) = self.copies.remove(&task.launch).filter(|copy| !copy.saved().is_retired)
        else {
            return;
        };
        match (task.status.state, task.status.reason) {
            (_, Some(Reason::AgentFault | Reason::DiskFault)) => {
                _ = self.back_off.note_failure(copy.saved(), false, now)
            }
            (TaskState::Finished | TaskState::Failed, _) | (_, Some(Reason::InvalidLaunch)) => {
                self.note_failure(&copy, task, now)
            }
            _ => {}
        }
    }

    /// A copy that was never healthy has had all its `start-within`, so one such fails an update. A crash may be chance.
    fn note_failure(&mut self, copy: &ServiceCopy, task: &TaskUpdate, now: Time) {
        let (version, mut status) = (copy.version(), task.status.clone());
        if status.state == TaskState::Finished {
            status.message = "it exited with status 0, and a copy must keep running".into();
        }
        if copy.has_been_healthy_for(STABLE, now) {
            self.back_off.forgive(copy.saved());
        }
        let failures = self.back_off.note_failure(copy.saved(), true, now);
        let cause =
            if status.message.is_empty() { status.to_string() } else { status.message.clone() };
        if status.health.is_some() && !copy.saved().has_passed {
            self.fail_update(version, format!("task {}: {cause}", task.id));
        } else if failures >= FAILURES {
            self.fail_update(
                version,
                format!(
                    "a copy failed {failures} times in a row, last as task {}: {cause}",
                    task.id
                ),
            );
        }
        self.last_failure = Some(CopyFailureParts { task: task.id, version, status }.into());
    }

    fn looked_up(&mut self, ImageLookup { demand, outcome, .. }: ImageLookup, now: Time) {
        let number = version_of(&demand).unwrap_or_default();
        match outcome {
            Ok(image) => self.head.versions.pin(number, image),
            Err(why) => self.set_back(number, why, now),
        }
    }

    fn set_back(&mut self, version: u32, why: String, now: Time) {
        self.demands.set_back(version, why.clone(), now);
        self.fail_update(version, why);
    }

    /// Does nothing unless an update to this version is under way.
    fn fail_update(&mut self, version: u32, why: String) {
        let versions = &mut self.head.versions;
        if version == versions.wanted() && versions.is_updating() && versions.fail(why.clone()) {
            self.notices.push(match versions.wanted() {
                same if same == version => format!("is failing at version {version}: {why}"),
                good => format!("is rolled back from version {version} to {good}: {why}"),
            });
            // The good version may have a volume, which allows it fewer copies.
            if self.spec().check_copies(self.head.copies).is_err() {
                self.head.copies = self.spec().copies;
            }
        }
    }
}

/// What it does.
impl Service {
    /// Does what is due. Call it after events and changes, and at the next deadline.
    pub fn advance(&mut self, now: Time) {
        let wanted = self.head.versions.wanted();
        if let Some(why) = self.demands.why_starved(wanted, now)
            && self.head.versions.fallback().is_some()
            && self.stops_first(&self.head)
            && self.goal(now).may_replace(&self.copies) > 0
        {
            self.fail_update(
                wanted,
                format!("a copy was stopped, and its successor has no room: {}", why.summary),
            );
        }
        // A draining copy shares its index with its replacement, whose failures must stand.
        let is_stable =
            |copy: &&ServiceCopy| copy.has_been_healthy_for(STABLE, now) && !copy.is_draining();
        for copy in self.copies.values().filter(is_stable) {
            self.back_off.forgive(copy.saved());
        }
        let goal = self.goal(now);
        while let Some((launch, why)) = goal.next_to_retire(&self.copies, now) {
            self.copies.get_mut(&launch).expect("the plan names a copy").retire(why);
        }
        self.has_found_room &= goal.must_find_room(&self.copies);
        // With no copies a version has proved nothing, so its update goes on when there are some.
        if self.head.versions.is_updating() && goal.copies > 0 && goal.is_reached(&self.copies, now)
        {
            self.head.versions.succeed();
            self.notices.push(format!("has all its copies healthy at version {}", goal.version));
        }
        self.head
            .versions
            .forget_old(|number| self.copies.values().any(|copy| copy.version() == number));
        self.state_demands(&goal, now);
    }

    /// The calls that may be sent now. `is_stored` says whether the store has the last [`Service::saved`], and whether the
    /// last [`Service::endpoints`] have been published.
    pub fn take_calls(&mut self, is_stored: bool, now: Time) -> Vec<Call> {
        let versions = &self.head.versions;
        for (&launch, copy) in self.copies.iter_mut().filter(|_| is_stored) {
            let task = &versions.get(copy.version()).unwrap_or(versions.current()).spec.task;
            if copy.take_kill(task.shutdown_delay, now) {
                // With only its own grace, its agent does not wait out the delay once more.
                self.ledger.kill(launch, Some(task.grace));
            }
        }
        self.held.pass(std::mem::take(&mut self.ledger.calls), is_stored, now)
    }

    /// It is later than `now`. What is due while the store fails waits for the next write that succeeds.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let of_copy = |copy: &ServiceCopy| {
            [copy.kill_at(), copy.healthy_since().map(|since| since + self.head.min_healthy)]
        };
        let of_copies =
            self.copies.values().flat_map(of_copy).chain([self.held.next_deadline()]).flatten();
        of_copies
            .chain(self.back_off.deadlines())
            .chain(self.demands.deadlines())
            .filter(|&at| at > now)
            .min()
    }

    fn goal(&self, now: Time) -> Goal {
        let (Head { versions, min_healthy, .. }, wanted) =
            (&self.head, self.head.versions.current());
        let is_pinned = !wanted.spec.task.volumes.is_empty();
        let can_start = !wanted.awaits_digest()
            && wanted.refusal.is_none()
            && self.demands.why_set_back(versions.wanted()).is_none()
            && self.back_off.deadlines().all(|retry_at| retry_at <= now)
            && self.held_by_drain().is_none();
        Goal {
            version: versions.wanted(),
            fallback: versions.fallback(),
            copies: if self.head.is_removed { 0 } else { self.head.copies as usize },
            surge: if self.stops_first(&self.head) { 0 } else { self.head.surge as usize },
            min_healthy: *min_healthy,
            is_pinned,
            can_start,
            has_found_room: self.has_found_room,
        }
    }

    /// A copy that has a volume on a draining agent, if the wanted version has one too. No successor could start there.
    fn held_by_drain(&self) -> Option<&ServiceCopy> {
        let has_volume = |number| !self.version(number).spec.task.volumes.is_empty();
        let is_held = |copy: &&ServiceCopy| {
            copy.is_staying() && copy.is_draining() && has_volume(copy.version())
        };
        self.copies.values().find(is_held).filter(|_| has_volume(self.head.versions.wanted()))
    }

    /// A copy of no known version is taken to be like the wanted one.
    fn version(&self, number: u32) -> &Version {
        self.head.versions.get(number).unwrap_or(self.head.versions.current())
    }

    /// The indices at which copies of a version may start now: the lowest that are free, less those that are backing off.
    fn indices_to_start(&self, number: u32, now: Time) -> Vec<u64> {
        let goal = self.goal(now);
        let count = if number == goal.version {
            goal.may_start(&self.copies)
        } else if goal.fallback == Some(number)
            && self.demands.why_starved(goal.version, now).is_some()
        {
            goal.may_replace(&self.copies)
        } else {
            0
        };
        let own = Goal { version: number, ..goal };
        let taken = BTreeSet::from_iter(
            self.copies.values().filter(|copy| own.is_fresh(copy)).map(|copy| copy.saved().index),
        );
        let free = (0..).filter(|index| !taken.contains(index)).take(count);
        free.filter(|&index| self.back_off.allows(number, index, now)).collect()
    }

    fn state_demands(&mut self, goal: &Goal, now: Time) {
        let numbers = [goal.version].into_iter().chain(goal.fallback);
        let to_start =
            Vec::from_iter(numbers.map(|number| (number, self.indices_to_start(number, now))));
        let looks_for_room = goal.must_find_room(&self.copies) && !self.has_found_room;
        let Self { head, copies, back_off, demands, ledger, .. } = self;
        let draining = copies.values().filter(|copy| copy.is_staying() && copy.is_draining());
        let racks = BTreeSet::from_iter(draining.filter_map(|copy| copy.saved().rack.as_deref()));
        let want = |(number, indices): (u32, Vec<u64>)| {
            let version = head
                .versions
                .get(number)
                .filter(|_| number == goal.version || !indices.is_empty())?;
            let avoid = indices
                .iter()
                .filter_map(|&index| Some(back_off.agent_to_avoid(number, index)?.as_str()));
            Some(Want {
                number,
                version,
                count: indices.len().max((looks_for_room && number == goal.version).into()),
                racks: racks.clone(),
                avoid: avoid.collect(),
            })
        };
        demands.state(&Vec::from_iter(to_start.into_iter().filter_map(want)), ledger, now);
    }
}
