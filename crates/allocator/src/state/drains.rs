//! Planned drains: agents that take only the tasks which will end before a date.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::Time;

use super::{Change, State};
use crate::primitives::{AgentKey, AgentSet, DemandKey};

/// How long a task is taken to run when it has no timeout, and nothing like it has ended yet.
const FIRST_GUESS: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Default)]
pub(super) struct Drains {
    /// For each date, the agents that are drained then or earlier. Many agents share few dates.
    by: BTreeMap<Time, AgentSet>,
    none: AgentSet,
}

impl Drains {
    fn add(&mut self, agent: AgentKey, at: Time) {
        if !self.by.contains_key(&at) {
            self.by.insert(at, self.before(at).clone());
        }
        for (_, agents) in self.by.range_mut(at..) {
            agents.set(agent, true);
        }
    }

    fn remove(&mut self, agent: AgentKey) {
        let mut earlier = 0;
        self.by.retain(|_, agents| {
            agents.set(agent, false);
            agents.len() > std::mem::replace(&mut earlier, agents.len())
        });
    }

    fn before(&self, time: Time) -> &AgentSet {
        self.by.range(..time).next_back().map_or(&self.none, |(_, agents)| agents)
    }
}

impl State {
    pub(crate) fn any_drain_planned(&self) -> bool {
        !self.drains.by.is_empty()
    }

    /// The agents that are drained before a demand's next task would end. A paused task can go nowhere else, so
    /// none is closed to it.
    #[inline]
    pub(crate) fn closed_to(&self, key: DemandKey) -> &AgentSet {
        if !self.any_drain_planned() || self.demands[key].resumes.is_some() {
            return &self.drains.none;
        }
        let length = self.run_time_of(key).map_or(FIRST_GUESS, |estimate| estimate.length);
        self.drains.before(self.now + length)
    }

    pub(crate) fn plan_drain(&mut self, agent: AgentKey, at: Option<Time>) {
        if std::mem::replace(&mut self.agents[agent].drains_at, at) != at {
            self.drains.remove(agent);
            if let Some(at) = at {
                self.drains.add(agent, at);
            }
            self.record(Change::DrainPlanned);
        }
    }
}
