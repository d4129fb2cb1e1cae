//! One copy of a service.
//!
//! It joins the endpoints when it first passes its health check, and leaves them when it is *retired*. That is for good.
//! It is killed only once its retirement has been stored and published for the length of its shutdown delay.

use std::time::Duration;

use offerd_model::service::{CopyState, CopyView, CopyViewParts, Endpoint, EndpointParts};
use offerd_model::{AgentName, TaskHealth, TaskId, TaskState, TaskUpdate, Term, Time};

/// What the next master must know of a copy, so that it has the same endpoints before any agent is back.
#[derive(Debug, Clone, PartialEq)]
pub struct SavedCopy {
    /// The term in which it was launched.
    pub term: Term,
    pub agent: AgentName,
    pub rack: Option<String>,
    /// 0 if it was found running, and no store has it. That happens after a restore.
    pub version: u32,
    pub index: u64,
    pub task: Option<TaskId>,
    pub host: String,
    pub ports: Vec<u16>,
    pub has_passed: bool,
    pub is_retired: bool,
    pub is_unreachable: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct ServiceCopy {
    saved: SavedCopy,
    /// `None` until this master has heard that it is healthy.
    healthy_since: Option<Time>,
    is_draining: bool,
    message: String,
    kill: Kill,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kill {
    Unplanned,
    At(Time),
    Done,
}

impl From<SavedCopy> for ServiceCopy {
    fn from(saved: SavedCopy) -> Self {
        Self {
            saved,
            healthy_since: None,
            is_draining: false,
            message: String::new(),
            kill: Kill::Unplanned,
        }
    }
}

impl ServiceCopy {
    pub(crate) fn launched(
        term: Term,
        agent: AgentName,
        rack: Option<String>,
        version: u32,
        index: u64,
    ) -> Self {
        let (task, host, ports, has_passed, is_retired, is_unreachable) = Default::default();
        SavedCopy {
            term,
            agent,
            rack,
            version,
            index,
            task,
            host,
            ports,
            has_passed,
            is_retired,
            is_unreachable,
        }
        .into()
    }

    pub(crate) fn saved(&self) -> &SavedCopy {
        &self.saved
    }

    pub(crate) fn version(&self) -> u32 {
        self.saved.version
    }

    /// Whether it counts toward the most copies that there may be. One that is unreachable may be gone for good.
    pub(crate) fn is_present(&self) -> bool {
        !self.saved.is_unreachable
    }

    /// Whether it serves, or is expected to.
    pub(crate) fn is_staying(&self) -> bool {
        self.is_present() && !self.saved.is_retired
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.is_staying() && self.saved.has_passed
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub(crate) fn healthy_since(&self) -> Option<Time> {
        self.healthy_since.filter(|_| self.is_staying())
    }

    pub(crate) fn has_been_healthy_for(&self, time: Duration, now: Time) -> bool {
        self.healthy_since().is_some_and(|since| since + time <= now)
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    /// What it shares a fate with: its rack, or else its agent.
    pub(crate) fn domain(&self) -> &str {
        self.saved.rack.as_deref().unwrap_or(self.saved.agent.as_str())
    }

    /// Takes in an update of a task that has not ended. The caller retires one that is unhealthy.
    pub(crate) fn hear(
        &mut self,
        TaskUpdate { id, host, ports, draining, status, .. }: &TaskUpdate,
        now: Time,
    ) {
        // A master that has not heard from the agent has no host, and may have made the id up.
        if !host.is_empty() {
            (self.saved.task, self.saved.host, self.saved.ports) =
                (Some(*id), host.clone(), ports.clone());
        }
        (self.is_draining, self.saved.is_unreachable) =
            (*draining, status.state == TaskState::Unknown);
        if !self.saved.is_retired {
            self.message.clone_from(&status.message);
        }
        match (status.state, status.health) {
            (TaskState::Running, None | Some(TaskHealth::Healthy)) => {
                self.saved.has_passed = true;
                self.healthy_since.get_or_insert(now);
            }
            (TaskState::Stopping, _) => (self.saved.is_retired, self.kill) = (true, Kill::Done),
            (TaskState::Unknown, _) => self.healthy_since = None,
            _ => {}
        }
    }

    pub(crate) fn retire(&mut self, why: &str) {
        if !std::mem::replace(&mut self.saved.is_retired, true) {
            self.message = why.into();
        }
    }

    /// Call this only while the store and the endpoints show the copy as it is. Returns whether to kill it now.
    pub(crate) fn take_kill(&mut self, shutdown_delay: Duration, now: Time) -> bool {
        if self.saved.is_retired && self.kill == Kill::Unplanned {
            self.kill = Kill::At(if self.saved.has_passed { now + shutdown_delay } else { now });
        }
        let is_due = self.kill_at().is_some_and(|at| at <= now);
        if is_due {
            self.kill = Kill::Done;
        }
        is_due
    }

    pub(crate) fn kill_at(&self) -> Option<Time> {
        if let Kill::At(at) = self.kill { Some(at) } else { None }
    }

    /// `None` unless it has passed its check and is not retired. It may be unreachable.
    pub(crate) fn endpoint(&self) -> Option<Endpoint> {
        let SavedCopy { agent, version, task, host, ports, has_passed, is_retired, .. } =
            self.saved.clone();
        let (task, port) = (task.filter(|_| has_passed && !is_retired)?, ports.first().copied());
        Some(EndpointParts { host, port, ports, task, agent, version }.into())
    }

    pub(crate) fn view(&self) -> CopyView {
        let SavedCopy { agent, version, index, task: id, host, ports, .. } = self.saved.clone();
        let state = match self.saved {
            SavedCopy { is_unreachable: true, .. } => CopyState::Unreachable,
            SavedCopy { is_retired: true, .. } => CopyState::Stopping,
            SavedCopy { has_passed: true, .. } => CopyState::Healthy,
            _ => CopyState::Starting,
        };
        CopyViewParts {
            id,
            index,
            version,
            state,
            message: self.message.clone(),
            agent,
            host,
            ports,
        }
        .into()
    }
}
