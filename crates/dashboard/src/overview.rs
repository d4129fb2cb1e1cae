//! The essentials of a cluster, which `offerd top` shows too.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use offerd_client::{
    Client, ClusterView, CredentialView, DemandExplanation, Error, ErrorKind, EventFilter,
    EventKind, EventView, RoleName, RoleView, Wait,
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

/// The name that [`RoleShare`] had in release 0.2.
#[doc(hidden)]
pub type Standing = RoleShare;

impl Overview {
    /// Reads a snapshot from the master.
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let (cluster, credential, roles, revocations) = tokio::try_join!(
            client.status(),
            client.credential(),
            RoleShare::read_all(client),
            recent_revocations(client, REVOCATIONS),
        )?;
        let mut waiting = Vec::new();
        for role in neediest(&roles, &credential).filter(|_| cluster.suspended.is_none()) {
            match client.explain(role.as_str()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                explained => waiting.extend(
                    explained?.demands.into_iter().filter(|demand| demand.wait != Wait::Nothing),
                ),
            }
        }
        Ok(Self { cluster, roles, waiting, revocations })
    }
}

impl RoleShare {
    /// Those that hold or are owed the most come first.
    pub(crate) async fn read_all(client: &Client) -> Result<Vec<Self>, Error> {
        let (roles, fair) = tokio::try_join!(async { client.roles().await?.all().await }, async {
            client.fair_shares().await?.all().await
        },)?;
        let fair: BTreeMap<_, _> = fair.into_iter().map(|fair| (fair.name, fair.share)).collect();
        let with_fair_share = |role: RoleView| Self {
            fair_share: fair.get(&role.name).copied().unwrap_or(0.0),
            role,
        };
        let mut roles: Vec<_> = roles.into_iter().map(with_fair_share).collect();
        // Round to a whole percent, so that roles with nearly equal shares stay in order of name.
        roles.sort_by_key(|each| -(each.role.share.max(each.fair_share) * 100.0).round() as i64);
        Ok(roles)
    }
}

/// The latest of the last hour, latest first. For older ones the master would search its disk at each refresh.
pub(crate) async fn recent_revocations(
    client: &Client,
    most: u32,
) -> Result<Vec<EventView>, Error> {
    let mut filter = EventFilter::default();
    (filter.kinds, filter.last) = (vec![EventKind::Revocation], most);
    filter.since = Some((SystemTime::now() - Duration::from_hours(1)).into());
    Ok(client.events(&filter).await?.all().await?.into_iter().rev().collect())
}

/// The few waiting roles that are furthest below their fair share. An explanation covers a role's children too, so
/// these are among the topmost that the credential sees.
pub(crate) fn neediest<'a>(
    roles: &'a [RoleShare],
    credential: &CredentialView,
) -> impl Iterator<Item = &'a RoleName> + use<'a> {
    let is_top = |role: &RoleView| match &credential.roles[..] {
        [] => role.name.parent().is_none(),
        own => own.contains(&role.name),
    };
    let mut waiting =
        Vec::from_iter(roles.iter().filter(|each| each.role.waiting > 0 && is_top(&each.role)));
    waiting.sort_by_key(|each| ((each.role.share - each.fair_share) * 100.0).round() as i64);
    waiting.into_iter().take(EXPLAINED_ROLES).map(|each| &each.role.name)
}
