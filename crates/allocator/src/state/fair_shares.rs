//! Each role's fair share as it was last worked out, and how what the role holds compares with that.

use slotmap::SecondaryMap;

use super::{Change, Shape, State};
use crate::primitives::{Amounts, KindSet, Rank, RoleKey, Stage, Vector};

/// Fair shares are worked out in floating point, so an amount within this fraction of one is equal to it.
const TOLERANCE: f64 = 1e-8;

/// The amount of each kind that a role should have.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct FairShare {
    /// The dominant share of `own`.
    pub(crate) share: f64,
    pub(crate) own: Vector,
    /// With all roles beneath it.
    pub(crate) branch: Vector,
}

/// A place in the tree that has a fair share. A role's own frameworks stand beside its children.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Node {
    Own(RoleKey),
    /// A role together with all roles beneath it.
    Branch(RoleKey),
}

/// What a node holds of one kind, against what it should.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Balance {
    pub(crate) held: f64,
    pub(crate) fair: f64,
}

impl Balance {
    pub(crate) fn without(self, less: u64) -> Self {
        Self { held: self.held - less as f64, ..self }
    }

    pub(crate) fn shortfall(self) -> f64 {
        (self.fair - self.held).max(0.0)
    }

    pub(crate) fn is_short(self) -> bool {
        self.held < self.fair * (1.0 - TOLERANCE)
    }

    /// Whether it would still be within its fair share with `more`.
    pub(crate) fn is_short_by(self, more: f64) -> bool {
        self.covers(self.held + more)
    }

    /// Whether the fair share is at least `amount`.
    pub(crate) fn covers(self, amount: f64) -> bool {
        !Self { held: amount, ..self }.is_over()
    }

    pub(crate) fn is_over(self) -> bool {
        self.held > self.fair * (1.0 + TOLERANCE)
    }
}

/// What a demand is served at a time, measured in the kind that decides its share.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Step {
    pub(crate) kind: usize,
    pub(crate) amount: f64,
}

impl State {
    /// A role's own node, and each node above it.
    pub(crate) fn path(&self, role: RoleKey) -> impl Iterator<Item = Node> {
        let branches = self.roles.lineage(role).skip(self.roles[role].children.is_empty().into());
        [Node::Own(role)].into_iter().chain(branches.map(Node::Branch))
    }

    /// The part of a role's path that is not on another's. Only there do the two compete.
    pub(crate) fn path_apart(&self, role: RoleKey, other: RoleKey) -> impl Iterator<Item = Node> {
        self.path(role).take_while(move |&node| match node {
            Node::Own(_) => true,
            Node::Branch(above) => !self.roles.is_within(other, above),
        })
    }

    pub(crate) fn is_beneath(&self, role: RoleKey, node: Node) -> bool {
        match node {
            Node::Own(own) => role == own,
            Node::Branch(above) => self.roles.is_within(role, above),
        }
    }

    pub(crate) fn shares(&self) -> Shares<'_> {
        Shares { state: self, counted: self.scale.counted, supposed: None }
    }

    /// A node's fair share, and the share that its tasks and offers make. Holds are left out, as nobody has the
    /// use of them yet.
    pub(crate) fn fair_and_used(&self, node: Node) -> (f64, f64) {
        let account = match node {
            Node::Own(role) => &self.roles[role].account,
            Node::Branch(role) => &self.roles[role].subtree,
        };
        let used =
            |kind| self.shares().balance(node, kind).held - account.of(Stage::Hold, kind) as f64;
        let Self { scale, .. } = self;
        let fair = scale.share_in(scale.counted, |kind| self.shares().balance(node, kind).fair);
        (fair, scale.share_in(scale.counted, used))
    }

    /// How much of one kind is held, as a part of all fair shares of it. It is below 1 where tasks do not pack.
    pub(crate) fn part_in_use(&self, kind: usize) -> f64 {
        (self.account.held_of(kind) as f64 / self.shared_out[kind]).min(1.0)
    }

    /// The rank that a role would have with `more`.
    pub(crate) fn rank_with(&self, role: RoleKey, more: &Amounts) -> Rank {
        let account = &self.roles[role].account;
        self.shares().rank(role, KindSet::ALL, |kind| account.held_of(kind) + more[kind])
    }

    pub(crate) fn set_fair_shares(&mut self, changes: Vec<(RoleKey, FairShare)>) {
        for (role, fair) in changes {
            self.roles[role].fair = fair;
            self.record(Change::FairShareChanged(role));
        }
        self.shared_out = Vector::default();
        for (_, role) in self.roles.iter().filter(|(_, role)| role.parent.is_none()) {
            for kind in self.scale.counted.iter() {
                self.shared_out[kind] += role.fair.branch[kind];
            }
        }
    }
}

