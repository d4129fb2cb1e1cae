//! The rules by which a task changes state. It starts, may be told to stop, and ends exactly once.

use std::sync::Arc;
use std::time::Duration;

use offerd_allocator::{AgentKey, GrantKey};
use offerd_model::agent::Start;
use offerd_model::{Class, FrameworkId, Reason, Status, TaskId, TaskRecord, TaskState, Time};
use offerd_resources::Resources;

use super::{Task, TaskChange, Tasks};
use crate::policy::ActivePolicy;

/// Changes tasks at one moment, and records each change for [`Self::finish`].
pub(crate) struct Lifecycle<'a> {
    tasks: &'a mut Tasks,
    policy: &'a ActivePolicy,
    now: Time,
    changes: Vec<TaskChange>,
}

/// Starting and amending.
impl<'a> Lifecycle<'a> {
    pub(crate) fn new(tasks: &'a mut Tasks, policy: &'a ActivePolicy, now: Time) -> Self {
        Self { tasks, policy, now, changes: Vec::new() }
    }

    /// Returns what has happened, in order.
    #[must_use]
    pub(crate) fn finish(self) -> Vec<TaskChange> {
        self.changes
    }

    pub(crate) fn tasks(&self) -> &Tasks {
        self.tasks
    }

    /// Adds a task that the allocator has just booked. It holds its ports from now on. [`Self::start`] must follow.
    pub(crate) fn add(&mut self, record: Arc<TaskRecord>, agent: AgentKey, grant: GrantKey) {
        let id = record.id;
        self.tasks.insert(Task::new(record, agent, self.now));
        self.tasks.book(id, grant);
    }

    /// Has a task that was just added sent to its agent.
    pub(crate) fn start(&mut self, agent: AgentKey, start: Start) {
        let (record, status) = (start.record.clone(), Status::new(TaskState::Starting, self.now));
        self.changes.push(TaskChange::Launched { agent, start });
        self.changes.push(TaskChange::Updated { agent, record, status });
    }

    /// Adds a task of an earlier term that an agent reports. It has no grant yet.
    pub(crate) fn adopt(&mut self, record: Arc<TaskRecord>, agent: AgentKey, since: Time) {
        self.changes.push(TaskChange::Adopted(record.id));
        self.tasks.insert(Task::new(record, agent, since));
    }

    pub(crate) fn set_class(&mut self, id: TaskId, class: Class) {
        self.amend(id, |record| record.class = class);
    }

    /// With a reason, has a task's agent freeze it. With none, has the agent let it run again.
    pub(crate) fn set_paused(&mut self, id: TaskId, why: Option<String>) {
        let now = self.now;
        self.amend(id, |record| record.pauses.set(why.is_some(), now));
        self.changes.push(TaskChange::PauseChanged { record: self.tasks[id].record.clone(), why });
    }

    /// An agent thaws a task in order to stop it, so it need not be told of this.
    fn end_pause(&mut self, id: TaskId, at: Time) {
        let task = self.tasks.get_mut(id);
        if task.record.pauses.is_paused() {
            Arc::make_mut(&mut task.record).pauses.set(false, at);
        }
    }

    pub(crate) fn resize(&mut self, id: TaskId, allocated: Resources, borrowed: Resources) {
        let task = self.tasks.get_mut(id);
        task.meter.note_resize(&task.record, self.now);
        self.amend(id, |record| (record.allocated, record.borrowed) = (allocated, borrowed));
    }

    /// Has updates sent for an agent's tasks, after a change to the agent that their frameworks should hear of.
    pub(crate) fn update_all_on(&mut self, agent: AgentKey) {
        for id in self.live_on(agent) {
            self.update(id);
        }
    }

    fn amend(&mut self, id: TaskId, change: impl FnOnce(&mut TaskRecord)) {
        let task = self.tasks.get_mut(id);
        change(Arc::make_mut(&mut task.record));
        self.changes.push(TaskChange::Amended { agent: task.agent, record: task.whole_record() });
        self.update(id);
    }

