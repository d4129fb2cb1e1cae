//! The cluster's notices as log lines.

use offerd_cluster::Notice;
use tracing::{debug, info, warn};

pub(crate) fn log(notice: &Notice) {
    match notice {
        Notice::AgentRegistered { agent, capacity, tasks } => {
            info!(%agent, capacity = %format_args!("{capacity:#}"), tasks, "agent registered");
        }
        Notice::AgentDisconnected { agent } => info!(%agent, "agent disconnected"),
        Notice::AgentUnreachable { agent } => warn!(%agent, "agent is unreachable"),
        Notice::AgentSetAside { agent, why, until } => {
            warn!(%agent, why, %until, "agent is set aside")
        }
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
    }
}
