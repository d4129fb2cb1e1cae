//! The messages of `operator.proto` that set roles and tell what came of it.

use std::collections::BTreeMap;

use offerd_model::outcome::{
    ChangeOptions, Forecast, ForecastParts, RevocationForecast, RevocationForecastParts, RoleDiff,
    RoleDiffParts, RolesChanged, RolesChangedParts, ShareForecast, ShareForecastParts,
};
use offerd_model::{Invalid, RoleChange, RoleName, RolePolicy, Weight};

use super::{duration, each, put_duration, put_each, put_resources_by, resources_by};
use crate::v1;

impl From<&RoleChange> for v1::RolePolicy {
    fn from(change: &RoleChange) -> Self {
        Self {
            weight: change.weight.map(Weight::thousandths),
            max_grace: change.max_grace.and_then(put_duration),
            guarantee: change.guarantee.as_ref().map(Into::into),
            limit: change.limit.as_ref().map(Into::into),
            min_run: change.min_run.and_then(put_duration),
            reservations: put_resources_by(&change.reservations),
        }
    }
}

impl TryFrom<v1::RolePolicy> for RoleChange {
    type Error = Invalid;

    fn try_from(wire: v1::RolePolicy) -> Result<Self, Invalid> {
        let mut change = Self::default();
        change.weight = wire.weight.map(Weight::from_thousandths).transpose()?;
        change.max_grace = duration(wire.max_grace)?;
        change.guarantee = wire.guarantee.map(TryInto::try_into).transpose()?;
        change.limit = wire.limit.map(TryInto::try_into).transpose()?;
        change.min_run = duration(wire.min_run)?;
        change.reservations = resources_by(wire.reservations)?;
        Ok(change)
    }
}

impl From<&RolePolicy> for v1::RolePolicy {
    fn from(policy: &RolePolicy) -> Self {
        (&RoleChange::from(policy)).into()
    }
}

impl TryFrom<v1::RolePolicy> for RolePolicy {
    type Error = Invalid;

    fn try_from(wire: v1::RolePolicy) -> Result<Self, Invalid> {
        Ok(RoleChange::try_from(wire)?.applied_to(&Self::default()))
    }
}

/// The policies of roles, for the wire.
pub fn put_policies(roles: &BTreeMap<RoleName, RolePolicy>) -> BTreeMap<String, v1::RolePolicy> {
    roles.iter().map(|(name, policy)| (name.to_string(), policy.into())).collect()
}

/// The policies of roles, from the wire.
pub fn policies(
    wire: BTreeMap<String, v1::RolePolicy>,
) -> Result<BTreeMap<RoleName, RolePolicy>, Invalid> {
    wire.into_iter().map(|(name, policy)| Ok((name.parse()?, policy.try_into()?))).collect()
}

impl From<ChangeOptions> for v1::ChangeOptions {
    fn from(options: ChangeOptions) -> Self {
        Self { dry_run: options.dry_run, force: options.force }
    }
}

impl From<RolesChanged> for v1::RolesChanged {
    fn from(changed: RolesChanged) -> Self {
        let diff = |diff: RoleDiff| v1::RoleDiff {
            name: diff.name.to_string(),
            new: diff.new,
            before: diff.before.as_ref().map(Into::into),
            after: diff.after.as_ref().map(Into::into),
        };
        let forecast = |forecast: Forecast| v1::Forecast {
            roles: put_each(forecast.roles),
            revoked: put_each(forecast.revoked),
            revocations: forecast.revocations,
        };
        Self {
            changes: changed.changes.into_iter().map(diff).collect(),
            forecast: changed.forecast.map(forecast),
        }
    }
}

impl TryFrom<v1::RolesChanged> for RolesChanged {
    type Error = Invalid;

    fn try_from(wire: v1::RolesChanged) -> Result<Self, Invalid> {
        let forecast = |wire: v1::Forecast| {
            Ok::<_, Invalid>(
                ForecastParts {
                    roles: each(wire.roles)?,
                    revoked: each(wire.revoked)?,
                    revocations: wire.revocations,
                }
                .into(),
            )
        };
        Ok(RolesChangedParts {
            changes: each(wire.changes)?,
            forecast: wire.forecast.map(forecast).transpose()?,
        }
        .into())
    }
}

impl TryFrom<v1::RoleDiff> for RoleDiff {
    type Error = Invalid;

    fn try_from(wire: v1::RoleDiff) -> Result<Self, Invalid> {
        let [before, after] =
            [wire.before, wire.after].map(|policy| policy.map(TryInto::try_into).transpose());
        Ok(RoleDiffParts {
            name: wire.name.parse()?,
            new: wire.new,
            before: before?,
            after: after?,
        }
        .into())
    }
}

impl From<ShareForecast> for v1::ShareForecast {
    fn from(
        ShareForecast { name, share_before, share_after, tasks_before, tasks_after, .. }: ShareForecast,
    ) -> Self {
        Self { name: name.to_string(), share_before, share_after, tasks_before, tasks_after }
    }
}

impl TryFrom<v1::ShareForecast> for ShareForecast {
    type Error = Invalid;

    fn try_from(
        v1::ShareForecast { name, share_before, share_after, tasks_before, tasks_after }: v1::ShareForecast,
    ) -> Result<Self, Invalid> {
        Ok(ShareForecastParts {
            name: name.parse()?,
            share_before,
            share_after,
            tasks_before,
            tasks_after,
        }
        .into())
    }
}

impl From<RevocationForecast> for v1::RevocationForecast {
    fn from(task: RevocationForecast) -> Self {
        Self {
            task_id: task.id.to_string(),
            name: task.name,
            role: task.role.to_string(),
            agent: task.agent.to_string(),
            age: put_duration(task.age),
            after: put_duration(task.after),
        }
    }
}

impl TryFrom<v1::RevocationForecast> for RevocationForecast {
    type Error = Invalid;

    fn try_from(wire: v1::RevocationForecast) -> Result<Self, Invalid> {
        let task = RevocationForecastParts {
            id: wire.task_id.parse()?,
            name: wire.name,
            role: wire.role.parse()?,
            agent: wire.agent.parse()?,
            age: duration(wire.age)?.unwrap_or_default(),
            after: duration(wire.after)?.unwrap_or_default(),
        };
        Ok(task.into())
    }
}
