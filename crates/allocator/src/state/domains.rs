//! What constraints can know of agents. A *domain* is the agents that have one value of one
//! attribute, such as a rack. Each agent is also a domain by itself, under the attribute `agent`.

use std::collections::BTreeMap;

use offerd_model::AttributeName;
use rustc_hash::FxHashMap;

use crate::primitives::AgentKey;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Domain(pub(crate) u32);

#[derive(Debug, Clone, Default)]
pub(crate) struct Domains {
    keys: FxHashMap<(AttributeName, String), Domain>,
    /// By domain: the attribute's value, and the agents that have it.
    all: Vec<(String, Vec<AgentKey>)>,
    of_agents: Vec<Vec<(AttributeName, Domain)>>,
}

impl Domains {
    pub(crate) fn of(&self, agent: AgentKey, attribute: &AttributeName) -> Option<Domain> {
        let own = self.of_agents.get(agent.index())?;
        own.iter().find(|(name, _)| name == attribute).map(|&(_, domain)| domain)
    }

    pub(crate) fn value(&self, agent: AgentKey, attribute: &AttributeName) -> Option<&str> {
        Some(&self.all[self.of(agent, attribute)?.0 as usize].0)
    }

    pub(crate) fn members(&self, domain: Domain) -> &[AgentKey] {
        &self.all[domain.0 as usize].1
    }

    /// Sets an agent's attributes, and returns whether any has changed.
    pub(super) fn describe(
        &mut self,
        agent: AgentKey,
        facts: BTreeMap<AttributeName, String>,
    ) -> bool {
        let domain = |(name, value): (AttributeName, String)| {
            let domain = *self.keys.entry((name.clone(), value.clone())).or_insert_with(|| {
                self.all.push((value, Vec::new()));
                Domain(self.all.len() as u32 - 1)
            });
            (name, domain)
        };
        let new: Vec<_> = facts.into_iter().map(domain).collect();
        self.of_agents.resize(self.of_agents.len().max(agent.index() + 1), Vec::new());
        let own = &mut self.of_agents[agent.index()];
        if *own == new {
            return false;
        }
        for (_, domain) in own.iter() {
            self.all[domain.0 as usize].1.retain(|&other| other != agent);
        }
        for (_, domain) in &new {
            self.all[domain.0 as usize].1.push(agent);
        }
        *own = new;
        true
    }
}
