//! Taking an agent out of service: draining it, and removing it.

use offerd_allocator::{Absence, AgentKey};
use offerd_model::{AgentName, Reason, Status, TaskState, Time};

use crate::stored::{Drain, Key};
use crate::{Change, Closed, Cluster, Error, Timer};

impl Cluster {
    /// The change after which an agent gets no new tasks. It replaces any earlier deadline.
    pub fn plan_drain(&self, name: &AgentName, deadline: Option<Time>) -> Result<Change, Error> {
        self.agent_key(name).map(|_| Change::Drain(name.clone(), Some(Drain { deadline })))
    }

    /// The change after which it gets tasks again.
    pub fn plan_resume(&self, name: &AgentName) -> Result<Change, Error> {
        self.agent_key(name).map(|_| Change::Drain(name.clone(), None))
    }

    /// The change that forgets an agent, and gives its tasks up for lost.
    pub fn plan_remove_agent(&self, name: &AgentName) -> Result<Change, Error> {
        let agent = &self.agents[self.agent_key(name)?.index()];
        let is_drained = self.policy.drains.contains_key(name) && agent.live_tasks == 0;
        if agent.link.is_some() && !is_drained {
            return Err(Error::Conflict(format!(
                "agent {name} is still in service: run `offerd agent drain {name} --wait` first"
            )));
        }
        Ok(Change::RemoveAgent(name.clone()))
    }

    pub(crate) fn set_drain(&mut self, name: AgentName, drain: Option<Drain>, now: Time) {
        let Some(&key) = self.agent_keys.get(&name) else { return };
        if drain.is_none() {
            self.end_rest(key, now);
        }
        let old = match drain {
            Some(drain) => self.policy.drains.insert(name, drain),
            None => self.policy.drains.remove(&name),
        };
        if let Some(deadline) = old.and_then(|old| old.deadline) {
            self.timers.remove(&(deadline, Timer::DrainDeadline(key)));
        }
        if old.is_some() != drain.is_some() {
            for id in self.live_tasks_among(&self.agents[key.index()].tasks) {
                self.send_update(id);
            }
        }
        self.update_service(key, now);
    }

    /// Puts an agent online if it is connected, and neither draining nor set aside.
    pub(crate) fn update_service(&mut self, key: AgentKey, now: Time) {
        let agent = &self.agents[key.index()];
        let drain = self.policy.drains.get(&agent.spec.name);
        let deadline = drain.and_then(|drain| drain.deadline);
        self.timers.extend(deadline.map(|at| (at, Timer::DrainDeadline(key))));
        let absence = match (drain, &agent.health.set_aside) {
            (Some(_), _) => Some(Absence::Draining),
            (None, set_aside) => set_aside.as_ref().map(|_| Absence::SetAside),
        };
        self.allocator.set_absence(key, absence.unwrap_or(Absence::Disconnected));
        self.allocator.set_online(key, agent.link.is_some() && absence.is_none());
        self.carry_out_decisions(now);
    }

    /// For an agent that is away, the deadline comes again when it registers.
    pub(crate) fn drain_deadline_came(&mut self, key: AgentKey, now: Time) {
        let agent = &self.agents[key.index()];
        let why = format!("agent {} is being drained", agent.spec.name);
        for id in self.live_tasks_among(agent.tasks.iter().filter(|_| agent.link.is_some())) {
            self.stop_task(id, Reason::Drained, why.clone(), None, now);
            self.revoke_rest_of_gang(id, "was drained", now);
        }
    }

    pub(crate) fn remove_agent(&mut self, name: &AgentName, now: Time) {
        let Some(&key) = self.agent_keys.get(name) else { return };
        self.disconnect_agent(key, Some(Closed::AgentRemoved), now);
        let why = format!("an operator removed agent {name}");
        for id in self.live_tasks_among(&self.agents[key.index()].tasks) {
            self.end_task(
                id,
                Status::new(TaskState::Lost, now).because(Reason::AgentRemoved, &why),
                now,
            );
        }
        self.set_drain(name.clone(), None, now);
        self.stop_counting(key, now);
        self.totals.unreachable_agents -= 1;
        self.allocator.set_absence(key, Absence::Removed);
        self.agent_keys.remove(name);
        self.removed_agents.insert(name.clone(), key);
        self.journal.mark(Key::Agent(name.clone()));
        self.drop_operator_stops(name, |_| true);
        self.answer_reconciles_about(key, now);
    }
}
