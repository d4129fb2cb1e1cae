//! A task's life after its launch: running, stopping, ending once, and being acknowledged.
//!
//! The agent keeps a task's end until the *framework* has acknowledged it, so an exit status
//! survives the loss of any connection, and of the master.

use std::sync::Arc;
use std::time::Duration;

use offerd_allocator::{AgentKey, GrantKey};
use offerd_model::agent::{Order, Stop};
use offerd_model::framework::Event;
use offerd_model::{
    Class, Consumed, Reason, Status, TaskId, TaskRecord, TaskState, TaskUpdate, TaskUpdateParts,
    Time, Usage, limits,
};

use crate::frameworks::Presence;
use crate::history::Meter;
use crate::usage::History;
use crate::{Cluster, Notice};

#[derive(Debug, Clone)]
pub(crate) struct Task {
    pub(crate) record: Arc<TaskRecord>,
    pub(crate) agent: AgentKey,
    pub(crate) status: Status,
    /// `None` once it has ended, and while its agent is unreachable.
    pub(crate) grant: Option<GrantKey>,
    /// Whether its agent has ever reported it.
    pub(crate) has_run: bool,
    /// Its `stopping` status, once it has been told to stop. Kept to tell its agent again.
    stopping: Option<Box<Status>>,
    pub(crate) used: Usage,
    pub(crate) consumed: Consumed,
    pub(crate) meter: Meter,
}

impl Task {
    pub(crate) fn new(record: Arc<TaskRecord>, agent: AgentKey, since: Time) -> Self {
        let status = Status::new(TaskState::Starting, since);
        Self {
            record,
            agent,
            status,
            grant: None,
            has_run: false,
            stopping: None,
            used: Usage::default(),
            consumed: Consumed::default(),
            meter: Meter::default(),
        }
    }

    pub(crate) fn kill_at(&self) -> Option<Time> {
        self.stopping.as_ref()?.kill_at
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.status.state.is_terminal()
    }
}

fn is_revocation(reason: Reason) -> bool {
    reason.state_when_stopped() == TaskState::Revoked
}

impl Cluster {
    pub(crate) fn stop_orphan(&mut self, id: TaskId, now: Time) {
        self.stop_task(id, Reason::FrameworkRemoved, "its framework was removed".into(), None, now);
    }

    /// A second stop can bring SIGKILL forward. It keeps the first reason, except that an
    /// operator's kill outranks a revocation, or the task would be run again.
    pub(crate) fn stop_task(
        &mut self,
        id: TaskId,
        reason: Reason,
        why: String,
        grace: Option<Duration>,
        now: Time,
    ) {
        let Some(task) = self.tasks.get(&id).filter(|task| task.is_live()) else { return };
        let (record, grant) = (task.record.clone(), task.grant);
        let kill_at = now + grace.unwrap_or(record.grace).min(self.max_grace(&record.role));
        let fresh = Status::new(TaskState::Stopping, now).because(reason, why.clone());
        let old = task.stopping.as_deref();
        let mut status = match old {
            Some(old) if reason != Reason::KilledByOperator => old.clone(),
            _ => fresh,
        };
        status.kill_at = old.and_then(|old| old.kill_at).into_iter().chain([kill_at]).min();
        if old == Some(&status) {
            return;
        }

        if old.is_none() && is_revocation(reason) {
            self.count_revocation(id, why);
        }
        self.task_mut(id).stopping = Some(Box::new(status));
        if grant.is_some() {
            self.send_stop(id, now);
        }
    }

    fn count_revocation(&mut self, id: TaskId, why: String) {
        let Task { record, grant, .. } = &self.tasks[&id];
        let (role, agent) = (record.role.clone(), record.agent.clone());
        grant.iter().for_each(|&grant| self.allocator.revoke_task(grant));
        self.totals.revocations += 1;
        self.note(Notice::TaskRevoked { task: id, role, agent, why });
    }

    /// When an agent registers with a task that ought to be stopping.
    pub(crate) fn resume_stop(&mut self, id: TaskId, now: Time) {
        let task = &self.tasks[&id];
        if task.stopping.is_some() {
            self.send_stop(id, now);
        } else if self.frameworks[&task.record.framework].presence == Presence::Removed {
            self.stop_orphan(id, now);
        } else if task.record.gang.is_some_and(|gang| self.broken_gangs.contains(&gang)) {
            self.stop_task(id, Reason::Gang, "its gang has lost a task".into(), None, now);
        }
    }

