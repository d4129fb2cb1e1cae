//! An operator's kill or revocation. It is stored, since nobody would ask a later master for it again.

use std::time::Duration;

use offerd_model::{AgentName, Reason, TaskId, Term, Time};

use crate::stored::{Key, StoredStop};
use crate::{Cluster, Error};

const WHY: &str = "an operator or its team asked";

impl Cluster {
    /// Ends a task. Its framework hears that it was killed.
    pub fn kill(&mut self, id: TaskId, grace: Option<Duration>, now: Time) -> Result<(), Error> {
        self.stop_for_operator(id, Reason::KilledByOperator, grace, now)
    }

    /// Takes a task's resources back. Its framework will most likely run it again. A gang is revoked whole.
    pub fn revoke(&mut self, id: TaskId, grace: Option<Duration>, now: Time) -> Result<(), Error> {
        self.stop_for_operator(id, Reason::RevokedByOperator, grace, now)?;
        self.revoke_rest_of_gang(id, "was revoked by an operator or its team", now);
        Ok(())
    }

    fn stop_for_operator(
        &mut self,
        id: TaskId,
        reason: Reason,
        grace: Option<Duration>,
        now: Time,
    ) -> Result<(), Error> {
        let task = self.tasks.get(&id).ok_or_else(|| Error::no_such("task", id))?;
        if !task.is_live() {
            return Err(Error::Conflict(format!("task {id} has already ended ({})", task.status)));
        }
        let agent = task.record.agent.clone();
        self.stop_task(id, reason, WHY.into(), grace, now);
        let kill_at = self.tasks[&id].kill_at().unwrap_or(now);
        let stop = self
            .operator_stops
            .entry((agent.clone(), id))
            .or_insert(StoredStop { reason, kill_at });
        stop.kill_at = kill_at;
        if reason == Reason::KilledByOperator {
            stop.reason = reason;
        }
        self.journal.mark(Key::Stop(agent, id));
        Ok(())
    }

    /// For a task that this master has just learnt of.
    pub(crate) fn recall_operator_stop(&mut self, id: TaskId, now: Time) {
        let key = (self.tasks[&id].record.agent.clone(), id);
        if let Some(&StoredStop { reason, kill_at }) = self.operator_stops.get(&key) {
            self.stop_task(id, reason, WHY.into(), Some(kill_at - now), now);
        }
    }

    pub(crate) fn drop_operator_stops(
        &mut self,
        agent: &AgentName,
        is_over: impl Fn(TaskId) -> bool,
    ) {
        let [first, last] = [0, u64::MAX].map(|end| (agent.clone(), TaskId::new(Term(end), end)));
        for ((agent, id), _) in
            self.operator_stops.extract_if(first..=last, |&(_, id), _| is_over(id))
        {
            self.journal.mark(Key::Stop(agent, id));
        }
    }
}
