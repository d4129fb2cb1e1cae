//! Input from frameworks: their subscriptions and their calls, and the end of their connections.

use std::time::Duration;

use offerd_allocator::AgentKey;
use offerd_model::framework::{
    Accept, Call, Event, Launch, Reconcile, Resize, ResizeRefusedParts, Subscription,
};
use offerd_model::{
    Demand, DemandId, FrameworkId, Invalid, OfferId, Reason, Status, TaskState, Time,
};

use super::Cluster;
use crate::error::{Closed, Error};
use crate::launch::{self, AcceptCheck, Starter};
use crate::messages;
use crate::outbox::{Link, Notice};
use crate::recovery::reconcile;
use crate::tasks::Lifecycle;
use crate::timers::Timer;

const OFFER_GONE: &str = "the offer was no longer open";

/// Coming and going.
impl Cluster {
    /// A framework has connected: a new one, a process that takes one over, or one whose connection broke.
    /// Returns its id.
    pub fn subscribe(
        &mut self,
        link: Link,
        mut subscription: Subscription,
        now: Time,
    ) -> Result<FrameworkId, Error> {
        subscription.validate()?;
        subscription.returning = subscription.returning.filter(|_| subscription.resume.is_some());
        self.check_subscription(&subscription, now)?;
        let id = subscription.resume.unwrap_or_else(|| self.ids.new_framework());
        if self.frameworks.get(id).is_none() {
            let Self { frameworks, allocator, timers, store, .. } = self;
            frameworks.add(id, subscription.failover_timeout, Some(now), allocator, timers, store);
        }
        self.disconnect_framework(id, Some(Closed::TakenOver), now);

        if let Some(person) = subscription.person.as_ref().filter(|_| subscription.is_job) {
            self.allocator.set_job(self.frameworks[id].key(), person, id);
        }

        let Self { frameworks, tasks, timers, store, outbox, .. } = self;
        let (name, is_new_incarnation) =
            (subscription.name.clone(), subscription.returning.is_none());
        let incarnation = frameworks.connect(id, link, subscription, timers, store, now);
        if is_new_incarnation {
            outbox.hold(link, store);
        }
        outbox.notify(Notice::FrameworkSubscribed { framework: id, name });
        outbox.tell(
            Some(link),
            Event::Subscribed { framework: id, term: self.info.term, incarnation },
        );
        for task in tasks.each(tasks.of_framework(id)) {
            let (status, agent) = (task.status().clone(), &self.agents[task.agent()]);
            outbox.tell(Some(link), messages::task_update(task.record(), status, agent));
        }
        outbox.tell(Some(link), Event::Synced);
        Ok(id)
    }

    fn check_subscription(&self, subscription: &Subscription, now: Time) -> Result<(), Error> {
        let Subscription { resume, returning, reach, .. } = subscription;
        if let Some(id) = *resume {
            self.frameworks.check_not_removed(id)?;
            self.ownership().check_resume(id, reach, self.agents_due_at(), now)?;
            if let Some(own) = *returning {
                self.frameworks.check_return(id, own)?;
            }
        }
        // A master that may have been replaced must not start an incarnation.
        if let (Some(why), None) = (&self.suspended, returning) {
            return Err(Error::Unavailable(why.clone()));
        }
        if resume.is_none_or(|id| self.frameworks.get(id).is_none()) {
            self.frameworks.check_room()?;
        }
        Ok(())
    }

    /// A framework has been cut off for asking what its credential does not allow. If it has no tasks, it has
    /// nothing to come back to, and is removed.
    pub fn link_denied(&mut self, link: Link, now: Time) {
        let idle =
            self.frameworks.on_link(link).filter(|&id| self.tasks.of_framework(id).is_empty());
        self.link_lost(link, now);
        if let Some(id) = idle {
            self.remove_framework(id, now);
        }
    }

