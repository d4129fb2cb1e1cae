//! Gathering holds: room that is kept for a demand as tasks end.
//!
//! Such a hold is no grant. It counts toward no share, so its demand can still make a claim, and its role is still
//! owed what it lacks. It only keeps other demands from seeing the room as free.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::Time;
use offerd_resources::UNIT;

use super::{Change, State};
use crate::primitives::{AgentKey, Amounts, DemandKey, GPUS};

/// The hold of one task, or of one whole gang.
#[derive(Debug, Clone)]
pub(crate) struct Gathering {
    /// The number of tasks on each agent.
    pub(crate) tasks: BTreeMap<AgentKey, u64>,
    pub(crate) since: Time,
    /// How long the tasks that start in it are safe.
    pub(crate) min_run: Duration,
    /// Whether timeouts said, when it began, by when it would fill.
    pub(crate) is_promised: bool,
}

impl Gathering {
    /// `agents` has an entry for each task.
    pub(crate) fn on(
        agents: &[AgentKey],
        since: Time,
        min_run: Duration,
        is_promised: bool,
    ) -> Self {
        let mut tasks = BTreeMap::new();
        for &agent in agents {
            *tasks.entry(agent).or_default() += 1;
        }
        Self { tasks, since, min_run, is_promised }
    }
}

/// One agent's part in a gathering hold. An agent has one at a time.
#[derive(Debug, Clone)]
pub(crate) struct Kept {
    pub(crate) demand: DemandKey,
    pub(crate) amounts: Amounts,
}

impl State {
    pub(crate) fn gathering_of(&self, key: DemandKey) -> Option<&Gathering> {
        self.gatherings.get(&key)
    }

    pub(crate) fn gatherings(&self) -> impl Iterator<Item = (DemandKey, &Gathering)> {
        self.gatherings.iter().map(|(&key, gathering)| (key, gathering))
    }

    /// It takes the place of any other gathering hold on its agents.
    pub(crate) fn begin_gathering(&mut self, key: DemandKey, gathering: Gathering) {
        for (&key_of_agent, &count) in &gathering.tasks {
            if let Some(other) = self.agents[key_of_agent].gathers_for() {
                self.end_gathering(other);
            }
            let mut amounts = self.shape_of(key).amounts.times(count);
            let agent = &mut self.agents[key_of_agent];
            // Where devices are shared, the sum could come free with no one device large enough.
            if amounts[GPUS] > 0
                && agent.gpus.devices().iter().any(|device| device.held() % UNIT > 0)
            {
                amounts[GPUS] = agent.capacity[GPUS];
            }
            agent.kept = Some(Box::new(Kept { demand: key, amounts }));
            self.record(Change::KeptChanged(key_of_agent));
        }
        self.gatherings.insert(key, gathering);
    }

    /// It does nothing if the demand has no gathering hold.
    pub(crate) fn end_gathering(&mut self, key: DemandKey) {
        let Some(gathering) = self.gatherings.remove(&key) else { return };
        for agent in gathering.tasks.into_keys() {
            self.agents[agent].kept = None;
            self.record(Change::KeptChanged(agent));
        }
        self.record(Change::GatheringEnded(key));
    }
}
