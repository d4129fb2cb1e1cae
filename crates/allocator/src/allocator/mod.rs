//! The allocator itself, which only connects the other modules.
//!
//! It asks policies for plans and applies them to the books, in the phases of [`Allocator::allocate`].
//! `input.rs` and `queries.rs` are the rest of the public API, and `changes.rs` tells the policies what has changed.

mod changes;
mod input;
mod queries;

use offerd_model::{RescindReason, Time};

use crate::books::{Action, Books, BooksCopy};
use crate::explain::Standings;
use crate::offers::holds::Filling;
use crate::offers::{GangOffer, Silence, Step, unanswered};
use crate::primitives::{AgentKey, GrantKey};
use crate::revocation::Review;
use crate::state::{Change, Decision, State};
use changes::Policies;

/// The books of a cluster's resources, and the rules for sharing them.
///
/// Every key passed in must have come from this allocator and still be live. Anything else is a
/// bug in the caller, and panics.
#[derive(Debug, Clone, Default)]
pub struct Allocator {
    books: Books,
    policies: Policies,
    standings: Standings,
    /// An empty list whose memory is used for each batch of changes.
    batch: Vec<Change>,
}

impl Allocator {
    /// Acts on all that has changed since the last call, and on every deadline up to `now`.
    pub fn allocate(&mut self, now: Time) {
        self.set_now(now);
        self.policies.placement.note_time(&self.books);
        // Deadlines come first, since they free room and bring demands back into line.
        self.fire_timers();
        // What is guaranteed is part of a fair share, and both decide what a limit takes back.
        self.update_guarantees();
        self.update_fair_shares();
        self.enforce_limits();
        // Free room is offered before anything is taken back, so that nobody revokes for room that is to be had.
        self.offer_free_room();
        if self.policies.revocation.next_review().is_some_and(|at| at <= now) {
            // Taking back an offer that nobody answers destroys no work, so that is tried before revoking.
            if self.rescind_unanswered() {
                self.offer_free_room();
            }
            self.review_claims();
            // Offers and holds that were taken back can leave more room than their claimants needed.
            self.offer_free_room();
        }
        // Until now the offer to a paused task could be taken back, and the task would not have stirred.
        while self.resume_tasks() {
            self.offer_free_room();
        }
        if self.policies.resumptions.next_look_for_stranded().is_some_and(|at| at <= now) {
            let plan = self.policies.resumptions.revoke_stranded(&self.books);
            self.apply_all(plan);
            self.offer_free_room();
        }
        self.books.settle_debts();
        // Offers are announced last, as until now they could still grow or be taken back unseen.
        self.books.edit(State::announce);
    }

