//! When a demand may take resources back.
//!
//! A demand that fits nowhere has a *claim* while `victims.rs` can find it room. A claim that has
//! stayed valid for `revoke-after` is *ripe*, and is acted on task by task, the lowest rank first,
//! for as long as it stays valid.
//!
//! Any launch or exit can make or break any claim, so they are not tested at each change. They are
//! reviewed together, at a bounded rate and with bounded work, and not at all while nothing changes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::time::Duration;

use offerd_model::{RescindReason, Time};

use crate::books::{Books, Stage};
use crate::drf::Place;
use crate::search::{Budget, Found, Goal, Scan};
use crate::timers::Timer;
use crate::victims::Plan;
use crate::{AgentKey, Allocator, DemandKey, Grounds};

const REVIEW_EVERY: Duration = Duration::from_millis(100);
/// The gap in which the master does other work, when ripe claims outlast one review's budget.
const BREATHER: Duration = Duration::from_millis(1);

#[derive(Debug, Clone, Default)]
pub(crate) struct Claims {
    waiting: BTreeSet<DemandKey>,
    /// Goes up when the policy, the agents or the set of demands change.
    pub(crate) situation: u64,
    /// The turn on which the policy last changed.
    pub(crate) policy_turn: u64,
    /// Counts the tasks that ended without being told to.
    pub(crate) natural_ends: u64,
    /// Goes up at any change that could make or break a claim.
    pub(crate) version: u64,
    /// When the timer that ends a `min-run` is set for.
    pub(crate) retry_at: Option<Time>,
    reviewed: Option<(Time, u64)>,
    /// The next time at which a review could come out differently with no change.
    wake: Option<Time>,
    /// Where the last review ran out of budget.
    resume_from: DemandKey,
}

impl Claims {
    pub(crate) fn note_change(&mut self) {
        self.version += 1;
    }

    pub(crate) fn note_new_situation(&mut self) {
        self.situation += 1;
        self.note_change();
    }

    pub(crate) fn note_new_policy(&mut self, turn: u64) {
        self.policy_turn = turn;
        self.note_new_situation();
    }

    pub(crate) fn note_natural_end(&mut self) {
        self.natural_ends += 1;
    }

    /// An open-ended demand has used the room that it made, and need not wait to make more.
    pub(crate) fn note_step_taken(&mut self, now: Time) {
        self.wake_at(now + BREATHER);
    }

    pub(crate) fn set_waiting(&mut self, demand: DemandKey, waits: bool) {
        if waits {
            self.waiting.insert(demand)
        } else {
            self.waiting.remove(&demand)
        };
        self.note_change();
    }

    pub(crate) fn next_review(&self) -> Option<Time> {
        let after_change = match self.reviewed {
            Some((at, version)) => (version != self.version).then_some(at + REVIEW_EVERY),
            None => Some(Time::default()),
        };
        after_change.into_iter().chain(self.wake).min().filter(|_| !self.waiting.is_empty())
    }

    pub(crate) fn are_due(&self, now: Time) -> bool {
        self.next_review().is_some_and(|at| at <= now)
    }

    pub(crate) fn wake_at(&mut self, at: Time) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }
}

/// One demand's side of all this.
#[derive(Debug, Clone, Default)]
pub(crate) struct Claim {
    /// The turn on which it began to wait.
    pub(crate) waiting_from: u64,
    valid_since: Option<Time>,
    pub(crate) scan: Scan,
}

impl Claim {
    pub(crate) fn restart(&mut self, turn: u64) {
        self.waiting_from = turn;
        self.valid_since = None;
    }
}

pub(crate) enum Standing {
    /// By its guarantee, if it has room in one, and perhaps by its rank too.
    MayClaim { by_rank: bool },
    /// It has made all the room that it may for now. A ripe claim stays ripe.
    Served,
    /// It has no claim, and perhaps could have one after this time.
    Barred(Option<Time>),
}

