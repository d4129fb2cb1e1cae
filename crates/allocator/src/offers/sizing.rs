//! How much one turn gives a demand: one task's worth if it is counted, and otherwise as much as is fair.

use std::sync::Arc;

use offerd_resources::UNIT;

use crate::books::Books;
use crate::primitives::{AgentKey, Amounts, DemandKey, GPUS, GuaranteeKey, ShapeKey};
use crate::quota::limits;
use crate::state::Shape;

/// Just over one, so that rounding cannot rule out holdings that reach a fair share exactly.
const NUDGE: f64 = 1.0 + 1e-8;

/// Who else wants the free room of one pass.
#[derive(Debug, Default)]
pub(super) struct Contention {
    /// The number of queued demands that have room somewhere.
    demands: usize,
}

impl Contention {
    /// Counts the queued demands of a shape that has room somewhere. Borrowers compete for other room.
    pub(super) fn add(&mut self, books: &Books, shape: ShapeKey) {
        if !books.shape(shape).borrows() {
            self.demands += books.queue().queued(shape);
        }
    }

    /// An open-ended demand gets all that is free on the agent if nobody else could use it, or if the agent
    /// is idle and there are agents enough for everyone. Otherwise it gets as much as brings its role to its fair
    /// share, or its framework to an even part of that.
    ///
    /// The room on a partly used agent is never handed over whole while others wait. It is often one cpu and
    /// most of the memory, and would swing the shares for as long as it was on offer.
    pub(super) fn size_offer(
        &self,
        books: &Books,
        key: DemandKey,
        agent: AgentKey,
        has_rival_of_other_shape: impl FnOnce() -> bool,
    ) -> Arc<Amounts> {
        let (demand, shape) = (books.demand(key), books.shape_of(key));
        let whole_agents = books.baseline().offers_whole_agents();
        if (demand.wanted.is_some() && !whole_agents) || shape.is_placed_singly() {
            return shape.amounts.clone();
        }
        let (free, is_idle) = (offerable(books, key, agent), books.agent(agent).grants.is_empty());
        if whole_agents
            || (is_idle && books.fit(demand.shape).now.len() >= self.demands)
            || (books.queue().queued(demand.shape) == 1 && !has_rival_of_other_shape())
        {
            return Arc::new(free);
        }
        let (role, member) = (books.role(demand.role), books.member(demand.member));
        let allowed = |kind| {
            let fair = (role.fair.share * NUDGE * books.scale().total[kind] as f64) as u64;
            let of_member =
                (fair / role.members as u64).saturating_sub(member.account.held_of(kind));
            fair.saturating_sub(role.account.held_of(kind)).min(of_member)
        };
        Arc::new(cut(books, shape, &free, allowed))
    }
}

/// All that is free on an agent and under a demand's limits, with gpus and ports in whole units.
fn offerable(books: &Books, key: DemandKey, agent: AgentKey) -> Amounts {
    let (role, agent) = (books.demand(key).role, books.agent(agent));
    let mut free = agent.free().unlent();
    if limits::any_over(books, role) {
        free = free.least(&limits::headroom(books, role));
    }
    free[GPUS] = free[GPUS].min(agent.gpus.free().filter(|&free| free == UNIT).sum());
    books.kinds().round_to_grains(&mut free);
    free
}

/// Takes the same fraction of every kind of `free`, so that what is left is of use to the next in line.
/// The result is at least one task.
fn cut(books: &Books, shape: &Shape, free: &Amounts, allowed: impl Fn(usize) -> u64) -> Amounts {
    let (mut part, mut whole) = (1, 1);
    for kind in books.scale().counted.and(free.kinds()).iter() {
        let (allowed, free) = (u128::from(allowed(kind)), u128::from(free[kind]));
        if allowed * whole < part * free {
            (part, whole) = (allowed, free);
        }
    }
    let mut cut = Amounts::ZERO;
    for kind in free.kinds().iter() {
        let amount = (u128::from(free[kind]) * part / whole) as u64;
        let step = shape.amounts[kind].max(books.kinds().grain(kind));
        cut[kind] = (amount - amount % step).max(shape.amounts[kind]);
    }
    cut
}

/// An open-ended demand that has a guarantee to itself gets as much of it as an idle agent holds, if there
/// are agents enough for every entitled demand. Any other demand gets one task's worth.
pub(super) fn size_guaranteed_offer(
    books: &Books,
    key: DemandKey,
    agent: AgentKey,
    guarantee: GuaranteeKey,
) -> Arc<Amounts> {
    let (demand, shape, guarantee) =
        (books.demand(key), books.shape_of(key), books.guarantee(guarantee));
    let owner = books.role(guarantee.role);
    let is_alone = owner.children.is_empty()
        && owner.members == 1
        && books.member(demand.member).demands.len() == 1;
    let is_plenty = books.agent(agent).grants.is_empty()
        && books.fit(demand.shape).now.len() >= books.queue().entitled(demand.shape);
    if demand.wanted.is_some() || shape.is_placed_singly() || !is_alone || !is_plenty {
        return shape.amounts.clone();
    }
    let most = shape.count_in(&guarantee.unused().least(&limits::headroom(books, demand.role)));
    Arc::new(shape.amounts.times(books.slots_on(shape, agent).min(most)))
}
