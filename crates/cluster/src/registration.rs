//! An agent registers: its word on what it has replaces the master's.
//!
//! Running tasks are stored nowhere but on their agents, so this one path serves a first start, a
//! broken connection, a restarted agent and a restarted master.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_allocator::AgentKey;
use offerd_model::agent::{AgentSpec, KnownTask, Order, Stop};
use offerd_model::{Invalid, Reason, Status, TaskId, TaskState, Time};

use crate::agents::Agent;
use crate::tasks::Task;
use crate::{Closed, Cluster, Error, Link, Notice};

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
        let (key, remembers) = self.admit_agent(spec, now)?;
        self.allocator.describe_agent(key, facts);
        let agent = &mut self.agents[key.index()];
        (agent.link, agent.last_heard) = (Some(link), now);
        let notice = Notice::AgentRegistered {
            agent: agent.spec.name.clone(),
            capacity: agent.spec.capacity.clone(),
            tasks: known.len(),
        };
        self.note(notice);
        self.agent_links.insert(link, key);
        self.start_watching(key, now);

        self.end_missing_tasks(key, &known, remembers, now);
        for task in known {
            self.take_in(key, task, now);
        }
        self.allocator.set_online(key, true);
        self.prospects_changed = true;
        self.answer_reconciles_about(key, now);
        Ok(())
    }

    /// Leaves the agent offline. Also says whether it would remember every launch that reached it.
    fn admit_agent(&mut self, spec: AgentSpec, now: Time) -> Result<(AgentKey, bool), Error> {
        let too_much = |error| Invalid::new(format!("{error}: leave it out with --resources"));
        let Some(&key) = self.agent_keys.get(&spec.name) else {
            let key = self.allocator.add_agent(&spec.name, &spec.capacity).map_err(too_much)?;
            self.agent_keys.insert(spec.name.clone(), key);
            self.agents.push(Agent::new(spec, now));
            return Ok((key, false));
        };
        let old = &self.agents[key.index()];
        if old.link.is_some() && old.spec.instance != spec.instance {
            return Err(Error::Conflict(format!(
                "another agent named {} is connected, from {}: give this one its own --name",
                spec.name, old.spec.host
            )));
        }
        self.disconnect_agent(key, Some(Closed::Replaced), now);
        self.allocator.set_capacity(key, &spec.capacity).map_err(too_much)?;
        let agent = &mut self.agents[key.index()];
        self.totals.unreachable_agents -= u64::from(agent.check_at.is_none());
        let remembers = (agent.spec.instance, agent.spec.memory) == (spec.instance, spec.memory);
        agent.spec = spec;
        Ok((key, remembers))
    }

    fn end_missing_tasks(
        &mut self,
        key: AgentKey,
        known: &[KnownTask],
        remembers: bool,
        now: Time,
    ) {
        let known: BTreeSet<TaskId> = known.iter().map(|task| task.record.id).collect();
        for id in self.live_tasks_among(self.agents[key.index()].tasks.difference(&known)) {
            let status = if remembers && !self.tasks[&id].has_run {
                Status::new(TaskState::NeverStarted, now).because(
                    Reason::NotDelivered,
                    "the agent's connection broke before the launch arrived",
                )
            } else {
                Status::new(TaskState::Lost, now)
                    .because(Reason::AgentForgot, "the agent came back without it")
            };
            self.end_task(id, status, now);
        }
    }

    fn take_in(&mut self, key: AgentKey, KnownTask { record, status }: KnownTask, now: Time) {
        let id = record.id;
        if !self.tasks.contains_key(&id) && id.term() < self.term {
            self.ensure_framework(record.framework, record.failover_timeout, now);
            self.insert_task(Task::new(record.clone(), key, status.since));
        }
        let ours = self.tasks.get(&id).is_some_and(|task| task.agent == key && task.is_live());
        let accounted_for = status.state.is_terminal() || (ours && self.book_adopted(id));
        if !accounted_for {
            // Its end has been reported, or it cannot be accounted for. It must not run on unseen.
            let stop = Stop { task: id, reason: Reason::AgentForgot, grace: Duration::ZERO };
            return self.order(key, Order::Stop(stop));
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
