//! The messages of `operator.proto`.

use std::sync::Arc;

use offerd_model::views::{
    AgentState, AgentView, AgentViewParts, ClusterView, ClusterViewParts, DemandView,
    DemandViewParts, FairShare, FairShareParts, FrameworkView, FrameworkViewParts, MasterView,
    MasterViewParts, RoleView, RoleViewParts, SettingView, SettingViewParts, StoreState, StoreView,
    StoreViewParts, TaskFilter, TaskFilterParts, TaskView, TaskViewParts,
};
use offerd_model::{Attributes, Invalid, Term};

use super::placement::{self, placement_to_show, put_cpu_speed};
use super::usage::{self, usage};
use super::{
    each, field, names, non_empty, optional, optional_time, put_attributes, put_each, put_names,
    put_optional, put_ports, put_resources_by, put_time, resources_by, time,
};
use crate::v1;

impl From<ClusterView> for v1::Cluster {
    fn from(view: ClusterView) -> Self {
        let ClusterViewParts {
            leader,
            version,
            term,
            started_at,
            standbys,
            suspended,
            agents,
            unreachable_agents,
            awaited_agents,
            set_aside_agents,
            frameworks,
            tasks,
            revocations,
            capacity,
            allocated,
            lendable,
            borrowed,
            offered,
            used,
            store,
        } = view.into();
        Self {
            leader,
            version,
            term: term.0,
            started_at: put_time(started_at),
            lendable: Some((&lendable).into()),
            agents,
            unreachable_agents,
            awaited_agents,
            set_aside_agents,
            standbys: put_each(standbys),
            suspended: suspended.unwrap_or_default(),
            frameworks,
            tasks,
            revocations,
            capacity: Some((&capacity).into()),
            allocated: Some((&allocated).into()),
            borrowed: Some((&borrowed).into()),
            offered: Some((&offered).into()),
            used: Some(used.into()),
            store: store.map(Into::into),
        }
    }
}

impl TryFrom<v1::Cluster> for ClusterView {
    type Error = Invalid;

    fn try_from(wire: v1::Cluster) -> Result<Self, Invalid> {
        let v1::Cluster {
            leader,
            version,
            term,
            started_at,
            agents,
            unreachable_agents,
            frameworks,
            tasks,
            revocations,
            capacity,
            allocated,
            offered,
            used,
            lendable,
            borrowed,
            standbys,
            suspended,
            awaited_agents,
            set_aside_agents,
            store,
        } = wire;
        let view = ClusterViewParts {
            leader,
            version,
            term: Term(term),
            started_at: time(started_at),
            lendable: field(lendable)?,
            agents,
            unreachable_agents,
            awaited_agents,
            set_aside_agents,
            standbys: put_each(standbys),
            suspended: non_empty(suspended),
            frameworks,
            tasks,
            revocations,
            capacity: field(capacity)?,
            allocated: field(allocated)?,
            borrowed: field(borrowed)?,
            offered: field(offered)?,
            used: usage(used),
            store: store.map(Into::into),
        };
        Ok(view.into())
    }
}

impl From<StoreView> for v1::Store {
    fn from(view: StoreView) -> Self {
        let StoreViewParts { place, state, problem, used_bytes, capacity_bytes } = view.into();
        let (state, problem) = (state.code(), problem.unwrap_or_default());
        Self { place, state, problem, used_bytes, capacity_bytes }
    }
}

impl From<v1::Store> for StoreView {
    fn from(wire: v1::Store) -> Self {
        let v1::Store { place, state, problem, used_bytes, capacity_bytes } = wire;
        let state = StoreState::from_code(state).unwrap_or(StoreState::Other);
        StoreViewParts { place, state, problem: non_empty(problem), used_bytes, capacity_bytes }
            .into()
    }
}

impl From<MasterView> for v1::Master {
    fn from(view: MasterView) -> Self {
        let MasterViewParts { address, version } = view.into();
        Self { address, version }
    }
}

impl From<v1::Master> for MasterView {
    fn from(wire: v1::Master) -> Self {
        let v1::Master { address, version } = wire;
        MasterViewParts { address, version }.into()
    }
}

impl From<RoleView> for v1::Role {
    fn from(view: RoleView) -> Self {
        let RoleViewParts {
            name,
            policy,
            configured,
            share,
            allocated,
            borrowed,
            offered,
            used,
            tasks,
            waiting,
            revocations,
        } = view.into();
        Self {
            name: name.to_string(),
            policy: Some((&policy).into()),
            configured,
            share,
            allocated: Some((&allocated).into()),
            borrowed: Some((&borrowed).into()),
            offered: Some((&offered).into()),
            used: Some(used.into()),
            tasks,
            waiting,
            revocations,
        }
    }
}

impl TryFrom<v1::Role> for RoleView {
    type Error = Invalid;

