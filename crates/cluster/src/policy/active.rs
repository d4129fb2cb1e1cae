//! The policy that is in effect.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_allocator::{AgentKey, Allocator};
use offerd_model::outcome::RoleDiff;
use offerd_model::{AgentName, RoleName, RolePolicy, Settings};
use offerd_resources::Resources;

use super::change::apply_diffs;
use super::{AgentCapacities, Drain, Planner, Policy};
use crate::timers::{Timer, Timers};

type Reservations = BTreeMap<AgentName, BTreeMap<RoleName, Resources>>;

/// Holds the policy, and keeps the allocator's roles and settings equal to it.
#[derive(Debug, Clone)]
pub(crate) struct ActivePolicy {
    policy: Policy,
    /// The roles' reservations, indexed by agent.
    reservations: Reservations,
}

impl ActivePolicy {
    pub(crate) fn new(policy: Policy, allocator: &mut Allocator) -> Self {
        allocator.configure(policy.settings.clone());
        for (name, role) in &policy.roles {
            allocator.set_role(name, Some(role.clone()));
        }
        Self { reservations: index_reservations(&policy), policy }
    }

    pub(crate) fn get(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.policy.settings
    }

    pub(crate) fn drain_of(&self, agent: &AgentName) -> Option<&Drain> {
        self.policy.drains.get(agent)
    }

    pub(crate) fn reservations_on(&self, agent: &AgentName) -> BTreeMap<RoleName, Resources> {
        self.reservations.get(agent).cloned().unwrap_or_default()
    }

    /// The longest that a task of this role may take to stop. A role inherits it from its nearest ancestor.
    pub(crate) fn max_grace(&self, role: &RoleName) -> Duration {
        let stated = role.lineage().find_map(|role| self.policy.roles.get(&role)?.max_grace);
        stated.unwrap_or(RolePolicy::DEFAULT_MAX_GRACE)
    }

    pub(crate) fn planner<'a>(
        &'a self,
        allocator: &'a Allocator,
        agents: &'a dyn AgentCapacities,
    ) -> Planner<'a> {
        Planner::new(&self.policy, allocator, agents)
    }

    pub(crate) fn set_roles(&mut self, diffs: Vec<RoleDiff>, allocator: &mut Allocator) {
        for diff in &diffs {
            allocator.set_role(&diff.name, diff.after.clone());
        }
        apply_diffs(&mut self.policy.roles, diffs);
        self.reservations = index_reservations(&self.policy);
    }

    pub(crate) fn set_settings(&mut self, settings: Settings, allocator: &mut Allocator) {
        allocator.configure(settings.clone());
        self.policy.settings = settings;
    }

    /// Replaces an agent's drain, and cancels the timers of the old one.
    pub(crate) fn set_drain(
        &mut self,
        name: AgentName,
        key: AgentKey,
        drain: Option<Drain>,
        timers: &mut Timers,
    ) {
        let old = match drain {
            Some(drain) => self.policy.drains.insert(name, drain),
            None => self.policy.drains.remove(&name),
        };
        for date in old.iter().flat_map(Drain::dates) {
            timers.cancel(date, Timer::Drain(key));
        }
    }
}

fn index_reservations(policy: &Policy) -> Reservations {
    let mut by_agent = Reservations::new();
    for (role, policy) in &policy.roles {
        for (agent, kept) in &policy.reservations {
            by_agent.entry(agent.clone()).or_default().insert(role.clone(), kept.clone());
        }
    }
    by_agent
}
