//! The test that a task must pass to be revoked for another role's fair share.
//!
//! A node's *shortfall* is how far it is below its fair share, as a fraction of the cluster. Two roles are compared
//! on the nodes that they do not have in common: their own, and those of their parents. How short the victim's nodes
//! may be left depends on how short the claimant is.
//!
//! | The claimant | Each of the victim's nodes is left |
//! |---|---|
//! | is short by its whole task, but nearly served while its tasks turn over | short by less than the lost task |
//! | is otherwise short by its whole task | less short than all the claimant's are or its own will be, or by less than the lost task |
//! | is short, and a parent by the whole task | short by less than the lost task |
//! | is short by less, and holds nothing | with nine tenths of its share, and short by less than both of those |
//! | is short by less | not short at all |
//!
//! The first three lower a shortfall of a task or more, and raise none to its size. Such shortfalls, sorted with the
//! greatest first, fall like the digits of one number. The last two leave that number alone, and lower the count of
//! the roles that hold nothing, or the sum of all shortfalls. So revocation comes to rest while demand stands still.
//!
//! A sum of squares would fall too, but stops too soon. It counts a victim that is left 0.9 tasks short once for each
//! of its parents, so a role that is a whole task short may find nobody to take from. And a role that wants one small
//! task would never get it from a role that fills the cluster with large ones.

use offerd_model::Time;

use crate::books::Books;
use crate::primitives::{GrantKey, KindSet, LENT_CPUS, Rank, RoleKey, Stage};
use crate::state::{Demand, Grant, Node, Shape, Shares};

/// Shortfalls that differ by less than this fraction are equal.
const TOLERANCE: f64 = 1e-6;
/// A role that keeps this part of its fair share cannot be said to go without.
const NEARLY_ALL: f64 = 0.9;
/// The part of its fair share from which a role whose tasks turn over is mostly left to free room.
pub(super) const NEARLY_SERVED: f64 = 0.95;

/// What a claimant is owed by its fair share.
#[derive(Debug, Clone)]
pub(super) struct Owed<'a> {
    books: &'a Books,
    shares: Shares<'a>,
    role: RoleKey,
    waiting_since: Time,
    /// Whether its framework has ever had room taken back.
    has_lost: bool,
    turns_over: bool,
    /// The kinds that it asks for and that count.
    kinds: KindSet,
    /// Its nodes from the bottom up. It is empty if the role has its own fair share: if a parent is short then, the
    /// room is the siblings'.
    nodes: Vec<Short>,
    rank: Rank,
}

#[derive(Debug, Clone, Copy)]
struct Short {
    node: Node,
    /// It is zero if the node has its fair share.
    shortfall: f64,
    /// The share of the claimant's task.
    task: f64,
    is_whole_task: bool,
    held: f64,
}

/// Where losing a task would leave a role, on the worst of some of its nodes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Loss {
    /// The task's share.
    task: f64,
    shortfall: f64,
    keeps_nearly_all: bool,
}

impl Loss {
    /// `picked` are the grants that are going already.
    pub(super) fn of(
        books: &Books,
        shares: Shares<'_>,
        nodes: impl Iterator<Item = Node>,
        victim: GrantKey,
        picked: &[GrantKey],
    ) -> Self {
        let (scale, grant) = (books.scale(), books.grant(victim));
        let size = |kind| amount_of(books, victim, kind);
        let kinds = shares.measured(grant.is_borrowed()).and(grant.kinds());
        let task = scale.share_in(kinds, |kind| size(kind) as f64);
        let mut loss = Self { task, shortfall: 0.0, keeps_nearly_all: true };
        for node in nodes {
            let earlier = picked
                .iter()
                .filter(|&&key| books.is_beneath(books.role_of(books.grant(key)), node));
            let gone = |kind| {
                let earlier: u64 = earlier.clone().map(|&key| amount_of(books, key, kind)).sum();
                size(kind) + earlier
            };
            for kind in shares.judged_by(node, kinds).iter() {
                let after = shares.balance(node, kind).without(gone(kind));
                loss.shortfall = loss.shortfall.max(scale.fraction(kind, after.shortfall()));
                loss.keeps_nearly_all &= after.held >= after.fair * NEARLY_ALL;
            }
        }
        loss
    }

