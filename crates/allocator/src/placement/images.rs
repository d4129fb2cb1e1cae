//! Which agents have which images, so that a task goes where it need not wait for a pull.
//!
//! This only breaks ties: no demand waits for an agent that has its image. So it is no constraint, and an agent's
//! images can change while it has offers.

use rustc_hash::FxHashMap;
use slotmap::SparseSecondaryMap;

use crate::primitives::{AgentKey, AgentSet, DemandKey};
use crate::state::Change;

#[derive(Debug, Clone, Default)]
pub(crate) struct CachedImages {
    /// By the number that stands for an image. No set is empty.
    holders: FxHashMap<u64, AgentSet>,
    of_agents: FxHashMap<AgentKey, Vec<u64>>,
    of_demands: SparseSecondaryMap<DemandKey, u64>,
}

impl CachedImages {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change) {
        if let Change::DemandRemoved(demand) = *change {
            self.of_demands.remove(demand);
        }
    }

    pub(crate) fn set_of_agent(&mut self, agent: AgentKey, images: Vec<u64>) {
        for image in self.of_agents.remove(&agent).unwrap_or_default() {
            if let Some(holders) = self.holders.get_mut(&image)
                && holders.set(agent, false)
                && holders.is_empty()
            {
                self.holders.remove(&image);
            }
        }
        for &image in &images {
            self.holders.entry(image).or_default().set(agent, true);
        }
        if !images.is_empty() {
            self.of_agents.insert(agent, images);
        }
    }

    pub(crate) fn set_of_demand(&mut self, demand: DemandKey, image: Option<u64>) {
        match image {
            Some(image) => self.of_demands.insert(demand, image),
            None => self.of_demands.remove(demand),
        };
    }

    /// Those of `fits` that have the demand's image, if any agent has it.
    pub(super) fn holders_among(&self, fits: &AgentSet, demand: DemandKey) -> Option<AgentSet> {
        if self.of_demands.is_empty() {
            return None;
        }
        Some(self.holders.get(self.of_demands.get(demand)?)?.intersection(fits))
    }
}