    fn set_status(&mut self, id: TaskId, status: Status) {
        let task = self.tasks.get_mut(id);
        task.status = status.clone();
        self.changes.push(TaskChange::Updated {
            agent: task.agent,
            record: task.record.clone(),
            status,
        });
    }

    fn update(&mut self, id: TaskId) {
        self.set_status(id, self.tasks[id].status.clone());
    }

    fn live_on(&self, agent: AgentKey) -> Vec<TaskId> {
        self.tasks.on_agent(agent).ids().filter(|&id| self.tasks[id].is_live()).collect()
    }
}

/// Stopping.
impl Lifecycle<'_> {
    /// Asks a task to stop, unless it has ended. It gets SIGKILL after `grace`, or else after its own shutdown delay
    /// and grace, but at most its role's `max-grace`. If its agent is unreachable, the agent is told when it returns.
    pub(crate) fn stop(&mut self, id: TaskId, reason: Reason, why: &str, grace: Option<Duration>) {
        let Some(task) = self.tasks.get(id).filter(|task| task.is_live()) else { return };
        let own = task.record.shutdown_delay + task.record.grace;
        let grace = grace.unwrap_or(own).min(self.policy.max_grace(&task.record.role));
        let Some(status) = task.status_after_stop(reason, why, self.now + grace, self.now) else {
            return;
        };
        if task.stopping.is_none() && reason.state_when_stopped() == TaskState::Revoked {
            self.count_revocation(id, why);
        }
        self.tasks.get_mut(id).stopping = Some(Box::new(status));
        self.send_stop(id);
    }

    /// Revokes the other tasks of a task's gang, if it has one. `mishap` is what happened to the task, as "was lost".
    pub(crate) fn revoke_rest_of_gang(&mut self, id: TaskId, mishap: &str) {
        for other in self.tasks.break_gang(id) {
            self.stop(other, Reason::Gang, &format!("task {id} of its gang {mishap}"), None);
        }
    }

    /// Revokes the tasks of an agent whose drain has reached its deadline, with the rest of their gangs.
    pub(crate) fn drain(&mut self, agent: AgentKey, why: &str) {
        for id in self.live_on(agent) {
            self.stop(id, Reason::Drained, why, None);
            self.revoke_rest_of_gang(id, "was drained");
        }
    }

    /// Kills the tasks of a framework that is being removed.
    pub(crate) fn stop_all_of(&mut self, framework: FrameworkId) {
        for id in self.tasks.of_framework(framework).ids().collect::<Vec<_>>() {
            self.stop_orphan(id);
        }
    }

    /// An agent has registered with this task. Stops it if it ought to have been stopped while the agent was away.
    pub(crate) fn catch_up(&mut self, id: TaskId, is_framework_removed: bool) {
        let task = &self.tasks[id];
        if task.stopping.is_some() {
            self.send_stop(id);
        } else if is_framework_removed {
            self.stop_orphan(id);
        } else if task.record.gang.is_some_and(|gang| self.tasks.is_gang_broken(gang)) {
            self.stop(id, Reason::Gang, "its gang has lost a task", None);
        }
    }

    fn stop_orphan(&mut self, id: TaskId) {
        self.stop(id, Reason::FrameworkRemoved, "its framework was removed", None);
    }

    fn count_revocation(&mut self, id: TaskId, why: &str) {
        let Task { record, grant, .. } = &self.tasks[id];
        self.changes.push(TaskChange::Revoked {
            record: record.clone(),
            grant: *grant,
            why: why.into(),
        });
        self.tasks.count_revocation();
    }

    /// Does nothing for a task with no grant, whose agent is unreachable.
    fn send_stop(&mut self, id: TaskId) {
        self.end_pause(id, self.now);
        let task = &self.tasks[id];
        let (Some(status), Some(grant)) = (task.stopping.as_deref(), task.grant) else { return };
        self.changes.push(TaskChange::Stopping {
            task: id,
            agent: task.agent,
            grant,
            reason: status.reason.unwrap_or(Reason::Other),
            grace: status.kill_at.unwrap_or(self.now) - self.now,
        });
        self.set_status(id, status.clone());
    }
}

