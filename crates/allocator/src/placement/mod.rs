//! Which agent a demand is offered, once the DRF order has said that it is next.
//!
//! Constraints are not tested here: the feasibility index lists only the agents that meet them.

mod balance;
mod delay;
pub(crate) mod gang_fit;
mod images;
mod mix;
mod strategy;
mod usable_room;

use crate::books::{Books, WhatIf};
use crate::primitives::{AgentKey, AgentSet, DemandKey, ShapeKey};
use crate::state::Change;

/// Sets of agents that a demand is not to be offered now.
pub(crate) type Refused<'a> = [&'a AgentSet; 4];

#[derive(Debug, Clone, Default)]
pub(crate) struct Placement {
    strategies: strategy::Strategies,
    delay: delay::Delay,
}

impl Placement {
    #[inline(always)]
    pub(crate) fn observe(&mut self, change: &Change, books: &Books) {
        self.strategies.observe(change, books);
        self.delay.observe(change);
    }

    /// Which agents have which images, and which image each demand wants, come from the allocator's caller.
    pub(crate) fn images_mut(&mut self) -> &mut images::CachedImages {
        self.strategies.images_mut()
    }

    /// To be called at the start of each allocation.
    pub(crate) fn note_time(&mut self, books: &Books) {
        self.delay.note_turnover(books);
    }

    /// The agent for a demand's next task. Preferences that it no longer waits for are still tried first.
    pub(crate) fn choose(
        &mut self,
        books: &Books,
        key: DemandKey,
        refused: &Refused<'_>,
    ) -> Option<AgentKey> {
        let demand = books.demand(key);
        let mut tiers = demand.tiers[..=demand.tier].iter();
        tiers.find_map(|tier| self.strategies.choose(books, key, tier.shape, refused))
    }

    /// Whether a demand lets the others pick first, though `agent` is the best that it could have.
    pub(crate) fn passes_up(&mut self, books: &Books, key: DemandKey, agent: AgentKey) -> bool {
        self.delay.passes_up(books, key, agent)
    }

    /// An agent for each task of a gang, chosen one task at a time by its strategy. `sure` is a choice that
    /// is known to fit. It is returned if the gang's caps lead the strategy into a dead end.
    pub(crate) fn choose_for_gang(
        &mut self,
        books: &mut WhatIf<'_>,
        key: DemandKey,
        shape: ShapeKey,
        sure: Vec<AgentKey>,
        refused: &Refused<'_>,
    ) -> Vec<AgentKey> {
        // The first task of a gang that must stay together decides the domain, so it goes where all fit.
        let constraints = &books.shape(shape).constraints;
        let mut first = Some(sure[0])
            .filter(|&agent| !constraints.binding_domains(agent, books.domains()).is_empty());
        let (mut trial, mut chosen) = (books.trial(key), Vec::new());
        while chosen.len() < sure.len() {
            trial.refit_constraints();
            let next = first.take().or_else(|| self.strategies.choose(&trial, key, shape, refused));
            let Some(agent) = next else { return sure };
            let devices = trial.free_devices(agent, &trial.shape(shape).amounts);
            trial.hold(agent, None, devices);
            trial.refit_agent(agent);
            chosen.push(agent);
        }
        chosen
    }
}
