//! The claims of the waiting demands.
//!
//! A demand that fits nowhere has a *claim* while there are grants that it may take to make room. A claim that
//! has stayed valid for `revoke-after` is *ripe*, and is acted on task by task for as long as it stays valid.

use std::collections::BTreeSet;

use offerd_model::Time;
use slotmap::SecondaryMap;

use super::search::Scan;
use super::shortfall::{NEARLY_SERVED, Owed};
use crate::books::Books;
use crate::primitives::{DemandKey, Rank, Stage};
use crate::quota::guarantees;
use crate::state::{Change, Demand, Node, Posting};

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
    /// Whether it is ripe as soon as it is valid. A demand does not wait all over again for its next gang, nor when
    /// another's claim has left it short.
    has_waited: bool,
    /// Its role's rank when the claim became valid, or when room was last made for it.
    rank: Rank,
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
                if wants_another_gang(books, demand) {
                    self.note_invalid(demand);
                } else {
                    self.note_over(demand);
                }
            }
            // Whoever turns room down is not short of it.
            Change::Declined { demand, .. } if books.demand(demand).is_waiting() => {
                self.note_invalid(demand);
            }
            Change::TurnTaken { demand, free_room_on: Some(_), .. }
                if self.is_being_repaid(books, demand) =>
            {
                self.note_over(demand);
            }
            Change::Booked(Posting { grant, demand, is_trial: false, .. })
                if grant.stage() == Stage::Hold =>
            {
                self.note_rank(books, demand);
            }
            Change::StepTaken(demand) => self.spare_the_wait(demand),
            Change::TierChosen(demand) => self.all[demand].scan = Scan::default(),
            Change::DemandAdded(demand) => {
                self.all.insert(demand, Claim::default());
            }
            _ => {}
        }
    }

    /// In a busy cluster a large role is nearly always a task or two short, and to revoke for that would destroy work
    /// without end. A role that only gets back the room of its own tasks is not being repaid.
    fn is_being_repaid(&self, books: &Books, key: DemandKey) -> bool {
        let (Some(claim), Some(demand)) = (self.all.get(key), books.demands().get(key)) else {
            return false;
        };
        let rank = || books.ranking().rank(demand.role);
        claim.valid_since.is_some()
            && demand.turns_over
            && rank() > claim.rank.max(Rank::of(NEARLY_SERVED, 1.0, demand.borrows()))
    }

    fn note_rank(&mut self, books: &Books, key: DemandKey) {
        if let Some(demand) = books.demands().get(key) {
            self.all[key].rank = books.ranking().rank(demand.role);
        }
    }

    pub(super) fn any_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = DemandKey> {
        self.waiting.iter().copied()
    }

    /// The waiting demands, starting where the last review ran out of budget so that none is left out for good.
    /// Those that are owed a whole task come first. The others can be many and have little to gain, so they are left
    /// out unless `is_full`, or their claims are valid already.
    pub(super) fn in_review_order(&self, books: &Books, is_full: bool) -> Vec<DemandKey> {
        let (from, shares) = (self.resume_from, books.shares());
        let is_owed = |&key: &DemandKey| {
            let (role, shape) = (books.demand(key).role, books.shape_of(key));
            shares.is_owed(Node::Own(role), shape)
                || Owed::to(books, shares, books.demand(key), shape).is_whole_task()
                || guarantees::any_usable(books, key)
        };
        let all = self.waiting.range(from..).chain(self.waiting.range(..from));
        let (mut owed, others): (Vec<_>, Vec<_>) = all.copied().partition(is_owed);
        owed.extend(
            others.into_iter().filter(|&key| is_full || self.all[key].valid_since.is_some()),
        );
        owed
    }

    pub(super) fn resume_from(&mut self, key: DemandKey) {
        self.resume_from = key;
    }

    pub(super) fn ripens_at(&self, books: &Books, key: DemandKey) -> Option<Time> {
        let Claim { valid_since, has_waited, .. } = self.all[key];
        valid_since
            .map(|since| if has_waited { since } else { since + books.settings().revoke_after })
    }

    pub(super) fn note_valid(&mut self, books: &Books, key: DemandKey) {
        if self.all[key].valid_since.is_none() {
            self.all[key].valid_since = Some(books.now());
            self.note_rank(books, key);
        }
    }

    pub(super) fn spare_the_wait(&mut self, key: DemandKey) {
        if let Some(claim) = self.all.get_mut(key) {
            claim.has_waited = true;
        }
    }

    /// It has nothing more to take, or needs nothing more.
    pub(super) fn note_over(&mut self, key: DemandKey) {
        (self.all[key].valid_since, self.all[key].has_waited) = (None, false);
    }

    pub(super) fn note_invalid(&mut self, key: DemandKey) {
        self.all[key].valid_since = None;
    }

    /// How far the demand's search for room has come.
    pub(super) fn scan(&mut self, key: DemandKey) -> &mut Scan {
        &mut self.all[key].scan
    }
}

/// Whether a demand wants another gang after the one that is on offer.
fn wants_another_gang(books: &Books, key: DemandKey) -> bool {
    let Some(Demand { gang: Some(size), wanted, .. }) = books.demands().get(key) else {
        return false;
    };
    wanted.is_none_or(|wanted| wanted > *size)
}
