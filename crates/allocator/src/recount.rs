//! After a master's start, tasks may be running that are not in the books.
//!
//! While the view is *partial*, nothing is revoked, and nothing is offered that a limit or a guarantee
//! would have to count. While any agent at all is awaited, nothing is offered to a demand whose musts
//! count tasks on other agents than the one on offer.

use offerd_model::Time;

use crate::terms::Check;
use crate::timers::Timer;
use crate::{Allocator, DemandKey};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Recount {
    /// When it ends at the latest.
    until: Option<Time>,
    is_partial: bool,
    /// A role has been set since the demands were last looked at.
    pub(crate) policy_changed: bool,
}

impl Allocator {
    /// Starts a recount, with a partial view. It comes before any demand.
    pub fn recount_until(&mut self, end: Time) {
        self.recount = Recount { until: Some(end), is_partial: true, policy_changed: false };
        self.timers.insert((end, Timer::EndRecount));
    }

    /// Enough tasks are in the books to revoke by.
    pub fn trust_view(&mut self) {
        if std::mem::take(&mut self.recount.is_partial) {
            self.reconsider_demands();
        }
    }

    /// No more tasks are expected.
    pub fn end_recount(&mut self) {
        if let Some(end) = std::mem::take(&mut self.recount).until {
            self.timers.remove(&(end, Timer::EndRecount));
            self.reconsider_demands();
        }
    }

    pub(crate) fn is_view_partial(&self) -> bool {
        self.recount.is_partial
    }

    pub(crate) fn recount_ends_by(&self) -> Option<Time> {
        self.recount.until
    }

    pub(crate) fn awaits_recount(&self, key: DemandKey) -> bool {
        let demand = &self.demands[key];
        let counts_tasks =
            || self.shapes[demand.loosest()].terms.checks.iter().any(Check::could_miss_tasks);
        let is_promised = || {
            self.limits_over(demand.role).next().is_some()
                || self.guarantees_of(demand.role).next().is_some()
        };
        (self.recount.until.is_some() && counts_tasks())
            || (self.recount.is_partial && is_promised())
    }

    /// A new limit or guarantee holds demands back, and the end of one lets them go.
    pub(crate) fn tend_recount(&mut self) {
        if std::mem::take(&mut self.recount.policy_changed) && self.recount.is_partial {
            self.reconsider_demands();
        }
    }

    fn reconsider_demands(&mut self) {
        self.demands.keys().collect::<Vec<_>>().into_iter().for_each(|demand| self.settle(demand));
        self.claims.note_change();
    }
}
