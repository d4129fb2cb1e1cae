//! One review of all claims, within a budget of work.
//!
//! It has three phases. It finds out which claims are valid, then makes room for the ripe ones, and last starts
//! to gather room for starving demands that have no claim.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;
use std::vec;

use super::claimant::Request;
use super::cost::{self, Patience, Victim, Way};
use super::search::{self, Budget, Found, Goal};
use super::victims::RoomPlan;
use super::{Eligibility, Revocation, gang_search};
use crate::books::{Action, Books, Plan, WhatIf};
use crate::fairness::Precedence;
use crate::index::QueuePosition;
use crate::offers::{Offers, unanswered};
use crate::primitives::DemandKey;
use crate::quota::guarantees;
use crate::state::{Grounds, Status};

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
        let Revocation { claims, schedule, .. } = revocation;
        let mut untested = Vec::new();
        if revokes {
            let is_resumption = |&key: &DemandKey| books.demand(key).resumes.is_some();
            let with_resumptions = is_full
                && schedule
                    .admit_resumptions(claims.waiting().filter(is_resumption).count(), books.now());
            untested = claims.in_review_order(books, is_full, with_resumptions);
        }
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
                let served_last = served.take().filter(|&key| books.demands().get(key).is_some());
                line.extend(served_last.map(|key| Reverse(PlaceInLine::of(books, key))));
                let Some(Reverse(filed)) = line.pop().filter(|_| judge.may_go_on(books)) else {
                    let starving = if self.is_full { judge.starving(books) } else { Vec::new() };
                    self.phase = Phase::Gathering(starving.into_iter());
                    return Some(Plan::new());
                };
                // A place is stale if room was made for the same role since, and then it is only filed again.
                let key = filed.position.demand();
                let is_stale =
                    books.demands().get(key).is_some() && filed != PlaceInLine::of(books, key);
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
            match self.search(books, key, None) {
                Some(rooms) => {
                    self.revocation.claims.note_valid(books, key);
                    // Fillers were let in on the terms that they would not delay it.
                    if takes_only_fillers(books, key, &rooms) {
                        self.revocation.claims.spare_the_wait(books, key);
                    }
                }
                None => self.revocation.claims.note_over(books, key),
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
        let Revocation { claims, schedule, .. } = &mut *self.revocation;
        if let Some(rests_until) = claims.rests_until(books, demand) {
            if rests_until > books.now() {
                schedule.wake_at(rests_until);
                return None;
            }
            claims.scan(books, demand).restart();
        }
        let patience = claims.patience(books, demand);
        self.budget.take_spared_until();
        match self.search(books, demand, Some(patience)) {
            Some(rooms) => Some(self.take(books, demand, rooms)),
            None => self.wait_or_give_up(books, demand),
        }
    }

    /// A ripe claim has found no room. It stays valid if that is only because tasks were spared for their work. It then
    /// gets a hold, if their timeouts say when that will fill.
    fn wait_or_give_up(&mut self, books: &mut WhatIf<'_>, key: DemandKey) -> Option<Plan> {
        let spared_until = self.budget.take_spared_until();
        let scan = std::mem::take(self.revocation.claims.scan(books, key));
        let until = spared_until.filter(|_| self.search(books, key, None).is_some());
        let Revocation { claims, schedule, gathering, .. } = &mut *self.revocation;
        *claims.scan(books, key) = scan;
        let Some(until) = until else {
            claims.note_over(books, key);
            return None;
        };
        claims.note_patient(books, key, until);
        schedule.wake_at(until);
        gathering.start_with_known_end(books, self.offers, key)
    }

    fn take(&mut self, books: &Books, key: DemandKey, rooms: Vec<RoomPlan>) -> Plan {
        let (demand, mut plan, mut destroyed) = (books.demand(key), Plan::new(), 0.0);
        for (victim, room) in
            rooms.iter().flat_map(|room| room.victims.iter().zip(std::iter::repeat(room)))
        {
            let grounds = grounds(books, key, victim, room);
            if victim.way == Way::Pause {
                plan.push(Action::Pause(victim.grant, grounds));
                continue;
            }
            self.revocation.claims.spare_the_wait(books, books.grant(victim.grant).demand);
            if cost::loses_work(books, victim.grant) {
                destroyed += cost::work_of(books, victim.grant, books.now());
            }
            plan.push(Action::TakeForClaim(victim.grant, grounds));
        }
        self.revocation.claims.note_served(books, key, destroyed);
        if demand.job_order.is_some() {
            // The next job of its line comes to the front only once this plan has been applied.
            self.revocation.schedule.continue_soon(books.now());
        }

        let gathering = books.gathering_of(key).filter(|_| takes_only_fillers(books, key, &rooms));
        let min_run = gathering.map_or(Duration::ZERO, |gathering| gathering.min_run);
        let is_last =
            demand.unmet().is_some_and(|unmet| unmet <= demand.holds.len() as u64 + demand.size());
        let uses_gathered_room =
            rooms.iter().any(|room| books.agent(room.agent).gathers_for() == Some(key));
        if is_last || demand.gang.is_some() || uses_gathered_room {
            plan.push(Action::EndGathering(key));
        }
        for RoomPlan { agent, guarantee, gpus, .. } in rooms {
            plan.push(Action::Hold { demand: key, agent, guarantee, gpus, min_run });
        }
        plan
    }

    /// The waiting demands that have no claim that makes room, and are being passed over, the first in line ahead.
    fn starving(&self, books: &Books) -> Vec<DemandKey> {
        if self.offers.recovery().is_view_partial() || books.baseline().offers_whole_agents() {
            return Vec::new();
        }
        let Revocation { claims, gathering, .. } = &*self.revocation;
        let mut starving: Vec<_> = claims
            .waiting()
            .filter(|&key| {
                claims.ripens_at(books, key).is_none() || claims.rests_until(books, key).is_some()
            })
            .filter(|&key| gathering.is_starving(books, self.offers, key))
            .collect();
        starving
            .sort_by_cached_key(|&key| (Precedence::from_the_top(books, key), books.position(key)));
        starving
    }

    fn may_claim(&mut self, books: &Books, key: DemandKey) -> bool {
        // An earlier step of the review may have moved it back in its line, or resumed other tasks of its gang.
        if books.demands().get(key).is_none_or(|demand| demand.status == Status::Behind) {
            return false;
        }
        match Eligibility::of(books, key, self.offers.back_off(), books.now()) {
            Eligibility::MayClaim => return true,
            Eligibility::Served => {}
            Eligibility::Barred(until) => {
                self.revocation.claims.note_invalid(books, key);
                if let Some(at) = until {
                    self.revocation.schedule.wake_at(at);
                }
            }
        }
        false
    }

    /// A plan for each task that the demand is served at a time. With no `patience` it is any plan that shows the claim
    /// to be valid, and otherwise a cheap one to act on.
    fn search(
        &mut self,
        books: &mut WhatIf<'_>,
        key: DemandKey,
        patience: Option<Patience>,
    ) -> Option<Vec<RoomPlan>> {
        let (Revocation { claims, schedule, .. }, now) = (&mut *self.revocation, books.now());
        let request = Request { patience, ..Request::new(key, self.offers, now) };
        let goal = if patience.is_some() { Goal::Best } else { Goal::Any };
        let (scan, budget, version) =
            (claims.scan(books, key), &mut *self.budget, schedule.version());
        let found = match books.demand(key).gang {
            Some(_) => gang_search::search(books, request, scan, budget, version),
            None => search::by_preference(request.claimant(books), goal, scan, budget, version),
        };
        if let Some(ends) = self.budget.take_min_run_end() {
            schedule.note_min_run(ends);
        }
        // After `max-wait` a job may take room from the other jobs of its person.
        if let Some(at) = cost::overdue_at(books, key).filter(|&at| at > now) {
            schedule.note_min_run(at);
        }
        match found {
            Found::Room(rooms) => return Some(rooms),
            Found::NotYet => schedule.continue_later(now),
            Found::Nothing => {}
        }
        None
    }
}

/// Whether room would be made for a demand only by emptying its own gathering hold.
fn takes_only_fillers(books: &Books, key: DemandKey, rooms: &[RoomPlan]) -> bool {
    rooms.iter().all(|room| {
        books.agent(room.agent).gathers_for() == Some(key)
            && room.victims.iter().all(|victim| victim.is_filler)
    })
}

fn grounds(books: &Books, key: DemandKey, victim: &Victim, room: &RoomPlan) -> Grounds {
    let (demand, grant) = (books.demand(key), books.grant(victim.grant));
    let role = books.role(demand.role).name.clone();
    match room.guarantee {
        Some(_) => Grounds::Guarantee(role),
        None if victim.is_filler => Grounds::Backfill(role),
        None if grant.member == demand.member && grant.priority < demand.priority => {
            Grounds::Priority
        }
        None => Grounds::Fairness(role),
    }
}
