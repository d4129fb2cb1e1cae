//! The messages that say why a role has what it has, and why a demand waits.

use offerd_model::Invalid;
use offerd_model::explanation::{
    AgentCount, AgentCountParts, Basis, Cause, DemandExplanation, DemandExplanationParts,
    ExpectedStart, ExpectedStartParts, Explanation, ExplanationParts, Rival, RivalParts,
    RoleExplanation, RoleExplanationParts, Wait,
};
use offerd_resources::Kind;

use super::placement::placement_to_show;
use super::{each, field, non_empty, optional_time, put_each, put_optional, put_time, time};
use crate::v1;

fn optional_kind(name: &str) -> Result<Option<Kind>, Invalid> {
    Ok((!name.is_empty()).then(|| name.parse()).transpose()?)
}

impl From<DemandExplanation> for v1::DemandExplanation {
    fn from(why: DemandExplanation) -> Self {
        let DemandExplanationParts {
            framework,
            framework_name,
            is_job,
            demand,
            role,
            shape,
            placement,
            waiting,
            wait,
            until,
            summary,
            agents,
            advice,
            expected_start,
        } = why.into();
        Self {
            framework_id: framework.to_string(),
            framework_name,
            is_job,
            demand_id: demand.to_string(),
            role: role.to_string(),
            shape: Some((&shape).into()),
            placement: Some(placement.into()),
            waiting,
            wait: wait.code(),
            until: until.and_then(put_time),
            summary,
            agents: put_each(agents),
            advice,
            expected_start: expected_start.map(Into::into),
        }
    }
}

impl TryFrom<v1::DemandExplanation> for DemandExplanation {
    type Error = Invalid;

    fn try_from(wire: v1::DemandExplanation) -> Result<Self, Invalid> {
        let v1::DemandExplanation {
            framework_id,
            framework_name,
            is_job,
            demand_id,
            role,
            shape,
            waiting,
            wait,
            until,
            summary,
            agents,
            advice,
            placement,
            expected_start,
        } = wire;
        let why = DemandExplanationParts {
            framework: framework_id.parse()?,
            framework_name,
            is_job,
            demand: demand_id.parse()?,
            role: role.parse()?,
            shape: field(shape)?,
            placement: placement_to_show(placement),
            waiting,
            wait: Wait::from_code(wait).unwrap_or(Wait::Other),
            until: optional_time(until),
            summary,
            agents: each(agents)?,
            advice,
            expected_start: expected_start.map(Into::into),
        };
        Ok(why.into())
    }
}

impl From<ExpectedStart> for v1::ExpectedStart {
    fn from(start: ExpectedStart) -> Self {
        let ExpectedStartParts { at, basis, jobs_ahead } = start.into();
        Self { at: put_time(at), basis: basis.code(), jobs_ahead }
    }
}

impl From<v1::ExpectedStart> for ExpectedStart {
    fn from(v1::ExpectedStart { at, basis, jobs_ahead }: v1::ExpectedStart) -> Self {
        let basis = Basis::from_code(basis).unwrap_or(Basis::Other);
        ExpectedStartParts { at: time(at), basis, jobs_ahead }.into()
    }
}

impl From<AgentCount> for v1::AgentCount {
    fn from(count: AgentCount) -> Self {
        let AgentCountParts { cause, resource, constraint, agents } = count.into();
        Self {
            cause: cause.code(),
            resource: put_optional(resource),
            agents,
            constraint: constraint.unwrap_or_default(),
        }
    }
}

impl TryFrom<v1::AgentCount> for AgentCount {
    type Error = Invalid;

    fn try_from(wire: v1::AgentCount) -> Result<Self, Invalid> {
        let v1::AgentCount { cause, resource, agents, constraint } = wire;
        let cause = Cause::from_code(cause).unwrap_or(Cause::Other);
        Ok(AgentCountParts {
            cause,
            resource: optional_kind(&resource)?,
            constraint: non_empty(constraint),
            agents,
        }
        .into())
    }
}

impl From<RoleExplanation> for v1::RoleExplanation {
    fn from(role: RoleExplanation) -> Self {
        let RoleExplanationParts {
            name,
            policy,
            effective_weight,
            share,
            deciding_resource,
            shares,
            fair_share,
            rank,
            debt,
            past_use,
            guaranteed,
            ahead,
            roles_ahead,
            paused,
        } = role.into();
        Self {
            name: name.to_string(),
            policy: Some((&policy).into()),
            effective_weight,
            share,
            deciding_resource: put_optional(deciding_resource),
            shares: shares.into_iter().map(|(kind, share)| (kind.to_string(), share)).collect(),
            fair_share,
            rank,
            debt,
            past_use,
            guaranteed: Some((&guaranteed).into()),
            ahead: put_each(ahead),
            roles_ahead,
            paused,
        }
    }
}

impl TryFrom<v1::RoleExplanation> for RoleExplanation {
    type Error = Invalid;

    fn try_from(wire: v1::RoleExplanation) -> Result<Self, Invalid> {
        let v1::RoleExplanation {
            name,
            policy,
            effective_weight,
            share,
            deciding_resource,
            shares,
            fair_share,
            rank,
            debt,
            past_use,
            guaranteed,
            ahead,
            roles_ahead,
            paused,
        } = wire;
        let role = RoleExplanationParts {
            name: name.parse()?,
            policy: field(policy)?,
            effective_weight,
            share,
            deciding_resource: optional_kind(&deciding_resource)?,
            shares: shares
                .into_iter()
                .map(|(kind, share)| Ok((kind.parse()?, share)))
                .collect::<Result<_, Invalid>>()?,
            fair_share,
            rank,
            debt,
            past_use,
            guaranteed: field(guaranteed)?,
            ahead: each(ahead)?,
            roles_ahead,
            paused,
        };
        Ok(role.into())
    }
}

impl From<Rival> for v1::Rival {
    fn from(rival: Rival) -> Self {
        let RivalParts { name, share, rank } = rival.into();
        Self { name: name.to_string(), share, rank }
    }
}

impl TryFrom<v1::Rival> for Rival {
    type Error = Invalid;

    fn try_from(wire: v1::Rival) -> Result<Self, Invalid> {
        let v1::Rival { name, share, rank } = wire;
        Ok(RivalParts { name: name.parse()?, share, rank }.into())
    }
}

impl From<Explanation> for v1::Explanation {
    fn from(explanation: Explanation) -> Self {
        let ExplanationParts { roles, demands, waiting_demands } = explanation.into();
        Self { roles: put_each(roles), demands: put_each(demands), waiting_demands }
    }
}

impl TryFrom<v1::Explanation> for Explanation {
    type Error = Invalid;

    fn try_from(wire: v1::Explanation) -> Result<Self, Invalid> {
        let v1::Explanation { roles, demands, waiting_demands } = wire;
        Ok(ExplanationParts { roles: each(roles)?, demands: each(demands)?, waiting_demands }
            .into())
    }
}
