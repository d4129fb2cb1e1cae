//! Which agents a job would rather not use, since its tasks have failed there.
//!
//! A task may not start because of its agent, which then says so, or because of its command, user or
//! folder. The second can still be one agent's doing, as when a program is missing only there. So it is
//! excused for as long as there is hope of another agent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_client::{AgentName, Reason, TaskState, TaskUpdate, Time};

/// How long a retry waits for another agent, after a failure of its own and after one of the agent's.
const AFTER_FAILURE: Duration = Duration::from_millis(500);
const AFTER_FAULT: Duration = Duration::from_secs(3);
/// The master sets an agent aside after as many. It does not if the agent fails only this job's tasks.
const FAULTS_IN_A_ROW: u32 = 3;
const LONGEST_SHUNNING: Duration = Duration::from_secs(300);
/// When so many agents cannot start a command, and none could, it is the command.
const AGENTS_THAT_AGREE: usize = 3;

#[derive(Debug, Default)]
pub(crate) struct Aversions {
    by_index: BTreeMap<u64, (AgentName, Time)>,
    by_agent: BTreeMap<AgentName, Faults>,
    /// Where its last task started.
    proven: BTreeSet<AgentName>,
    /// Where its first tasks are starting.
    untried: BTreeSet<AgentName>,
}

/// Those of an agent since a task last started there.
#[derive(Debug, Default)]
struct Faults {
    count: u32,
    last: Time,
    /// Whether the agent put the last down to itself.
    is_admitted: bool,
}

impl Aversions {
    pub(crate) fn note_launch(&mut self, agent: &AgentName) {
        if !self.proven.contains(agent) && !self.by_agent.contains_key(agent) {
            self.untried.insert(agent.clone());
        }
    }

    /// Returns whether it is an end for which the agent is to blame.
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
                faults.count +=
                    u32::from(faults.count < FAULTS_IN_A_ROW || now - faults.last >= AFTER_FAULT);
                (faults.last, faults.is_admitted) = (now, reason == Reason::AgentFault);
                let is_to_blame = faults.is_admitted || self.has_hope();
                let pause = if is_to_blame { AFTER_FAULT } else { AFTER_FAILURE };
                self.by_index.insert(task.index, (agent, now + pause));
                return is_to_blame;
            }
            (TaskState::Failed | TaskState::Lost, _) => {
                _ = self.by_index.insert(task.index, (agent, now + AFTER_FAILURE))
            }
            _ => {}
        }
        false
    }

    /// The task will not run again.
    pub(crate) fn forget(&mut self, index: u64) {
        self.by_index.remove(&index);
    }

    pub(crate) fn minds(&self, index: u64, agent: &AgentName, now: Time) -> bool {
        self.by_index.get(&index).is_some_and(|(last, until)| last == agent && now < *until)
    }

    /// For how much longer no task at all is to go there.
    pub(crate) fn shuns(&self, agent: &AgentName, now: Time) -> Option<Duration> {
        let faults =
            self.by_agent.get(agent).filter(|faults| faults.is_admitted || self.has_hope())?;
        let rest = offerd_model::doubled(
            AFTER_FAULT,
            faults.count.checked_sub(FAULTS_IN_A_ROW)?,
            LONGEST_SHUNNING,
        );
        Some(faults.last + rest - now).filter(|left| !left.is_zero())
    }

    fn has_hope(&self) -> bool {
        !self.proven.is_empty()
            || (!self.untried.is_empty() && self.by_agent.len() < AGENTS_THAT_AGREE)
    }
}
