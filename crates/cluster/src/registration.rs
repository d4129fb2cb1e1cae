//! An agent registers: its word on what it has replaces the master's.
//!
//! Running tasks are stored nowhere but on their agents, so this one path serves a first start, a
//! broken connection, a restarted agent and a restarted master.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_allocator::AgentKey;
use offerd_model::agent::{AgentSpec, KnownTask, Order, Stop};
use offerd_model::{AgentName, Invalid, Reason, Status, TaskId, TaskState, Term, Time, limits};

use crate::agents::Agent;
use crate::stored::Key;
use crate::tasks::Task;
use crate::{Change, Closed, Cluster, Error, Link, Notice};

/// For so long after a registration, one with an earlier stamp is taken to have been overtaken by it.
/// After that it is more likely that the agent's clock was set back.
const OVERTAKEN_WITHIN: Duration = Duration::from_secs(60);

/// What an agent can know of the launches that were sent to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Recall {
    /// It lists all that reached it.
    All,
    Forgot,
    Rebooted,
    /// It is new, or has another work folder than the agent that they were sent to.
    Stranger,
}

impl Recall {
    fn between(old: &AgentSpec, new: &AgentSpec) -> Self {
        match (old.instance == new.instance, old.memory == new.memory) {
            (true, true) => Self::All,
            // The same keeper, though the file with its instance was lost.
            (false, true) if new.memory != 0 => Self::All,
            (false, _) => Self::Stranger,
            _ if old.boot != new.boot && old.boot != 0 && new.boot != 0 => Self::Rebooted,
            _ => Self::Forgot,
        }
    }
}

/// Whether a task was reported lost when its agent was removed or replaced.
fn is_given_up(task: TaskId, agent_joined: TaskId, whole_since: Term) -> bool {
    task.term() >= whole_since && task < agent_joined
}

impl Cluster {
    /// An agent has connected, and `known` is every task that it has.
    pub fn register(
        &mut self,
        link: Link,
        spec: AgentSpec,
        known: Vec<KnownTask>,
        now: Time,
    ) -> Result<(), Error> {
        if let Some(task) = known.iter().find(|task| task.record.agent != spec.name) {
            let (id, old) = (task.record.id, &task.record.agent);
            return Err(Invalid::new(format!(
                "the work folder has task {id} of agent {old}: use --name {old}, or another --work-dir"
            ))
            .into());
        }
        let facts = spec.facts();
        self.check_newcomer(&spec, now)?;
        let (key, recall) = self.admit_agent(spec, now)?;
        self.allocator.describe_agent(key, facts);
        let agent = &mut self.agents[key.index()];
        (agent.link, agent.last_heard, agent.registered_at) = (Some(link), now, now);
        if !self.journal.is_stored(agent.ticket) {
            self.journal.gate(link);
        }
        let notice = Notice::AgentRegistered {
            agent: agent.spec.name.clone(),
            capacity: agent.spec.capacity.clone(),
            tasks: known.len(),
        };
        self.note(notice);
        self.agent_links.insert(link, key);
        self.start_watching(key, now);

        self.end_missing_tasks(key, &known, recall, now);
        for task in known {
            self.take_in(key, task, now);
        }
        self.update_service(key, now);
        self.prospects_changed = true;
        self.answer_reconciles_about(key, now);
        Ok(())
    }

    /// Whether the agent with this work folder may have this name.
    pub fn check_name(&self, name: &AgentName, instance: u64) -> Result<(), Error> {
        match self.agent_keys.get(name).map(|key| &self.agents[key.index()]) {
            Some(old) if old.link.is_some() && old.spec.instance != instance => {
                Err(Error::Conflict(format!(
                    "another agent named {name} is connected, from {}: give this one its own --name",
                    old.spec.host
                )))
            }
            None if self.agent_keys.len() >= limits::AGENTS => Err(Error::Conflict(format!(
                "the cluster has {} agents, which is the most: remove some",
                limits::AGENTS
            ))),
            None if self.agents.len() >= limits::AGENTS_PER_TERM
                && !self.removed_agents.contains_key(name) =>
            {
                Err(Error::Conflict(format!(
                    "the master has seen {} names of agents, which is the most: restart it, or use names again",
                    limits::AGENTS_PER_TERM
                )))
            }
            _ => Ok(()),
        }
    }

    fn check_newcomer(&self, spec: &AgentSpec, now: Time) -> Result<(), Error> {
        self.check_name(&spec.name, spec.instance)?;
        let (name, Some(key)) = (&spec.name, self.agent_keys.get(&spec.name)) else {
            return Ok(());
        };
        let old = &self.agents[key.index()];
        // Its list would lack what was launched since, and the master would call that never started.
        let is_overtaken = old.spec.instance == spec.instance
            && (Time::from_micros(1)..old.spec.stamp).contains(&spec.stamp)
            && now < old.registered_at + OVERTAKEN_WITHIN;
        if is_overtaken {
            return Err(Error::Unavailable(
                "the master has a later registration of this agent".into(),
            ));
        }
        if self
            .journal
            .changes()
            .any(|change| matches!(change, Change::RemoveAgent(agent) if agent == name))
        {
            return Err(Error::Unavailable("an operator is removing this agent".into()));
        }
        Ok(())
    }

