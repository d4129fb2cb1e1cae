//! How offers end: accepted, declined, or taken back.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::{RescindReason, Time};
use offerd_resources::Resources;

use crate::amounts::{Amounts, GPUS};
use crate::books::{Grant, Stage};
use crate::borrowing::Loan;
use crate::drf::Place;
use crate::gpus;
use crate::timers::Timer;
use crate::{AgentKey, Allocator, Decision, DemandKey, GrantKey};

/// What a framework declines does not come back to it sooner, so a decliner cannot spin the master.
const PAUSE: Duration = Duration::from_millis(100);

/// A task to book on accepted offers.
#[derive(Debug, Clone, Copy)]
pub struct NewTask<'a> {
    /// The demand that it counts toward. It has the framework and role of the offers.
    pub demand: DemandKey,
    /// What it takes.
    pub resources: &'a Resources,
    /// Among its framework's tasks, the lowest is revoked first.
    pub priority: i32,
}

/// Why tasks cannot be booked on offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BadAnswer {
    /// They need more than the offers hold.
    ExceedsOffers,
    /// One takes only guaranteed resources, and no guarantee has room for it.
    NotGuaranteed,
    /// The offers hold enough gpus, but not on the devices that they need.
    SplitGpus,
    /// One has constraints, and its demand has no offer among them, or none with a slot for it.
    NotItsOffer,
    /// A borrowed offer is not alone, or a task's demand does not take the class of the offers.
    WrongClass,
}

