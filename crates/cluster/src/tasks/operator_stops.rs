//! The kills and revocations that operators have asked for.
//!
//! These are stored until the task's end is acknowledged. A framework repeats its own kills to a new master, but an
//! operator would not. So without this, a task on an agent that is away could survive its kill.

use std::collections::BTreeMap;

use offerd_model::{AgentName, Reason, TaskId, Term, Time};

use crate::store::{Key, StoredStop, WriteBehind};

#[derive(Debug, Clone, Default)]
pub(crate) struct OperatorStops(BTreeMap<(AgentName, TaskId), StoredStop>);

impl OperatorStops {
    /// The message in the status of a task that is stopped this way.
    pub(crate) const WHY: &str = "an operator or its team asked";

    /// Takes over what an earlier master stored. That master may have ended after it removed an agent and before it
    /// removed the agent's stops, so the stops of agents that are gone are dropped.
    pub(crate) fn restore(
        stored: BTreeMap<(AgentName, TaskId), StoredStop>,
        has_agent: impl Fn(&AgentName) -> bool,
        store: &mut WriteBehind,
    ) -> Self {
        let mut stops = Self(stored);
        for ((agent, task), _) in stops.0.extract_if(.., |(agent, _), _| !has_agent(agent)) {
            store.mark(Key::Stop(agent, task));
        }
        stops
    }

    pub(crate) fn get(&self, agent: &AgentName, task: TaskId) -> Option<StoredStop> {
        self.0.get(&(agent.clone(), task)).copied()
    }

    /// A kill replaces an earlier revocation of the same task, but a revocation does not replace a kill.
    pub(crate) fn add(
        &mut self,
        agent: &AgentName,
        task: TaskId,
        reason: Reason,
        kill_at: Time,
        store: &mut WriteBehind,
    ) {
        let stop = self.0.entry((agent.clone(), task)).or_insert(StoredStop { reason, kill_at });
        stop.kill_at = kill_at;
        if reason == Reason::KilledByOperator {
            stop.reason = reason;
        }
        store.mark(Key::Stop(agent.clone(), task));
    }

    /// Drops the stops of those of an agent's tasks that are over.
    pub(crate) fn drop_if(
        &mut self,
        agent: &AgentName,
        is_over: impl Fn(TaskId) -> bool,
        store: &mut WriteBehind,
    ) {
        // This runs for every acknowledgement, and there is seldom anything to drop.
        if self.0.is_empty() {
            return;
        }
        let [first, last] = [0, u64::MAX].map(|end| (agent.clone(), TaskId::new(Term(end), end)));
        for ((agent, task), _) in self.0.extract_if(first..=last, |&(_, task), _| is_over(task)) {
            store.mark(Key::Stop(agent, task));
        }
    }
}
