//! What has happened to a task.

use std::sync::Arc;
use std::time::Duration;

use offerd_allocator::{AgentKey, GrantKey};
use offerd_model::agent::Start;
use offerd_model::{FrameworkId, Reason, Status, TaskId, TaskRecord};

/// Something that the table of tasks already shows, and that others must now be told of.
///
/// A task can change more than once before the first change is passed on, so each carries the values of its moment.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum TaskChange {
    /// It is to be sent to its agent.
    Launched { agent: AgentKey, start: Start },
    /// An agent has reported it, and it is from an earlier term.
    Adopted(TaskId),
    /// Its framework is to be sent an update.
    Updated { agent: AgentKey, record: Arc<TaskRecord>, status: Status },
    /// Its agent is to be sent its new record.
    Amended { agent: AgentKey, record: Arc<TaskRecord> },
    /// It has been chosen for revocation. It has no grant if its agent is unreachable.
    Revoked { record: Arc<TaskRecord>, grant: Option<GrantKey>, why: String },
    /// It has been paused, or with no reason has resumed.
    PauseChanged { record: Arc<TaskRecord>, why: Option<String> },
    /// Its agent is to stop it.
    Stopping { task: TaskId, agent: AgentKey, grant: GrantKey, reason: Reason, grace: Duration },
    /// It no longer holds this grant, because it has ended or its agent is unreachable.
    Released(GrantKey),
    /// It has ended, and belongs in the history.
    Ended(TaskId),
    /// All that follows from its end is done, and only its framework's acknowledgement is missing.
    AwaitsAcknowledgement { task: TaskId, framework: FrameworkId },
}
