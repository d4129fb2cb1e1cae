//! The agents that a job keeps its tasks off for a while, because they have failed there.
//!
//! When a task cannot start, its agent blames either itself or the task's command, user or folder.
//! Even the second can be the fault of one agent, as when a program is missing only there. So such a
//! failure uses up no retry while another agent may yet be able to start the task.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_client::{AgentName, Reason, TaskState, TaskUpdate, Time};

/// How long a retry waits for another agent: after the task has failed, and after its agent has.
const AFTER_FAILURE: Duration = Duration::from_millis(500);
const AFTER_FAULT: Duration = Duration::from_secs(3);
/// After this many failed starts in a row, no task of the job goes to an agent for a while. The
/// master sets an agent aside at the same count, but not if the agent fails only this job's tasks.
const FAULTS_IN_A_ROW: u32 = 3;
const LONGEST_EXCLUSION: Duration = Duration::from_secs(300);
/// If this many agents have failed to start the command and none has succeeded, the command is blamed.
const AGENTS_THAT_AGREE: usize = 3;

#[derive(Debug, Default)]
pub(crate) struct ExcludedAgents {
    /// For each task that waits for a retry: the agent where it failed, and until when it avoids that.
    by_index: BTreeMap<u64, (AgentName, Time)>,
    by_agent: BTreeMap<AgentName, Faults>,
    /// The agents where the job's last task started.
    proven: BTreeSet<AgentName>,
    /// The agents where the job's first tasks are still starting.
    untried: BTreeSet<AgentName>,
}

/// An agent's failed starts since a task last started there.
#[derive(Debug, Default)]
struct Faults {
    count: u32,
    last: Time,
    /// Whether the agent blamed itself for the last one.
    is_admitted: bool,
}

impl ExcludedAgents {
    pub(crate) fn note_launch(&mut self, agent: &AgentName) {
        if !self.proven.contains(agent) && !self.by_agent.contains_key(agent) {
            self.untried.insert(agent.clone());
        }
    }

    /// Records any update. Returns whether it is an end for which the agent is to blame.
    pub(crate) fn note(&mut self, task: &TaskUpdate, now: Time) -> bool {
        let Some(agent) = task.agent.clone() else { return false };
        if task.status.state != TaskState::Starting {
            self.untried.remove(&agent);
        }
        match (task.status.state, task.status.reason) {
            (TaskState::Running | TaskState::Finished, _) => {
                self.by_index.remove(&task.index);
                self.by_agent.remove(&agent);
                self.proven.insert(agent);
            }
            (
                _,
                Some(reason @ (Reason::AgentFault | Reason::BadCommand | Reason::InvalidLaunch)),
            ) => {
                self.proven.remove(&agent);
                let faults = self.by_agent.entry(agent.clone()).or_default();
                // Tasks that were launched together fail together, which must not double the
                // exclusion once for each.
                if faults.count < FAULTS_IN_A_ROW || now - faults.last >= AFTER_FAULT {
                    faults.count += 1;
                }
                (faults.last, faults.is_admitted) = (now, reason == Reason::AgentFault);
                let is_to_blame = faults.is_admitted || self.may_start_elsewhere();
                let pause = if is_to_blame { AFTER_FAULT } else { AFTER_FAILURE };
                self.by_index.insert(task.index, (agent, now + pause));
                return is_to_blame;
            }
            (TaskState::Failed | TaskState::Lost, reason) => {
                let pause = match reason {
                    // The task would hang there again, and the agent now has the only free room.
                    Some(Reason::StartTimedOut) => LONGEST_EXCLUSION,
                    Some(Reason::DiskFault | Reason::PullFailed) => AFTER_FAULT,
                    _ => AFTER_FAILURE,
                };
                self.by_index.insert(task.index, (agent, now + pause));
            }
            _ => {}
        }
        false
    }

    /// Forgets a task that will not run again.
    pub(crate) fn forget(&mut self, index: u64) {
        self.by_index.remove(&index);
    }

    /// Whether the retry of one task is to stay off this agent for now.
    pub(crate) fn excludes_retry(&self, index: u64, agent: &AgentName, now: Time) -> bool {
        self.by_index.get(&index).is_some_and(|(last, until)| last == agent && now < *until)
    }

    /// For how much longer all the job's tasks are to stay off this agent, if they are.
    pub(crate) fn excluded_for(&self, agent: &AgentName, now: Time) -> Option<Duration> {
        let faults = self
            .by_agent
            .get(agent)
            .filter(|faults| faults.is_admitted || self.may_start_elsewhere())?;
        let rest = offerd_model::doubled(
            AFTER_FAULT,
            faults.count.checked_sub(FAULTS_IN_A_ROW)?,
            LONGEST_EXCLUSION,
        );
        Some(faults.last + rest - now).filter(|left| !left.is_zero())
    }

    /// Whether some other agent has started the command, or may yet.
    fn may_start_elsewhere(&self) -> bool {
        !self.proven.is_empty()
            || (!self.untried.is_empty() && self.by_agent.len() < AGENTS_THAT_AGREE)
    }
}
