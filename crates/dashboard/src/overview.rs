//! The essentials of a cluster, which `offerd top` shows too.

use std::collections::BTreeMap;

use offerd_client::{
    Client, ClusterView, DemandExplanation, Error, ErrorKind, EventFilter, EventKind, EventView,
    RoleView, Wait,
};

/// Only this many roles are explained, since each of their demands costs the master a pass over the
/// agents and a search for advice.
const EXPLAINED_ROLES: usize = 6;
const REVOCATIONS: u32 = 8;

/// A snapshot of a cluster.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Overview {
    /// The cluster's totals.
    pub cluster: ClusterView,
    /// The roles. Those that hold or are owed the most come first.
    pub roles: Vec<RoleShare>,
    /// The demands of the roles that are furthest below their fair share.
    pub waiting: Vec<DemandExplanation>,
    /// Recent revocations, the latest first.
    pub revocations: Vec<EventView>,
}

/// What a role has, and what it is owed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RoleShare {
    /// What the role has.
    pub role: RoleView,
    /// The share that it is owed, given what all roles want.
    pub fair_share: f64,
}

impl Overview {
    /// Reads a snapshot from the master.
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let mut filter = EventFilter::default();
        (filter.kinds, filter.last) = (vec![EventKind::Revocation], REVOCATIONS);
        // Ask only for the last hour. For older events the master would search its disk at each
        // refresh.
        filter.since =
            Some((std::time::SystemTime::now() - std::time::Duration::from_secs(3600)).into());
        let (cluster, credential, roles, fair, mut revocations) = tokio::try_join!(
            client.status(),
            client.credential(),
            async { client.roles().await?.all().await },
            async { client.fair_shares().await?.all().await },
            async { client.events(&filter).await?.all().await },
        )?;
        revocations.reverse();
        let fair: BTreeMap<_, _> = fair.into_iter().map(|fair| (fair.name, fair.share)).collect();
        let with_fair_share = |role: RoleView| RoleShare {
            fair_share: fair.get(&role.name).copied().unwrap_or(0.0),
            role,
        };
        let mut roles: Vec<_> = roles.into_iter().map(with_fair_share).collect();
        // Round to a whole percent, so that roles with nearly equal shares stay in order of name.
        roles.sort_by_key(|each| -(each.role.share.max(each.fair_share) * 100.0).round() as i64);

        // An explanation covers a role's children too, so ask only about the topmost roles that the
        // credential sees.
        let is_top = |role: &RoleView| match &credential.roles[..] {
            [] => role.name.parent().is_none(),
            own => own.contains(&role.name),
        };
        let mut waiting_roles: Vec<_> =
            roles.iter().filter(|each| each.role.waiting > 0 && is_top(&each.role)).collect();
        waiting_roles
            .sort_by_key(|each| ((each.role.share - each.fair_share) * 100.0).round() as i64);
        let mut waiting = Vec::new();
        for each in
            waiting_roles.into_iter().take(EXPLAINED_ROLES).filter(|_| cluster.suspended.is_none())
        {
            match client.explain(each.role.name.as_str()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                explained => waiting.extend(
                    explained?.demands.into_iter().filter(|demand| demand.wait != Wait::Nothing),
                ),
            }
        }
        Ok(Self { cluster, roles, waiting, revocations })
    }
}
