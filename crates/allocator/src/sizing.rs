//! How much one turn gives a demand: one shape if it is counted, and otherwise as much as is fair.

use std::sync::Arc;

use offerd_resources::UNIT;

use crate::amounts::{Amounts, GPUS, PLACES};
use crate::rank::Rank;
use crate::shapes::Shape;
use crate::{AgentKey, Allocator, DemandKey, GuaranteeKey, ShapeKey};

/// Holdings that reach a level exactly must not be rounded out.
const NUDGE: f64 = 1.0 + 1e-11;

/// Who else wants the free room of one pass.
#[derive(Debug, Default)]
pub(crate) struct Contention {
    pub(crate) demands: usize,
    level: Option<(ShapeKey, Level)>,
}

/// A share for each unit of weight, up to which the idle agents can serve every role that waits for
/// one shape. Serving them a task at a time would give each as much, but in crumbs of many agents.
#[derive(Debug, Clone, Copy, Default)]
struct Level {
    rank: f64,
    /// The share of one task. A role that is at the level is still served.
    step: f64,
}

impl Allocator {
    /// An open-ended demand gets all that is free if nobody else could use it, or if the agent is idle
    /// and there are agents enough for everyone. Otherwise it gets as much as brings it level with the
    /// next in line, or to the [`Level`].
    ///
    /// The room on a partly used agent is never handed over whole while others wait: it is often
    /// one cpu and most of the memory, and would swing the shares for as long as it was on offer.
    pub(crate) fn size_offer(
        &self,
        key: DemandKey,
        agent: AgentKey,
        rival_of_other_shape: Option<Rank>,
        contention: &mut Contention,
    ) -> Arc<Amounts> {
        let demand = &self.demands[key];
        let (shape, agent, role) =
            (&self.shapes[demand.shape], &self.agents[agent], &self.roles[demand.role]);
        let whole_agents = self.baseline.offers_whole_agents();
        if (demand.wanted.is_some() && !whole_agents) || shape.goes_by_slot() {
            return shape.amounts.clone();
        }
        let mut free = agent.free().unlent();
        self.limits_over(demand.role)
            .take(1)
            .for_each(|_| free = free.least(&self.headroom(demand.role)));
        free[GPUS] = free[GPUS].min(agent.gpus.free().filter(|&free| free == UNIT).sum());
        self.kinds.round_to_grains(&mut free);

        let is_idle = agent.grants.is_empty();
        if whole_agents || (is_idle && shape.fits.len() >= contention.demands) {
            return Arc::new(free);
        }
        let rival_in_role = (role.queues.of(demand.shape).len() > 1).then_some(role.rank);
        let rival_of_shape = shape.roles.iter().nth(1).map(|(position, _)| position.rank);
        let other_rival = rival_of_other_shape
            .filter(|rank| !rank.is_borrowing())
            .into_iter()
            .chain(rival_in_role)
            .min();
        let Some(ceiling) = other_rival.into_iter().chain(rival_of_shape).min() else {
            return Arc::new(free);
        };

        if is_idle && other_rival.is_none() {
            contention.level.get_or_insert_with(|| (demand.shape, self.level(shape)));
        }
        let level =
            contention.level.filter(|&(shape, _)| shape == demand.shape && other_rival.is_none());
        let sure_share = level.map_or(0.0, |(_, level)| {
            (level.rank * role.weighting.as_float() + level.step) * NUDGE
        });
        let allowed = |kind| {
            let sure = (sure_share * self.scale.total[kind] as f64) as u64;
            self.scale
                .allowance(kind, ceiling, role.weighting)
                .max(sure)
                .saturating_sub(role.books.held_of(kind))
        };
        Arc::new(self.cut(shape, &free, allowed))
    }

    /// The same fraction of every kind, so that what is left is of use to the next in line.
    fn cut(&self, shape: &Shape, free: &Amounts, allowed: impl Fn(usize) -> u64) -> Amounts {
        let fractions = self
            .scale
            .counted
            .and(free.kinds())
            .iter()
            .map(|kind| (allowed(kind).into(), free[kind].into()));
        let (part, whole) =
            fractions.fold(
                (1, 1),
                |least, next: (u128, u128)| {
                    if next.0 * least.1 < least.0 * next.1 { next } else { least }
                },
            );
        let mut cut = Amounts::ZERO;
        for kind in free.kinds().iter() {
            let amount = (u128::from(free[kind]) * part / whole) as u64;
            let step = shape.amounts[kind].max(self.kinds.grain(kind));
            cut[kind] = (amount - amount % step).max(shape.amounts[kind]);
        }
        cut
    }

    /// It looks at no more roles than the idle agents have room for.
    fn level(&self, shape: &Shape) -> Level {
        let idle = shape
            .fits
            .iter()
            .map(|agent| &self.agents[agent])
            .filter(|agent| agent.grants.is_empty());
        let idle = self.fractions(&idle.fold(Amounts::ZERO, |sum, agent| sum + &agent.room));
        let (kinds, step) =
            (self.scale.counted.and(shape.kinds), self.scale.share_as_float(&shape.amounts));
        let least = |shares: &[f64; PLACES]| {
            kinds.iter().map(|kind| shares[kind]).reduce(f64::min).unwrap_or(0.0)
        };
        let (mut shares, mut weights, mut rank) = (idle, 0.0, f64::INFINITY);
        for (before, &(_, role)) in shape.roles.iter().enumerate() {
            let (held, weight) =
                (self.roles[role].books.held(), self.roles[role].weighting.as_float());
            if self.scale.share_as_float(&held) / weight > rank {
                break;
            }
            if (before + 1) as f64 * step >= least(&idle) {
                return Level::default();
            }
            let held = self.fractions(&held);
            kinds.iter().for_each(|kind| shares[kind] += held[kind] - step);
            weights += weight;
            rank = least(&shares) / weights;
        }
        Level { rank, step }
    }

    /// An open-ended demand that has a guarantee to itself gets all of that which an idle agent holds,
    /// if there are agents enough for everyone.
    pub(crate) fn size_guaranteed_offer(
        &self,
        key: DemandKey,
        agent: AgentKey,
        guarantee: GuaranteeKey,
    ) -> Arc<Amounts> {
        let (demand, agent, guarantee) =
            (&self.demands[key], &self.agents[agent], &self.guarantees[guarantee]);
        let (shape, owner) = (&self.shapes[demand.shape], &self.roles[guarantee.role]);
        let is_alone = owner.children.is_empty()
            && owner.members.len() == 1
            && self.members[demand.member].demands.len() == 1;
        let is_plenty = agent.grants.is_empty() && shape.fits.len() > shape.entitled.len();
        if demand.wanted.is_some() || shape.goes_by_slot() || !is_alone || !is_plenty {
            return shape.amounts.clone();
        }
        let most = shape.count_in(&guarantee.unused().least(&self.headroom(demand.role)));
        Arc::new(shape.amounts.times(shape.slots_on(agent).min(most)))
    }
}