    /// When to call [`Allocator::allocate`] if nothing changes first. `None` is at rest.
    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.policies.next_timer().map(|(at, _)| at),
            unanswered::next_expiry(&self.books).map(|(at, _)| at),
            self.policies.revocation.next_review(),
            self.policies.resumptions.next_look_for_stranded(),
            self.policies.fairness.due_at(),
            self.policies.offers.next_round(),
            self.standings.due_at(self.books.now()),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// The decisions since the last call, in the order in which they were made.
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        self.books.edit(State::take_decisions)
    }

    fn fire_timers(&mut self) {
        let now = self.books.now();
        while let Some((at, offer)) = unanswered::next_expiry(&self.books)
            && at <= now
        {
            self.take_back_unanswered(offer, RescindReason::Expired);
        }
        while let Some((at, timer)) = self.policies.next_timer()
            && at <= now
        {
            let plan = self.policies.fire(at, timer, &self.books);
            self.apply_all(plan);
            self.propagate();
        }
        let plan = self.policies.offers.recovery_mut().follow_policy();
        self.apply_all(plan);
    }

    fn update_guarantees(&mut self) {
        let sizes = self.policies.quota.size_guarantees(&self.books);
        self.apply_all(sizes);
        while let Some(action) = self.policies.quota.next_adoption(&self.books) {
            self.apply(action);
        }
        self.promote();
    }

    fn promote(&mut self) {
        while let Some(plan) = self.policies.quota.next_promotion(&self.books) {
            self.apply_all(plan);
        }
    }

    fn enforce_limits(&mut self) {
        while !self.policies.offers.recovery().is_view_partial()
            && let Some(action) = self.policies.quota.next_excess(&self.books)
        {
            self.apply(action);
        }
    }

    fn update_fair_shares(&mut self) {
        if self.policies.fairness.due_at().is_some_and(|at| at <= self.books.now()) {
            let (Policies { fairness, offers, .. }, books) = (&mut self.policies, &self.books);
            let plan = fairness.plan(books, &|demand| offers.content_until(books, demand));
            self.apply_all(plan);
        }
    }

    /// Room that is free to all goes first, and then the idle room in gathering holds.
    fn offer_free_room(&mut self) {
        self.catch_up();
        loop {
            self.run_round();
            if !self.backfill() {
                break;
            }
        }
        self.books.sort_roles();
    }

    fn run_round(&mut self) {
        let Some(mut round) = self.policies.offers.begin_round(&self.books) else { return };
        while let Some(step) =
            self.policies.offers.next_step(&mut round, &self.books, &mut self.policies.placement)
        {
            let Policies { revocation, offers, .. } = &mut self.policies;
            // A step that would pass a waiting job is dropped for a hold. The round then plans it again.
            let hold = step.in_free_room().and_then(|(demand, agents)| {
                revocation.keep_place(&self.books, offers, demand, agents)
            });
            match hold.map_or(step, Step::Plan) {
                Step::Action(action) => self.apply(action),
                Step::Plan(plan) => self.apply_all(plan),
                Step::Gang(gang) => self.offer_gang(gang),
            }
            self.catch_up();
        }
    }

    /// Returns whether it made any offer.
    fn backfill(&mut self) -> bool {
        let Some(mut round) = self.policies.revocation.begin_backfill(&self.books) else {
            return false;
        };
        let mut has_offered = false;
        while let Some(action) = round.next(&self.books, &self.policies.offers) {
            self.apply(action);
            self.catch_up();
            has_offered = true;
        }
        has_offered
    }

    /// Returns whether it resumed any.
    fn resume_tasks(&mut self) -> bool {
        let mut has_resumed = false;
        while let Some(action) = self.policies.resumptions.next_resume(&self.books) {
            self.apply(action);
            has_resumed = true;
        }
        has_resumed
    }

    fn offer_gang(&mut self, gang: GangOffer) {
        self.apply_all(gang.preparation());
        let Policies { offers, placement, .. } = &mut self.policies;
        let plan = offers.place_gang(gang, &mut self.books.what_if(), placement);
        self.apply_all(plan);
    }

    /// Returns whether it took any offer back.
    fn rescind_unanswered(&mut self) -> bool {
        let offers = unanswered::in_the_way(&self.books, self.policies.offers.declines());
        for &offer in &offers {
            self.take_back_unanswered(offer, RescindReason::Unanswered);
        }
        !offers.is_empty()
    }

    /// It does nothing if the offer has gone already, as the other offers of a gang do with the first.
    fn take_back_unanswered(&mut self, offer: GrantKey, reason: RescindReason) {
        if let Some(silence) = Silence::on(&self.books, offer) {
            self.apply(Action::RescindAsDeclined(offer, reason));
            self.policies.offers.note_silence(silence, &self.books);
            self.propagate();
        }
    }

    fn review_claims(&mut self) {
        let mut review =
            Review::begin(&mut self.policies.revocation, &self.books, &self.policies.offers);
        while let Some(plan) = review.next(
            &mut self.policies.revocation,
            &mut self.books.what_if(),
            &self.policies.offers,
        ) {
            // A trial leaves the books as they were, but the policies must still hear of it.
            self.propagate();
            if !plan.is_empty() {
                self.apply_all(plan);
                self.catch_up();
                self.books.sort_roles();
            }
        }
    }

    /// Does all the work that was put off until the next decision, and brings the indexes up to date.
    ///
    /// Room that has come free goes to guarantees and holds before the feasibility index learns of it, so
    /// a round never sees room that is promised. Each of those steps can cause more of the others.
    fn catch_up(&mut self) {
        loop {
            self.promote();
            while let Some(plan) = self.policies.quota.next_unblocking(&self.books) {
                self.apply_all(plan);
            }
            if let Some(mut division) = self.policies.quota.next_division(&self.books) {
                while let Some(action) = division.next(&self.books) {
                    self.apply(action);
                }
                continue;
            }
            let Some(agent) = self.books.pop_stale_agent() else { break };
            if let Some(filling) = Filling::on(&self.books, agent) {
                self.fill_holds(filling, agent);
            }
            self.books.refit_agent(agent);
            self.propagate();
        }
        self.books.refit_constraints();
        self.propagate();
        self.books.rerank();
    }

    fn fill_holds(&mut self, mut filling: Filling, agent: AgentKey) {
        self.policies.revocation.take_ended_gathering();
        while let Some(action) = filling.next(&self.books) {
            self.apply(action);
        }
        let Policies { revocation, offers, .. } = &mut self.policies;
        if let Some(from) = revocation.take_ended_gathering() {
            self.books.rerank();
            let plan = revocation.gather_on(&self.books, offers, from, agent);
            self.apply_all(plan);
        }
    }
}

/// A copy of an allocator that is made in short steps, between which the allocator goes on working.
/// An allocator makes one at a time.
#[derive(Debug)]
pub struct Copying {
    books: BooksCopy,
    policies: Option<Box<Policies>>,
}

impl Copying {
    /// The allocator as it was at the last step, which must have been taken. This is the slow part of a copy,
    /// and can be done on another thread.
    pub fn finish(self) -> Allocator {
        let policies = *self.policies.expect("the last step has been taken");
        Allocator { books: self.books.finish(), policies, ..Allocator::default() }
    }
}