    /// `closed` is the reason, unless the link broke.
    pub(super) fn disconnect_framework(
        &mut self,
        id: FrameworkId,
        closed: Option<Closed>,
        now: Time,
    ) {
        let Some(link) = self.frameworks.disconnect(id, &mut self.timers, now) else { return };
        self.questions.drop_of(id);
        for demand in
            self.demands.of_framework(id).map(|demand| demand.id().clone()).collect::<Vec<_>>()
        {
            self.withdraw_demand(id, &demand, now);
        }
        if matches!(closed, Some(Closed::Done | Closed::TornDown)) {
            // It hears that it has been torn down only once that is stored.
            self.outbox.hold(link, &mut self.store);
        } else {
            self.outbox.drop_held(link);
        }
        match closed {
            Some(why) => self.outbox.close(link, why),
            None => self.outbox.notify(Notice::FrameworkDisconnected { framework: id }),
        }
    }

    /// Removes a framework that is away, and kills its tasks.
    pub(super) fn remove_framework(&mut self, id: FrameworkId, now: Time) {
        self.outbox.notify(Notice::FrameworkRemoved {
            framework: id,
            tasks: self.tasks.of_framework(id).live(),
        });
        self.change_tasks(now, |tasks| tasks.stop_all_of(id));
        self.frameworks.remove(id, &mut self.timers, &mut self.store);
        if !self.store.has_store() {
            self.finish_removals();
        }
    }

    /// Acknowledges the ends of tasks on behalf of the frameworks whose removal has just been stored.
    pub(super) fn finish_removals(&mut self) {
        for id in self.frameworks.take_stored_removals(&self.store) {
            for task in self.tasks.of_framework(id).ids().collect::<Vec<_>>() {
                self.acknowledge(task);
            }
            self.forget_framework_if_done(id);
        }
    }

    pub(super) fn forget_framework_if_done(&mut self, id: FrameworkId) {
        if self.frameworks[id].is_removed() && self.tasks.of_framework(id).is_empty() {
            self.frameworks.forget(id, &mut self.allocator);
            self.usage.forget_framework(id);
            self.lost_work.forget(id);
        }
    }
}

/// Calls.
impl Cluster {
    /// Takes in what a framework says. A call that no race can excuse closes its connection.
    pub fn handle_call(&mut self, link: Link, call: Call, now: Time) {
        let Some(id) = self.frameworks.on_link(link) else { return };
        if let Err(invalid) = self.dispatch(id, call, now) {
            self.disconnect_framework(id, Some(Closed::Invalid(invalid.to_string())), now);
        }
        self.carry_out_decisions(now);
    }

    fn dispatch(&mut self, id: FrameworkId, call: Call, now: Time) -> Result<(), Invalid> {
        match call {
            Call::SetDemand(demand) => self.set_demand(id, &demand, now)?,
            Call::WithdrawDemand(demand) => self.withdraw_demand(id, &demand, now),
            Call::Accept(accept) => self.accept(id, accept, now),
            Call::Decline { offers, filter } => self.decline(id, &offers, filter, now),
            Call::Kill { task, grace } if self.tasks.of_framework(id).contains(task) => {
                self.change_tasks(now, |tasks| {
                    tasks.stop(task, Reason::KilledByFramework, "its framework asked", grace)
                });
            }
            Call::Acknowledge(task) if self.tasks.of_framework(id).contains(task) => {
                self.acknowledge(task)
            }
            Call::Kill { .. } | Call::Acknowledge(_) => {}
            Call::Resize(resize) => self.resize(id, &resize, now),
            Call::Reconcile(question) => self.reconcile(id, question, now)?,
            Call::Explain(demand) => self.demands.ask_why(id, &demand),
            Call::Teardown => {
                self.disconnect_framework(id, Some(Closed::Done), now);
                self.remove_framework(id, now);
            }
        }
        Ok(())
    }

    fn set_demand(&mut self, id: FrameworkId, stated: &Demand, now: Time) -> Result<(), Invalid> {
        stated.validate()?;
        self.lookups.set(id, stated);
        self.state_demand(id, stated, now)
            .inspect_err(|_| self.withdraw_demand(id, &stated.id, now))
    }

