//! Nested roles, reduced to one effective weight for each role that has frameworks.
//!
//! Ranking a parent by the sum of its children starves some of them, and comparing ancestors in pairs can
//! revoke in circles. So the tree is shared out in `fluid.rs` from demand alone, each role's part becomes its
//! weight, and the rules for flat roles are applied to the result.

use std::time::Duration;

use offerd_model::Time;

use super::tree::{self, Pool};
use crate::books::{Action, Books, Plan};
use crate::primitives::Weighting;
use crate::state::{Change, Posting};

/// The weights are computed at most this often.
const SHORTEST_REST: Duration = Duration::from_millis(100);
/// About twenty times what one node costs in one step of the filling, so that a vast tree takes little of a core.
const REST_PER_NODE: Duration = Duration::from_micros(2);

#[derive(Debug, Clone, Default)]
pub(crate) struct EffectiveWeights {
    /// Whether demand or policy has changed since the weights were computed.
    is_stale: bool,
    rests_until: Time,
}

impl EffectiveWeights {
    #[inline(always)]
    pub(crate) fn observe(&mut self, change: &Change, books: &Books) {
        self.is_stale |= match change {
            Change::Booked(Posting { guarantee, is_trial, .. })
            | Change::Grown(Posting { guarantee, is_trial, .. })
            | Change::Released(Posting { guarantee, is_trial, .. }) => {
                guarantee.is_some() && !is_trial
            }
            Change::LendableChanged(_) => books.roles().any_borrows(),
            Change::PolicyChanged
            | Change::CapacityChanged(_)
            | Change::DemandAdded(_)
            | Change::DemandRestated(_)
            | Change::DemandRemoved { .. }
            | Change::TaskAdopted { .. }
            | Change::TaskResized { .. }
            | Change::TaskEnded => true,
            _ => false,
        };
    }

    pub(crate) fn due_at(&self, books: &Books) -> Option<Time> {
        (self.is_stale && books.roles().are_nested()).then_some(self.rests_until)
    }

    /// New weights, if they are due.
    pub(crate) fn plan(&mut self, books: &Books) -> Plan {
        let mut plan = Plan::new();
        if self.due_at(books).is_none_or(|at| at > books.now()) {
            return plan;
        }
        let mut work = weigh(books, Pool::Capacity, &mut plan);
        if books.roles().any_borrows() {
            work += weigh(books, Pool::Lent, &mut plan);
        }
        let rest = REST_PER_NODE.saturating_mul(work.try_into().unwrap_or(u32::MAX));
        (self.is_stale, self.rests_until) = (false, books.now() + rest.max(SHORTEST_REST));
        plan
    }
}

/// Returns the work that it took.
fn weigh(books: &Books, pool: Pool, plan: &mut Plan) -> usize {
    let (mut fluid, leaves) = tree::build(books, pool);
    let work = fluid.fill();
    for (role, leaf) in leaves {
        let top = books.role(books.roles().lineage(role).last().unwrap_or(role));
        let weighting = Weighting::part_of(top.policy.weight, fluid.part_of_top(leaf));
        let weighting = if pool == Pool::Lent { weighting.borrowing() } else { weighting };
        if weighting != books.role(role).weighting {
            plan.push(Action::SetWeighting(role, weighting));
        }
    }
    work
}
