//! The cluster's notices as log lines, and as events.

use offerd_cluster::Notice;
use offerd_model::events::{EventKind, EventView};
use offerd_model::{AgentName, RoleName, TaskId};
use tracing::{debug, info, warn};

use crate::history::event as new_event;

pub(super) fn log(notice: &Notice) {
    match notice {
        Notice::AgentRegistered { agent, capacity, tasks } => {
            info!(%agent, capacity = %format_args!("{capacity:#}"), tasks, "agent registered");
        }
        Notice::AgentDisconnected { agent } => info!(%agent, "agent disconnected"),
        Notice::AgentUnreachable { agent } => warn!(%agent, "agent is unreachable"),
        Notice::AgentSetAside { agent, why, until } => {
            warn!(%agent, why, until = until.map(tracing::field::display), "agent is set aside")
        }
        Notice::AgentMended { agent } => info!(%agent, "agent can run tasks again"),
        Notice::FrameworkSubscribed { framework, name } => {
            info!(%framework, name, "framework subscribed")
        }
        Notice::FrameworkDisconnected { framework } => info!(%framework, "framework disconnected"),
        Notice::FrameworkRemoved { framework, tasks: 0 } => debug!(%framework, "framework removed"),
        Notice::FrameworkRemoved { framework, tasks } => {
            info!(%framework, tasks, "framework removed, killing its tasks")
        }
        Notice::TaskRevoked { task, role, agent, why } => {
            info!(%task, %role, %agent, why, "revoking task")
        }
        Notice::TaskPaused { task, role, agent, why } => {
            info!(%task, %role, %agent, why, "pausing task")
        }
        Notice::TaskResumed { task, role, agent } => info!(%task, %role, %agent, "resuming task"),
        Notice::VolumeFound { name, role, agent } => {
            warn!(%name, %role, %agent, "an agent has a volume that the store lacked")
        }
    }
}

/// The event for a notice that is worth keeping.
pub(super) fn event(notice: Notice) -> Option<EventView> {
    let (mut event, agent) = match notice {
        Notice::AgentUnreachable { agent } => {
            (new_event(EventKind::Agent, format!("agent {agent} is unreachable")), agent)
        }
        Notice::AgentSetAside { agent, why, .. } => {
            (new_event(EventKind::Agent, format!("agent {agent} is set aside: {why}")), agent)
        }
        Notice::AgentMended { agent } => {
            (new_event(EventKind::Agent, format!("agent {agent} can run tasks again")), agent)
        }
        Notice::TaskRevoked { task, role, agent, why } => {
            (of_task(EventKind::Revocation, task, role, &agent, &format!(": {why}")), agent)
        }
        Notice::TaskPaused { task, role, agent, why } => {
            (of_task(EventKind::Pause, task, role, &agent, &format!(" paused: {why}")), agent)
        }
        Notice::TaskResumed { task, role, agent } => {
            (of_task(EventKind::Pause, task, role, &agent, " resumed"), agent)
        }
        Notice::VolumeFound { name, role, agent } => {
            let summary = format!("volume {name} of {role} found on {agent}, and taken in again");
            let mut event = new_event(EventKind::Volume, summary);
            event.role = Some(role);
            (event, agent)
        }
        _ => return None,
    };
    event.agent = Some(agent);
    Some(event)
}

fn of_task(
    kind: EventKind,
    task: TaskId,
    role: RoleName,
    agent: &AgentName,
    what: &str,
) -> EventView {
    let mut event = new_event(kind, format!("task {task} of {role} on {agent}{what}"));
    (event.task, event.role) = (Some(task), Some(role));
    event
}