/// Measures what roles hold against fair shares: those in the books, or those that some change would bring.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shares<'a> {
    state: &'a State,
    counted: KindSet,
    supposed: Option<&'a SecondaryMap<RoleKey, FairShare>>,
}

impl<'a> Shares<'a> {
    /// `fair` has every role, and `counted` stands for the kinds in `fair-resources`.
    pub(crate) fn supposing(
        self,
        fair: &'a SecondaryMap<RoleKey, FairShare>,
        counted: KindSet,
    ) -> Self {
        Self { counted, supposed: Some(fair), ..self }
    }

    /// The kinds that make a share.
    pub(crate) fn measured(self, borrows: bool) -> KindSet {
        if borrows { self.state.scale.measured(borrows) } else { self.counted }
    }

    #[inline]
    pub(crate) fn balance(self, node: Node, kind: usize) -> Balance {
        let roles = &self.state.roles;
        let (held, fair) = match node {
            Node::Own(role) => (roles[role].account.held_of(kind), self.fair(role).own[kind]),
            Node::Branch(key) => {
                let role = &roles[key];
                (role.subtree.held_of(kind) - role.borrowers[kind], self.fair(key).branch[kind])
            }
        };
        Balance { held: held as f64, fair }
    }

    /// `None` if the shape asks for nothing that counts toward a share.
    #[inline]
    pub(crate) fn step(self, shape: &Shape) -> Option<Step> {
        let fraction = |kind: usize| self.state.scale.fraction(kind, shape.amounts[kind] as f64);
        let kinds = self.measured(shape.borrows()).and(shape.kinds).iter();
        let kind =
            kinds.reduce(|best, next| if fraction(next) > fraction(best) { next } else { best })?;
        let tasks = shape.constraints.gang.unwrap_or(1);
        Some(Step { kind, amount: shape.amounts[kind] as f64 * f64::from(tasks) })
    }

    /// The kinds, of those in a task, by which a node is judged. A branch goes by the one that decides its fair share:
    /// how much it holds of the others depends on which of its children have the room.
    #[inline]
    pub(crate) fn judged_by(self, node: Node, kinds: KindSet) -> KindSet {
        let Node::Branch(role) = node else { return kinds };
        let fair = |kind: usize| self.state.scale.fraction(kind, self.fair(role).branch[kind]);
        kinds
            .iter()
            .reduce(|best, next| if fair(next) > fair(best) { next } else { best })
            .into_iter()
            .collect()
    }

    /// A [`Shares::step`] in the kind by which a node is judged. It is the same fraction of the cluster.
    #[inline]
    pub(crate) fn step_at(self, node: Node, shape: &Shape) -> Option<Step> {
        let (step, total) = (self.step(shape)?, &self.state.scale.total);
        let kinds = self.judged_by(node, self.measured(shape.borrows()).and(shape.kinds));
        Some(match kinds.first().filter(|_| !kinds.contains(step.kind)) {
            Some(kind) => {
                Step { kind, amount: step.amount * total[kind] as f64 / total[step.kind] as f64 }
            }
            None => step,
        })
    }

    /// Whether one more task of a shape, or one more gang, is within a node's fair share.
    #[inline]
    pub(crate) fn is_owed(self, node: Node, shape: &Shape) -> bool {
        self.step_at(node, shape)
            .is_some_and(|step| self.balance(node, step.kind).is_short_by(step.amount))
    }

    /// The rank of a role that held `held`, counting only `kinds`.
    #[inline]
    pub(crate) fn rank(self, role: RoleKey, kinds: KindSet, held: impl Fn(usize) -> u64) -> Rank {
        let borrows = self.state.roles[role].is_borrower();
        let share =
            self.state.scale.share_in(self.measured(borrows).and(kinds), |kind| held(kind) as f64);
        Rank::of(share, self.fair(role).share, borrows)
    }

    #[inline]
    fn fair(self, role: RoleKey) -> &'a FairShare {
        self.supposed.map_or_else(|| &self.state.roles[role].fair, |fair| &fair[role])
    }
}