    fn send_stop(&mut self, id: TaskId, now: Time) {
        let task = &self.tasks[&id];
        let (Some(status), Some(grant), agent) = (task.stopping.clone(), task.grant, task.agent)
        else {
            return;
        };
        let reason = match status.reason.unwrap_or(Reason::Other) {
            // An agent from before drains would tell a later master that the task was killed.
            Reason::Drained if self.agents[agent.index()].spec.stamp == Time::default() => {
                Reason::RevokedByOperator
            }
            reason => reason,
        };
        let stop = Stop { task: id, reason, grace: status.kill_at.unwrap_or(now) - now };
        self.allocator.stop_task(grant);
        self.order(agent, Order::Stop(stop));
        self.set_status(id, *status);
    }

    /// Takes in an agent's word on a task.
    pub(crate) fn handle_status(
        &mut self,
        agent: AgentKey,
        id: TaskId,
        mut status: Status,
        now: Time,
    ) {
        let Some(task) =
            self.tasks.get_mut(&id).filter(|task| task.agent == agent && task.is_live())
        else {
            // Told again of an end that is dealt with: the agent missed the order to forget it.
            if status.state.is_terminal() && !self.agents[agent.index()].tasks.contains(&id) {
                self.order(agent, Order::Forget(id));
            }
            return;
        };
        if !std::mem::replace(&mut task.has_run, true) && id.term() == self.term {
            self.note_first_status(agent, &status, now);
        }
        let is_going = status.state == TaskState::Stopping || status.state.is_terminal();
        if is_going && status.reason == Some(Reason::Evicted) && self.tasks[&id].stopping.is_none()
        {
            self.count_revocation(id, status.message.clone());
            self.revoke_rest_of_gang(id, "was evicted", now);
        }
        let task = self.task_mut(id);
        match (status.state, &task.stopping) {
            (TaskState::Killed | TaskState::Revoked, Some(stopping)) => {
                let reason = stopping.reason.unwrap_or(Reason::Other);
                status.state = reason.state_when_stopped();
                let status = status.because(reason, stopping.message.clone());
                self.end_task(id, status, now);
            }
            (state, _) if state.is_terminal() => self.end_task(id, status, now),
            (TaskState::Stopping, None) => {
                // Its agent stopped it, or an earlier master.
                status.kill_at.get_or_insert(now);
                task.stopping = Some(Box::new(status));
                self.send_stop(id, now);
            }
            (TaskState::Starting | TaskState::Running, None) if task.status != status => {
                self.set_status(id, status)
            }
            _ => {}
        }
    }

    pub(crate) fn insert_task(&mut self, task: Task) {
        let id = task.record.id;
        let agent = &mut self.agents[task.agent.index()];
        agent.tasks.insert(id);
        agent.live_tasks += 1;
        agent.ports.take(task.record.ports.iter().copied());
        if !self.histories.roles.contains_key(&task.record.role) {
            self.histories.roles.insert(task.record.role.clone(), History::default());
        }
        let framework = self.framework_mut(task.record.framework);
        framework.tasks.insert(id);
        framework.live_tasks += 1;
        self.totals.live_tasks += 1;
        self.tasks.insert(id, task);
    }

    pub(crate) fn end_task(&mut self, id: TaskId, mut status: Status, now: Time) {
        let task = self.task_mut(id);
        task.meter.note_mem(task.used.mem, now);
        task.meter.ended_at = task.meter.ended_at.or(Some(task.held_until(now)));
        self.unbook(id);
        let task = self.tasks.get_mut(&id).expect("a task outlives all that names it");
        task.consumed = task.consumed.at_least(status.consumed.unwrap_or_default());
        status.consumed = task.has_run.then_some(task.consumed);
        let framework = self.frameworks.get_mut(&task.record.framework);
        framework.into_iter().for_each(|framework| framework.footprints.note(task, now));
        let mishap = match status.state {
            TaskState::Lost => Some("was lost"),
            TaskState::NeverStarted => Some("never started"),
            // For an earlier master, which may not have reached the others.
            TaskState::Revoked if id.term() < self.term => Some("was revoked"),
            _ => None,
        };
        self.set_status(id, status);
        self.record_end(id, now);
        mishap.into_iter().for_each(|mishap| self.revoke_rest_of_gang(id, mishap, now));
        let task = self.task_mut(id);
        task.stopping = None;
        let (record, agent) = (task.record.clone(), task.agent);
        let agent = &mut self.agents[agent.index()];
        agent.live_tasks -= 1;
        agent.ports.release(record.ports.iter().copied());
        self.totals.live_tasks -= 1;
        let framework = self.framework_mut(record.framework);
        framework.live_tasks -= 1;
        if framework.presence == Presence::Removed && !self.removals.contains_key(&record.framework)
        {
            self.acknowledge(id);
            self.drop_framework_if_done(record.framework);
        }
    }

