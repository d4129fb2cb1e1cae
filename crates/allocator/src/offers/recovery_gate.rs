//! Holds decisions back after a master starts, while tasks may be running that are not in the books yet.
//!
//! At first the view is *partial*. Nothing is revoked, and nothing is offered that a limit or a guarantee
//! would have to count. The view is trusted once enough agents are back. But while any agent at all is awaited,
//! nothing is offered to a demand whose musts count tasks on other agents than the one on offer.

use offerd_model::Time;

use crate::books::{Action, Books, Plan};
use crate::primitives::{DemandKey, Timer};
use crate::quota::limits;
use crate::state::{Change, Check};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RecoveryGate {
    /// While agents are awaited: when that ends at the latest.
    until: Option<Time>,
    is_partial: bool,
    /// Whether the policy has changed since the demands were last looked at.
    policy_changed: bool,
}

impl RecoveryGate {
    pub(crate) fn is_view_partial(&self) -> bool {
        self.is_partial
    }

    pub(crate) fn ends_by(&self) -> Option<Time> {
        self.until
    }

    /// Whether a demand must wait for more tasks to be reported.
    pub(crate) fn holds_back(&self, books: &Books, key: DemandKey) -> bool {
        if self.until.is_none() {
            return false;
        }
        let demand = books.demand(key);
        let has_quota = limits::any_over(books, demand.role)
            || books.roles().guarantees_of(demand.role).next().is_some();
        let checks = &books.shape(demand.loosest()).constraints.checks;
        checks.iter().any(Check::could_miss_tasks) || (self.is_partial && has_quota)
    }

    /// Starts with a partial view. There must be no demand yet.
    pub(crate) fn begin(&mut self, until: Time) {
        *self = Self { until: Some(until), is_partial: true, policy_changed: false };
    }

    pub(crate) fn trust_view(&mut self) -> Plan {
        reconsider_if(std::mem::take(&mut self.is_partial))
    }

    pub(crate) fn end(&mut self) -> Plan {
        reconsider_if(std::mem::take(self).until.is_some())
    }

    /// While the view is partial, a new limit or guarantee holds demands back, and removing one lets them go.
    pub(crate) fn follow_policy(&mut self) -> Plan {
        reconsider_if(std::mem::take(&mut self.policy_changed) && self.is_partial)
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change) {
        if let Change::PolicyChanged = change {
            self.policy_changed = true;
        }
    }

    pub(super) fn next_timer(&self) -> Option<(Time, Timer)> {
        self.until.map(|until| (until, Timer::EndRecovery))
    }
}

fn reconsider_if(has_changed: bool) -> Plan {
    if has_changed { vec![Action::ReconsiderDemands] } else { Plan::new() }
}