    /// Tells the allocator of a demand, with its conditions as they now are.
    pub(super) fn state_demand(
        &mut self,
        id: FrameworkId,
        stated: &Demand,
        now: Time,
    ) -> Result<(), Invalid> {
        let whole = (stated, self.prerequisites().conditions(id, stated));
        if !self.demands.restate(id, whole.clone(), &mut self.allocator, &mut self.outbox, now) {
            let launched = self.end_demand(id, &stated.id, now).unwrap_or(0);
            let framework = (id, self.frameworks[id].key());
            self.demands.add(
                framework,
                whole,
                launched,
                &mut self.allocator,
                &mut self.outbox,
                now,
            )?;
        }
        let key = self.demands.named(id, &stated.id).expect("it has just been stated").key();
        self.allocator.prefer_image(key, self.prerequisites().image_number(id, stated));
        Ok(())
    }

    fn withdraw_demand(&mut self, id: FrameworkId, demand: &DemandId, now: Time) {
        self.lookups.remove(&(id, demand.clone()));
        self.end_demand(id, demand, now);
    }

    /// Returns how many launches the demand has had, if there is such a demand.
    fn end_demand(&mut self, id: FrameworkId, demand: &DemandId, now: Time) -> Option<u64> {
        let launched =
            self.demands.withdraw(id, demand, &mut self.allocator, &mut self.outbox, now)?;
        self.carry_out_decisions(now);
        Some(launched)
    }

    /// An offer that is no longer open was rescinded while the answer was on its way, and is skipped.
    fn decline(&mut self, id: FrameworkId, offers: &[OfferId], filter: Duration, now: Time) {
        for &offer in offers {
            if self.offers.is_open_to(offer, id) {
                let grant = self.offers.close(offer).grant;
                self.allocator
                    .answer(&[grant], &[], filter, now)
                    .expect("an answer with no tasks always fits");
                // If the offer was for a gang, this rescinds the others.
                self.carry_out_decisions(now);
            }
        }
    }

    fn accept(&mut self, id: FrameworkId, Accept { offers, launches, filter }: Accept, now: Time) {
        if launches.is_empty() {
            return self.decline(id, &offers, filter, now);
        }
        let (offers, are_all_open) = self.offers.open_among(offers, id);
        let agent = offers.first().map(|&offer| self.offers[offer].agent);
        if offers.is_empty() || !are_all_open || self.suspended.is_some() {
            self.return_offers(id, offers, now);
            return self.refuse_launches(id, launches, agent, Reason::OfferGone, OFFER_GONE, now);
        }
        if let Err((reason, why)) = self.check_volumes_of(&launches, &offers) {
            self.return_offers(id, offers, now);
            return self.refuse_launches(id, launches, agent, reason, &why, now);
        }
        let Self { agents, demands, tasks, lost_work, allocator, volumes, lookups, .. } = self;
        let accepted = offers.iter().map(|&offer| &self.offers[offer]).collect();
        let check = AcceptCheck {
            framework: id,
            offers: accepted,
            launches: &launches,
            agents,
            demands,
            tasks,
            lost_work,
        };
        let booking = match check
            .plan()
            .and_then(|plan| plan.book(self.ids.peek_task(), filter, allocator, now))
        {
            Ok(booking) => booking,
            Err(invalid) => {
                self.decline(id, &offers, Duration::ZERO, now);
                return self.refuse_launches(
                    id,
                    launches,
                    agent,
                    Reason::InvalidLaunch,
                    &invalid.to_string(),
                    now,
                );
            }
        };
        for offer in offers {
            self.offers.close(offer);
        }
        let (owner, ids, offers) = (&self.frameworks[id], &mut self.ids, &self.offers);
        let starter = Starter {
            framework: id,
            owner,
            now,
            ids,
            demands,
            agents,
            offers,
            allocator,
            volumes,
            lookups,
            policy: &self.policy,
        };
        let mut lifecycle = Lifecycle::new(tasks, &self.policy, now);
        starter.start_all(launches, booking, &mut lifecycle);
        for change in lifecycle.finish() {
            self.pass_on(change, now);
        }
    }

    fn check_volumes_of(
        &self,
        launches: &[Launch],
        offers: &[OfferId],
    ) -> Result<(), (Reason, String)> {
        if launches.iter().all(|launch| launch.spec.volumes.is_empty()) {
            return Ok(());
        }
        let role = &self.demands[self.offers[offers[0]].demand].spec().role;
        let agents: Vec<_> = offers.iter().map(|&offer| self.offers[offer].agent).collect();
        self.volume_rules().check_launches(launches, role, &agents)
    }

