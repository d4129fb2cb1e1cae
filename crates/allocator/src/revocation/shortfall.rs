//! The test that a task must pass to be revoked for another role's fair share.
//!
//! A node's *shortfall* is how far it is below its fair share, as a fraction of the cluster. Two roles are compared
//! on the nodes that they do not have in common: their own, and those of their parents.
//!
//! 1. One of the claimant's nodes must be short by its whole task.
//! 2. Each of the victim's nodes must be left less than the lost task short, or less short than that node is.
//! 3. A task that started while the claimant waited was given its room for a debt. If the claimant is short by less
//!    than that task, and has half its fair share, taking it would only swap who goes without, so it stays.
//!
//! So each revocation lowers one shortfall by a task, and raises only those that are less than a task or less than
//! that one. The shortfalls of a task or more, sorted with the greatest first, then fall like the digits of one
//! number, and revocation comes to rest while demand stands still.
//!
//! A sum of squares would fall too, but stops too soon. It counts a victim that is left 0.9 tasks short once for each
//! of its parents, so a role that is a whole task short may find nobody to take from. And a role that wants one small
//! task would never get it from a role that fills the cluster with large ones.

use offerd_model::Time;

use super::gathering::gathering_for;
use crate::books::Books;
use crate::primitives::{Amounts, GrantKey, KindSet, LENT_CPUS, Rank, RoleKey};
use crate::state::{Balance, Demand, Node, Shape, Shares};

/// Shortfalls that differ by less than this fraction are equal.
const TOLERANCE: f64 = 1e-6;

/// What a claimant is owed by its fair share.
#[derive(Debug, Clone)]
pub(super) struct Owed<'a> {
    books: &'a Books,
    shares: Shares<'a>,
    role: RoleKey,
    waiting_since: Time,
    /// The kinds that it asks for and that count.
    kinds: KindSet,
    /// Its nodes that are short by the whole task.
    nodes: Vec<Short>,
    rank_with_task: Rank,
}

#[derive(Debug, Clone, Copy)]
struct Short {
    node: Node,
    shortfall: f64,
    has_half: bool,
}

impl<'a> Owed<'a> {
    /// A role that has its own fair share does not claim for a parent that is short. The room is its siblings'.
    pub(super) fn to(books: &'a Books, shares: Shares<'a>, demand: &Demand, shape: &Shape) -> Self {
        let (role, kinds) = (demand.role, shares.measured(shape.borrows()).and(shape.kinds));
        let rank_with_task = Rank::highest(shape.borrows());
        let mut owed = Self {
            books,
            shares,
            role,
            waiting_since: demand.waiting_since,
            kinds,
            nodes: Vec::new(),
            rank_with_task,
        };
        let Some(step) = shares.step(shape) else { return owed };
        // A gang is judged as a whole, by where it stood before room was made for any of its tasks.
        let in_holds =
            demand.gang.map_or(0, |_| demand.holds.len() as u64 * shape.amounts[step.kind]);
        for node in books.path(role) {
            let balance = shares.balance(node, step.kind).without(in_holds);
            if balance.is_short_by(step.amount) {
                let rank = Rank::of(balance.held + step.amount, balance.fair, shape.borrows());
                owed.rank_with_task = owed.rank_with_task.min(rank);
                let shortfall = books.scale().fraction(step.kind, balance.shortfall());
                owed.nodes.push(Short {
                    node,
                    shortfall,
                    has_half: balance.held >= balance.shortfall(),
                });
            } else if node == Node::Own(role) && !balance.is_short() {
                break;
            }
        }
        owed
    }

    pub(super) fn is_any(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// The lowest rank that any of its nodes would have with the task. Only a role above that can lose to it.
    pub(super) fn rank_with_task(&self) -> Rank {
        self.rank_with_task
    }

    /// Whether a role is above its fair share at every node on which it competes with the claimant, in something
    /// that the claimant asks for. Such a role is never left a whole task short.
    pub(super) fn is_over(&self, role: RoleKey) -> bool {
        let is_over =
            |node| self.kinds.iter().any(|kind| self.shares.balance(node, kind).is_over());
        self.must_yield(role) || self.books.path_apart(role, self.role).all(is_over)
    }

    /// Whether a role may lose `victim`, once the grants in `picked` have gone too.
    pub(super) fn may_take(&self, role: RoleKey, victim: GrantKey, picked: &[GrantKey]) -> bool {
        if self.must_yield(role) {
            return true;
        }
        let (books, scale) = (self.books, self.books.scale());
        let apart = self.nodes.iter().filter(|short| !books.is_beneath(role, short.node));
        let Some(gained) = apart.clone().map(|short| short.shortfall).reduce(f64::max) else {
            return false;
        };
        let size = sum(books, victim);
        let kinds = self.shares.measured(books.role(role).is_borrower()).and(size.kinds());
        let task = scale.share_in(kinds, |kind| size[kind] as f64);
        if gained < task * (1.0 - TOLERANCE)
            && books.grant(victim).since > self.waiting_since
            && apart.clone().all(|short| short.has_half)
        {
            return false;
        }
        // Room that is only gathering for a role must not cost it a task that it has.
        let gone = size + &gathering_for(books, role);
        let shortfall_after = |node| {
            let earlier = picked
                .iter()
                .filter(|&&key| books.is_beneath(books.role_of(books.grant(key)), node));
            let gone = earlier.fold(gone, |gone, &key| gone + &sum(books, key));
            let balance = |kind| -> Balance { self.shares.balance(node, kind).without(gone[kind]) };
            scale.share_in(kinds, |kind| balance(kind).shortfall())
        };
        let left = books.path_apart(role, self.role).map(shortfall_after).fold(0.0, f64::max);
        left < gained.max(task) * (1.0 - TOLERANCE)
    }

    /// Borrowers give way to every other claimant.
    fn must_yield(&self, role: RoleKey) -> bool {
        self.books.role(role).is_borrower() && !self.kinds.contains(LENT_CPUS)
    }
}

/// A grant with the rest of its gang.
pub(super) fn sum(books: &Books, key: GrantKey) -> Amounts {
    books.with_gang(key).fold(Amounts::ZERO, |sum, key| sum + &books.grant(key).amounts)
}
