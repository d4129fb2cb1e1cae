//! How much one turn gives a demand: one task's worth if it is counted, and otherwise as much as is fair.

use std::sync::Arc;

use offerd_resources::UNIT;

use crate::books::Books;
use crate::primitives::{AgentKey, Amounts, DemandKey, GPUS, GuaranteeKey, Rank, ShapeKey, Vector};
use crate::quota::limits;
use crate::state::Shape;

/// Just over one, so that rounding cannot rule out holdings that reach a level exactly.
const NUDGE: f64 = 1.0 + 1e-11;

/// Who else wants the free room of one pass.
#[derive(Debug, Default)]
pub(super) struct Contention {
    /// The number of queued demands that have room somewhere.
    demands: usize,
    /// It is computed once in a pass, for the first shape that needs it.
    level: Option<(ShapeKey, Level)>,
}

/// The water level to which the idle agents could fill every role that waits for one shape. Serving those
/// roles a task at a time would give each just as much, but in crumbs spread over many agents.
#[derive(Debug, Clone, Copy, Default)]
struct Level {
    /// A share for each unit of weight.
    rank: f64,
    /// The share of one task. A role that is exactly at the level is still served once.
    step: f64,
}

impl Contention {
    /// Counts the queued demands of a shape that has room somewhere. Borrowers compete for other room.
    pub(super) fn add(&mut self, books: &Books, shape: ShapeKey) {
        if !books.shape(shape).borrows() {
            self.demands += books.queue().queued(shape);
        }
    }

    /// An open-ended demand gets all that is free on the agent if nobody else could use it, or if the agent
    /// is idle and there are agents enough for everyone. Otherwise it gets as much as brings it level with the
    /// next in line, or up to the [`Level`].
    ///
    /// The room on a partly used agent is never handed over whole while others wait. It is often one cpu and
    /// most of the memory, and would swing the shares for as long as it was on offer.
    pub(super) fn size_offer(
        &mut self,
        books: &Books,
        key: DemandKey,
        agent: AgentKey,
        rival_of_other_shape: Option<Rank>,
    ) -> Arc<Amounts> {
        let (demand, shape) = (books.demand(key), books.shape_of(key));
        let whole_agents = books.baseline().offers_whole_agents();
        if (demand.wanted.is_some() && !whole_agents) || shape.is_placed_singly() {
            return shape.amounts.clone();
        }
        let (free, is_idle) = (offerable(books, key, agent), books.agent(agent).grants.is_empty());
        if whole_agents || (is_idle && books.fit(demand.shape).now.len() >= self.demands) {
            return Arc::new(free);
        }

        let has_rival_in_role = books.queue().queued_in(demand.role, demand.shape) > 1;
        let rival_in_role = has_rival_in_role.then(|| books.ranking().rank(demand.role));
        let other_rival = rival_of_other_shape
            .filter(|rank| !rank.is_borrowing())
            .into_iter()
            .chain(rival_in_role)
            .min();
        let rival_of_shape = books.queue().roles(demand.shape).nth(1).map(|(rank, _)| rank);
        let Some(ceiling) = other_rival.into_iter().chain(rival_of_shape).min() else {
            return Arc::new(free);
        };

        // A level holds only while the roles of this one shape are the only rivals.
        if is_idle && other_rival.is_none() {
            self.level.get_or_insert_with(|| (demand.shape, Level::of(books, demand.shape)));
        }
        let (role, scale) = (books.role(demand.role), books.scale());
        let share_at_level = match self.level {
            Some((shape, level)) if shape == demand.shape && other_rival.is_none() => {
                (level.rank * role.weighting.as_float() + level.step) * NUDGE
            }
            _ => 0.0,
        };
        let allowed = |kind| {
            let at_level = (share_at_level * scale.total[kind] as f64) as u64;
            let most = scale.allowance(kind, ceiling, role.weighting).max(at_level);
            most.saturating_sub(role.account.held_of(kind))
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

impl Level {
    /// Adds the waiting roles from the lowest rank up, until the next is above the level. It looks at no more
    /// roles than the idle agents have room for.
    fn of(books: &Books, key: ShapeKey) -> Self {
        let (shape, scale) = (books.shape(key), books.scale());
        let idle = books.fit(key).now.iter().filter(|&agent| books.agent(agent).grants.is_empty());
        let idle = scale.fractions(&idle.fold(Amounts::ZERO, |sum, agent| sum + books.room(agent)));
        let (kinds, step) = (scale.counted.and(shape.kinds), scale.share_as_float(&shape.amounts));
        let least =
            |shares: &Vector| kinds.iter().map(|kind| shares[kind]).reduce(f64::min).unwrap_or(0.0);
        let (mut shares, mut weights, mut rank) = (idle, 0.0, f64::INFINITY);
        for (before, (_, role)) in books.queue().roles(key).enumerate() {
            let (held, weight) =
                (books.role(role).account.held(), books.role(role).weighting.as_float());
            if scale.share_as_float(&held) / weight > rank {
                break;
            }
            if (before + 1) as f64 * step >= least(&idle) {
                return Self::default();
            }
            let held = scale.fractions(&held);
            for kind in kinds.iter() {
                shares[kind] += held[kind] - step;
            }
            weights += weight;
            rank = least(&shares) / weights;
        }
        Self { rank, step }
    }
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