    /// Leaves the agent offline.
    fn admit_agent(&mut self, spec: AgentSpec, now: Time) -> Result<(AgentKey, Recall), Error> {
        let too_much = |error| Invalid::new(format!("{error}: leave it out with --resources"));
        let listed = self.agent_keys.get(&spec.name).copied();
        let key = match listed.or(self.removed_agents.get(&spec.name).copied()) {
            Some(key) => {
                self.disconnect_agent(key, Some(Closed::Replaced), now);
                self.allocator.set_capacity(key, &spec.capacity).map_err(too_much)?;
                key
            }
            None => {
                let key = self.allocator.add_agent(&spec.name, &spec.capacity).map_err(too_much)?;
                self.agents.push(Agent::new(spec.clone(), now));
                key
            }
        };
        let (name, agent) = (spec.name.clone(), &mut self.agents[key.index()]);
        let recall = listed.map_or(Recall::Stranger, |_| Recall::between(&agent.spec, &spec));
        let (before, was_awaited) = (agent.to_store(), agent.is_awaited());
        let was_unreachable = listed.is_some() && agent.check_at.is_none();
        let is_back_again = std::mem::replace(&mut agent.has_registered, true);
        agent.spec = spec;
        if recall != Recall::All {
            agent.remembers_since = Term(self.term.0 + u64::from(is_back_again));
        }
        if recall == Recall::Stranger {
            agent.joined = TaskId::new(self.term, self.serials.task + 1);
            agent.ticket = self.journal.mark(Key::Agent(name.clone()));
            self.removed_agents.remove(&name);
            self.agent_keys.insert(name, key);
        } else if was_unreachable || agent.to_store() != before {
            self.journal.mark(Key::Agent(name));
        }
        self.totals.unreachable_agents -= u64::from(was_unreachable);
        if !is_back_again {
            self.note_return(was_awaited, now);
        }
        Ok((key, recall))
    }

    fn end_missing_tasks(&mut self, key: AgentKey, known: &[KnownTask], recall: Recall, now: Time) {
        let known: BTreeSet<TaskId> = known.iter().map(|task| task.record.id).collect();
        for id in self.live_tasks_among(self.agents[key.index()].tasks.difference(&known)) {
            let status = if recall == Recall::All && !self.tasks[&id].has_run {
                Status::new(TaskState::NeverStarted, now).because(
                    Reason::NotDelivered,
                    "the agent's connection broke before the launch arrived",
                )
            } else {
                let why = if recall == Recall::Rebooted {
                    "its machine was rebooted"
                } else {
                    "the agent came back without it"
                };
                Status::new(TaskState::Lost, now).because(Reason::AgentForgot, why)
            };
            self.end_task(id, status, now);
        }
        let (agent, whole_since) = (&self.agents[key.index()], self.whole_since);
        let (name, joined) = (agent.spec.name.clone(), agent.joined);
        self.drop_operator_stops(&name, |id| {
            !known.contains(&id) || is_given_up(id, joined, whole_since)
        });
    }

    fn take_in(&mut self, key: AgentKey, KnownTask { record, status }: KnownTask, now: Time) {
        let id = record.id;
        let is_given_up = is_given_up(id, self.agents[key.index()].joined, self.whole_since);
        // No master would have made another record, and it could name what this one has yet to mint.
        let is_plausible = record.framework.term() <= id.term()
            && record.gang.is_none_or(|first| first.term() == id.term());
        if !self.tasks.contains_key(&id) && id.term() < self.term && is_plausible && !is_given_up {
            self.ensure_framework(record.framework, record.failover_timeout, now);
            self.insert_task(Task::new(record.clone(), key, status.since));
            self.recall_operator_stop(id, now);
        }
        let ours = self.tasks.get(&id).is_some_and(|task| task.agent == key && task.is_live());
        let accounted_for = status.state.is_terminal() || (ours && self.book_adopted(id));
        if !accounted_for {
            // Its end has been reported, or it cannot be accounted for. It must not run on unseen.
            let stop = Stop { task: id, reason: Reason::AgentForgot, grace: Duration::ZERO };
            return self.order(key, Order::Stop(stop));
        }
        if ours && status.state.is_terminal() {
            self.task_mut(id).meter.ended_at = Some(status.since.min(now));
        }
        self.handle_status(key, id, status, now);
        if ours && self.tasks.get(&id).is_some_and(Task::is_live) {
            if self.tasks[&id].record != record {
                // It missed an amendment.
                self.order(key, Order::Amend(self.tasks[&id].record.clone()));
            }
            self.resume_stop(id, now);
        }
    }
}
