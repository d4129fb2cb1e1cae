//! The messages that say why a role has what it has, and why a demand waits.

use offerd_model::Invalid;
use offerd_model::explanation::{
    AgentCount, AgentCountParts, Cause, DemandExplanation, DemandExplanationParts, Explanation,
    ExplanationParts, Rival, RivalParts, RoleExplanation, RoleExplanationParts, Wait,
};
use offerd_resources::Kind;

use super::placement::placement_to_show;
use super::{each, field, non_empty, optional_time, put_each, put_optional, put_time};
use crate::v1;

fn optional_kind(name: &str) -> Result<Option<Kind>, Invalid> {
    Ok((!name.is_empty()).then(|| name.parse()).transpose()?)
}

impl From<DemandExplanation> for v1::DemandExplanation {
    fn from(why: DemandExplanation) -> Self {
        let count = |count: AgentCount| v1::AgentCount {
            cause: count.cause.code(),
            resource: put_optional(count.resource),
            agents: count.agents,
            constraint: count.constraint.unwrap_or_default(),
        };
        Self {
            framework_id: why.framework.to_string(),
            demand_id: why.demand.to_string(),
            role: why.role.to_string(),
            shape: Some((&why.shape).into()),
            placement: Some(why.placement.into()),
            waiting: why.waiting,
            wait: why.wait.code(),
            until: why.until.and_then(put_time),
            summary: why.summary,
            agents: why.agents.into_iter().map(count).collect(),
            advice: why.advice,
        }
    }
}

impl TryFrom<v1::DemandExplanation> for DemandExplanation {
    type Error = Invalid;

    fn try_from(wire: v1::DemandExplanation) -> Result<Self, Invalid> {
        let why = DemandExplanationParts {
            framework: wire.framework_id.parse()?,
            demand: wire.demand_id.parse()?,
            role: wire.role.parse()?,
            shape: field(wire.shape)?,
            placement: placement_to_show(wire.placement),
            waiting: wire.waiting,
            wait: Wait::from_code(wire.wait).unwrap_or(Wait::Other),
            until: optional_time(wire.until),
            summary: wire.summary,
            agents: each(wire.agents)?,
            advice: wire.advice,
        };
        Ok(why.into())
    }
}

impl TryFrom<v1::AgentCount> for AgentCount {
    type Error = Invalid;

    fn try_from(wire: v1::AgentCount) -> Result<Self, Invalid> {
        let cause = Cause::from_code(wire.cause).unwrap_or(Cause::Other);
        Ok(AgentCountParts {
            cause,
            resource: optional_kind(&wire.resource)?,
            constraint: non_empty(wire.constraint),
            agents: wire.agents,
        }
        .into())
    }
}

impl From<RoleExplanation> for v1::RoleExplanation {
    fn from(role: RoleExplanation) -> Self {
        let rival = |rival: Rival| v1::Rival {
            name: rival.name.to_string(),
            share: rival.share,
            rank: rival.rank,
        };
        Self {
            name: role.name.to_string(),
            policy: Some((&role.policy).into()),
            effective_weight: role.effective_weight,
            share: role.share,
            deciding_resource: put_optional(role.deciding_resource),
            shares: role
                .shares
                .into_iter()
                .map(|(kind, share)| (kind.to_string(), share))
                .collect(),
            fair_share: role.fair_share,
            rank: role.rank,
            guaranteed: Some((&role.guaranteed).into()),
            ahead: role.ahead.into_iter().map(rival).collect(),
            roles_ahead: role.roles_ahead,
        }
    }
}

impl TryFrom<v1::RoleExplanation> for RoleExplanation {
    type Error = Invalid;

    fn try_from(wire: v1::RoleExplanation) -> Result<Self, Invalid> {
        let role = RoleExplanationParts {
            name: wire.name.parse()?,
            policy: field(wire.policy)?,
            effective_weight: wire.effective_weight,
            share: wire.share,
            deciding_resource: optional_kind(&wire.deciding_resource)?,
            shares: wire
                .shares
                .into_iter()
                .map(|(kind, share)| Ok((kind.parse()?, share)))
                .collect::<Result<_, Invalid>>()?,
            fair_share: wire.fair_share,
            rank: wire.rank,
            guaranteed: field(wire.guaranteed)?,
            ahead: each(wire.ahead)?,
            roles_ahead: wire.roles_ahead,
        };
        Ok(role.into())
    }
}

impl TryFrom<v1::Rival> for Rival {
    type Error = Invalid;

    fn try_from(wire: v1::Rival) -> Result<Self, Invalid> {
        Ok(RivalParts { name: wire.name.parse()?, share: wire.share, rank: wire.rank }.into())
    }
}

impl From<Explanation> for v1::Explanation {
    fn from(explanation: Explanation) -> Self {
        Self {
            roles: put_each(explanation.roles),
            demands: put_each(explanation.demands),
            waiting_demands: explanation.waiting_demands,
        }
    }
}

impl TryFrom<v1::Explanation> for Explanation {
    type Error = Invalid;

    fn try_from(wire: v1::Explanation) -> Result<Self, Invalid> {
        Ok(ExplanationParts {
            roles: each(wire.roles)?,
            demands: each(wire.demands)?,
            waiting_demands: wire.waiting_demands,
        }
        .into())
    }
}