    /// Unlike a decline, this does not count against the framework.
    fn return_offers(&mut self, id: FrameworkId, offers: Vec<OfferId>, now: Time) {
        for offer in offers {
            // Returning the first offer of a gang rescinds the others.
            if self.offers.is_open_to(offer, id) {
                self.allocator.return_offer(self.offers.close(offer).grant);
                self.carry_out_decisions(now);
            }
        }
    }

    /// A refusal is not kept. A framework that misses it gets the same answer by reconciling.
    fn refuse_launches(
        &mut self,
        id: FrameworkId,
        launches: Vec<Launch>,
        agent: Option<AgentKey>,
        reason: Reason,
        why: &str,
        now: Time,
    ) {
        let agent = agent.map(|key| self.agents[key].spec().name.clone());
        let status = Status::new(TaskState::NeverStarted, now).because(reason, why);
        for launch in launches {
            self.demands.count_refusal(id, &launch.demand);
            let update = messages::refused_launch(
                self.ids.new_task(),
                launch,
                agent.clone(),
                status.clone(),
            );
            self.tell(id, update);
        }
    }

    /// A resize that names an offer counts as a launch of that offer's demand.
    fn resize(&mut self, id: FrameworkId, resize: &Resize, now: Time) {
        let (named, demand) = resize.offer.as_ref().map(|(offer, demand)| (*offer, demand)).unzip();
        let offer = named.filter(|&offer| self.offers.is_open_to(offer, id));
        let outcome = if offer == named {
            let offer = offer.map(|offer| &self.offers[offer]);
            launch::resize::book(
                id,
                resize,
                offer,
                &self.tasks,
                &self.demands,
                &mut self.allocator,
                now,
            )
            .map_err(|invalid| (Reason::InvalidLaunch, invalid.to_string()))
        } else {
            Err((Reason::OfferGone, OFFER_GONE.into()))
        };
        match outcome {
            Ok(size) => {
                if let Some((offer, demand)) = offer.zip(demand) {
                    self.offers.close(offer);
                    self.demands.count_launch(id, demand);
                }
                self.change_tasks(now, |tasks| {
                    tasks.resize(resize.task, size.allocated, size.borrowed)
                });
            }
            Err((reason, message)) => {
                self.decline(id, offer.as_slice(), Duration::ZERO, now);
                if let Some(demand) = demand {
                    self.demands.count_refusal(id, demand);
                }
                let refused = ResizeRefusedParts { task: resize.task, reason, message };
                self.tell(id, Event::ResizeRefused(refused.into()));
            }
        }
    }
}

/// Questions about launches.
impl Cluster {
    fn reconcile(
        &mut self,
        id: FrameworkId,
        question: Reconcile,
        now: Time,
    ) -> Result<(), Invalid> {
        if reconcile::must_wait(&question, &self.agents, self.info)? {
            self.questions.add(id, question)?;
            self.timers.set(self.agents_due_at(), Timer::AgentsOverdue);
        } else {
            self.answer_question(id, question, now);
        }
        Ok(())
    }

    pub(super) fn answer_questions_about(&mut self, agent: AgentKey, now: Time) {
        for (id, question) in self.questions.take_about(&self.agents[agent].spec().name) {
            self.answer_question(id, question, now);
        }
    }

    /// The questions stay open, so a framework may hear this more than once.
    pub(super) fn report_overdue_questions(&mut self, now: Time) {
        for (id, question) in self.questions.list() {
            let status = reconcile::overdue(&question, now);
            self.send_answer(id, question, status);
        }
    }

    fn answer_question(&mut self, id: FrameworkId, question: Reconcile, now: Time) {
        if let Some(status) =
            reconcile::answer(id, &question, &self.agents, &self.tasks, self.info, now)
        {
            self.send_answer(id, question, status);
        }
    }

    fn send_answer(&mut self, id: FrameworkId, question: Reconcile, status: Status) {
        let task = question.task.unwrap_or_else(|| self.ids.new_task());
        self.tell(id, messages::reconciled(task, question, status));
    }
}
