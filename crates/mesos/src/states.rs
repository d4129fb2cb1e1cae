//! offerd's task states in the words that a Mesos framework understands.

use offerd_client::{Reason, Status, TaskState};

use crate::calls::FrameworkInfo;

pub(crate) const STAGING: &str = "TASK_STAGING";

/// Which of the task states that Mesos added later a framework has said that it knows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dialect {
    /// It tells apart the ways in which a task is lost, and waits for one that is unreachable.
    pub(crate) partition_aware: bool,
    knows_killing: bool,
}

impl Dialect {
    pub(crate) fn of(info: &FrameworkInfo) -> Self {
        Self {
            partition_aware: info.can("PARTITION_AWARE"),
            knows_killing: info.can("TASK_KILLING_STATE"),
        }
    }

    /// The Mesos state for a status. A revoked task is reported lost, as Mesos reported one that it
    /// had preempted, since that is the state which frameworks retry.
    pub(crate) fn state(self, status: &Status) -> &'static str {
        match status.state {
            TaskState::Starting => STAGING,
            TaskState::Stopping if self.knows_killing => "TASK_KILLING",
            TaskState::Running | TaskState::Stopping => "TASK_RUNNING",
            TaskState::Finished => "TASK_FINISHED",
            TaskState::Failed => "TASK_FAILED",
            TaskState::Killed => "TASK_KILLED",
            _ if status.reason == Some(Reason::InvalidLaunch) => "TASK_ERROR",
            TaskState::Unknown => self.lost_or("TASK_UNREACHABLE"),
            TaskState::NeverStarted => self.lost_or("TASK_DROPPED"),
            _ => self.lost_or("TASK_GONE"),
        }
    }

    pub(crate) fn lost_or(self, exact: &'static str) -> &'static str {
        if self.partition_aware { exact } else { "TASK_LOST" }
    }
}

pub(crate) fn reason(status: &Status) -> Option<&'static str> {
    Some(match status.reason? {
        _ if status.state == TaskState::Revoked => "REASON_CONTAINER_PREEMPTED",
        Reason::OutOfMemory => "REASON_CONTAINER_LIMITATION_MEMORY",
        Reason::OutOfDisk => "REASON_CONTAINER_LIMITATION_DISK",
        Reason::TimedOut => "REASON_MAX_COMPLETION_TIME_REACHED",
        Reason::BadCommand
        | Reason::AgentFault
        | Reason::BadImage
        | Reason::PullFailed
        | Reason::BadSecret => "REASON_CONTAINER_LAUNCH_FAILED",
        Reason::FrameworkRemoved => "REASON_FRAMEWORK_REMOVED",
        Reason::OfferGone => "REASON_INVALID_OFFERS",
        Reason::InvalidLaunch => "REASON_TASK_INVALID",
        Reason::NotDelivered => "REASON_MASTER_DISCONNECTED",
        Reason::AgentUnreachable | Reason::AgentRemoved => "REASON_AGENT_REMOVED",
        Reason::AgentForgot => "REASON_AGENT_RESTARTED",
        _ => return None,
    })
}
