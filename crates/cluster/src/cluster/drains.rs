//! Drains: planning them, and following each from its date through its deadline to its end.

use offerd_allocator::AgentKey;
use offerd_model::{AgentName, Time};

use super::Cluster;
use crate::error::Error;
use crate::policy::{Change, Drain};
use crate::store::Key;

impl Cluster {
    /// The change after which agents are drained, all or none. It replaces any earlier drain of theirs.
    pub fn plan_drain(&self, names: &[AgentName], drain: Drain) -> Result<Change, Error> {
        drain.validate()?;
        names.iter().try_for_each(|name| self.agents.find(name).map(drop))?;
        Ok(Change::Drain(names.to_vec(), Some(drain)))
    }

    /// The change after which agents that are draining, set aside or to be drained get tasks as usual.
    pub fn plan_resume(&self, names: &[AgentName]) -> Result<Change, Error> {
        names.iter().try_for_each(|name| self.agents.find(name).map(drop))?;
        Ok(Change::Drain(names.to_vec(), None))
    }

    pub(super) fn set_drain(&mut self, name: &AgentName, drain: Option<Drain>, now: Time) {
        let Some(key) = self.agents.key_of(name) else { return };
        if drain.is_none() {
            self.end_set_aside(key, now);
        }
        self.policy.set_drain(name.clone(), key, drain, &mut self.timers);
        self.update_service(key, now);
    }

    /// Does what an agent's drain has made due. An agent that is away at its deadline meets it when it registers.
    pub(super) fn follow_drain(&mut self, key: AgentKey, now: Time) {
        let name = self.agents[key].spec().name.clone();
        let Some(drain) = self.policy.drain_of(&name) else { return };
        let is_due = |time: Option<Time>| time.is_some_and(|time| time <= now);
        if is_due(drain.until) {
            self.store.mark(Key::Drain(name.clone()));
            self.demands.note_cluster_changed();
            return self.set_drain(&name, None, now);
        }
        let why = match drain.reason.as_str() {
            "" => format!("agent {name} is being drained"),
            reason => format!("agent {name} is being drained ({reason})"),
        };
        let is_overdue = is_due(drain.deadline) && self.agents[key].link().is_some();
        if drain.has_begun(now) != self.agents[key].is_draining() {
            self.update_service(key, now);
        }
        if is_overdue {
            self.change_tasks(now, |tasks| tasks.drain(key, &why));
        }
    }
}
