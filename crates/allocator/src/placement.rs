//! Which agent a demand is offered, once DRF has said that it is next.
//!
//! No strategy looks at more than a fixed number of agents. `spread` and `pack` keep theirs in
//! order, in `buckets.rs`. What `balance` makes of an agent depends on every shape in demand, so it
//! cannot be kept in order, and the next few agents that have room are compared.

use std::cmp::Reverse;

use offerd_model::Strategy;

use crate::agent_set::AgentSet;
use crate::agents::Agent;
use crate::amounts::{GPUS, LENT_CPUS};
use crate::buckets::Filing;
use crate::domains::Domains;
use crate::labels::Labels;
use crate::round::Pass;
use crate::shapes::Shape;
use crate::{AgentKey, Allocator, Baseline, DemandKey, ShapeKey};

/// How many agents with room are compared.
pub(crate) const CHOICES: usize = 16;

/// The same for a shape with gpus, which are dearer, and come in more sizes of gap.
const GPU_CHOICES: usize = 128;

/// Where an agent belongs in the buckets of a shape. The lowest priority is the best.
pub(crate) fn filing(
    shape: &Shape,
    key: AgentKey,
    agent: &Agent,
    domains: &Domains,
    labels: &Labels,
) -> Option<Filing> {
    let own = &labels[shape.terms.own?];
    let by_priority = |priority: u64| {
        let priority = priority.try_into().unwrap_or(u32::MAX);
        Some(Filing { bucket: priority, priority })
    };
    match &shape.terms.strategy {
        Strategy::SpreadOver(attribute) => {
            let domain = domains.of(key, attribute)?;
            Some(Filing { bucket: domain.0, priority: own.within(attribute, domain).all as u32 })
        }
        Strategy::Pack if own.on(key).all == 0 => by_priority(shape.slots_on(agent)),
        _ if shape.terms.strategy == Strategy::Pack => by_priority(0),
        _ => by_priority(own.on(key).all as u64),
    }
}

impl Allocator {
    /// The agents that a demand is not offered in this pass.
    pub(crate) fn refused(&self, key: DemandKey, pass: Pass) -> [&AgentSet; 3] {
        let demand = &self.demands[key];
        let framework = &self.frameworks[demand.framework];
        let paused = framework.paused.agents();
        [
            demand.filters.agents(),
            paused,
            if pass == Pass::OthersFirst { &framework.passed } else { paused },
        ]
    }

    /// Whether one given agent has room for a demand, and may be offered to it in this pass.
    pub(crate) fn would_take(&self, key: DemandKey, agent: AgentKey, pass: Pass) -> bool {
        self.shapes[self.demands[key].shape].fits.contains(agent)
            && !self.refused(key, pass).iter().any(|set| set.contains(agent))
    }

    /// Preferences that are no longer waited for are still tried first.
    pub(crate) fn choose_agent(&mut self, key: DemandKey, pass: Pass) -> Option<AgentKey> {
        (0..=self.demands[key].rung)
            .find_map(|rung| self.choose_for(key, self.demands[key].ladder[rung].shape, pass))
    }

    pub(crate) fn choose_for(
        &mut self,
        key: DemandKey,
        shape_key: ShapeKey,
        pass: Pass,
    ) -> Option<AgentKey> {
        let (demand, shape, refused) =
            (&self.demands[key], &self.shapes[shape_key], self.refused(key, pass));
        let few = |bucket: &[AgentKey]| -> Vec<AgentKey> {
            let (before, after) = bucket.split_at(shape.cursor % bucket.len());
            let open = after
                .iter()
                .chain(before)
                .copied()
                .filter(|&agent| !refused.iter().any(|set| set.contains(agent)));
            open.take(CHOICES).collect()
        };
        let chosen = match (self.baseline, &shape.terms.strategy, shape.terms.own) {
            (Baseline::FirstFit, ..) => shape.fits.cycle(0, &refused).next(),
            (Baseline::BestFit, ..) => self.best_fit(shape.fits.cycle(0, &refused)),
            // An agent that it is on, else the smallest that holds all that it wants, else the largest.
            (_, Strategy::Pack, _) => {
                let enough = (
                    demand
                        .unmet()
                        .and_then(|tasks| tasks.try_into().ok())
                        .unwrap_or(u32::MAX)
                        .max(1),
                    0,
                );
                let mut buckets = shape
                    .buckets
                    .range(..(1, 0))
                    .chain(shape.buckets.range(enough..))
                    .chain(shape.buckets.range((1, 0)..enough).rev());
                buckets.find_map(|bucket| {
                    few(bucket).into_iter().min_by_key(|&agent| Reverse(self.rooms.load(agent)))
                })
            }
            (_, _, Some(own)) => shape.buckets.range(..).find_map(|bucket| {
                few(bucket)
                    .into_iter()
                    .min_by_key(|&agent| (self.labels[own].on(agent).all, self.rooms.load(agent)))
            }),
            // It stays on one agent until that is used up, for a few large offers and not many small.
            _ if demand.wanted.is_none() && !shape.goes_by_slot() => {
                let chosen = shape.fits.cycle(shape.cursor, &refused).next()?;
                self.shapes[shape_key].cursor = chosen.index();
                return Some(chosen);
            }
            _ => {
                let choices = if shape.amounts[GPUS] > 0 { GPU_CHOICES } else { CHOICES };
                let mut candidates = Vec::with_capacity(choices);
                shape.fits.fill(&mut candidates, choices, self.balance_cursor, &refused);
                self.balance_cursor = candidates.last()?.index() + 1;
                if self.shapes[shape_key].borrows() {
                    // Where it is least likely to be evicted.
                    return candidates
                        .into_iter()
                        .min_by_key(|&agent| Reverse(self.agents[agent].room[LENT_CPUS]));
                }
                return self.least_stranding(shape_key, &candidates);
            }
        }?;
        let shape = &mut self.shapes[shape_key];
        shape.cursor = shape.cursor.wrapping_add(1);
        Some(chosen)
    }
}
