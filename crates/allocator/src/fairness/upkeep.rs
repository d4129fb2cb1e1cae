//! Keeps the fair shares in the books up to date.
//!
//! Any change of demand can move every role's fair share, so they are worked out for the whole tree at once. That is
//! done right after each change for as long as it takes little of the master's time, and otherwise at intervals.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::{RoleName, Time};
use slotmap::SecondaryMap;

use super::FairShareInputs;
use super::filling::{Filling, Sources};
use super::pools::Slots;
use super::what_if::{Supposed, WhatIfShares};
use crate::books::{Action, Books, Plan};
use crate::primitives::{DemandKey, Pace, RoleKey};
use crate::state::{Change, FairShare, Posting};

/// The rest that is earned for each node of the tree, and for each agent that is looked at. Both are about a
/// hundred times what the work takes.
const REST_PER_NODE: Duration = Duration::from_micros(100);
const REST_PER_AGENT: Duration = Duration::from_micros(1);

/// For a demand whose framework turns room down: until when it counts as wanting no more than it has.
pub(crate) type ContentUntil<'a> = &'a dyn Fn(DemandKey) -> Option<Time>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Fairness {
    /// When the fair shares in the books went out of date, or will do.
    stale_at: Option<Time>,
    pace: Pace,
    /// What the fair shares in the books came from.
    fillings: [Filling; 2],
    slots: Slots,
    past_use: BTreeMap<RoleName, f64>,
}

impl Fairness {
    #[inline(always)]
    pub(crate) fn observe(&mut self, change: &Change, books: &Books) {
        self.slots.observe(change);
        let is_news = match change {
            Change::Booked(Posting { guarantee, is_trial, .. })
            | Change::Grown(Posting { guarantee, is_trial, .. })
            | Change::Released(Posting { guarantee, is_trial, .. }) => {
                guarantee.is_some() && !is_trial
            }
            Change::LendableChanged(_) => books.roles().any_borrows(),
            Change::PolicyChanged
            | Change::CapacityChanged(_)
            | Change::AttributesChanged(_)
            | Change::OnlineChanged(_)
            | Change::ConstraintTipped { .. }
            | Change::WantedSet(_)
            | Change::DemandRemoved(_)
            | Change::Declined { .. }
            | Change::HoldWasted { .. }
            | Change::TaskAdopted { .. }
            | Change::TaskResized { .. }
            | Change::TaskEnded => true,
            _ => false,
        };
        if is_news {
            self.stale_at = Some(Time::default());
        }
    }

    pub(crate) fn set_past_use(&mut self, past_use: BTreeMap<RoleName, f64>) {
        (self.past_use, self.stale_at) = (past_use, Some(Time::default()));
    }

    pub(crate) fn due_at(&self) -> Option<Time> {
        Some(self.stale_at?.max(self.pace.ready_at()))
    }

    /// The fair shares that have changed.
    pub(crate) fn plan(&mut self, books: &Books, content_until: ContentUntil<'_>) -> Plan {
        let mut stale_at = None::<Time>;
        let is_content = &mut |demand| {
            let until = content_until(demand);
            stale_at = stale_at.into_iter().chain(until).min();
            until.is_some()
        };
        let mut sources = Sources {
            supposed: &Supposed::default(),
            past_use: &self.past_use,
            is_content,
            slots: &mut self.slots,
            work: 0,
        };
        let fillings = [Filling::of_capacity, Filling::of_lent].map(|of| of(books, &mut sources));
        self.pace.spend(books.now(), REST_PER_AGENT, sources.work);
        self.pace.spend(books.now(), REST_PER_NODE, fillings.iter().map(Filling::nodes).sum());
        self.stale_at = stale_at;
        if fillings == self.fillings {
            return Plan::new();
        }
        self.fillings = fillings;
        vec![Action::SetFairShares(changes(books, &self.fillings))]
    }

    pub(crate) fn inputs(&self, books: &Books, content_until: ContentUntil<'_>) -> FairShareInputs {
        FairShareInputs::new(
            books,
            self.what_if(books, content_until).filling(&Supposed::default()),
        )
    }

    pub(crate) fn what_if<'a>(
        &'a self,
        books: &'a Books,
        content_until: ContentUntil<'a>,
    ) -> WhatIfShares<'a> {
        let (past_use, slots, nodes) =
            (&self.past_use, self.slots.clone(), self.fillings[0].nodes());
        WhatIfShares { books, content_until, past_use, slots, nodes }
    }
}

fn changes(books: &Books, fillings: &[Filling]) -> Vec<(RoleKey, FairShare)> {
    let (mut all, scale, mut changes) = (SecondaryMap::new(), books.scale(), Vec::new());
    for filling in fillings {
        filling.add_to(&mut all);
    }
    for (key, role) in books.roles().iter() {
        let mut fair = all.remove(key).unwrap_or_default();
        fair.share = scale.share_in(scale.measured(role.is_borrower()), |kind| fair.own[kind]);
        if fair != role.fair {
            changes.push((key, fair));
        }
    }
    changes
}
