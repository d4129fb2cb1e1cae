//! The claims of the waiting demands.
//!
//! A demand that fits nowhere has a *claim* while there are grants that it may take to make room. A claim that
//! has stayed valid for `revoke-after` is *ripe*, and is acted on task by task for as long as it stays valid.

use std::collections::BTreeSet;

use offerd_model::Time;
use slotmap::SecondaryMap;

use super::search::Scan;
use crate::books::Books;
use crate::primitives::DemandKey;
use crate::state::Change;

#[derive(Debug, Clone, Default)]
pub(super) struct Claims {
    all: SecondaryMap<DemandKey, Claim>,
    waiting: BTreeSet<DemandKey>,
    /// The demand at which the last review ran out of budget.
    resume_from: DemandKey,
}

#[derive(Debug, Clone, Default)]
struct Claim {
    valid_since: Option<Time>,
    scan: Scan,
}

impl Claims {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        match *change {
            Change::WaitBegan(demand) => {
                self.waiting.insert(demand);
                self.note_invalid(demand);
            }
            Change::WaitEnded(demand) => {
                self.waiting.remove(&demand);
                self.note_invalid(demand);
            }
            // Whoever turns room down is not short of it.
            Change::Declined { demand, .. } if books.demand(demand).is_waiting() => {
                self.note_invalid(demand);
            }
            Change::TierChosen(demand) => self.all[demand].scan = Scan::default(),
            Change::DemandAdded(demand) => {
                self.all.insert(demand, Claim::default());
            }
            _ => {}
        }
    }

    pub(super) fn any_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = DemandKey> {
        self.waiting.iter().copied()
    }

    /// The waiting demands, starting where the last review ran out of budget so that none is left out for good.
    pub(super) fn in_review_order(&self) -> Vec<DemandKey> {
        let from = self.resume_from;
        self.waiting.range(from..).chain(self.waiting.range(..from)).copied().collect()
    }

    pub(super) fn resume_from(&mut self, key: DemandKey) {
        self.resume_from = key;
    }

    pub(super) fn ripens_at(&self, books: &Books, key: DemandKey) -> Option<Time> {
        self.all[key].valid_since.map(|since| since + books.settings().revoke_after)
    }

    pub(super) fn note_valid(&mut self, key: DemandKey, now: Time) {
        self.all[key].valid_since.get_or_insert(now);
    }

    pub(super) fn note_invalid(&mut self, key: DemandKey) {
        self.all[key].valid_since = None;
    }

    /// How far the demand's search for room has come.
    pub(super) fn scan(&mut self, key: DemandKey) -> &mut Scan {
        &mut self.all[key].scan
    }
}
