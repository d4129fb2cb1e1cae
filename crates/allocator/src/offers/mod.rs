//! Offers: who may have one, who gets the next, how large it is, and what follows from the answer.

pub(crate) mod answers;
mod awake;
mod back_off;
mod declines;
mod drf_walk;
mod entitled_walk;
mod fronts;
mod gangs;
pub(crate) mod holds;
mod recovery_gate;
pub(crate) mod resize;
mod round;
mod sizing;
pub(crate) mod unanswered;
mod waiting;

use offerd_model::Time;

use crate::books::{Action, Books, Plan, WhatIf};
use crate::index::Opening;
use crate::placement::Placement;
use crate::primitives::{DemandKey, LineKey, Pace, Timer};
use crate::state::Change;

pub(crate) use back_off::{BackOff, Silence, patience};
pub(crate) use declines::{Declines, OfferPass};
pub(crate) use gangs::{GangOffer, fit_in_free_room};
pub(crate) use recovery_gate::RecoveryGate;
pub(crate) use round::{Round, Step};

#[derive(Debug, Clone, Default)]
pub(crate) struct Offers {
    waiting: waiting::Waiting,
    awake: awake::AwakeShapes,
    declines: Declines,
    back_off: BackOff,
    recovery: RecoveryGate,
    /// How often a round may compare the debts of all the roles that wait.
    pace: Pace,
    /// Under a baseline with an interval: when the next round is, if there is anything for it to do.
    next_round: Option<Time>,
}

impl Offers {
    pub(crate) fn declines(&self) -> &Declines {
        &self.declines
    }

    pub(crate) fn back_off(&self) -> &BackOff {
        &self.back_off
    }

    pub(crate) fn recovery(&self) -> &RecoveryGate {
        &self.recovery
    }

    /// The gate is opened and closed by the allocator's caller.
    pub(crate) fn recovery_mut(&mut self) -> &mut RecoveryGate {
        &mut self.recovery
    }

    /// Whether a demand wants an offer, and may have one.
    pub(crate) fn is_servable(&self, books: &Books, key: DemandKey) -> bool {
        waiting::is_servable(books, key, &self.back_off, &self.recovery)
    }

    /// If a demand turns down all the room that it is given: until when it may be taken to go on so.
    pub(crate) fn content_until(&self, books: &Books, key: DemandKey) -> Option<Time> {
        let wastes = self.back_off.wastes_room_until(books.demand(key).framework, books.now());
        wastes.max(self.declines.refuses_all_until(books, key).filter(|&end| end > books.now()))
    }

    /// Adds to `follow_ups` what must be done at once.
    #[inline(always)]
    pub(crate) fn observe(&mut self, change: &Change, books: &Books, follow_ups: &mut Plan) {
        self.waiting.observe(change, books);
        self.awake.observe(change, books, follow_ups);
        self.declines.observe(change, books);
        self.back_off.observe(change, books);
        self.recovery.observe(change);
    }

    pub(crate) fn observe_opening(
        &mut self,
        opening: Opening,
        books: &Books,
        follow_ups: &mut Plan,
    ) {
        self.awake.observe_opening(opening, books, &self.declines, follow_ups);
    }

    pub(crate) fn has_adjustments(&self) -> bool {
        self.waiting.any_changed()
    }

    /// The next step in bringing the demands that have changed into line with what they now want.
    #[inline]
    pub(crate) fn next_adjustment(&mut self, books: &Books) -> Option<Action> {
        self.waiting.next(books, &self.back_off, &self.recovery)
    }

    /// Brings the right job to the front of a line.
    pub(crate) fn settle_line(&self, books: &Books, line: LineKey) -> Plan {
        fronts::settle(books, &self.declines, line)
    }

    /// Starts a round, unless there is nothing to do or a baseline says that it is not time yet.
    pub(crate) fn begin_round(&mut self, books: &Books) -> Option<Round> {
        let (baseline, now) = (books.baseline(), books.now());
        let planned = self.next_round.take();
        if !self.awake.any() {
            return None;
        }
        let at = planned.unwrap_or(baseline.next_round(now));
        if baseline.offers_whole_agents() && at > now {
            self.next_round = Some(at);
            return None;
        }
        Some(Round::default())
    }

    /// The next step of a round. The indexes must be up to date.
    pub(crate) fn next_step(
        &mut self,
        round: &mut Round,
        books: &Books,
        placement: &mut Placement,
    ) -> Option<Step> {
        round.next(books, &mut self.awake, &mut self.declines, placement, &mut self.pace)
    }

    /// Chooses the agents for a gang that a round has found room for.
    pub(crate) fn place_gang(
        &mut self,
        gang: GangOffer,
        books: &mut WhatIf<'_>,
        placement: &mut Placement,
    ) -> Plan {
        gang.place(books, &mut self.declines, placement)
    }

    /// Notes that an offer has been taken back because its framework did not answer.
    pub(crate) fn note_silence(&mut self, silence: Silence, books: &Books) {
        if self.back_off.note_silence(silence, books) {
            self.waiting.reconsider(books.demands_of(silence.framework));
        }
    }

    pub(crate) fn next_round(&self) -> Option<Time> {
        self.next_round
    }

    pub(crate) fn next_timer(&self) -> Option<(Time, Timer)> {
        let timers = [
            self.waiting.next_timer(),
            self.declines.next_timer(),
            self.back_off.next_timer(),
            self.recovery.next_timer(),
        ];
        timers.into_iter().flatten().min()
    }

    /// Acts on a timer that was set for `at`, if it is one of this module's.
    pub(crate) fn fire(&mut self, at: Time, timer: Timer, books: &Books) -> Plan {
        match timer {
            Timer::EndDeclineRest(framework) => self.declines.end_rest(framework, books),
            Timer::EndFilter(demand) => self.declines.end_filter(demand, books),
            Timer::Relax(demand) => self.waiting.relax(demand, at, books),
            Timer::EndRecovery => self.recovery.end(),
            Timer::EndBackOff(framework) => {
                self.back_off.end(framework);
                self.waiting.reconsider(books.demands_of(framework));
                Plan::new()
            }
            Timer::EndGathering(_) | Timer::Backfill | Timer::EndMinRun => Plan::new(),
        }
    }
}
