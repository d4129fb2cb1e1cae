//! Keeps each demand in line exactly while it wants an offer and may have one.
//!
//! Whenever a demand's count or offers change, it first gives up the offers and holds that it no longer
//! needs. Then it begins or ends its wait, if it has to.
//!
//! A demand begins to wait on the tier with all its preferences, and moves down as their waits end. It does
//! not move up again while it is still waiting, or a long job would wait anew for every task.

use std::collections::VecDeque;

use offerd_model::{RescindReason, Time};

use super::{BackOff, RecoveryGate};
use crate::books::{Action, Books, Plan};
use crate::primitives::{DemandKey, Timer, Timers};
use crate::state::{Change, Demand};

#[derive(Debug, Clone, Default)]
pub(super) struct Waiting {
    /// The demands to look at again, in the order in which they changed.
    changed: VecDeque<DemandKey>,
    timers: Timers,
}

impl Waiting {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        match *change {
            Change::WantedSet(demand)
            | Change::Launched(demand)
            | Change::Offered(demand)
            | Change::OfferClosed(demand)
                if self.changed.back() != Some(&demand) =>
            {
                self.changed.push_back(demand);
            }
            Change::RecoveryAdvanced => self.reconsider(books.demands().iter().map(|(key, _)| key)),
            _ => {}
        }
    }

    pub(super) fn any_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(super) fn reconsider(&mut self, demands: impl Iterator<Item = DemandKey>) {
        self.changed.extend(demands);
    }

    #[inline]
    pub(super) fn next(
        &mut self,
        books: &Books,
        back_off: &BackOff,
        recovery: &RecoveryGate,
    ) -> Option<Action> {
        while let Some(&key) = self.changed.front() {
            let demand = books.demand(key);
            if let Some(action) = surplus(key, demand) {
                return Some(action);
            }
            self.changed.pop_front();
            match (demand.is_waiting(), is_servable(books, key, back_off, recovery)) {
                (false, true) => {
                    let tier = self.choose_tier(books, key, books.now());
                    return Some(Action::BeginWaiting { demand: key, tier });
                }
                (true, false) => {
                    if let Some(at) = demand.relaxes_at() {
                        self.timers.cancel(at, Timer::Relax(key));
                    }
                    return Some(Action::EndWaiting(key));
                }
                (false, false) | (true, true) => {}
            }
        }
        None
    }

    pub(super) fn next_timer(&self) -> Option<(Time, Timer)> {
        self.timers.first()
    }

    /// A demand has waited long enough for the preferences of its tier.
    pub(super) fn relax(&mut self, key: DemandKey, at: Time, books: &Books) -> Plan {
        self.timers.cancel(at, Timer::Relax(key));
        let tier = self.choose_tier(books, key, books.demand(key).waiting_since);
        vec![Action::Relax { demand: key, tier }]
    }

    /// The tier for a demand that has waited since `since`. It sets the timer for leaving that tier.
    /// A preference that no agent could ever meet is not waited for.
    fn choose_tier(&mut self, books: &Books, key: DemandKey, since: Time) -> usize {
        for (index, tier) in books.demand(key).tiers.iter().enumerate() {
            let Some(wait) = tier.wait else { return index };
            if books.now() < since + wait && !books.fit(tier.shape).capable.is_empty() {
                self.timers.set(since + wait, Timer::Relax(key));
                return index;
            }
        }
        unreachable!("the last tier has no wait")
    }
}

/// A demand's gangs are on offer one at a time.
pub(super) fn is_servable(
    books: &Books,
    key: DemandKey,
    back_off: &BackOff,
    recovery: &RecoveryGate,
) -> bool {
    let demand = books.demand(key);
    demand.unmet() != Some(0)
        && back_off.no_offers_until(demand.framework).is_none()
        && (demand.gang.is_none() || demand.offered == 0)
        && !recovery.holds_back(books, key)
}

/// The next of a demand's holds and offers that it has no use for. Holds go before offers, and the newest first.
fn surplus(key: DemandKey, demand: &Demand) -> Option<Action> {
    let wanted = demand.wanted?;
    if let Some(size) = demand.gang {
        return gang_surplus(key, demand, wanted >= size);
    }
    if demand.promised() <= wanted {
        return None;
    }
    match demand.holds.last() {
        Some((_, hold)) => Some(Action::EndHold(hold)),
        None => Some(Action::Rescind(demand.offers.last()?.1, RescindReason::DemandChanged)),
    }
}

/// A gang keeps its offers only while they are whole and wanted. It keeps its holds while it is wanted and
/// has no offers.
fn gang_surplus(key: DemandKey, demand: &Demand, is_wanted: bool) -> Option<Action> {
    if let Some((_, offer)) = demand.offers.first()
        && (!is_wanted || demand.offered != demand.size())
    {
        let reason = if is_wanted { RescindReason::Gang } else { RescindReason::DemandChanged };
        return Some(Action::Rescind(offer, reason));
    }
    let ends_holds = !demand.holds.is_empty() && (!is_wanted || demand.offered > 0);
    ends_holds.then_some(Action::EndHoldsOf(key))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::books::fixture::demand;

    /// Applies all that the policy asks for.
    fn adjust(books: &mut Books) {
        let (mut waiting, mut back_off) = (Waiting::default(), BackOff::default());
        for (_, demand) in books.demands().iter() {
            back_off.observe(&Change::FrameworkAdded(demand.framework), books);
        }
        books.replay(|change, books| waiting.observe(change, books));
        while let Some(action) = waiting.next(books, &back_off, &RecoveryGate::default()) {
            books.carry_out([action]);
        }
    }

    #[test]
    fn a_demand_keeps_its_oldest_offers_and_waits_only_while_it_wants_more() {
        let (mut books, agents) = Books::with_agents(2, "cpus=1");
        let key = books.add_demand(&demand("a", "cpus=1", 3));
        let oldest = books.offer(key, agents[0]);
        books.offer(key, agents[1]);
        adjust(&mut books);
        assert!(books.demand(key).is_waiting());

        books.carry_out([Action::SetWanted(key, Some(1))]);
        adjust(&mut books);
        assert_eq!(books.grants().offers().map(|(_, offer)| offer).collect::<Vec<_>>(), [oldest]);
        assert!(!books.demand(key).is_waiting());
    }
}
