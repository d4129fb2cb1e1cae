//! The one path by which the books change and the policies hear of it.

use offerd_model::Time;

use super::Allocator;
use crate::books::{Action, Books, Plan};
use crate::fairness::Fairness;
use crate::offers::Offers;
use crate::placement::Placement;
use crate::primitives::Timer;
use crate::quota::Quota;
use crate::revocation::{Resumptions, Revocation};
use crate::state::{Change, State};

/// Every policy, each with state that only it can change.
#[derive(Debug, Clone, Default)]
pub(super) struct Policies {
    pub(super) quota: Quota,
    pub(super) placement: Placement,
    pub(super) fairness: Fairness,
    pub(super) offers: Offers,
    pub(super) revocation: Revocation,
    pub(super) resumptions: Resumptions,
}

impl Policies {
    pub(super) fn next_timer(&self) -> Option<(Time, Timer)> {
        self.offers.next_timer().into_iter().chain(self.revocation.next_timer()).min()
    }

    pub(super) fn fire(&mut self, at: Time, timer: Timer, books: &Books) -> Plan {
        let mut plan = self.offers.fire(at, timer, books);
        plan.extend(self.revocation.fire(timer, books));
        plan
    }

    fn observe(&mut self, changes: &[Change], books: &Books, follow_ups: &mut Plan) {
        for change in changes {
            change.dispatch(
                #[inline(always)]
                |change| {
                    self.quota.observe(change, books, follow_ups);
                    self.placement.observe(change, books);
                    self.fairness.observe(change, books);
                    self.offers.observe(change, books, follow_ups);
                    self.revocation.observe(change, books);
                    self.resumptions.observe(change, books);
                },
            );
        }
    }
}

impl Allocator {
    pub(super) fn set_now(&mut self, now: Time) {
        self.books.edit(|state| state.set_now(now));
    }

    /// Makes a change that the caller has asked for.
    pub(super) fn edit<T>(&mut self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = self.books.edit(change);
        self.propagate();
        result
    }

    pub(super) fn apply(&mut self, action: Action) {
        self.books.apply(action);
        self.propagate();
    }

    #[inline]
    pub(super) fn apply_all(&mut self, plan: Plan) {
        // Nearly every plan is empty, and even then the loop would cost a call to drop its iterator.
        if !plan.is_empty() {
            for action in plan {
                self.apply(action);
            }
        }
    }

    /// Shows the latest changes to every policy, and applies what they ask for at once, until nothing more follows.
    /// After it, each demand has only the offers and holds that it wants, and is in line if it wants more.
    #[inline]
    pub(super) fn propagate(&mut self) {
        loop {
            if self.books.has_news() {
                self.show_news();
            } else if self.policies.offers.has_adjustments() {
                self.adjust_a_demand();
            } else if self.policies.resumptions.any_stale() {
                self.renew_a_resumption();
            } else if self.books.lines().any_unsettled() {
                self.settle_a_line();
            } else {
                return;
            }
        }
    }

    fn adjust_a_demand(&mut self) {
        if let Some(action) = self.policies.offers.next_adjustment(&self.books) {
            self.books.apply(action);
        }
    }

    fn renew_a_resumption(&mut self) {
        if let Some(action) = self.policies.resumptions.next_renewal(&self.books) {
            self.books.apply(action);
        }
    }

    fn settle_a_line(&mut self) {
        if let Some(line) = self.books.pop_unsettled_line() {
            for action in self.policies.offers.settle_line(&self.books, line) {
                self.books.apply(action);
            }
        }
    }

    fn show_news(&mut self) {
        let mut follow_ups = Plan::new();
        self.books.take_changes(&mut self.batch);
        self.policies.observe(&self.batch, &self.books, &mut follow_ups);
        self.batch.clear();
        while let Some(opening) = self.books.pop_opening() {
            self.policies.offers.observe_opening(opening, &self.books, &mut follow_ups);
        }
        // As in `apply_all`, this test is only for speed.
        if !follow_ups.is_empty() {
            for action in follow_ups {
                self.books.apply(action);
            }
        }
    }
}