    /// Sorts losses with the most harmless first. `None` if no claimant that is owed less than a task may cause it.
    pub(super) fn harm(self) -> Option<Rank> {
        (self.is_of_surplus() || (self.keeps_nearly_all && self.is_below(self.task)))
            .then(|| Rank::of_share(self.shortfall))
    }

    fn is_below(self, shortfall: f64) -> bool {
        self.shortfall < shortfall * (1.0 - TOLERANCE)
    }

    fn is_of_surplus(self) -> bool {
        self.is_below(self.task * TOLERANCE)
    }
}

impl<'a> Owed<'a> {
    pub(super) fn to(books: &'a Books, shares: Shares<'a>, demand: &Demand, shape: &Shape) -> Self {
        let (role, kinds) = (demand.role, shares.measured(shape.borrows()).and(shape.kinds));
        let (waiting_since, rank) = (demand.waiting_since, Rank::highest(shape.borrows()));
        let (has_lost, turns_over) = (books.has_lost_room(demand), demand.turns_over);
        let nodes = Vec::new();
        let mut owed =
            Self { books, shares, role, waiting_since, has_lost, turns_over, kinds, nodes, rank };
        // A gang is judged as a whole, by where it stood before room was made for any of its tasks.
        let in_holds = demand.gang.map_or(0, |_| demand.holds.len() as u64);
        let short = |node| {
            let step = shares.step_at(node, shape)?;
            let balance =
                shares.balance(node, step.kind).without(in_holds * shape.amounts[step.kind]);
            let share = |amount| books.scale().fraction(step.kind, amount);
            Some(Short {
                node,
                shortfall: if balance.is_short() { share(balance.shortfall()) } else { 0.0 },
                task: share(step.amount),
                is_whole_task: balance.is_short_by(step.amount),
                held: share(balance.held),
            })
        };
        let Some(own) = short(Node::Own(role)).filter(|own| own.shortfall > 0.0) else {
            return owed;
        };
        owed.nodes = [own].into_iter().chain(books.path(role).skip(1).filter_map(short)).collect();
        // Where tasks turn over, free room repays a part of a task without destroying work.
        if turns_over && !owed.is_whole_task() {
            return Self { nodes: Vec::new(), ..owed };
        }
        let fair = own.held + own.shortfall;
        // A claimant that counts as having its fair share can take only from roles that are above theirs.
        let held = if own.is_whole_task && !owed.is_nearly_served() { own.held } else { fair };
        Self { rank: Rank::of(held, fair, shape.borrows()), ..owed }
    }

    fn is_nearly_served(&self) -> bool {
        let is_near = |own: &Short| own.held >= (own.held + own.shortfall) * NEARLY_SERVED;
        self.turns_over && self.nodes.first().is_some_and(is_near)
    }

    /// How far its role is below its fair share.
    pub(super) fn shortfall(&self) -> f64 {
        self.nodes.first().map_or(0.0, |own| own.shortfall)
    }

