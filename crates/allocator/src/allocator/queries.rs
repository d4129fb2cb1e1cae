//! What the caller can ask the allocator.

use std::collections::{BTreeMap, BTreeSet};

use offerd_model::explanation::RoleExplanation;
use offerd_model::{Class, RoleName, Time};
use offerd_resources::{Kind, Resources};

use super::{Allocator, Policies};
use crate::books::Books;
use crate::explain::{self, Diagnosis, Holdings, RoleSummary, roles};
use crate::fairness::FairShareInputs;
use crate::primitives::{AgentKey, DemandKey, FrameworkKey, GrantKey};

/// The cluster and its agents.
impl Allocator {
    pub(crate) fn books(&self) -> &Books {
        &self.books
    }

    /// The capacity of all agents.
    pub fn capacity(&self) -> Resources {
        self.books.kinds().resources(&self.books.scale().total)
    }

    /// What all agents lend.
    pub fn lendable(&self) -> Resources {
        self.books.kinds().resources(self.books.agents().lendable())
    }

    /// Whether a kind is built in, or some agent has reported it.
    pub fn knows(&self, kind: &Kind) -> bool {
        self.books.kinds().contains(kind)
    }

    /// The holdings of the whole cluster.
    pub fn holdings(&self) -> Holdings {
        Holdings::sum(&self.books, [self.books.account()])
    }

    /// The holdings on one agent.
    pub fn agent_holdings(&self, key: AgentKey) -> Holdings {
        Holdings::sum(&self.books, [&self.books.agent(key).account])
    }

    /// Returns a function that gives, for any agent, the free room that no waiting demand could use.
    pub fn stranded(&self) -> impl Fn(AgentKey) -> Resources {
        explain::stranded(&self.books)
    }

    /// Checks the allocator against itself, right after [`Allocator::allocate`]. It reads everything.
    pub fn audit(&self) -> Result<(), String> {
        explain::audit(&self.books, &self.policies.offers)
    }
}

/// Roles.
impl Allocator {
    /// The names of the roles in order, from the one after `after`.
    pub fn role_names(&self, after: Option<&RoleName>) -> impl Iterator<Item = &RoleName> {
        self.books.roles().named(after).map(|(name, _)| name)
    }

    /// The names of a role and of all roles beneath it.
    pub fn subtree_names(&self, name: &RoleName) -> impl Iterator<Item = &RoleName> {
        roles::subtree_names(&self.books, name)
    }

    /// A role's figures, if it exists.
    pub fn role(&self, name: &RoleName) -> Option<RoleSummary> {
        roles::summary(&self.books, name)
    }

    /// What a role's own frameworks have, and the number of their tasks.
    pub fn own_holdings(&self, name: &RoleName) -> (Holdings, u64) {
        roles::own_holdings(&self.books, name)
    }

    /// For each role that has frameworks: the dominant share of their tasks.
    pub fn allocated_shares(&self) -> BTreeMap<RoleName, f64> {
        roles::allocated_shares(&self.books)
    }

    /// What fair shares are computed from, as it stands now.
    pub fn fair_share_inputs(&self) -> FairShareInputs {
        let (Policies { fairness, offers, .. }, books) = (&self.policies, &self.books);
        fairness.inputs(books, &|demand| offers.content_until(books, demand))
    }

    /// Where a role's own frameworks stand. `fair_share` is from [`FairShares`](crate::FairShares).
    pub fn explain_role(&self, name: &RoleName, fair_share: f64) -> Option<RoleExplanation> {
        roles::explain(&self.books, name, fair_share)
    }

    /// The waiting demands of a role and of the roles beneath it, the first in line ahead.
    pub fn waiting_in(&self, name: &RoleName) -> Vec<DemandKey> {
        let role = self.books.roles().by_name(name).into_iter();
        let mut waiting: Vec<_> =
            role.flat_map(|role| roles::waiting_in(&self.books, role)).collect();
        waiting.retain(|&key| self.books.demand(key).resumes.is_none());
        waiting.sort_by_cached_key(|&key| self.books.position(key));
        waiting
    }
}

/// Frameworks and demands.
impl Allocator {
    /// The holdings of one framework.
    pub fn framework_holdings(&self, key: FrameworkKey) -> Holdings {
        Holdings::sum(&self.books, self.books.members().accounts_of(key))
    }

    /// The names of the roles in which a framework has a demand or a task.
    pub fn framework_roles(&self, key: FrameworkKey) -> BTreeSet<&RoleName> {
        self.books.members().roles_of(key).map(|role| &self.books.role(role).name).collect()
    }

    /// The number of a framework's tasks that are paused.
    pub fn paused_tasks(&self, key: FrameworkKey) -> u64 {
        let demands = self.books.demands_of(key).map(|demand| self.books.demand(demand));
        demands.filter(|demand| demand.resumes.is_some()).map(|demand| demand.size()).sum()
    }

    /// The launches that a demand wants and has no offer for. `None` if it is open-ended.
    pub fn unmet(&self, key: DemandKey) -> Option<u64> {
        self.books.demands().unmet(key)
    }

    /// Whether a demand has an offer open, or room held for it.
    pub fn has_promises(&self, key: DemandKey) -> bool {
        self.books.demands().variants(key).any(|variant| self.books.demand(variant).promised() > 0)
    }

    /// Whether only a change of agents or policy could help a demand, or no agent meets its musts as things stand.
    pub fn is_ruled_out(&self, key: DemandKey) -> bool {
        explain::is_ruled_out(&self.books, key)
    }

    /// Each of `demands` that more machines would help, with how many of its tasks its role's limits would let run.
    pub fn shortages(&self, demands: impl Iterator<Item = DemandKey>) -> Vec<(DemandKey, u64)> {
        let (books, Policies { offers, revocation, .. }) = (&self.books, &self.policies);
        explain::shortages(books, demands, |key| explain::wait_of(books, offers, revocation, key))
    }

    /// Why a demand waits. It takes a pass over the agents. Call it right after [`Allocator::allocate`].
    pub fn diagnose(&self, key: DemandKey, now: Time) -> Diagnosis {
        let Policies { offers, revocation, fairness, .. } = &self.policies;
        explain::diagnose(&self.books, offers, revocation, fairness, key, now)
    }
}

/// Tasks.
impl Allocator {
    /// A task's class.
    pub fn class(&self, task: GrantKey) -> Class {
        self.books.grant(task).class()
    }

    /// The part of a task's resources that is lent to it.
    pub fn borrowed(&self, task: GrantKey) -> Resources {
        self.books.kinds().resources(&self.books.grant(task).amounts.lent())
    }

    /// Whether a task has given up its cpus. One that was paused does not get them back to stop.
    pub fn is_paused(&self, task: GrantKey) -> bool {
        self.books.grant(task).is_paused()
    }

    /// The indices of a task's GPU devices, in order.
    pub fn devices(&self, task: GrantKey) -> Vec<u32> {
        let portions = self.books.grant(task).gpus.iter();
        let mut devices: Vec<_> = portions.map(|portion| portion.device as u32).collect();
        devices.sort_unstable();
        devices
    }
}