impl Allocator {
    /// Books tasks on distinct offers of one framework, role and agent, and frees the rest.
    ///
    /// If a whole shape is left, the framework has declined it, and `filter` keeps the offer's
    /// demand off the agent. With no tasks this is a plain decline, which is the only answer
    /// here to the offers of a gang. On an error nothing changes.
    pub fn answer(
        &mut self,
        offers: &[GrantKey],
        tasks: &[NewTask<'_>],
        filter: Duration,
        now: Time,
    ) -> Result<Vec<GrantKey>, BadAnswer> {
        self.now = now;
        let tasks = &self.served_by(offers, tasks)?;
        self.check_constraints(offers, tasks)?;
        let &Grant { agent, member, .. } = &self.grants[offers[0]];
        let framework = self.members[member].framework;
        let mut left =
            offers.iter().fold(Amounts::ZERO, |sum, &offer| sum + &self.grants[offer].amounts);
        let mut new_grants = Vec::with_capacity(tasks.len());
        for task in tasks {
            let amounts = self
                .task_amounts(task)
                .filter(|amounts| left.contains(amounts))
                .ok_or(BadAnswer::ExceedsOffers)?;
            left -= &amounts;
            let tags = self.demands[task.demand].tags.clone();
            let mut grant =
                Grant::new(Stage::Running, agent, member, task.demand, amounts, tags, now);
            grant.priority = task.priority;
            grant.takes_guarantee = self.demands[task.demand].takes_guarantee();
            grant.min_run =
                offers.iter().map(|&offer| self.grants[offer].min_run).max().unwrap_or_default();
            new_grants.push(grant);
        }
        self.share_out_devices(offers, &mut new_grants)?;
        self.charge_launches(offers, &mut new_grants)?;
        if !tasks.is_empty() {
            self.forget_who_passed(agent);
        }
        let declined: Vec<_> = offers
            .iter()
            .filter(|&&offer| {
                self.shapes[self.demands[self.grants[offer].demand].shape].fits_in(&left)
            })
            .copied()
            .collect();
        declined.into_iter().for_each(|offer| self.note_offer_declined(offer, filter, now));

        let closed: Vec<Grant> =
            offers.iter().map(|&offer| self.close_offer(offer, None)).collect();
        let booked = new_grants.into_iter().map(|grant| self.add_grant(grant)).collect();
        tasks.iter().for_each(|task| self.count_launch(task.demand));

        let used_a_hold = !tasks.is_empty() && closed.iter().any(|offer| offer.from_hold);
        self.frameworks[framework].conduct.note_answer(used_a_hold);
        for offer in closed.iter().filter(|offer| offer.from_hold) {
            if tasks.is_empty() {
                self.note_wasted_hold(framework, now);
            } else if self.demands[offer.demand].wanted.is_none() {
                self.claims.note_step_taken(now);
            }
        }
        for demand in
            closed.iter().map(|offer| offer.demand).chain(tasks.iter().map(|task| task.demand))
        {
            self.settle(demand);
        }
        Ok(booked)
    }

    /// The tasks, each with that sibling of its demand which offers like these serve.
    fn served_by<'a>(
        &self,
        offers: &[GrantKey],
        tasks: &[NewTask<'a>],
    ) -> Result<Vec<NewTask<'a>>, BadAnswer> {
        let offered = self.grants[offers[0]].demand;
        if offers.len() > 1 && offers.iter().any(|&offer| self.grants[offer].is_borrowed()) {
            return Err(BadAnswer::WrongClass);
        }
        let serve = |task: &NewTask<'a>| {
            let demand = self.sibling_with(task.demand, self.demands[offered].loan)?;
            Some(NewTask { demand, ..*task })
        };
        tasks.iter().map(serve).collect::<Option<_>>().ok_or(BadAnswer::WrongClass)
    }

    /// Constraints are tested when an offer is made, so only a demand's own offers are known to meet them.
    fn check_constraints(
        &self,
        offers: &[GrantKey],
        tasks: &[NewTask<'_>],
    ) -> Result<(), BadAnswer> {
        let terms = |key: DemandKey| &self.shapes[self.demands[key].loosest()].terms;
        let mut launches = BTreeMap::<_, u64>::new();
        for task in tasks.iter().filter(|task| !terms(task.demand).rules.is_empty()) {
            *launches.entry(task.demand).or_default() += 1;
        }
        let is_covered = |(key, launches): (DemandKey, u64)| {
            let own =
                offers.iter().map(|&offer| &self.grants[offer]).filter(|offer| offer.demand == key);
            own.map(|offer| offer.slots).sum::<u64>()
                >= if terms(key).is_capped() { launches } else { 1 }
        };
        if launches.into_iter().all(is_covered) { Ok(()) } else { Err(BadAnswer::NotItsOffer) }
    }

    /// Gives the tasks the devices that are on offer, the largest task first.
    fn share_out_devices(&self, offers: &[GrantKey], tasks: &mut [Grant]) -> Result<(), BadAnswer> {
        let mut room = vec![0; self.agents[self.grants[offers[0]].agent].gpus.devices().len()];
        offers
            .iter()
            .flat_map(|&offer| &self.grants[offer].gpus)
            .for_each(|on| room[on.device] += on.amount);
        let mut tasks: Vec<_> = tasks.iter_mut().filter(|task| task.amounts[GPUS] > 0).collect();
        tasks.sort_by_key(|task| Reverse(task.amounts[GPUS]));
        for task in tasks {
            task.gpus = gpus::take(&mut room, task.amounts[GPUS]).ok_or(BadAnswer::SplitGpus)?;
        }
        Ok(())
    }

    /// Charges each new task that fits to a guarantee: first those that take nothing else, and then
    /// in the order of the launches. The offers' own part of a guarantee is theirs to use.
    fn charge_launches(&self, offers: &[GrantKey], tasks: &mut [Grant]) -> Result<(), BadAnswer> {
        let &Grant { agent, member, .. } = &self.grants[offers[0]];
        let there = self
            .guarantees_of(self.members[member].role)
            .filter(|&key| self.guarantees[key].holds_on(agent));
        let room = |key| {
            let offered = offers
                .iter()
                .map(|&offer| &self.grants[offer])
                .filter(|offer| offer.guarantee == Some(key));
            let unused =
                if self.is_spoken_for(key) { Amounts::ZERO } else { self.guarantees[key].unused() };
            (key, offered.fold(unused, |room, offer| room + &offer.amounts))
        };
        let mut rooms: Vec<_> = there.map(room).collect();
        for insists in [true, false] {
            for task in tasks.iter_mut().filter(|task| {
                task.takes_guarantee && self.demands[task.demand].takes_revocable() != insists
            }) {
                match rooms
                    .iter_mut()
                    .find(|(key, room)| self.guarantees[*key].covers(room, &task.amounts))
                {
                    Some((key, room)) => {
                        (task.guarantee, *room) = (Some(*key), *room - &task.amounts)
                    }
                    None if insists => return Err(BadAnswer::NotGuaranteed),
                    None => {}
                }
            }
        }
        Ok(())
    }

    /// Frees an offer that its framework could not use through no fault of its own.
    pub fn return_offer(&mut self, offer: GrantKey) {
        let demand = self.close_offer(offer, None).demand;
        self.settle(demand);
    }

    /// Takes an offer back for an operator. It goes to the other frameworks first.
    pub fn rescind(&mut self, offer: GrantKey, now: Time) {
        self.now = now;
        self.note_offer_declined(offer, Duration::ZERO, now);
        self.take_back_offer(offer, RescindReason::Operator);
    }

    pub(crate) fn take_back_offer(&mut self, offer: GrantKey, reason: RescindReason) {
        let demand = self.close_offer(offer, Some(reason)).demand;
        self.settle(demand);
    }

    /// Takes an offer off the books. The caller must settle its demand.
    pub(crate) fn close_offer(&mut self, key: GrantKey, rescinded: Option<RescindReason>) -> Grant {
        let offer = self.remove_grant(key);
        assert_eq!(offer.stage, Stage::Offer);
        self.offers.remove(&(offer.since, key));
        let demand = &mut self.demands[offer.demand];
        demand.offers.remove(&(offer.since, key));
        demand.offered -= offer.slots;
        if !self.drafts.discard(key, &offer)
            && let Some(reason) = rescinded
        {
            self.decisions.push(Decision::Rescind { offer: key, reason });
        }
        offer
    }

    /// To decline one offer of a gang is to decline them all.
    pub(crate) fn note_offer_declined(&mut self, offer: GrantKey, filter: Duration, now: Time) {
        let &Grant { demand, agent, .. } = &self.grants[offer];
        if self.demands[demand].gang.is_none() && !self.has_siblings(demand) {
            return self.note_declined(demand, agent, filter, now);
        }
        for offer in self.unit(offer).collect::<Vec<_>>() {
            let &Grant { demand, agent, .. } = &self.grants[offer];
            for demand in self.siblings_of(demand).collect::<Vec<_>>() {
                self.note_declined(demand, agent, filter, now);
            }
        }
    }

    fn note_declined(&mut self, key: DemandKey, agent: AgentKey, filter: Duration, now: Time) {
        let demand = &mut self.demands[key];
        let framework = &mut self.frameworks[demand.framework];
        if framework.passed.set(agent, true) {
            self.agents[agent].passed_by.push(demand.framework);
        }
        framework.paused.insert(
            agent,
            now + PAUSE,
            &mut self.timers,
            Timer::Unpause(demand.framework),
        );
        if filter > PAUSE {
            demand.filters.insert(agent, now + filter, &mut self.timers, Timer::Unfilter(key));
        }
        if demand.place != Place::Idle {
            // Whoever turns room down is not short of it.
            demand.claim.restart(self.order.turn);
        }
    }

    pub(crate) fn forget_who_passed(&mut self, agent: AgentKey) {
        for framework in self.agents[agent].passed_by.drain(..) {
            self.frameworks[framework].passed.set(agent, false);
        }
    }

    fn task_amounts(&self, task: &NewTask<'_>) -> Option<Arc<Amounts>> {
        let shape = &self.shapes[self.demands[task.demand].shape];
        if !shape.kinds.is_empty() && shape.resources == *task.resources {
            return Some(shape.amounts.clone());
        }
        let amounts = shape.terms.loan.book(self.kinds.amounts(task.resources)?);
        // With no cpus it would have borrowed nothing.
        (shape.borrows() == (Loan::in_books(&amounts) != Loan::None)).then(|| Arc::new(amounts))
    }
}
