//! What a claimant is short of on one agent, and how much of that a victim frees.

use offerd_resources::UNIT;

use super::Claimant;
use super::cost::{Victim, Way};
use crate::books::Books;
use crate::primitives::gpus::{self, Portion};
use crate::primitives::{AgentKey, Amounts, CPUS, GPUS, GrantKey, KindSet, RoleKey};

/// Where room is short.
#[derive(Debug, Clone, Copy)]
pub(super) enum Scope {
    Agent(AgentKey),
    Device(AgentKey, usize),
    Limit(RoleKey),
}

impl Scope {
    /// What taking a grant frees here, together with the rest of its gang.
    fn relief(self, books: &Books, victim: GrantKey, way: Way) -> Amounts {
        let mut relief = Amounts::ZERO;
        for grant in books.with_gang(victim).map(|key| books.grant(key)) {
            match self {
                Self::Agent(agent) if grant.agent == agent => relief += &grant.amounts,
                Self::Device(agent, device) if grant.agent == agent => {
                    relief[GPUS] += gpus::amount_on(&grant.gpus, device);
                }
                Self::Limit(role) if books.roles().is_within(books.role_of(grant), role) => {
                    relief += &grant.amounts;
                }
                Self::Agent(_) | Self::Device(..) | Self::Limit(_) => {}
            }
        }
        match way {
            Way::Revoke => relief,
            Way::Pause => Amounts::from_fn(|kind| if kind == CPUS { relief[CPUS] } else { 0 }),
        }
    }
}

/// All that must be freed for one task, and how much of it the victims so far have.
#[derive(Debug)]
pub(super) struct Needs(Vec<Need>);

#[derive(Debug)]
struct Need {
    scope: Scope,
    short: Amounts,
    freed: Amounts,
}

impl Need {
    fn lacking(&self) -> KindSet {
        self.short.saturating_sub(&self.freed).kinds()
    }

    /// The lacking kinds of which taking a grant frees any.
    fn helped(&self, books: &Books, victim: GrantKey, way: Way) -> KindSet {
        self.scope.relief(books, victim, way).kinds().and(self.lacking())
    }
}

impl Needs {
    /// `devices` are those that the task is to have, if no others will do.
    pub(super) fn on(
        claimant: &Claimant<'_>,
        key: AgentKey,
        is_guaranteed: bool,
        devices: &[Portion],
    ) -> Self {
        let agent = claimant.books.agent(key);
        let mut held = agent.account.held();
        // Only a guarantee can have the room that has gathered for another demand.
        if let Some(kept) =
            agent.kept.as_ref().filter(|kept| !is_guaranteed && !claimant.may_use(kept))
        {
            held += &agent.capacity.saturating_sub(&held).least(&kept.amounts);
        }
        let limits = claimant.over_limits.iter().map(|&(role, short)| (Scope::Limit(role), short));
        let on_agent = (Scope::Agent(key), claimant.shape.short_of(&held, &agent.capacity));
        let devices = devices.iter().map(|on| {
            let mut short = Amounts::ZERO;
            short[GPUS] = (agent.gpus.devices()[on.device].held() + on.amount).saturating_sub(UNIT);
            (Scope::Device(key, on.device), short)
        });
        let all = limits.chain([on_agent]).chain(devices);
        Self(all.map(|(scope, short)| Need { scope, short, freed: Amounts::ZERO }).collect())
    }

    /// A kind that is still lacking, and where. `None` if the task fits.
    pub(super) fn first_lack(&self) -> Option<(Scope, usize)> {
        self.0.iter().find_map(|need| Some((need.scope, need.lacking().first()?)))
    }

    /// Whether taking a grant would free anything that is lacking.
    pub(super) fn are_helped_by(&self, books: &Books, victim: GrantKey, way: Way) -> bool {
        self.0.iter().any(|need| !need.helped(books, victim, way).is_empty())
    }

    /// Whether a grant has anything that is lacking, apart from cpus.
    pub(super) fn want_more_than_cpus_of(&self, books: &Books, victim: GrantKey) -> bool {
        self.0
            .iter()
            .any(|need| need.helped(books, victim, Way::Revoke).iter().any(|kind| kind != CPUS))
    }

    pub(super) fn add_victim(&mut self, books: &Books, victim: Victim) {
        for need in &mut self.0 {
            need.freed += &need.scope.relief(books, victim.grant, victim.way);
        }
    }

    /// Takes a victim out again if the task fits without it, and returns whether it did.
    pub(super) fn spare(&mut self, books: &Books, victim: Victim) -> bool {
        let without =
            |need: &Need| need.freed - &need.scope.relief(books, victim.grant, victim.way);
        let can_spare = self.0.iter().all(|need| without(need).contains(&need.short));
        if can_spare {
            for need in &mut self.0 {
                need.freed = without(need);
            }
        }
        can_spare
    }
}

/// The room on each device of an agent, once the `revoked` grants and the stopping tasks are gone.
pub(super) fn devices_without(
    books: &Books,
    agent: AgentKey,
    revoked: &[GrantKey],
) -> impl Iterator<Item = u64> {
    books.agent(agent).gpus.devices().iter().enumerate().map(move |(index, device)| {
        let relief = |&victim: &GrantKey| {
            Scope::Device(agent, index).relief(books, victim, Way::Revoke)[GPUS]
        };
        (UNIT + revoked.iter().map(relief).sum::<u64>()).saturating_sub(device.held())
    })
}
