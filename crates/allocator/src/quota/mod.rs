//! What roles are promised and what they are held to: guarantees, reservations, limits and borrowing.

pub(crate) mod borrowing;
pub(crate) mod guarantees;
pub(crate) mod limits;
mod promotion;

use crate::books::{Action, Books, Plan};
use crate::state::Change;

#[derive(Debug, Clone, Default)]
pub(crate) struct Quota {
    sizes: guarantees::Sizes,
    promotion: promotion::Promotion,
    limits: limits::Limits,
    counts: borrowing::SharedCounts,
}

impl Quota {
    /// Adds to `follow_ups` what must be done at once.
    #[inline(always)]
    pub(crate) fn observe(&mut self, change: &Change, books: &Books, follow_ups: &mut Plan) {
        self.sizes.observe(change);
        self.promotion.observe(change, books, follow_ups);
        self.limits.observe(change, books, follow_ups);
        self.counts.observe(change, books);
    }

    /// Sizes the guarantees again, if the policy or the agents have changed.
    pub(crate) fn size_guarantees(&mut self, books: &Books) -> Plan {
        self.sizes.plan(books)
    }

    /// The next step in emptying and removing the guarantees that the policy no longer has.
    pub(crate) fn next_retirement(&mut self, books: &Books) -> Option<Action> {
        self.promotion.next_retirement(books)
    }

    /// The next adopted task to put back in the guarantee that it had.
    pub(crate) fn next_adoption(&mut self, books: &Books) -> Option<Action> {
        self.promotion.next_adoption(books)
    }

    /// The next step in giving out the room in guarantees, or in bringing one back within its size.
    pub(crate) fn next_promotion(&mut self, books: &Books) -> Option<Plan> {
        self.promotion.next(books)
    }

    /// The next grant to take back from a role that is over its limit.
    pub(crate) fn next_excess(&mut self, books: &Books) -> Option<Action> {
        self.limits.next_excess(books)
    }

    /// Wakes the demands that wait on one limit under which there is more room now.
    pub(crate) fn next_unblocking(&mut self, books: &Books) -> Option<Plan> {
        self.limits.next_unblocking(books)
    }

    /// The next step in dividing shared counts between the variants of demands.
    pub(crate) fn next_division(&mut self, books: &Books) -> Option<borrowing::Division> {
        self.counts.next(books)
    }
}
