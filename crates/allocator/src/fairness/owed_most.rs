//! Who gets free room when no waiting role is owed a whole task: the choice that repays debt.
//!
//! It is made from the top of the tree down. Among siblings, the first of these goes first:
//!
//! 1. A branch in which some node is owed the whole task. It could otherwise take the room back by revocation.
//!    The exception is in [`steps_back`].
//! 2. A branch that is below its fair share and has not had its turn, the one with the greatest debt first.
//! 3. A branch that has a debt and is less than a task above its fair share. Without this, the room that a parent has
//!    only now and then would always go to its smallest child.
//! 4. A branch that is below its fair share but has *had its turn*: it has had more than its share lately, and its
//!    tasks end by themselves. Such a branch revokes nothing for a part of a task, so it is safe to pass it over.
//! 5. Any other, the one that is least above its fair share first. A branch comes here too, however short it is, when
//!    the room would go to a child that has its share and has had its turn. See [`needs_no_more`].
//!
//! Debts grow at different rates, so no order of them can be kept from one round to the next. A round that needs
//! one builds it from the roles that wait for a shape which has room. Where many wait and rounds come fast, most rounds
//! look only at those of lowest rank. The others correct for that, since debts add up.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::books::Books;
use crate::primitives::{DemandKey, Pace, Rank, RoleKey, ShapeKey};
use crate::state::{Node, Shape};

/// How many roles any round may look at.
const SAMPLE: usize = 64;
/// The rest that a round earns for each role, when it looks at more. It is about two hundred times what that takes.
const REST_PER_ROLE: Duration = Duration::from_micros(100);

/// Orders a node among its siblings. The lowest is served first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Precedence {
    is_owed_no_task: bool,
    /// Whether it comes under rule 3 or a later one.
    can_wait: bool,
    /// Its lag in microseconds, negated, if its debt counts. Otherwise the greatest value.
    lead: i64,
    rank: Rank,
    turn: u64,
}

impl Precedence {
    /// Where a node stands for one more task of a demand. `is_owed` is whether a node beneath it is owed that task.
    fn of(books: &Books, node: Node, demand: DemandKey, is_owed: bool, largest: f64) -> Self {
        let (Node::Own(role) | Node::Branch(role), scale) = (node, books.scale());
        let (shape, lag) = (books.shape_of(demand), books.debts().lag(node, books.now()));
        let balance = books
            .shares()
            .step_at(node, shape)
            .filter(|_| matches!(node, Node::Own(_)) || !needs_no_more(books, demand))
            .map(|step| (books.shares().balance(node, step.kind), step.amount));
        let is_short = balance.is_some_and(|(balance, _)| balance.is_short());
        let is_near = balance.is_some_and(|(balance, step)| balance.held < balance.fair + step);
        let is_owed_no_task = !is_owed
            && (!balance.is_some_and(|(balance, step)| balance.is_short_by(step))
                || steps_back(books, node, shape, || largest));
        let debt_counts = is_short || (is_owed_no_task && is_near && lag > 0.0);
        let has_had_its_turn =
            || books.demand(demand).turns_over && books.debts().is_in_credit(node, books.now());
        let (held, fair) = (
            |kind| books.shares().balance(node, kind).held,
            |kind| books.shares().balance(node, kind).fair,
        );
        Self {
            is_owed_no_task,
            can_wait: is_owed_no_task && (!is_short || has_had_its_turn()),
            lead: if debt_counts { -(lag * 1e6) as i64 } else { i64::MAX },
            rank: Rank::of(
                scale.share_in(scale.counted, held),
                scale.share_in(scale.counted, fair),
                false,
            ),
            turn: books.role(role).turn,
        }
    }

    /// Where a demand stands at each level of the tree, from the top down. These lists sort as roles are served.
    pub(crate) fn from_the_top(books: &Books, demand: DemandKey) -> Vec<(Self, Node)> {
        let mut is_owed = false;
        let precedence = |node| {
            let precedence = Self::of(books, node, demand, is_owed, 0.0);
            is_owed = !precedence.is_owed_no_task;
            (precedence, node)
        };
        let mut path: Vec<_> = books.path(books.demand(demand).role).map(precedence).collect();
        path.reverse();
        path
    }
}

/// Whether a demand's role has its fair share, has lately had more, and has tasks that end by themselves. Such a role gains
/// no precedence from a short parent. Otherwise its small tasks would fill the parent's share, and a sibling with large
/// tasks would never be repaid.
fn needs_no_more(books: &Books, key: DemandKey) -> bool {
    let (demand, shares) = (books.demand(key), books.shares());
    let own = Node::Own(demand.role);
    demand.turns_over
        && books.debts().is_in_credit(own, books.now())
        && shares
            .step(books.shape_of(key))
            .is_some_and(|step| !shares.balance(own, step.kind).is_short())
}