    /// Moves a task that has ended, and is still listed by its framework, into the history.
    pub(crate) fn acknowledge(&mut self, id: TaskId) {
        let task = &self.tasks[&id];
        if task.is_live() {
            return;
        }
        let (agent, framework) = (task.agent, task.record.framework);
        if !self.operator_stops.is_empty() {
            self.drop_operator_stops(&task.record.agent.clone(), |other| other == id);
        }
        self.framework_mut(framework).tasks.remove(&id);
        self.agents[agent.index()].tasks.remove(&id);
        self.order_to_forget(agent, id);
        self.history.push_back(id);
        if self.history.len() > limits::ENDED_TASKS
            && let Some(oldest) = self.history.pop_front()
        {
            self.tasks.remove(&oldest);
        }
    }

    pub(crate) fn book(&mut self, id: TaskId, grant: GrantKey) {
        self.task_mut(id).grant = Some(grant);
        self.task_ids.insert(grant, id);
    }

    /// Puts a task in the allocator's books unless it is there, and says whether it now is.
    pub(crate) fn book_adopted(&mut self, id: TaskId) -> bool {
        let task = &self.tasks[&id];
        let framework = self.frameworks[&task.record.framework].key;
        task.grant.is_some()
            || self
                .allocator
                .adopt_task(task.agent, framework, &task.record)
                .map(|grant| self.book(id, grant))
                .is_ok()
    }

    pub(crate) fn unbook(&mut self, id: TaskId) {
        self.set_usage(id, Usage::default());
        if let Some(grant) = self.task_mut(id).grant.take() {
            self.allocator.end_task(grant);
            self.task_ids.remove(&grant);
        }
    }

    pub(crate) fn set_status(&mut self, id: TaskId, status: Status) {
        self.task_mut(id).status = status;
        self.send_update(id);
    }

    pub(crate) fn send_update(&mut self, id: TaskId) {
        let task = &self.tasks[&id];
        self.tell(task.record.framework, Event::Update(self.describe_task(task)));
    }

    pub(crate) fn describe_task(&self, Task { record, agent, status, .. }: &Task) -> TaskUpdate {
        let update = TaskUpdateParts {
            id: record.id,
            launch: record.launch,
            name: record.name.clone(),
            index: record.index,
            demand: record.demand.clone(),
            agent: Some(record.agent.clone()),
            host: self.agents[agent.index()].spec.host.clone(),
            draining: self.policy.drains.contains_key(&record.agent),
            ports: record.ports.clone(),
            class: record.class,
            allocated: record.allocated.clone(),
            status: status.clone(),
        };
        update.into()
    }

    pub(crate) fn set_class(&mut self, id: TaskId, class: Class) {
        self.amend(id, |record| Arc::make_mut(record).class = class);
    }

    /// Changes a task's record, and tells its agent and its framework.
    pub(crate) fn amend(&mut self, id: TaskId, change: impl FnOnce(&mut Arc<TaskRecord>)) {
        let task = self.task_mut(id);
        change(&mut task.record);
        let (agent, record) = (task.agent, task.record.clone());
        self.order(agent, Order::Amend(record));
        self.send_update(id);
    }

    pub(crate) fn live_tasks_among<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a TaskId>,
    ) -> Vec<TaskId> {
        ids.into_iter().copied().filter(|id| self.tasks[id].is_live()).collect()
    }

    pub(crate) fn task_mut(&mut self, id: TaskId) -> &mut Task {
        self.tasks.get_mut(&id).expect("a task outlives all that names it")
    }
}
