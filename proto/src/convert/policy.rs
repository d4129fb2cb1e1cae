//! The messages of `operator.proto` that set roles and tell what came of it.

use std::collections::BTreeMap;

use offerd_model::outcome::{
    ChangeOptions, ChangeOptionsParts, Forecast, ForecastParts, RevocationForecast,
    RevocationForecastParts, RoleDiff, RoleDiffParts, RolesChanged, RolesChangedParts,
    ShareForecast, ShareForecastParts,
};
use offerd_model::{
    AgentName, DrainPlan, DrainPlanParts, Invalid, RoleChange, RoleChangeParts, RoleName,
    RolePolicy, Weight,
};

use super::{
    duration, each, names, optional_time, put_duration, put_each, put_names, put_resources_by,
    put_time, resources_by,
};
use crate::v1;

impl From<&RoleChange> for v1::RolePolicy {
    fn from(change: &RoleChange) -> Self {
        let RoleChangeParts {
            weight,
            guarantee,
            limit,
            reservations,
            min_run,
            max_grace,
            revoke_under,
            max_wait,
        } = change.clone().into();
        Self {
            weight: weight.map(Weight::thousandths),
            max_grace: max_grace.and_then(put_duration),
            guarantee: guarantee.as_ref().map(Into::into),
            limit: limit.as_ref().map(Into::into),
            min_run: min_run.and_then(put_duration),
            revoke_under: revoke_under.and_then(put_duration),
            max_wait: max_wait.and_then(put_duration),
            reservations: put_resources_by(&reservations),
        }
    }
}

impl TryFrom<v1::RolePolicy> for RoleChange {
    type Error = Invalid;

    fn try_from(wire: v1::RolePolicy) -> Result<Self, Invalid> {
        let v1::RolePolicy {
            weight,
            max_grace,
            guarantee,
            limit,
            min_run,
            reservations,
            revoke_under,
            max_wait,
        } = wire;
        let change = RoleChangeParts {
            weight: weight.map(Weight::from_thousandths).transpose()?,
            max_grace: duration(max_grace)?,
            guarantee: guarantee.map(TryInto::try_into).transpose()?,
            limit: limit.map(TryInto::try_into).transpose()?,
            min_run: duration(min_run)?,
            revoke_under: duration(revoke_under)?,
            max_wait: duration(max_wait)?,
            reservations: resources_by(reservations)?,
        };
        Ok(change.into())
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

impl From<(&[AgentName], &DrainPlan)> for v1::DrainAgentsRequest {
    fn from((names, plan): (&[AgentName], &DrainPlan)) -> Self {
        let DrainPlanParts { at, deadline, lasts, reason } = plan.clone().into();
        let [deadline, lasts] = [deadline, lasts].map(|after| after.and_then(put_duration));
        Self { names: put_names(names), at: at.and_then(put_time), deadline, lasts, reason }
    }
}

impl TryFrom<v1::DrainAgentsRequest> for (Vec<AgentName>, DrainPlan) {
    type Error = Invalid;

    fn try_from(wire: v1::DrainAgentsRequest) -> Result<Self, Invalid> {
        let v1::DrainAgentsRequest { names: agents, at, deadline, lasts, reason } = wire;
        if agents.is_empty() {
            return Err(Invalid::new("the request names no agent"));
        }
        let plan = DrainPlanParts {
            at: optional_time(at),
            deadline: duration(deadline)?,
            lasts: duration(lasts)?,
            reason,
        };
        Ok((names(&agents)?, plan.into()))
    }
}

impl From<ChangeOptions> for v1::ChangeOptions {
    fn from(options: ChangeOptions) -> Self {
        let ChangeOptionsParts { dry_run, force } = options.into();
        Self { dry_run, force }
    }
}

impl From<RolesChanged> for v1::RolesChanged {
    fn from(changed: RolesChanged) -> Self {
        let RolesChangedParts { changes, forecast } = changed.into();
        Self { changes: put_each(changes), forecast: forecast.map(Into::into) }
    }
}

impl TryFrom<v1::RolesChanged> for RolesChanged {
    type Error = Invalid;

    fn try_from(wire: v1::RolesChanged) -> Result<Self, Invalid> {
        let v1::RolesChanged { changes, forecast } = wire;
        let forecast = forecast.map(TryInto::try_into).transpose()?;
        Ok(RolesChangedParts { changes: each(changes)?, forecast }.into())
    }
}

impl From<Forecast> for v1::Forecast {
    fn from(forecast: Forecast) -> Self {
        let ForecastParts { roles, revoked, revocations, paused, pauses } = forecast.into();
        Self {
            roles: put_each(roles),
            revoked: put_each(revoked),
            revocations,
            paused: put_each(paused),
            pauses,
        }
    }
}

impl TryFrom<v1::Forecast> for Forecast {
    type Error = Invalid;

    fn try_from(wire: v1::Forecast) -> Result<Self, Invalid> {
        let v1::Forecast { roles, revoked, revocations, paused, pauses } = wire;
        Ok(ForecastParts {
            roles: each(roles)?,
            revoked: each(revoked)?,
            revocations,
            paused: each(paused)?,
            pauses,
        }
        .into())
    }
}

impl From<RoleDiff> for v1::RoleDiff {
    fn from(diff: RoleDiff) -> Self {
        let RoleDiffParts { name, new, before, after } = diff.into();
        Self {
            name: name.to_string(),
            new,
            before: before.as_ref().map(Into::into),
            after: after.as_ref().map(Into::into),
        }
    }
}

impl TryFrom<v1::RoleDiff> for RoleDiff {
    type Error = Invalid;

    fn try_from(wire: v1::RoleDiff) -> Result<Self, Invalid> {
        let v1::RoleDiff { name, new, before, after } = wire;
        let [before, after] =
            [before, after].map(|policy| policy.map(TryInto::try_into).transpose());
        Ok(RoleDiffParts { name: name.parse()?, new, before: before?, after: after? }.into())
    }
}

impl From<ShareForecast> for v1::ShareForecast {
    fn from(forecast: ShareForecast) -> Self {
        let ShareForecastParts { name, share_before, share_after, tasks_before, tasks_after } =
            forecast.into();
        Self { name: name.to_string(), share_before, share_after, tasks_before, tasks_after }
    }
}

impl TryFrom<v1::ShareForecast> for ShareForecast {
    type Error = Invalid;

    fn try_from(wire: v1::ShareForecast) -> Result<Self, Invalid> {
        let v1::ShareForecast { name, share_before, share_after, tasks_before, tasks_after } = wire;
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
        let RevocationForecastParts { id, name, role, agent, age, after } = task.into();
        Self {
            task_id: id.to_string(),
            name,
            role: role.to_string(),
            agent: agent.to_string(),
            age: put_duration(age),
            after: put_duration(after),
        }
    }
}

impl TryFrom<v1::RevocationForecast> for RevocationForecast {
    type Error = Invalid;

    fn try_from(wire: v1::RevocationForecast) -> Result<Self, Invalid> {
        let v1::RevocationForecast { task_id, name, role, agent, age, after } = wire;
        let task = RevocationForecastParts {
            id: task_id.parse()?,
            name,
            role: role.parse()?,
            agent: agent.parse()?,
            age: duration(age)?.unwrap_or_default(),
            after: duration(after)?.unwrap_or_default(),
        };
        Ok(task.into())
    }
}
