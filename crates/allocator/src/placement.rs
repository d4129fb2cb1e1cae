//! Which agent a demand is offered, once DRF has said that it is next.

use crate::amounts::Amounts;
use crate::round::Pass;
use crate::{AgentKey, Allocator, DemandKey};

/// How many agents with room are compared. A few choices even out load nearly as well as all.
const CHOICES: usize = 8;

/// The share of an agent's fullest kind that is taken, in 1/65536ths.
pub(crate) fn load(capacity: &Amounts, free: &Amounts) -> u32 {
    let taken =
        |kind: usize| (u128::from(capacity[kind] - free[kind]) << 16) / u128::from(capacity[kind]);
    capacity.kinds().iter().map(taken).max().unwrap_or(0) as u32
}

impl Allocator {
    /// Whether one given agent has room for a demand, and may be offered to it in this pass.
    pub(crate) fn would_take(&self, key: DemandKey, agent: AgentKey, pass: Pass) -> bool {
        let demand = &self.demands[key];
        self.shapes[demand.shape].fits.contains(agent)
            && !self.refuses(key, agent)
            && (pass == Pass::Leftovers
                || !self.frameworks[demand.framework].passed.contains(agent))
    }

    /// The emptiest of the next few agents with room. An open-ended demand stays on one agent until
    /// that is used up, so that it gets a few large offers rather than many small ones.
    pub(crate) fn choose_agent(&mut self, key: DemandKey, pass: Pass) -> Option<AgentKey> {
        let demand = &self.demands[key];
        let framework = &self.frameworks[demand.framework];
        let refused = [demand.filters.agents(), framework.paused.agents(), &framework.passed];
        let refused = if pass == Pass::OthersFirst { &refused[..] } else { &refused[..2] };

        let shape = &mut self.shapes[demand.shape];
        let (choices, step) = if demand.wanted.is_some() { (CHOICES, 1) } else { (1, 0) };
        let candidates = shape.fits.cycle(shape.cursor, refused).take(choices);
        let chosen = candidates.min_by_key(|&agent| self.agents[agent].load)?;
        shape.cursor = chosen.index() + step;
        Some(chosen)
    }
}
