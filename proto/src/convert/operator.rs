//! The messages of `operator.proto`.

use std::sync::Arc;

use offerd_model::views::{
    AgentState, AgentView, AgentViewParts, ClusterView, ClusterViewParts, DemandView,
    DemandViewParts, FairShare, FairShareParts, FrameworkView, FrameworkViewParts, MasterView,
    MasterViewParts, RoleView, RoleViewParts, SettingView, SettingViewParts, TaskFilter, TaskView,
    TaskViewParts,
};
use offerd_model::{Attributes, Invalid, Term};

use super::placement::{cpu_speed, placement_to_show, put_cpu_speed};
use super::usage::{host_load, isolation, usage};
use super::{
    each, field, names, non_empty, optional, optional_time, ports, put_attributes, put_each,
    put_names, put_optional, put_ports, put_resources_by, put_time, resources_by, time,
};
use crate::v1;

impl From<ClusterView> for v1::Cluster {
    fn from(view: ClusterView) -> Self {
        Self {
            leader: view.leader,
            version: view.version,
            term: view.term.0,
            started_at: put_time(view.started_at),
            lendable: Some((&view.lendable).into()),
            agents: view.agents,
            unreachable_agents: view.unreachable_agents,
            awaited_agents: view.awaited_agents,
            standbys: put_each(view.standbys),
            suspended: view.suspended.unwrap_or_default(),
            frameworks: view.frameworks,
            tasks: view.tasks,
            revocations: view.revocations,
            capacity: Some((&view.capacity).into()),
            allocated: Some((&view.allocated).into()),
            borrowed: Some((&view.borrowed).into()),
            offered: Some((&view.offered).into()),
            used: Some(view.used.into()),
        }
    }
}

impl TryFrom<v1::Cluster> for ClusterView {
    type Error = Invalid;

    fn try_from(wire: v1::Cluster) -> Result<Self, Invalid> {
        let view = ClusterViewParts {
            leader: wire.leader,
            version: wire.version,
            term: Term(wire.term),
            started_at: time(wire.started_at),
            lendable: field(wire.lendable)?,
            agents: wire.agents,
            unreachable_agents: wire.unreachable_agents,
            awaited_agents: wire.awaited_agents,
            standbys: put_each(wire.standbys),
            suspended: non_empty(wire.suspended),
            frameworks: wire.frameworks,
            tasks: wire.tasks,
            revocations: wire.revocations,
            capacity: field(wire.capacity)?,
            allocated: field(wire.allocated)?,
            borrowed: field(wire.borrowed)?,
            offered: field(wire.offered)?,
            used: usage(wire.used),
        };
        Ok(view.into())
    }
}

impl From<MasterView> for v1::Master {
    fn from(view: MasterView) -> Self {
        Self { address: view.address, version: view.version }
    }
}

impl From<v1::Master> for MasterView {
    fn from(wire: v1::Master) -> Self {
        MasterViewParts { address: wire.address, version: wire.version }.into()
    }
}

impl From<RoleView> for v1::Role {
    fn from(view: RoleView) -> Self {
        Self {
            name: view.name.to_string(),
            policy: Some((&view.policy).into()),
            configured: view.configured,
            share: view.share,
            allocated: Some((&view.allocated).into()),
            borrowed: Some((&view.borrowed).into()),
            offered: Some((&view.offered).into()),
            used: Some(view.used.into()),
            tasks: view.tasks,
            waiting: view.waiting,
            revocations: view.revocations,
        }
    }
}

impl TryFrom<v1::Role> for RoleView {
    type Error = Invalid;

    fn try_from(wire: v1::Role) -> Result<Self, Invalid> {
        let view = RoleViewParts {
            name: wire.name.parse()?,
            policy: field(wire.policy)?,
            configured: wire.configured,
            share: wire.share,
            allocated: field(wire.allocated)?,
            borrowed: field(wire.borrowed)?,
            offered: field(wire.offered)?,
            used: usage(wire.used),
            tasks: wire.tasks,
            waiting: wire.waiting,
            revocations: wire.revocations,
        };
        Ok(view.into())
    }
}

impl From<FairShare> for v1::FairShare {
    fn from(view: FairShare) -> Self {
        Self { name: view.name.to_string(), share: view.share }
    }
}

impl TryFrom<v1::FairShare> for FairShare {
    type Error = Invalid;

    fn try_from(wire: v1::FairShare) -> Result<Self, Invalid> {
        Ok(FairShareParts { name: wire.name.parse()?, share: wire.share }.into())
    }
}

impl From<AgentView> for v1::Agent {
    fn from(view: AgentView) -> Self {
        Self {
            name: view.name.to_string(),
            state: view.state.code(),
            connected: view.connected,
            awaited: view.awaited,
            fault: view.fault.unwrap_or_default(),
            retry_at: view.retry_at.and_then(put_time),
            draining: view.draining,
            drain_deadline: view.drain_deadline.and_then(put_time),
            keeper_version: view.keeper_version,
            host: view.host,
            version: view.version,
            attributes: put_attributes(&view.attributes),
            cpu_speed: put_cpu_speed(view.cpu_speed),
            capacity: Some((&view.capacity).into()),
            ports: put_ports(&view.ports),
            reservations: put_resources_by(&view.reservations),
            allocated: Some((&view.allocated).into()),
            borrowed: Some((&view.borrowed).into()),
            offered: Some((&view.offered).into()),
            used: Some(view.used.into()),
            host_used: Some(view.host_used.into()),
            stranded: super::put_resources(&view.stranded),
            host_load: Some(view.host_load.into()),
            lending: Some((&view.lending).into()),
            isolation: view.isolation.code(),
            isolation_reason: view.isolation_reason,
            tasks: view.tasks,
            last_heard: put_time(view.last_heard),
        }
    }
}