    pub(super) fn is_any(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// Whether the role, or one above it, is short by the whole task.
    pub(super) fn is_whole_task(&self) -> bool {
        self.nodes.iter().any(|short| short.is_whole_task)
    }

    pub(super) fn is_parent_short(&self) -> bool {
        self.nodes.iter().any(|short| short.node != Node::Own(self.role) && short.is_whole_task)
    }

    /// Only a role above this rank can lose to it.
    pub(super) fn rank(&self) -> Rank {
        self.rank
    }

    /// Whether a role is above its fair share at every node on which it competes with the claimant, in something
    /// that the claimant asks for. Such a role is never left a whole task short.
    pub(super) fn is_over(&self, role: RoleKey) -> bool {
        let is_over = |node| {
            let mut kinds = self.shares.judged_by(node, self.kinds).iter();
            kinds.any(|kind| self.shares.balance(node, kind).is_over())
        };
        self.must_yield(role) || self.books.path_apart(role, self.role).all(is_over)
    }

    /// Whether a role may lose `victim`, once the grants in `picked` have gone too.
    pub(super) fn may_take(&self, role: RoleKey, victim: GrantKey, picked: &[GrantKey]) -> bool {
        if self.must_yield(role) {
            return true;
        }
        let Some(own) = self.nodes.first() else { return false };
        let (books, grant) = (self.books, self.books.grant(victim));
        let loss = Loss::of(books, self.shares, books.path_apart(role, self.role), victim, picked);
        let mut apart = self.nodes.iter().filter(|short| !books.is_beneath(role, short.node));
        // Such a task was given its room for a debt. Taking it for a small gain would only swap who goes without.
        let came_in_turn = grant.served_at() > self.waiting_since;
        let whole = apart.clone().filter(|short| short.is_whole_task);
        if whole.clone().next().is_none() {
            return apart.all(|short| short.shortfall > 0.0)
                && (loss.is_of_surplus() || (!came_in_turn && self.may_take_first_task(loss)));
        }
        let gains_little = |short: &Short| {
            short.shortfall < loss.task * (1.0 - TOLERANCE) && short.held >= short.shortfall
        };
        if came_in_turn && whole.clone().all(gains_little) {
            return false;
        }
        if self.is_kept(grant) {
            let is_withdrawn = books.demands().get(grant.demand).is_none();
            let is_less_short = whole.clone().any(|short| loss.is_below(short.shortfall));
            return loss.is_of_surplus()
                || (!is_withdrawn && is_less_short && loss.is_below(loss.task));
        }
        // Room that does not pack leaves somebody a little short, and who that is changes with every task that ends.
        // Evening that out would destroy work without end.
        if self.is_nearly_served() {
            return loss.is_below(loss.task);
        }
        // If a parent is less short than that, the room is owed by siblings. An outsider's task may have to go with
        // theirs, but not for a mere swap of who goes without.
        loss.is_below(loss.task)
            || loss.is_below(own.shortfall - own.task)
            || (own.is_whole_task && apart.all(|short| loss.is_below(short.shortfall)))
    }

    /// Whether a grant goes only if its role is left less short than both a task and the claimant. That holds for room
    /// that was made for a demand.
    ///
    /// It holds for the task in that room too, against a framework that has lost room before. Winning a task can move
    /// the fair shares, as when a framework withdraws a demand that is met, and two could then trade it for ever.
    /// What a withdrawn demand's role is owed is the least certain, so its task goes only if it is a surplus.
    fn is_kept(&self, grant: &Grant) -> bool {
        grant.is_made_room()
            && (grant.stage < Stage::Running || (self.has_lost && !grant.is_gathered()))
    }

    /// Whether a loss is small enough for a claimant that is owed less than a task.
    pub(super) fn could_cause(&self, loss: Loss) -> bool {
        self.is_any() && (loss.is_of_surplus() || self.may_take_first_task(loss))
    }

    fn may_take_first_task(&self, loss: Loss) -> bool {
        let own = self.nodes[0];
        own.held == 0.0 && loss.keeps_nearly_all && loss.is_below(own.shortfall.min(loss.task))
    }

    /// Borrowers give way to every other claimant.
    fn must_yield(&self, role: RoleKey) -> bool {
        self.books.role(role).is_borrower() && !self.kinds.contains(LENT_CPUS)
    }
}

/// What a grant has of one kind, with the rest of its gang.
fn amount_of(books: &Books, key: GrantKey, kind: usize) -> u64 {
    match books.grant(key) {
        grant if grant.is_lone_task() => grant.amounts[kind],
        _ => books.with_gang(key).map(|key| books.grant(key).amounts[kind]).sum(),
    }
}
