//! Checks that the guarantees and reservations of a policy can all be met.
//!
//! A change is refused only if it overcommits something, or overcommits it further. So after a cluster has
//! shrunk, or a policy was forced, the operator can still make unrelated changes and changes for the better.

use std::collections::BTreeMap;

use offerd_model::{AgentName, Invalid, RoleName, RolePolicy, limits};
use offerd_resources::{Kind, Resources};

use crate::error::Error;

type Roles = BTreeMap<RoleName, RolePolicy>;

/// Looks up what an agent has, to check the reservations on it.
pub(crate) trait AgentCapacities {
    /// `None` if there is no such agent.
    fn capacity_of(&self, name: &AgentName) -> Option<&Resources>;
}

/// What the cluster has.
pub(super) struct Supply<'a> {
    pub(super) total: Resources,
    /// Whether any agent has had this kind of resource.
    pub(super) has_kind: &'a dyn Fn(&Kind) -> bool,
    pub(super) agents: &'a dyn AgentCapacities,
}

/// What guarantees and reservations must fit within.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Bound {
    Cluster,
    Agent(AgentName),
    GuaranteeOf(RoleName),
    LimitOf(RoleName),
    /// Any amount is too much: the limit names a kind that no agent has, most likely by mistake.
    KindsKnownTo(RoleName),
}

/// For each bound and kind that is exceeded: the amount that is promised, and the amount there is.
type Excesses = BTreeMap<(Bound, Kind), (u64, u64)>;

/// Refuses to go from the roles `before` to those `after` if any excess would appear or grow.
pub(super) fn check(before: &Roles, after: &Roles, supply: &Supply<'_>) -> Result<(), Error> {
    let before = excesses(before, supply);
    let worse = |(key, (promised, there)): &(_, (u64, u64))| {
        before.get(key).is_none_or(|(was, had)| promised - there > was - had)
    };
    let Some(((bound, kind), (promised, there))) = excesses(after, supply).into_iter().find(worse)
    else {
        return Ok(());
    };
    let (promised, there) = (kind.format_rounded(promised), kind.format_rounded(there));
    Err(Error::Conflict(match bound {
        Bound::Cluster => format!(
            "guarantees would add up to {promised} {kind}, and the cluster has {there}: lower one, or use --force"
        ),
        Bound::Agent(agent) if supply.agents.capacity_of(&agent).is_none() => {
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

fn excesses(roles: &Roles, supply: &Supply<'_>) -> Excesses {
    let mut excesses = Excesses::new();
    // With `only_named`, a kind that `there` does not mention is unbounded, as it is in a limit.
    let mut compare = |bound: Bound, promised: &Resources, there: &Resources, only_named: bool| {
        let over = promised.iter().filter(|&(kind, amount)| {
            amount > there.get(kind) && (there.names(kind) || !only_named)
        });
        excesses.extend(
            over.map(|(kind, amount)| ((bound.clone(), kind.clone()), (amount, there.get(kind)))),
        );
    };
    let add = |sum: &mut Resources, more: &Resources| *sum = sum.saturating_add(more);

    // The guarantees and the reservations beneath each role. The key `None` stands for the whole cluster.
    let mut beneath = BTreeMap::<Option<RoleName>, [Resources; 2]>::new();
    let mut on_agents = BTreeMap::<&AgentName, Resources>::new();
    // In reverse order of name, children come before their parents.
    for (name, policy) in roles.iter().rev() {
        let [children, mut reserved] = beneath.remove(&Some(name.clone())).unwrap_or_default();
        compare(Bound::GuaranteeOf(name.clone()), &children, &policy.guarantee, true);
        for (agent, kept) in &policy.reservations {
            add(on_agents.entry(agent).or_default(), kept);
            add(&mut reserved, kept);
        }
        let guaranteed = children.overridden_by(&policy.guarantee);
        compare(
            Bound::LimitOf(name.clone()),
            &guaranteed.saturating_add(&reserved),
            &policy.limit,
            true,
        );
        let unknown = policy
            .limit
            .iter()
            .filter(|(kind, _)| !(supply.has_kind)(kind))
            .map(|(kind, _)| (kind.clone(), 1));
        compare(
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
        let capacity = supply.agents.capacity_of(agent).cloned();
        compare(Bound::Agent(agent.clone()), &reserved, &capacity.unwrap_or_default(), false);
    }
    let [guaranteed, reserved] = beneath.remove(&None).unwrap_or_default();
    compare(Bound::Cluster, &guaranteed.saturating_add(&reserved), &supply.total, false);
    excesses
}

/// Refuses a policy that the store could not hold, even if it is forced.
pub(super) fn check_sizes(roles: &Roles) -> Result<(), Invalid> {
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

#[cfg(test)]
mod tests {
    use offerd_model::files::parse_roles;

    use super::*;

    impl AgentCapacities for Resources {
        fn capacity_of(&self, name: &AgentName) -> Option<&Resources> {
            (name.as_str() == "a").then_some(self)
        }
    }

    /// On a cluster of 8 cpus, of which agent `a` has 4.
    fn refusal(before: &str, after: &str) -> Option<String> {
        let agents: Resources = "cpus=4".parse().unwrap();
        let has_kind = &|kind: &Kind| *kind == Kind::CPUS;
        let supply = Supply { total: "cpus=8".parse().unwrap(), has_kind, agents: &agents };
        let [before, after] =
            [before, after].map(|roles| parse_roles(&format!("[roles]\n{roles}")).unwrap());
        check(&before, &after, &supply).err().map(|error| error.to_string())
    }

    #[test]
    fn each_bound_is_named_when_it_is_exceeded() {
        assert_eq!(refusal("", "x.guarantee = 'cpus=4'\ny.reservations.a = 'cpus=4'"), None);
        for (roles, start) in [
            ("x.guarantee = 'cpus=5'\ny.reservations.a = 'cpus=4'", "guarantees would add up to 9"),
            ("x.reservations.a = 'cpus=5'", "reservations on a would add up to 5"),
            ("x.reservations.b = 'cpus=1'", "there is no agent b"),
            ("x.guarantee = 'cpus=2'\n'x/y'.guarantee = 'cpus=3'", "guarantees beneath x"),
            ("x.limit = 'cpus=2'\n'x/y'.guarantee = 'cpus=3'", "x would be guaranteed 3"),
            ("x.limit = 'gpus=1'", "the limit of x names gpus"),
        ] {
            let refusal = refusal("", roles).unwrap_or_default();
            assert!(refusal.starts_with(start), "{roles}: {refusal}");
        }
    }

    #[test]
    fn an_excess_may_stay_or_shrink_but_not_grow() {
        let guarantee = |cpus: u32| format!("x.guarantee = 'cpus={cpus}'");
        let is_refused = |cpus| refusal(&guarantee(12), &guarantee(cpus)).is_some();
        assert_eq!([10, 12, 13].map(is_refused), [false, false, true]);
    }
}