/// Whether a node that is owed a task lets debt decide all the same, because it has had more than its share lately and
/// is short by less than the `largest` task that has room. Otherwise small tasks would always have what large ones leave
/// over, and more than their share. Such a node cannot take the room back.
pub(crate) fn steps_back(
    books: &Books,
    node: Node,
    shape: &Shape,
    largest: impl FnOnce() -> f64,
) -> bool {
    books.debts().is_in_credit(node, books.now())
        && books.shares().step_at(node, shape).is_some_and(|step| {
            let balance = books.shares().balance(node, step.kind);
            balance.held >= balance.shortfall()
                && books.scale().fraction(step.kind, balance.shortfall()) * (1.0 + 1e-6) < largest()
        })
}

/// The share of the largest task or gang among `shapes`.
pub(crate) fn largest_of(books: &Books, shapes: impl Iterator<Item = ShapeKey>) -> f64 {
    let steps = shapes.filter_map(|shape| books.shares().step(books.shape(shape)));
    steps.map(|step| books.scale().fraction(step.kind, step.amount)).fold(0.0, f64::max)
}

/// The waiting roles of one round, as a tree of heaps.
///
/// Within a round a node only moves back, by being served. So a heap may have a node filed too early, which is found
/// and put right when the node comes to the top.
#[derive(Debug, Default)]
pub(crate) struct OwedMost {
    /// By parent.
    children: FxHashMap<Option<RoleKey>, BinaryHeap<Reverse<(Precedence, Node)>>>,
    largest: f64,
    /// Whether it has only some of them.
    is_sample: bool,
}

impl OwedMost {
    /// From the roles that have a queued demand of any of `shapes`, none of which borrows.
    pub(crate) fn among(
        books: &Books,
        shapes: impl Iterator<Item = ShapeKey> + Clone,
        pace: &mut Pace,
    ) -> Self {
        let largest = largest_of(books, shapes.clone());
        let (mut children, mut filed) = (FxHashMap::<_, Vec<_>>::default(), FxHashSet::default());
        let waiting: usize = shapes.clone().map(|shape| books.queue().queued(shape)).sum();
        let is_sample = waiting > SAMPLE && pace.ready_at() > books.now();
        if waiting > SAMPLE && !is_sample {
            pace.spend(books.now(), REST_PER_ROLE, waiting);
        }
        let each = if is_sample { SAMPLE.div_ceil(shapes.clone().count()) } else { usize::MAX };
        for role in shapes.flat_map(|shape| books.queue().roles(shape).take(each)) {
            let mut path = books.path(role).peekable();
            while let Some(node) = path.next()
                && filed.insert(node)
            {
                let parent = path.peek().map(|&(Node::Own(parent) | Node::Branch(parent))| parent);
                let precedence = match node {
                    Node::Own(role) => {
                        first_in(books, role, largest).map(|(precedence, _)| precedence)
                    }
                    Node::Branch(_) => None,
                };
                children
                    .entry(parent)
                    .or_default()
                    .push(Reverse((precedence.unwrap_or_default(), node)));
            }
        }
        Self {
            children: children.into_iter().map(|(parent, all)| (parent, all.into())).collect(),
            largest,
            is_sample,
        }
    }

    /// The next demand to serve, of those that are queued and have room somewhere. A sample has none once
    /// its roles have their shares.
    pub(crate) fn first(&mut self, books: &Books) -> Option<DemandKey> {
        let (_, demand) = self.first_beneath(books, None)?;
        let is_short = books.ranking().rank(books.demand(demand).role) < Rank::of(1.0, 1.0, false);
        (is_short || !self.is_sample).then_some(demand)
    }

    fn first_beneath(
        &mut self,
        books: &Books,
        parent: Option<RoleKey>,
    ) -> Option<(Precedence, DemandKey)> {
        loop {
            let Reverse((filed, node)) = self.children.get_mut(&parent)?.pop()?;
            let first = match node {
                Node::Own(role) => first_in(books, role, self.largest),
                Node::Branch(role) => {
                    self.first_beneath(books, Some(role)).map(|(below, demand)| {
                        (
                            Precedence::of(
                                books,
                                node,
                                demand,
                                !below.is_owed_no_task,
                                self.largest,
                            ),
                            demand,
                        )
                    })
                }
            };
            let Some((precedence, _)) = first else { continue };
            self.children.get_mut(&parent)?.push(Reverse((precedence, node)));
            if precedence <= filed {
                return first;
            }
        }
    }
}

fn first_in(books: &Books, role: RoleKey, largest: f64) -> Option<(Precedence, DemandKey)> {
    let demand = books.queue().first_in(role, |shape| !books.fit(shape).now.is_empty())?;
    Some((Precedence::of(books, Node::Own(role), demand, false, largest), demand))
}