/// What agents report, and ending.
impl Lifecycle<'_> {
    /// Takes in the status that its agent reports of a task that has not ended.
    pub(crate) fn observe(&mut self, id: TaskId, mut status: Status) {
        let is_going = status.state == TaskState::Stopping || status.state.is_terminal();
        if is_going && status.reason == Some(Reason::Evicted) && self.tasks[id].stopping.is_none() {
            self.count_revocation(id, &status.message);
            self.revoke_rest_of_gang(id, "was evicted");
        }
        let task = self.tasks.get_mut(id);
        match (status.state, &task.stopping) {
            // The master knows better than the agent why the task was stopped.
            (TaskState::Killed | TaskState::Revoked, Some(stopping)) => {
                let reason = stopping.reason.unwrap_or(Reason::Other);
                status.state = reason.state_when_stopped();
                let message = match status.message.find(Status::UNSAVED) {
                    Some(at) => format!("{}; {}", stopping.message, &status.message[at..]),
                    None => stopping.message.clone(),
                };
                let status = status.because(reason, message);
                self.end(id, status);
            }
            (state, _) if state.is_terminal() => self.end(id, status),
            // The agent is stopping it of its own accord, or on the order of an earlier master.
            (TaskState::Stopping, None) => {
                status.kill_at.get_or_insert(self.now);
                task.stopping = Some(Box::new(status));
                self.send_stop(id);
            }
            (TaskState::Starting | TaskState::Running, None) if task.status != status => {
                self.set_status(id, status)
            }
            _ => {}
        }
    }

    /// The task ended at `at`, while its agent had no connection to this master. [`Self::observe`] must follow.
    pub(crate) fn backdate_end(&mut self, id: TaskId, at: Time) {
        self.tasks.get_mut(id).ended_at = Some(at.min(self.now));
    }

    /// The tasks of an agent that has become unreachable give up their grants, and their state is unknown.
    pub(crate) fn mark_unknown(&mut self, agent: AgentKey, why: &str) {
        for id in self.live_on(agent) {
            self.release(id);
            self.set_status(
                id,
                Status::new(TaskState::Unknown, self.now).because(Reason::AgentUnreachable, why),
            );
        }
    }

    /// Ends each of an agent's live tasks for which `end_of` gives a status.
    pub(crate) fn end_on(&mut self, agent: AgentKey, end_of: impl Fn(&Task) -> Option<Status>) {
        for id in self.live_on(agent) {
            if let Some(status) = end_of(&self.tasks[id]) {
                self.end(id, status);
            }
        }
    }

    fn end(&mut self, id: TaskId, mut status: Status) {
        let task = self.tasks.get_mut(id);
        task.meter.note_mem(task.used.mem, self.now);
        task.ended_at = task.ended_at.or(Some(task.held_until(self.now)));
        task.consumed = task.consumed.at_least(status.consumed.unwrap_or_default());
        task.stopping = None;
        status.consumed = task.has_run.then_some(task.consumed);
        let framework = task.record.framework;
        // These ends break a gang. Any other is for the framework to judge.
        let mishap = match status.state {
            TaskState::Lost => Some("was lost"),
            TaskState::NeverStarted => Some("never started"),
            // The master that revoked it may have ended before it reached the rest of the gang.
            TaskState::Revoked if self.tasks.is_of_earlier_term(id) => Some("was revoked"),
            _ => None,
        };
        self.tasks.end_usage_record(id);
        self.end_pause(id, self.tasks[id].ended_at.unwrap_or(self.now));
        self.release(id);
        self.set_status(id, status);
        self.tasks.count_end(id);
        self.changes.push(TaskChange::Ended(id));
        if let Some(mishap) = mishap {
            self.revoke_rest_of_gang(id, mishap);
        }
        self.changes.push(TaskChange::AwaitsAcknowledgement { task: id, framework });
    }

    fn release(&mut self, id: TaskId) {
        if let Some(grant) = self.tasks.unbook(id) {
            self.changes.push(TaskChange::Released(grant));
        }
    }
}

#[cfg(test)]
mod tests;