impl TryFrom<v1::Agent> for AgentView {
    type Error = Invalid;

    fn try_from(wire: v1::Agent) -> Result<Self, Invalid> {
        let view = AgentViewParts {
            name: wire.name.parse()?,
            state: AgentState::from_code(wire.state).unwrap_or(AgentState::Other),
            connected: wire.connected,
            awaited: wire.awaited,
            fault: non_empty(wire.fault),
            retry_at: optional_time(wire.retry_at),
            draining: wire.draining,
            drain_deadline: optional_time(wire.drain_deadline),
            keeper_version: wire.keeper_version,
            host: wire.host,
            version: wire.version,
            attributes: Attributes::new(wire.attributes)?,
            cpu_speed: cpu_speed(wire.cpu_speed)?,
            capacity: field(wire.capacity)?,
            ports: ports(&wire.ports)?,
            reservations: resources_by(wire.reservations)?,
            allocated: field(wire.allocated)?,
            borrowed: field(wire.borrowed)?,
            offered: field(wire.offered)?,
            used: usage(wire.used),
            host_used: usage(wire.host_used),
            stranded: field(wire.stranded)?,
            host_load: host_load(wire.host_load),
            lending: field(wire.lending)?,
            isolation: isolation(wire.isolation),
            isolation_reason: wire.isolation_reason,
            tasks: wire.tasks,
            last_heard: time(wire.last_heard),
        };
        Ok(view.into())
    }
}

impl From<DemandView> for v1::DemandStanding {
    fn from(view: DemandView) -> Self {
        Self {
            id: view.id.to_string(),
            role: view.role.to_string(),
            shape: Some((&view.shape).into()),
            placement: Some(view.placement.into()),
            waiting: view.waiting,
        }
    }
}

impl TryFrom<v1::DemandStanding> for DemandView {
    type Error = Invalid;

    fn try_from(wire: v1::DemandStanding) -> Result<Self, Invalid> {
        let (id, role) = (wire.id.parse()?, wire.role.parse()?);
        Ok(DemandViewParts {
            id,
            role,
            shape: field(wire.shape)?,
            placement: placement_to_show(wire.placement),
            waiting: wire.waiting,
        }
        .into())
    }
}

impl From<FrameworkView> for v1::Framework {
    fn from(view: FrameworkView) -> Self {
        Self {
            id: view.id.to_string(),
            name: view.name,
            connected: view.connected,
            version: view.version,
            removed_at: view.removed_at.and_then(put_time),
            roles: put_names(&view.roles),
            demands: view.demands.into_iter().map(Into::into).collect(),
            allocated: Some((&view.allocated).into()),
            borrowed: Some((&view.borrowed).into()),
            offered: Some((&view.offered).into()),
            used: Some(view.used.into()),
            tasks: view.tasks,
        }
    }
}

impl TryFrom<v1::Framework> for FrameworkView {
    type Error = Invalid;

    fn try_from(wire: v1::Framework) -> Result<Self, Invalid> {
        let view = FrameworkViewParts {
            id: wire.id.parse()?,
            name: wire.name,
            connected: wire.connected,
            version: wire.version,
            removed_at: optional_time(wire.removed_at),
            roles: names(&wire.roles)?,
            demands: each(wire.demands)?,
            allocated: field(wire.allocated)?,
            borrowed: field(wire.borrowed)?,
            offered: field(wire.offered)?,
            used: usage(wire.used),
            tasks: wire.tasks,
        };
        Ok(view.into())
    }
}

impl From<TaskView> for v1::Task {
    fn from(view: TaskView) -> Self {
        Self {
            record: Some((&*view.record).into()),
            status: Some(view.status.into()),
            used: Some(view.used.into()),
        }
    }
}

impl TryFrom<v1::Task> for TaskView {
    type Error = Invalid;

    fn try_from(wire: v1::Task) -> Result<Self, Invalid> {
        Ok(TaskViewParts {
            record: Arc::new(field(wire.record)?),
            status: field(wire.status)?,
            used: usage(wire.used),
        }
        .into())
    }
}

impl From<&TaskFilter> for v1::ListTasksRequest {
    fn from(filter: &TaskFilter) -> Self {
        Self {
            role: put_optional(filter.role.as_ref()),
            agent: put_optional(filter.agent.as_ref()),
            framework_id: put_optional(filter.framework),
            include_ended: filter.include_ended,
            since: filter.since.and_then(put_time),
            job_id: put_optional(filter.job),
        }
    }
}

impl TryFrom<v1::ListTasksRequest> for TaskFilter {
    type Error = Invalid;

    fn try_from(wire: v1::ListTasksRequest) -> Result<Self, Invalid> {
        let mut filter = Self::default();
        filter.role = optional(&wire.role)?;
        filter.agent = optional(&wire.agent)?;
        filter.framework = optional(&wire.framework_id)?;
        filter.include_ended = wire.include_ended;
        filter.since = optional_time(wire.since);
        filter.job = optional(&wire.job_id)?;
        Ok(filter)
    }
}

impl From<SettingView> for v1::Setting {
    fn from(view: SettingView) -> Self {
        Self {
            key: view.key,
            value: view.value,
            default_value: view.default,
            description: view.description,
        }
    }
}

impl From<v1::Setting> for SettingView {
    fn from(wire: v1::Setting) -> Self {
        SettingViewParts {
            key: wire.key,
            value: wire.value,
            default: wire.default_value,
            description: wire.description,
        }
        .into()
    }
}
