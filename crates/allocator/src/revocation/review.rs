//! One review of all claims, within a budget of work.
//!
//! It has three phases. It finds out which claims are valid, then makes room for the ripe ones, and last starts
//! to gather room for starving demands that have no claim.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;
use std::vec;

use super::claimant::Request;
use super::search::{self, Budget, Found, Goal};
use super::victims::RoomPlan;
use super::{Eligibility, Revocation, gang_search};
use crate::books::{Action, Books, Plan, WhatIf};
use crate::fairness::Precedence;
use crate::index::QueuePosition;
use crate::offers::{Offers, unanswered};
use crate::primitives::DemandKey;
use crate::quota::guarantees;
use crate::state::Grounds;

#[derive(Debug)]
pub(crate) struct Review {
    phase: Phase,
    budget: Budget,
    is_full: bool,
}

#[derive(Debug)]
enum Phase {
    Testing {
        untested: vec::IntoIter<DemandKey>,
        ripe: Vec<DemandKey>,
    },
    /// `served` is the demand of the last step. It goes back in line once that step has been applied.
    Pressing {
        line: BinaryHeap<Reverse<PlaceInLine>>,
        served: Option<DemandKey>,
    },
    Gathering(vec::IntoIter<DemandKey>),
}

/// Room is made for guarantees first, and then always for the first in the DRF order. So no claimant takes what the next
/// would have to take back from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PlaceInLine {
    lacks_guarantee: bool,
    position: QueuePosition,
}

impl PlaceInLine {
    fn of(books: &Books, key: DemandKey) -> Self {
        Self { lacks_guarantee: !guarantees::any_usable(books, key), position: books.position(key) }
    }
}

impl Review {
    pub(crate) fn begin(revocation: &mut Revocation, books: &Books, offers: &Offers) -> Self {
        let is_full = revocation.schedule.begin_review(books.now());
        let revokes = books.baseline().revokes() && !offers.recovery().is_view_partial();
        let untested =
            if revokes { revocation.claims.in_review_order(books, is_full) } else { Vec::new() };
        let phase = Phase::Testing { untested: untested.into_iter(), ripe: Vec::new() };
        Self { phase, budget: Budget::for_one_phase(), is_full }
    }

    /// Takes one step. Its plan may be empty. If it is not, the indexes must be brought up to date after it.
    pub(crate) fn next(
        &mut self,
        revocation: &mut Revocation,
        books: &mut WhatIf<'_>,
        offers: &Offers,
    ) -> Option<Plan> {
        let mut judge = Judge { revocation, offers, budget: &mut self.budget };
        match &mut self.phase {
            Phase::Testing { untested, ripe } => match untested.next() {
                Some(key) if judge.is_ripe(books, key) => ripe.push(key),
                Some(_) => {}
                None => {
                    let line =
                        ripe.iter().map(|&key| Reverse(PlaceInLine::of(books, key))).collect();
                    self.phase = Phase::Pressing { line, served: None };
                    self.budget = Budget::for_one_phase();
                }
            },
            Phase::Pressing { line, served } => {
                line.extend(served.take().map(|key| Reverse(PlaceInLine::of(books, key))));
                let Some(Reverse(filed)) = line.pop().filter(|_| judge.may_go_on(books)) else {
                    let starving = if self.is_full { judge.starving(books) } else { Vec::new() };
                    self.phase = Phase::Gathering(starving.into_iter());
                    return Some(Plan::new());
                };
                // A place is stale if room was made for the same role since, and then it is only filed again.
                let key = filed.position.demand();
                let is_stale = filed != PlaceInLine::of(books, key);
                let plan = if is_stale { Some(Plan::new()) } else { judge.make_room(books, key) };
                *served = plan.is_some().then_some(key);
                return Some(plan.unwrap_or_default());
            }
            Phase::Gathering(starving) => {
                let Revocation { gathering, schedule, .. } = revocation;
                if let Some(key) = starving.next() {
                    return Some(gathering.try_to_start(books, offers, key, schedule));
                }
                // Overdue offers are looked for just before a review.
                if let Some(at) = unanswered::next_overdue(books) {
                    schedule.wake_at(at);
                }
                return None;
            }
        }
        Some(Plan::new())
    }
}

/// Decides on one claim at a time, and keeps the record of it.
struct Judge<'a> {
    revocation: &'a mut Revocation,
    offers: &'a Offers,
    budget: &'a mut Budget,
}

