//! Pools: the slots that the agents have for a shape, where those run out before the resources do.
//!
//! Five-cpu tasks can use only ten cpus of a twelve-cpu agent, and a constraint can confine a vast demand to one
//! rack. If fair shares ignored that, they would add up to more than can be had, and a role could sit on the
//! difference while another waited. So the slots of such a shape are shared out like one more resource.

use std::cmp::Reverse;

use slotmap::SecondaryMap;

use super::tree::Tree;
use super::wants::Count;
use crate::books::Books;
use crate::placement::gang_fit::{self, OtherTasks};
use crate::primitives::{AgentKey, Amounts, ShapeKey};
use crate::state::{Change, Check, Shape};

/// How many of the most wanted shapes have their slots counted. Each count is a pass over the agents.
const SHAPES: usize = 64;
/// A shape whose constraints let it have this many tasks is taken to be unconfined by them.
const PLENTY: u64 = 100_000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Pool {
    shape: ShapeKey,
    pub(super) slots: u64,
}

impl Pool {
    /// The slots that one task of a shape takes. It is zero if the task could also go where the pool is not.
    pub(super) fn taken_by(&self, books: &Books, key: ShapeKey) -> u64 {
        let (own, other) = (books.shape(self.shape), books.shape(key));
        let is_inside = || {
            let outside = [&books.fit(self.shape).capable];
            own.constraints.checks.is_empty()
                && books.fit(key).capable.cycle(0, &outside).next().is_none()
        };
        match own.count_in(&other.amounts) {
            0 => 0,
            slots if key == self.shape || own.constraints.rules.is_empty() || is_inside() => slots,
            _ => 0,
        }
    }

    /// The same for tasks whose constraints are not known.
    pub(super) fn taken_by_others(&self, books: &Books, tasks: &Amounts) -> u64 {
        let own = books.shape(self.shape);
        if own.constraints.rules.is_empty() { own.count_in(tasks) } else { 0 }
    }
}

/// How many tasks of each shape the online agents could hold if they were empty. A count is kept until it changes.
#[derive(Debug, Clone, Default)]
pub(super) struct Slots(SecondaryMap<ShapeKey, u64>);

impl Slots {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change) {
        match *change {
            Change::OnlineChanged(_) => self.0.clear(),
            Change::ConstraintTipped { shape, .. } => drop(self.0.remove(shape)),
            _ => {}
        }
    }

    /// The pools that are too small for what is wanted, the tightest first.
    ///
    /// `counts` has each shape once, and `others` are the tasks of no known shape. `supply` is all that there is to
    /// share, and `stuck` the part of it that tasks hold on offline agents. `work` grows by the agents looked at.
    pub(super) fn tight_pools(
        &mut self,
        books: &Books,
        mut counts: Vec<Count>,
        [others, supply, stuck]: [&Amounts; 3],
        work: &mut usize,
    ) -> Vec<Pool> {
        let most = |count: &Count| count.all.min(to_fill(books.shape(count.shape), supply));
        counts.sort_by_cached_key(|count| {
            let wanted =
                books.shape(count.shape).amounts.times(most(count) - most(count).min(count.held));
            (Reverse(books.scale().share(&wanted).to_bits()), count.shape)
        });
        let mut pools = Vec::<(f64, Pool)>::new();
        for count in counts.iter().take(SHAPES) {
            let (shape, mut pool) =
                (books.shape(count.shape), Pool { shape: count.shape, slots: 0 });
            let taken =
                |other: &Count| pool.taken_by(books, other.shape).saturating_mul(most(other));
            let unconfined = to_fill(shape, supply);
            let wanted = counts
                .iter()
                .map(taken)
                .fold(pool.taken_by_others(books, others), u64::saturating_add);
            let wanted = wanted.min(unconfined);
            *work += counts.len();
            let online =
                books.fit(count.shape).capable.len().saturating_sub(books.agents().offline().len());
            if shape.constraints.checks.is_empty()
                && shape.constraints.gang.is_none()
                && wanted <= online as u64
            {
                continue;
            }
            let slots =
                *self.0.entry(count.shape).expect("the shape is live").or_insert_with(|| {
                    *work += books.fit(count.shape).capable.len();
                    count_slots(books, count.shape)
                });
            let mut slots = slots.saturating_add(shape.count_in(stuck));
            // What whole gangs leave over is of no use, unless some other shape could take it.
            if let Some(size) = shape.constraints.gang
                && counts.iter().all(|other| other.shape == count.shape || taken(other) == 0)
            {
                slots -=
                    slots.saturating_sub(pool.taken_by_others(books, others)) % u64::from(size);
            }
            pool.slots = slots.max(count.held);
            let is_implied = |(_, wider): &(f64, Pool)| {
                wider.slots <= pool.slots
                    && wider.taken_by(books, pool.shape) == 1
                    && books.shape(wider.shape).amounts == shape.amounts
            };
            if pool.slots < wanted && !pools.iter().any(is_implied) {
                pools.push((pool.slots as f64 / wanted as f64, pool));
            }
        }
        pools.sort_by(|a, b| a.0.total_cmp(&b.0));
        pools.into_iter().take(Tree::MOST_POOLS).map(|(_, pool)| pool).collect()
    }
}

/// How many tasks it takes to use up some kind in `supply`, counting the last even if only a part of it fits.
fn to_fill(shape: &Shape, supply: &Amounts) -> u64 {
    shape.kinds.iter().map(|kind| supply[kind].div_ceil(shape.amounts[kind])).min().unwrap_or(0)
}

/// The checks that go by other tasks are taken as they stand, and the shape's caps on itself as in an empty cluster.
fn count_slots(books: &Books, key: ShapeKey) -> u64 {
    let (shape, checks) = (books.shape(key), &books.shape(key).constraints.checks);
    let is_open = |&agent: &AgentKey| {
        let passes = |check: &Check| {
            let domain = books.domains().of(agent, &check.rule.attribute);
            check.caps() || domain.is_some_and(|domain| check.passes(domain, books.labels()))
        };
        books.agent(agent).online && checks.iter().all(passes)
    };
    let agents = books.fit(key).capable.iter().filter(is_open);
    let rooms =
        agents.map(|agent| (agent, shape.slots_in_whole_devices(&books.agent(agent).capacity)));
    if checks.is_empty() {
        return rooms.map(|(_, slots)| slots).sum();
    }
    gang_fit::fit(books, key, PLENTY, rooms, OtherTasks::Ignored).err().unwrap_or(u64::MAX)
}
