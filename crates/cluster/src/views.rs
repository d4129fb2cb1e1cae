//! What operators see of the cluster and of each role, agent, framework and task.

use std::sync::Arc;

use offerd_allocator::{AgentKey, Allocator};
use offerd_model::views::{
    AgentState, AgentView, AgentViewParts, ClusterView, ClusterViewParts, DemandViewParts,
    FrameworkView, FrameworkViewParts, RoleView, RoleViewParts, SettingView, SettingViewParts,
    TaskView, TaskViewParts,
};
use offerd_model::{Capability, FrameworkId, RoleName, SettingKey, Settings, TaskRecord, Usage};
use offerd_resources::Resources;

use crate::agents::{Agent, Agents};
use crate::demands::Demands;
use crate::frameworks::{Framework, Frameworks, Presence};
use crate::policy::ActivePolicy;
use crate::tasks::{Task, Tasks};
use crate::term::TermInfo;

pub(crate) fn cluster(
    leader: &str,
    info: TermInfo,
    suspended: Option<String>,
    agents: &Agents,
    frameworks: &Frameworks,
    tasks: &Tasks,
    allocator: &Allocator,
) -> ClusterView {
    let holdings = allocator.holdings();
    let listed = frameworks.list(None).filter(|(_, framework)| !framework.is_removed());
    let unreachable_agents = agents.unreachable() + agents.awaited();
    let states = agents.list(None).map(|(_, key)| state(&agents[key]));
    ClusterViewParts {
        leader: leader.into(),
        version: offerd_model::VERSION.into(),
        standbys: Vec::new(),
        suspended,
        term: info.term,
        started_at: info.started_at,
        agents: agents.count() - unreachable_agents,
        unreachable_agents,
        awaited_agents: agents.awaited(),
        set_aside_agents: states.filter(|&state| state == AgentState::SetAside).count() as u64,
        frameworks: listed.count() as u64,
        tasks: tasks.live(),
        revocations: tasks.revocations(),
        capacity: allocator.capacity(),
        lendable: allocator.lendable(),
        allocated: holdings.allocated,
        borrowed: holdings.borrowed,
        offered: holdings.offered,
        used: tasks.used(),
        store: None,
    }
    .into()
}

pub(crate) fn role(
    name: &RoleName,
    policy: &ActivePolicy,
    tasks: &Tasks,
    allocator: &Allocator,
) -> Option<RoleView> {
    let role = allocator.role(name)?;
    let mut used = Usage::default();
    for member in allocator.subtree_names(name) {
        used.replace_part(Usage::default(), tasks.used_by(member));
    }
    let view = RoleViewParts {
        name: name.clone(),
        policy: role.policy,
        configured: policy.get().roles.contains_key(name),
        share: role.share,
        allocated: role.holdings.allocated,
        borrowed: role.holdings.borrowed,
        offered: role.holdings.offered,
        used,
        tasks: role.tasks,
        waiting: role.waiting,
        revocations: role.revocations,
    };
    Some(view.into())
}

pub(crate) fn setting(key: SettingKey, settings: &Settings) -> SettingView {
    SettingViewParts {
        key: key.as_str().into(),
        value: settings.get(key),
        default: Settings::default().get(key),
        description: key.description().into(),
    }
    .into()
}

pub(crate) fn agent(
    key: AgentKey,
    agent: &Agent,
    stranded: Resources,
    policy: &ActivePolicy,
    tasks: &Tasks,
    allocator: &Allocator,
) -> AgentView {
    let (spec, host, holdings) = (agent.spec(), agent.host_report(), allocator.agent_holdings(key));
    let drain = policy.drain_of(&spec.name);
    AgentViewParts {
        name: spec.name.clone(),
        state: state(agent),
        awaited: agent.is_awaited(),
        fault: agent.fault().map(Into::into),
        retry_at: agent.retry_at(),
        draining: agent.is_draining(),
        drain_at: drain.and_then(|drain| drain.at),
        drain_until: drain.and_then(|drain| drain.until),
        drain_reason: drain.map(|drain| drain.reason.clone()).filter(|reason| !reason.is_empty()),
        drain_deadline: drain.and_then(|drain| drain.deadline),
        keeper_version: spec.keeper_version.clone(),
        connected: agent.link().is_some(),
        host: spec.host.clone(),
        version: spec.version.clone(),
        attributes: spec.attributes.clone(),
        cpu_speed: spec.cpu_speed,
        capacity: spec.capacity.clone(),
        ports: spec.ports.clone(),
        busy_ports: host.health.busy_ports.clone(),
        reservations: policy.reservations_on(&spec.name),
        allocated: holdings.allocated,
        borrowed: holdings.borrowed,
        offered: holdings.offered,
        used: tasks.on_agent(key).used(),
        host_used: host.used,
        stranded,
        host_load: host.load,
        lending: host.lending.clone(),
        isolation: spec.isolation,
        isolation_reason: spec.isolation_reason.clone(),
        containers: agent.has_registered() && spec.capabilities.has(Capability::Containers),
        containers_reason: spec.containers_reason.clone(),
        volume_disk: agent.volume_disk(),
        tasks: tasks.on_agent(key).live(),
        last_heard: agent.last_heard(),
    }
    .into()
}

fn state(agent: &Agent) -> AgentState {
    match agent.fault() {
        _ if agent.is_unreachable() || agent.is_awaited() => AgentState::Unreachable,
        _ if agent.is_draining() => AgentState::Draining,
        Some(_) => AgentState::SetAside,
        None => AgentState::Active,
    }
}

/// `None` for a framework that has been removed.
pub(crate) fn framework(
    id: FrameworkId,
    framework: &Framework,
    demands: &Demands,
    tasks: &Tasks,
    allocator: &Allocator,
) -> Option<FrameworkView> {
    let removed_at = match framework.presence() {
        Presence::Connected(_) => None,
        Presence::Away(until) => Some(until),
        Presence::Removed => return None,
    };
    let holdings = allocator.framework_holdings(framework.key());
    let roles = allocator.framework_roles(framework.key()).into_iter().cloned().collect();
    let demands = demands.of_framework(id).map(|demand| DemandViewParts {
        id: demand.id().clone(),
        role: demand.spec().role.clone(),
        shape: demand.spec().shape.clone(),
        placement: demand.spec().placement.clone(),
        waiting: allocator.unmet(demand.key()),
    });
    let view = FrameworkViewParts {
        id,
        name: framework.name().into(),
        connected: removed_at.is_none(),
        version: framework.version().into(),
        removed_at,
        roles,
        demands: demands.map(Into::into).collect(),
        allocated: holdings.allocated,
        borrowed: holdings.borrowed,
        offered: holdings.offered,
        used: tasks.of_framework(id).used(),
        tasks: tasks.of_framework(id).live(),
    };
    Some(view.into())
}

/// `record` is the task's own, with as much of its command as is wanted.
pub(crate) fn task(task: &Task, record: Arc<TaskRecord>) -> TaskView {
    let mut status = task.status().clone();
    status.consumed = task.has_run().then_some(task.consumed());
    TaskViewParts { record, status, used: task.used(), usage_history: None }.into()
}
