//! What a claimant is short of on one agent, and how much of that a victim frees.

use offerd_resources::UNIT;

use crate::amounts::{Amounts, GPUS};
use crate::claimant::Claimant;
use crate::gpus::{self, Portion};
use crate::{AgentKey, Allocator, GrantKey, RoleKey};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Scope {
    Agent(AgentKey),
    Device(AgentKey, usize),
    Limit(RoleKey),
}

#[derive(Debug)]
pub(crate) struct Need {
    pub(crate) scope: Scope,
    pub(crate) short: Amounts,
    pub(crate) freed: Amounts,
}

impl Need {
    pub(crate) fn lacking(&self) -> impl Iterator<Item = usize> + use<> {
        self.short.saturating_sub(&self.freed).kinds().iter()
    }
}

fn of_gpus(amount: u64) -> Amounts {
    let mut amounts = Amounts::ZERO;
    amounts[GPUS] = amount;
    amounts
}

impl Allocator {
    /// `devices` are those that the task is to have, if any others will not do.
    pub(crate) fn needs(
        &self,
        claimant: &Claimant<'_>,
        key: AgentKey,
        guaranteed: bool,
        devices: &[Portion],
    ) -> Vec<Need> {
        let agent = &self.agents[key];
        // A guarantee can take a gathering hold whole. Any other claim must leave what has gathered.
        let held = if guaranteed { agent.books.held() } else { self.held_on(key) };
        let limits = claimant.over_limits.iter().map(|&(role, short)| (Scope::Limit(role), short));
        let devices = devices.iter().map(|on| {
            let short = (agent.gpus.devices()[on.device].held() + on.amount).saturating_sub(UNIT);
            (Scope::Device(key, on.device), of_gpus(short))
        });
        let all = limits
            .chain([(Scope::Agent(key), claimant.shape.short_of(&held, &agent.capacity))])
            .chain(devices);
        all.map(|(scope, short)| Need { scope, short, freed: Amounts::ZERO }).collect()
    }

    /// What taking a grant frees, with the rest of its gang.
    pub(crate) fn relief(&self, victim: GrantKey, scope: Scope) -> Amounts {
        self.unit(victim).map(|key| &self.grants[key]).fold(Amounts::ZERO, |sum, grant| match scope
        {
            Scope::Agent(agent) if grant.agent == agent => sum + &grant.amounts,
            Scope::Device(agent, device) if grant.agent == agent => {
                sum + &of_gpus(gpus::amount_on(&grant.gpus, device))
            }
            Scope::Limit(role) if self.is_within(self.members[grant.member].role, role) => {
                sum + &grant.amounts
            }
            _ => sum,
        })
    }

    /// The room on each device of an agent, once `victims` and the leaving tasks are gone.
    pub(crate) fn devices_without(
        &self,
        agent: AgentKey,
        victims: &[GrantKey],
    ) -> impl Iterator<Item = u64> {
        self.agents[agent].gpus.devices().iter().enumerate().map(move |(index, device)| {
            let freed: u64 = victims
                .iter()
                .map(|&victim| self.relief(victim, Scope::Device(agent, index))[GPUS])
                .sum();
            (UNIT + freed).saturating_sub(device.held())
        })
    }
}