impl Allocator {
    pub(crate) fn review_claims(&mut self, now: Time) {
        self.claims.wake = None;
        let is_whole = !self.is_view_partial();
        let ripe =
            if is_whole && self.baseline.revokes() { self.test_claims(now) } else { Vec::new() };
        self.claims.reviewed = Some((now, self.claims.version));
        self.press_claims(ripe, now);
        if is_whole && !self.baseline.offers_whole_agents() {
            let unclaiming =
                self.claims.waiting.iter().copied().filter(|&key| self.ripens_at(key).is_none());
            self.gather_for(unclaiming.collect(), now);
        }

        let patience = self.patience();
        let mut overdue_at = self.offers.iter().map(|&(since, _)| since + patience);
        if let Some(at) = overdue_at.find(|&at| at > now) {
            self.claims.wake_at(at);
        }
    }

    /// Finds out which claims are valid, and returns those that are ripe.
    fn test_claims(&mut self, now: Time) -> Vec<DemandKey> {
        let (waiting, from) = (&self.claims.waiting, self.claims.resume_from);
        let waiting: Vec<_> = waiting.range(from..).chain(waiting.range(..from)).copied().collect();
        let mut budget = Budget::for_one_review();
        let mut ripe = Vec::new();
        for key in waiting {
            let Some(by_rank) = self.may_claim(key, now) else { continue };
            if self.ripens_at(key).is_none_or(|at| at > now) && !budget.is_spent() {
                let valid = self.search_room(key, by_rank, Goal::Any, &mut budget, now).is_some();
                let since = &mut self.demands[key].claim.valid_since;
                *since = since.or(Some(now)).filter(|_| valid);
                if budget.is_spent() {
                    self.claims.resume_from = key;
                    self.claims.wake_at(now + REVIEW_EVERY);
                }
            }
            match self.ripens_at(key) {
                Some(at) if at <= now => ripe.push(key),
                Some(at) => self.claims.wake_at(at),
                None => {}
            }
        }
        ripe
    }

    /// Makes room one task at a time, for guarantees and then always for the lowest rank, so that no
    /// claimant takes what the next would have to take back from it.
    fn press_claims(&mut self, ripe: Vec<DemandKey>, now: Time) {
        let place = |this: &Self, key| {
            Reverse((this.usable_guarantees(key).next().is_none(), this.standing(key)))
        };
        let mut line: BinaryHeap<_> = ripe.into_iter().map(|key| place(self, key)).collect();
        let mut budget = Budget::for_one_review();
        while let Some(filed) = line.pop() {
            let key = filed.0.1.entry.demand;
            if budget.is_spent() {
                return self.claims.wake_at(now + BREATHER);
            }
            if filed == place(self, key) {
                let Some(by_rank) =
                    self.may_claim(key, now).filter(|_| self.ripens_at(key).is_some())
                else {
                    continue;
                };
                let Some(plans) = self.search_room(key, by_rank, Goal::Best, &mut budget, now)
                else {
                    self.demands[key].claim.valid_since = None;
                    continue;
                };
                self.carry_out(key, plans, now);
            }
            line.push(place(self, key));
        }
    }

    fn search_room(
        &mut self,
        key: DemandKey,
        by_rank: bool,
        goal: Goal,
        budget: &mut Budget,
        now: Time,
    ) -> Option<Vec<Plan>> {
        let mut scan = self.demands[key].claim.scan;
        let found = if self.demands[key].gang.is_some() {
            self.search_for_gang(key, by_rank, &mut scan, budget, now)
        } else {
            self.search_by_preference(self.claimant(key, by_rank), goal, &mut scan, budget, now)
        };
        self.demands[key].claim.scan = scan;
        if let Some(at) =
            budget.retry_at.take().filter(|&at| self.claims.retry_at.is_none_or(|set| at < set))
        {
            self.claims
                .retry_at
                .replace(at)
                .into_iter()
                .for_each(|old| _ = self.timers.remove(&(old, Timer::ReviewClaims)));
            self.timers.insert((at, Timer::ReviewClaims));
        }
        match found {
            Found::Room(plans) => return Some(plans),
            Found::NotYet => self.claims.wake_at(now + REVIEW_EVERY),
            Found::Nothing => {}
        }
        None
    }

