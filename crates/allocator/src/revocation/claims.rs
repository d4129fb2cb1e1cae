//! The claims of the waiting demands.
//!
//! A demand that fits nowhere has a *claim* while there are grants that it may take to make room. A claim that
//! has stayed valid for `revoke-after` is *ripe*, and is acted on task by task for as long as it stays valid. It is
//! *patient* while the grants that it may take are tasks that are spared for their work.
//!
//! The jobs of one line have one claim between them, so each does not wait anew when it comes to the front.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_model::Time;
use slotmap::SecondaryMap;

use super::cost::Patience;
use super::search::Scan;
use super::shortfall::{NEARLY_SERVED, Owed};
use crate::books::Books;
use crate::primitives::{DemandKey, LineKey, Rank, Stage};
use crate::quota::guarantees;
use crate::state::{Change, Demand, Node, Posting, Status};

/// A patient claim is tried again after this part of the time that it has waited, and at least after [`LEAST_REST`].
const REST: u32 = 8;
const LEAST_REST: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(super) struct Claims {
    of_demands: SecondaryMap<DemandKey, Claim>,
    of_lines: SecondaryMap<LineKey, Claim>,
    /// It leaves out the jobs that are behind the fronts of their lines.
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
    /// The work that has been destroyed for it since it became valid.
    destroyed: f64,
    /// While it is patient: when it is next tried. Looking at every task in its way is dear, so changes to the books
    /// do not bring that forward.
    rests_until: Option<Time>,
}