    fn try_from(wire: v1::Role) -> Result<Self, Invalid> {
        let v1::Role {
            name,
            policy,
            share,
            allocated,
            offered,
            used,
            tasks,
            waiting,
            revocations,
            configured,
            borrowed,
        } = wire;
        let view = RoleViewParts {
            name: name.parse()?,
            policy: field(policy)?,
            configured,
            share,
            allocated: field(allocated)?,
            borrowed: field(borrowed)?,
            offered: field(offered)?,
            used: usage(used),
            tasks,
            waiting,
            revocations,
        };
        Ok(view.into())
    }
}

impl From<FairShare> for v1::FairShare {
    fn from(view: FairShare) -> Self {
        let FairShareParts { name, share } = view.into();
        Self { name: name.to_string(), share }
    }
}

impl TryFrom<v1::FairShare> for FairShare {
    type Error = Invalid;

    fn try_from(wire: v1::FairShare) -> Result<Self, Invalid> {
        let v1::FairShare { name, share } = wire;
        Ok(FairShareParts { name: name.parse()?, share }.into())
    }
}

impl From<AgentView> for v1::Agent {
    fn from(view: AgentView) -> Self {
        let AgentViewParts {
            name,
            state,
            connected,
            awaited,
            draining,
            drain_deadline,
            drain_at,
            drain_until,
            drain_reason,
            fault,
            retry_at,
            host,
            version,
            keeper_version,
            attributes,
            cpu_speed,
            capacity,
            ports,
            busy_ports,
            reservations,
            allocated,
            borrowed,
            offered,
            used,
            host_used,
            stranded,
            host_load,
            lending,
            isolation,
            isolation_reason,
            containers,
            containers_reason,
            volume_disk,
            tasks,
            last_heard,
        } = view.into();
        Self {
            name: name.to_string(),
            state: state.code(),
            connected,
            awaited,
            fault: fault.unwrap_or_default(),
            retry_at: retry_at.and_then(put_time),
            draining,
            drain_deadline: drain_deadline.and_then(put_time),
            drain_at: drain_at.and_then(put_time),
            drain_until: drain_until.and_then(put_time),
            drain_reason: drain_reason.unwrap_or_default(),
            keeper_version,
            host,
            version,
            attributes: put_attributes(&attributes),
            cpu_speed: put_cpu_speed(cpu_speed),
            capacity: Some((&capacity).into()),
            ports: put_ports(&ports),
            busy_ports: put_ports(&busy_ports),
            reservations: put_resources_by(&reservations),
            allocated: Some((&allocated).into()),
            borrowed: Some((&borrowed).into()),
            offered: Some((&offered).into()),
            used: Some(used.into()),
            host_used: Some(host_used.into()),
            stranded: super::put_resources(&stranded),
            host_load: Some(host_load.into()),
            lending: Some((&lending).into()),
            isolation: isolation.code(),
            isolation_reason,
            containers,
            containers_reason,
            volume_disk,
            tasks,
            last_heard: put_time(last_heard),
        }
    }
}

impl TryFrom<v1::Agent> for AgentView {
    type Error = Invalid;

    fn try_from(wire: v1::Agent) -> Result<Self, Invalid> {
        let v1::Agent {
            name,
            state,
            connected,
            host,
            version,
            attributes,
            capacity,
            ports,
            busy_ports,
            allocated,
            offered,
            used,
            host_used,
            tasks,
            last_heard,
            reservations,
            cpu_speed,
            borrowed,
            host_load,
            lending,
            isolation,
            isolation_reason,
            containers,
            containers_reason,
            volume_disk,
            awaited,
            draining,
            drain_deadline,
            drain_at,
            drain_until,
            drain_reason,
            keeper_version,
            fault,
            retry_at,
            stranded,
        } = wire;
        let view = AgentViewParts {
            name: name.parse()?,
            state: AgentState::from_code(state).unwrap_or(AgentState::Other),
            connected,
            awaited,
            fault: non_empty(fault),
            retry_at: optional_time(retry_at),
            draining,
            drain_deadline: optional_time(drain_deadline),
            drain_at: optional_time(drain_at),
            drain_until: optional_time(drain_until),
            drain_reason: non_empty(drain_reason),
            keeper_version,
            host,
            version,
            // The master may show an agent that it stored under the rules of an earlier release.
            attributes: Attributes::unchecked(attributes),
            cpu_speed: placement::cpu_speed(cpu_speed)?,
            capacity: field(capacity)?,
            ports: super::ports(&ports)?,
            busy_ports: super::ports(&busy_ports)?,
            reservations: resources_by(reservations)?,
            allocated: field(allocated)?,
            borrowed: field(borrowed)?,
            offered: field(offered)?,
            used: usage(used),
            host_used: usage(host_used),
            stranded: field(stranded)?,
            host_load: usage::host_load(host_load),
            lending: field(lending)?,
            isolation: usage::isolation(isolation),
            isolation_reason,
            containers,
            containers_reason,
            volume_disk,
            tasks,
            last_heard: time(last_heard),
        };
        Ok(view.into())
    }
}