    /// There is a plan for each task that the demand is served at a time.
    fn carry_out(&mut self, key: DemandKey, plans: Vec<Plan>, now: Time) {
        let claimant = self.roles[self.demands[key].role].name.clone();
        let grounds = if plans[0].guarantee.is_some() {
            Grounds::Guarantee(claimant)
        } else {
            Grounds::Fairness(claimant)
        };
        for &victim in plans.iter().flat_map(|plan| &plan.victims) {
            // Taking one offer back can end another of the same demand.
            let Some(grant) = self.grants.get(victim) else { continue };
            let gathered = grant.stage == Stage::Running && !grant.min_run.is_zero();
            if let Some(loser) = self.demands.get_mut(grant.demand) {
                loser.gathering.losses += u32::from(gathered);
            }
            self.bar_loser(victim, now);
            self.take_back(victim, RescindReason::Fairness, grounds.clone());
        }
        for Plan { agent, guarantee, gpus, .. } in plans {
            self.add_hold(key, agent, guarantee, gpus, now);
        }
        self.settle(key);
        self.catch_up(now);
    }

    pub(crate) fn ripens_at(&self, key: DemandKey) -> Option<Time> {
        self.demands[key].claim.valid_since.map(|since| since + self.settings.revoke_after)
    }

    /// If it may: whether by its rank too, and not only by its guarantee.
    fn may_claim(&mut self, key: DemandKey, now: Time) -> Option<bool> {
        match self.claim_standing(key, now) {
            Standing::MayClaim { by_rank } => return Some(by_rank),
            Standing::Served => {}
            Standing::Barred(until) => {
                self.demands[key].claim.valid_since = None;
                until.into_iter().for_each(|at| self.claims.wake_at(at));
            }
        }
        None
    }

    pub(crate) fn claim_standing(&self, key: DemandKey, now: Time) -> Standing {
        let demand = &self.demands[key];
        let no_claims_until = self.frameworks[demand.framework].conduct.no_claims_until;
        if no_claims_until > now {
            return Standing::Barred(Some(no_claims_until));
        }
        let bar = self.barred_until(key, now);
        let by_rank = bar.is_none() && demand.takes_revocable();
        if !by_rank && self.usable_guarantees(key).next().is_none() {
            return Standing::Barred(bar.filter(|&until| until > now));
        }
        let served = match demand.unmet() {
            Some(_) if demand.gang.is_some() => !demand.holds.is_empty(),
            Some(unmet) => unmet <= demand.holds.len() as u64,
            // One step at a time: nobody knows how much more it would use.
            None => {
                !demand.holds.is_empty()
                    || demand.offers.iter().any(|&(_, offer)| self.grants[offer].from_hold)
            }
        };
        match (self.has_room(key), demand.place) {
            // There is room, and it has refused it.
            (true, Place::Parked) => Standing::Barred(None),
            // A victim has left more room than its claimant needed. The next round offers it.
            (true, _) => Standing::Served,
            (false, _) if served => Standing::Served,
            (false, _) => Standing::MayClaim { by_rank },
        }
    }

    /// Whether there is free room that a demand could be given, once leaving tasks are off its
    /// limits. Room that it does not prefer counts: nothing is revoked for a preference alone.
    pub(crate) fn has_room(&self, key: DemandKey) -> bool {
        let demand = &self.demands[key];
        let shape = &self.shapes[demand.loosest()];
        let seats = |only: Option<AgentKey>| match (demand.gang, only) {
            (None, None) => !shape.fits.is_empty(),
            (Some(size), None) => self.seat_in_free_room(shape, size, shape.fits.iter()).is_ok(),
            (_, Some(agent)) => {
                self.seat_in_free_room(shape, demand.size(), [agent].into_iter()).is_ok()
            }
        };
        let mut guarantees =
            self.usable_guarantees(key).map(|guarantee| self.guarantees[guarantee].agent);
        (if demand.takes_revocable() { seats(None) } else { guarantees.any(seats) })
            && self.limit_short_for(key, Books::held).is_none()
    }
}