impl Claims {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        match *change {
            Change::WaitBegan(demand) => {
                self.waiting.insert(demand);
                if books.lines().of(demand).is_none() {
                    self.note_invalid(books, demand);
                }
            }
            Change::WaitEnded(demand) => {
                self.waiting.remove(&demand);
                if wants_another_gang(books, demand) {
                    self.note_invalid(books, demand);
                } else {
                    self.note_over(books, demand);
                }
            }
            Change::StatusChanged { demand, to: Status::Behind, .. } => {
                self.waiting.remove(&demand);
            }
            Change::StatusChanged { demand, from: Status::Behind, to, .. }
                if to != Status::Idle =>
            {
                self.waiting.insert(demand);
            }
            Change::PolicyChanged => {
                for claim in self.of_demands.values_mut().chain(self.of_lines.values_mut()) {
                    claim.rests_until = None;
                }
            }
            // Whoever turns room down is not short of it.
            Change::Declined { demand, .. } if books.demand(demand).is_waiting() => {
                self.note_invalid(books, demand);
            }
            Change::TurnTaken { demand, free_room_on: Some(_), .. }
                if self.is_being_repaid(books, demand) =>
            {
                self.note_over(books, demand);
            }
            Change::Booked(Posting { grant, demand, is_trial: false, .. })
                if grant.stage() == Stage::Hold =>
            {
                self.note_rank(books, demand);
            }
            Change::StepTaken(demand) => self.spare_the_wait(books, demand),
            Change::TierChosen(demand) => *self.scan(books, demand) = Scan::default(),
            Change::DemandAdded(demand) => {
                self.of_demands.insert(demand, Claim::default());
            }
            _ => {}
        }
    }

    /// In a busy cluster a large role is nearly always a task or two short, and to revoke for that would destroy work
    /// without end. A role that only gets back the room of its own tasks is not being repaid.
    fn is_being_repaid(&self, books: &Books, key: DemandKey) -> bool {
        let (Some(claim), Some(demand)) = (self.get(books, key), books.demands().get(key)) else {
            return false;
        };
        let rank = || books.ranking().rank(demand.role);
        claim.valid_since.is_some()
            && demand.turns_over
            && rank() > claim.rank.max(Rank::of(NEARLY_SERVED, 1.0, demand.borrows()))
    }

    fn note_rank(&mut self, books: &Books, key: DemandKey) {
        if let Some(demand) = books.demands().get(key) {
            self.get_mut(books, key).rank = books.ranking().rank(demand.role);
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
    /// out unless `is_full`, or their claims are valid already. So are resumptions, unless `with_resumptions`.
    pub(super) fn in_review_order(
        &self,
        books: &Books,
        is_full: bool,
        with_resumptions: bool,
    ) -> Vec<DemandKey> {
        let (from, shares) = (self.resume_from, books.shares());
        let is_owed = |&key: &DemandKey| {
            let (role, shape) = (books.demand(key).role, books.shape_of(key));
            shares.is_owed(Node::Own(role), shape)
                || Owed::to(books, shares, books.demand(key), shape).is_whole_task()
                || guarantees::any_usable(books, key)
        };
        let is_tested = |&key: &DemandKey| {
            with_resumptions
                || books.demand(key).resumes.is_none()
                || self.ripens_at(books, key).is_some()
        };
        let all = self.waiting.range(from..).chain(self.waiting.range(..from));
        let (mut owed, others): (Vec<_>, Vec<_>) =
            all.copied().filter(is_tested).partition(is_owed);
        owed.extend(
            others.into_iter().filter(|&key| is_full || self.ripens_at(books, key).is_some()),
        );
        owed
    }

    pub(super) fn resume_from(&mut self, key: DemandKey) {
        self.resume_from = key;
    }

    pub(super) fn ripens_at(&self, books: &Books, key: DemandKey) -> Option<Time> {
        let &Claim { valid_since, has_waited, .. } = self.get(books, key)?;
        valid_since
            .map(|since| if has_waited { since } else { since + books.settings().revoke_after })
    }

    /// A job that joins a line has waited only since then, however old the line's claim is.
    pub(super) fn patience(&self, books: &Books, key: DemandKey) -> Patience {
        let claim = self.get(books, key);
        let since = claim.and_then(|claim| claim.valid_since).unwrap_or(books.now());
        let (since, destroyed) = (
            since.max(books.demand(key).waiting_since),
            claim.map_or(0.0, |claim| claim.destroyed),
        );
        Patience { since, destroyed }
    }

    /// `None` unless the claim is patient.
    pub(super) fn rests_until(&self, books: &Books, key: DemandKey) -> Option<Time> {
        self.get(books, key)?.rests_until
    }

    pub(super) fn note_valid(&mut self, books: &Books, key: DemandKey) {
        let claim = self.get_mut(books, key);
        if claim.valid_since.is_none() {
            (claim.valid_since, claim.destroyed) = (Some(books.now()), 0.0);
            self.note_rank(books, key);
        }
    }

    /// `until` is when a task that was spared could be revoked.
    pub(super) fn note_patient(&mut self, books: &Books, key: DemandKey, until: Time) {
        let rest = ((books.now() - self.patience(books, key).since) / REST).max(LEAST_REST);
        self.get_mut(books, key).rests_until = Some(until.min(books.now() + rest));
    }

    /// Room is being made for it, at the cost of this much work.
    pub(super) fn note_served(&mut self, books: &Books, key: DemandKey, destroyed: f64) {
        let claim = self.get_mut(books, key);
        (claim.destroyed, claim.rests_until) = (claim.destroyed + destroyed, None);
    }

    pub(super) fn spare_the_wait(&mut self, books: &Books, key: DemandKey) {
        if books.demands().get(key).is_some() {
            self.get_mut(books, key).has_waited = true;
        }
    }

    /// It has nothing more to take, or needs nothing more.
    pub(super) fn note_over(&mut self, books: &Books, key: DemandKey) {
        self.note_invalid(books, key);
        self.get_mut(books, key).has_waited = false;
    }

    pub(super) fn note_invalid(&mut self, books: &Books, key: DemandKey) {
        let claim = self.get_mut(books, key);
        (claim.valid_since, claim.rests_until) = (None, None);
    }

    /// How far the demand's search for room has come.
    pub(super) fn scan(&mut self, books: &Books, key: DemandKey) -> &mut Scan {
        &mut self.get_mut(books, key).scan
    }

    fn get(&self, books: &Books, key: DemandKey) -> Option<&Claim> {
        books.lines().of(key).map_or(self.of_demands.get(key), |line| self.of_lines.get(line))
    }

    fn get_mut(&mut self, books: &Books, key: DemandKey) -> &mut Claim {
        match books.lines().of(key) {
            Some(line) => self.of_lines.entry(line).expect("the line is live").or_default(),
            None => &mut self.of_demands[key],
        }
    }
}

/// Whether a demand wants another gang after the one that is on offer.
fn wants_another_gang(books: &Books, key: DemandKey) -> bool {
    let Some(Demand { gang: Some(size), wanted, .. }) = books.demands().get(key) else {
        return false;
    };
    wanted.is_none_or(|wanted| wanted > *size)
}