impl From<DemandView> for v1::DemandStanding {
    fn from(view: DemandView) -> Self {
        let DemandViewParts { id, role, shape, placement, waiting } = view.into();
        Self {
            id: id.to_string(),
            role: role.to_string(),
            shape: Some((&shape).into()),
            placement: Some(placement.into()),
            waiting,
        }
    }
}

impl TryFrom<v1::DemandStanding> for DemandView {
    type Error = Invalid;

    fn try_from(wire: v1::DemandStanding) -> Result<Self, Invalid> {
        let v1::DemandStanding { id, role, shape, waiting, placement } = wire;
        let (id, role) = (id.parse()?, role.parse()?);
        Ok(DemandViewParts {
            id,
            role,
            shape: field(shape)?,
            placement: placement_to_show(placement),
            waiting,
        }
        .into())
    }
}

impl From<FrameworkView> for v1::Framework {
    fn from(view: FrameworkView) -> Self {
        let FrameworkViewParts {
            id,
            name,
            connected,
            version,
            removed_at,
            roles,
            demands,
            allocated,
            borrowed,
            offered,
            used,
            tasks,
        } = view.into();
        Self {
            id: id.to_string(),
            name,
            connected,
            version,
            removed_at: removed_at.and_then(put_time),
            roles: put_names(&roles),
            demands: demands.into_iter().map(Into::into).collect(),
            allocated: Some((&allocated).into()),
            borrowed: Some((&borrowed).into()),
            offered: Some((&offered).into()),
            used: Some(used.into()),
            tasks,
        }
    }
}

impl TryFrom<v1::Framework> for FrameworkView {
    type Error = Invalid;

    fn try_from(wire: v1::Framework) -> Result<Self, Invalid> {
        let v1::Framework {
            id,
            name,
            connected,
            removed_at,
            roles,
            demands,
            allocated,
            offered,
            used,
            tasks,
            borrowed,
            version,
        } = wire;
        let view = FrameworkViewParts {
            id: id.parse()?,
            name,
            connected,
            version,
            removed_at: optional_time(removed_at),
            roles: names(&roles)?,
            demands: each(demands)?,
            allocated: field(allocated)?,
            borrowed: field(borrowed)?,
            offered: field(offered)?,
            used: usage(used),
            tasks,
        };
        Ok(view.into())
    }
}

impl From<TaskView> for v1::Task {
    fn from(view: TaskView) -> Self {
        let TaskViewParts { record, status, used, usage_history } = view.into();
        Self {
            record: Some((&*record).into()),
            status: Some(status.into()),
            used: Some(used.into()),
            usage_history: usage_history.map(|history| (*history).into()),
        }
    }
}

impl TryFrom<v1::Task> for TaskView {
    type Error = Invalid;

    fn try_from(wire: v1::Task) -> Result<Self, Invalid> {
        let v1::Task { record, status, used, usage_history } = wire;
        Ok(TaskViewParts {
            record: Arc::new(field(record)?),
            status: field(status)?,
            used: usage(used),
            usage_history: usage_history.map(TryInto::try_into).transpose()?.map(Box::new),
        }
        .into())
    }
}

impl From<&TaskFilter> for v1::ListTasksRequest {
    fn from(filter: &TaskFilter) -> Self {
        let TaskFilterParts { role, agent, framework, include_ended, since, job, submitted_by } =
            filter.clone().into();
        Self {
            role: put_optional(role),
            agent: put_optional(agent),
            framework_id: put_optional(framework),
            include_ended,
            since: since.and_then(put_time),
            job_id: put_optional(job),
            submitted_by: submitted_by.unwrap_or_default(),
        }
    }
}

impl TryFrom<v1::ListTasksRequest> for TaskFilter {
    type Error = Invalid;

    fn try_from(wire: v1::ListTasksRequest) -> Result<Self, Invalid> {
        let v1::ListTasksRequest {
            role,
            agent,
            framework_id,
            include_ended,
            since,
            job_id,
            submitted_by,
        } = wire;
        let filter = TaskFilterParts {
            role: optional(&role)?,
            agent: optional(&agent)?,
            framework: optional(&framework_id)?,
            include_ended,
            since: optional_time(since),
            job: optional(&job_id)?,
            submitted_by: super::non_empty(submitted_by),
        };
        Ok(filter.into())
    }
}

impl From<SettingView> for v1::Setting {
    fn from(view: SettingView) -> Self {
        let SettingViewParts { key, value, default, description } = view.into();
        Self { key, value, default_value: default, description }
    }
}

impl From<v1::Setting> for SettingView {
    fn from(wire: v1::Setting) -> Self {
        let v1::Setting { key, value, default_value, description } = wire;
        SettingViewParts { key, value, default: default_value, description }.into()
    }
}