impl Judge<'_> {
    /// Tests a claim that is not ripe yet. One that is ripe is tested when it is acted on.
    fn is_ripe(&mut self, books: &mut WhatIf<'_>, key: DemandKey) -> bool {
        let now = books.now();
        if !self.may_claim(books, key) {
            return false;
        }
        let was_ripe = self.revocation.ripens_at(books, key).is_some_and(|at| at <= now);
        if !was_ripe && !self.budget.is_spent() {
            match self.search(books, key, Goal::Any) {
                Some(_) => self.revocation.claims.note_valid(books, key),
                None => self.revocation.claims.note_over(key),
            }
            if self.budget.is_spent() {
                self.revocation.claims.resume_from(key);
                self.revocation.schedule.continue_later(now);
            }
        }
        let Some(at) = self.revocation.ripens_at(books, key) else { return false };
        if at > now {
            self.revocation.schedule.wake_at(at);
        }
        at <= now
    }

    /// Whether there is budget left. If not, the next review comes almost at once.
    fn may_go_on(&mut self, books: &Books) -> bool {
        if self.budget.is_spent() {
            self.revocation.schedule.continue_soon(books.now());
        }
        !self.budget.is_spent()
    }

    /// Takes back the victims for one more task of a demand, or one gang, and holds their room.
    fn make_room(&mut self, books: &mut WhatIf<'_>, demand: DemandKey) -> Option<Plan> {
        if !self.may_claim(books, demand) {
            return None;
        }
        self.revocation.ripens_at(books, demand)?;
        let Some(rooms) = self.search(books, demand, Goal::Best) else {
            self.revocation.claims.note_over(demand);
            return None;
        };
        let role = books.role(books.demand(demand).role).name.clone();
        let grounds = match rooms[0].guarantee {
            Some(_) => Grounds::Guarantee(role),
            None => Grounds::Fairness(role),
        };
        let victims = rooms.iter().flat_map(|room| &room.victims);
        for &victim in victims.clone() {
            self.revocation.claims.spare_the_wait(books.grant(victim).demand);
        }
        let mut plan: Plan =
            victims.map(|&victim| Action::TakeForClaim(victim, grounds.clone())).collect();
        for RoomPlan { agent, guarantee, gpus, .. } in rooms {
            plan.push(Action::Hold { demand, agent, guarantee, gpus, min_run: Duration::ZERO });
        }
        Some(plan)
    }

    /// The waiting demands that have no valid claim and are being passed over, the first in line ahead.
    fn starving(&self, books: &Books) -> Vec<DemandKey> {
        if self.offers.recovery().is_view_partial() || books.baseline().offers_whole_agents() {
            return Vec::new();
        }
        let Revocation { claims, gathering, .. } = &*self.revocation;
        let mut starving: Vec<_> = claims
            .waiting()
            .filter(|&key| claims.ripens_at(books, key).is_none())
            .filter(|&key| gathering.is_starving(books, self.offers, key))
            .collect();
        starving
            .sort_by_cached_key(|&key| (Precedence::from_the_top(books, key), books.position(key)));
        starving
    }

    fn may_claim(&mut self, books: &Books, key: DemandKey) -> bool {
        match Eligibility::of(books, key, self.offers.back_off(), books.now()) {
            Eligibility::MayClaim => return true,
            Eligibility::Served => {}
            Eligibility::Barred(until) => {
                self.revocation.claims.note_invalid(key);
                if let Some(at) = until {
                    self.revocation.schedule.wake_at(at);
                }
            }
        }
        false
    }

    /// A plan for each task that the demand is served at a time.
    fn search(
        &mut self,
        books: &mut WhatIf<'_>,
        key: DemandKey,
        goal: Goal,
    ) -> Option<Vec<RoomPlan>> {
        let (Revocation { claims, schedule, .. }, now) = (&mut *self.revocation, books.now());
        let request = Request::new(key, self.offers, now);
        let (scan, budget, version) = (claims.scan(key), &mut *self.budget, schedule.version());
        let found = match books.demand(key).gang {
            Some(_) => gang_search::search(books, request, scan, budget, version),
            None => search::by_preference(request.claimant(books), goal, scan, budget, version),
        };
        if let Some(ends) = self.budget.take_min_run_end() {
            schedule.note_min_run(ends);
        }
        match found {
            Found::Room(rooms) => return Some(rooms),
            Found::NotYet => schedule.continue_later(now),
            Found::Nothing => {}
        }
        None
    }
}
