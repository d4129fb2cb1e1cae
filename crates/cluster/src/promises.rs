//! Whether the promises of a policy can all be kept.
//!
//! A change is refused only if it breaks a promise, or breaks one further. So a cluster that has
//! shrunk, or a policy that was forced, does not stand in the way of every later change.

use std::collections::BTreeMap;

use offerd_model::{AgentName, Invalid, RoleName, RolePolicy, limits};
use offerd_resources::{Kind, Resources};

use crate::{Cluster, Error};

/// What promises are held against.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Bound {
    Cluster,
    Agent(AgentName),
    GuaranteeOf(RoleName),
    LimitOf(RoleName),
    /// Any amount is too much: the limit names a kind that no agent has, most likely by mistake.
    KindsKnownTo(RoleName),
}

/// For each bound and kind that is passed: what is promised, and what there is.
type Excesses = BTreeMap<(Bound, Kind), (u64, u64)>;

impl Cluster {
    pub(crate) fn check_roles(
        &self,
        roles: &BTreeMap<RoleName, RolePolicy>,
        force: bool,
    ) -> Result<(), Error> {
        check_sizes(roles)?;
        if force {
            return Ok(());
        }
        let before = self.excesses(&self.policy.roles);
        let worse = |(key, (promised, there)): &(_, (u64, u64))| {
            before.get(key).is_none_or(|(was, had)| promised - there > was - had)
        };
        let Some(((bound, kind), (promised, there))) = self.excesses(roles).into_iter().find(worse)
        else {
            return Ok(());
        };
        let (promised, there) = (kind.format_rounded(promised), kind.format_rounded(there));
        Err(Error::Conflict(match bound {
            Bound::Cluster => format!(
                "guarantees would add up to {promised} {kind}, and the cluster has {there}: lower one, or use --force"
            ),
            Bound::Agent(agent) if !self.agent_keys.contains_key(&agent) => {
                format!(
                    "there is no agent {agent} to reserve on: `offerd agent list` shows those there are, or use --force"
                )
            }
            Bound::Agent(agent) => format!(
                "reservations on {agent} would add up to {promised} {kind}, and it has {there}: lower one, or use --force"
            ),
            Bound::GuaranteeOf(role) => {
                format!(
                    "guarantees beneath {role} would add up to {promised} {kind}, and its own is {there}: raise that, or use --force"
                )
            }
            Bound::LimitOf(role) => format!(
                "{role} would be guaranteed {promised} {kind} and limited to {there}: change one, or use --force"
            ),
            Bound::KindsKnownTo(role) => {
                format!(
                    "the limit of {role} names {kind}, which no agent has: `offerd status` shows what there is, or use --force"
                )
            }
        }))
    }

    fn excesses(&self, roles: &BTreeMap<RoleName, RolePolicy>) -> Excesses {
        let mut excesses = Excesses::new();
        let mut hold_against =
            |bound: Bound, promised: &Resources, there: &Resources, only_named: bool| {
                let over = promised.iter().filter(|&(kind, amount)| {
                    amount > there.get(kind) && (there.names(kind) || !only_named)
                });
                excesses.extend(over.map(|(kind, amount)| {
                    ((bound.clone(), kind.clone()), (amount, there.get(kind)))
                }));
            };
        let add = |sum: &mut Resources, more: &Resources| *sum = sum.saturating_add(more);

        // What is promised beneath each role, or with `None` in all: by guarantees, and by reservations.
        let mut beneath = BTreeMap::<Option<RoleName>, [Resources; 2]>::new();
        let mut on_agents = BTreeMap::<&AgentName, Resources>::new();
        // In reverse order of name, children come before their parents.
        for (name, policy) in roles.iter().rev() {
            let [children, mut reserved] = beneath.remove(&Some(name.clone())).unwrap_or_default();
            hold_against(Bound::GuaranteeOf(name.clone()), &children, &policy.guarantee, true);
            for (agent, kept) in &policy.reservations {
                add(on_agents.entry(agent).or_default(), kept);
                add(&mut reserved, kept);
            }
            let guaranteed = children.overridden_by(&policy.guarantee);
            hold_against(
                Bound::LimitOf(name.clone()),
                &guaranteed.saturating_add(&reserved),
                &policy.limit,
                true,
            );
            let unknown = policy
                .limit
                .iter()
                .filter(|(kind, _)| !self.allocator.knows(kind))
                .map(|(kind, _)| (kind.clone(), 1));
            hold_against(
                Bound::KindsKnownTo(name.clone()),
                &unknown.collect(),
                &Resources::default(),
                false,
            );

            let sums = beneath
                .entry(name.lineage().skip(1).find(|above| roles.contains_key(above)))
                .or_default();
            add(&mut sums[0], &guaranteed);
            add(&mut sums[1], &reserved);
        }
        for (agent, reserved) in on_agents {
            let capacity = self
                .agent_keys
                .get(agent)
                .map(|key| self.agents[key.index()].spec.capacity.clone());
            hold_against(
                Bound::Agent(agent.clone()),
                &reserved,
                &capacity.unwrap_or_default(),
                false,
            );
        }
        let [guaranteed, reserved] = beneath.remove(&None).unwrap_or_default();
        hold_against(
            Bound::Cluster,
            &guaranteed.saturating_add(&reserved),
            &self.allocator.capacity(),
            false,
        );
        excesses
    }
}

fn check_sizes(roles: &BTreeMap<RoleName, RolePolicy>) -> Result<(), Invalid> {
    let reservations = roles.values().flat_map(|policy| policy.reservations.values());
    let mut amounts = roles
        .values()
        .flat_map(|policy| [&policy.guarantee, &policy.limit])
        .chain(reservations.clone());
    if roles.len() > limits::ROLES || reservations.count() > limits::RESERVATIONS {
        let (roles, reservations) = (limits::ROLES, limits::RESERVATIONS);
        return Err(Invalid::new(format!(
            "a policy can have {roles} roles and {reservations} reservations at most: remove some"
        )));
    }
    // The store keeps them as text, so whatever would not read back is refused.
    match amounts.find_map(|resources| resources.to_string().parse::<Resources>().err()) {
        Some(error) => Err(error.into()),
        None => Ok(()),
    }
}
