//! Which agents a job would rather not use, since its tasks have failed there.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_client::{AgentName, Reason, TaskState, TaskUpdate, Time};

/// How long a retry waits for another agent, after a failure of its own and after one of the agent's.
const AFTER_FAILURE: Duration = Duration::from_millis(500);
const AFTER_FAULT: Duration = Duration::from_secs(3);
/// The master sets an agent aside after as many. It does not if the agent fails only this job's tasks.
const FAULTS_IN_A_ROW: u32 = 3;
const LONGEST_SHUNNING: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(crate) struct Aversions {
    by_index: BTreeMap<u64, (AgentName, Time)>,
    /// Its faults since a task last started there, and when the last was.
    by_agent: BTreeMap<AgentName, (u32, Time)>,
}

impl Aversions {
    pub(crate) fn note(&mut self, task: &TaskUpdate, now: Time) {
        let Some(agent) = task.agent.clone() else { return };
        match (task.status.state, task.status.reason) {
            (TaskState::Running, _) => {
                self.by_index.remove(&task.index);
                self.by_agent.remove(&agent);
            }
            (TaskState::Failed, Some(Reason::AgentFault)) => {
                self.by_index.insert(task.index, (agent.clone(), now + AFTER_FAULT));
                let (faults, last) = self.by_agent.entry(agent).or_default();
                (*faults, *last) = (
                    *faults + u32::from(*faults < FAULTS_IN_A_ROW || now - *last >= AFTER_FAULT),
                    now,
                );
            }
            (TaskState::Failed | TaskState::Lost, _) => {
                _ = self.by_index.insert(task.index, (agent, now + AFTER_FAILURE))
            }
            _ => {}
        }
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
        let &(faults, last) = self.by_agent.get(agent)?;
        let rest =
            AFTER_FAULT.saturating_mul(2_u32.saturating_pow(faults.checked_sub(FAULTS_IN_A_ROW)?));
        Some(last + rest.min(LONGEST_SHUNNING) - now).filter(|left| !left.is_zero())
    }
}
