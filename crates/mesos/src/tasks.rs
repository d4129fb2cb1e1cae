//! What one framework is told of its tasks, which it knows by ids of its own.
//!
//! The cluster keeps a task's end until the framework has acknowledged it, so an end survives the
//! loss of the framework's connection and of the gateway.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offerd_client::{
    AgentName, Framework, LaunchId, Reason, Status, TaskHealth, TaskId, TaskState, TaskUpdate,
    TaskView, Time,
};
use serde_json::{Value, json};

use crate::records::event;
use crate::states::{self, Dialect, STAGING};

const RECONCILIATION: &str = "REASON_RECONCILIATION";
const HEALTH: &str = "REASON_TASK_HEALTH_CHECK_STATUS_UPDATED";
/// The most requests about unknown tasks that are kept. Later ones go unanswered, and a framework
/// then asks again.
const REQUESTS: usize = 100_000;

#[derive(Debug)]
pub(crate) struct Tasks {
    dialect: Dialect,
    known: BTreeMap<String, Task>,
    /// Tasks that were reported lost while their agent was away. They are killed if it returns.
    given_up: BTreeSet<LaunchId>,
    lost_agents: BTreeSet<AgentName>,
    /// Ids that the framework has named and that are not known here, with what it wanted.
    requests: BTreeMap<String, Request>,
    /// The events that the framework has yet to be sent.
    events: Vec<Value>,
}

#[derive(Debug, Clone, Copy)]
enum Request {
    Reconcile,
    Kill(Option<Duration>),
}

#[derive(Debug)]
struct Task {
    launch: LaunchId,
    agent: Option<AgentName>,
    status: Status,
    /// The verdict of its health check. That it was unhealthy stays through the kill that follows.
    healthy: Option<bool>,
    /// Once it has ended: offerd's id for it, with which the end is acknowledged.
    kept: Option<TaskId>,
}

impl Task {
    /// The uuid of its present update. Every gateway works out the same one, so any of them can take
    /// the acknowledgement.
    fn uuid(&self) -> String {
        let health = self.status.health.filter(|&health| health != TaskHealth::Pending);
        let code =
            self.status.state.code() as u64 | (health.map_or(0, TaskHealth::code) as u64) << 32;
        BASE64_STANDARD.encode([self.launch.0, code].map(u64::to_be_bytes).concat())
    }

    fn describe(&self, id: &str, dialect: Dialect) -> Value {
        let mut status =
            status(id, dialect.state(&self.status), &self.status.message, self.status.since);
        if let Some(agent) = &self.agent {
            status["agent_id"] = json!({"value": agent});
        }
        if let Some(healthy) = self.healthy {
            status["healthy"] = healthy.into();
        }
        let of_health =
            self.healthy.filter(|_| self.status.state == TaskState::Running).map(|_| HEALTH);
        if let Some(reason) = states::reason(&self.status).or(of_health) {
            status["reason"] = reason.into();
        }
        status
    }

    /// The event for its present state. A framework acknowledges only an update that has a uuid.
    fn update(&self, id: &str, dialect: Dialect) -> Value {
        let mut status = self.describe(id, dialect);
        if self.agent.is_some() && self.status.state != TaskState::Unknown {
            (status["uuid"], status["source"]) = (self.uuid().into(), "SOURCE_AGENT".into());
        }
        update(status)
    }

    fn answer(&self, id: &str, dialect: Dialect) -> Value {
        update_because(self.describe(id, dialect), RECONCILIATION)
    }
}

fn status(id: &str, state: &str, message: &str, since: Time) -> Value {
    let timestamp = (since - Time::default()).as_secs_f64();
    json!({"task_id": {"value": id}, "state": state, "message": message, "source": "SOURCE_MASTER", "timestamp": timestamp})
}

fn update(status: Value) -> Value {
    event("UPDATE", json!({"status": status}))
}

fn update_because(mut status: Value, reason: &str) -> Value {
    status["reason"] = reason.into();
    update(status)
}

fn now() -> Time {
    SystemTime::now().into()
}

impl Tasks {
    pub(crate) fn new(dialect: Dialect) -> Self {
        let (known, requests) = Default::default();
        Self {
            dialect,
            known,
            given_up: BTreeSet::new(),
            lost_agents: BTreeSet::new(),
            requests,
            events: Vec::new(),
        }
    }

    pub(crate) fn take_events(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.events)
    }

    pub(crate) fn is_live(&self, id: &str) -> bool {
        self.known.get(id).is_some_and(|task| task.kept.is_none())
    }

    pub(crate) fn launched(
        &mut self,
        id: String,
        launch: LaunchId,
        agent: &AgentName,
        framework: &mut Framework,
    ) {
        let status = Status::new(TaskState::Starting, now());
        self.remember(
            id,
            Task { launch, agent: Some(agent.clone()), status, healthy: None, kept: None },
            framework,
        );
    }

    /// Tells the framework of a launch that the gateway will not pass on.
    pub(crate) fn refuse(&mut self, id: &str, reason: Reason, why: &str) {
        let status = Status::new(TaskState::NeverStarted, now()).because(reason, why);
        let task = Task { launch: LaunchId(0), agent: None, status, healthy: None, kept: None };
        self.events.push(task.update(id, self.dialect));
    }

    /// Handles an update from the master. Call it before reading the next event, which would otherwise
    /// acknowledge an end.
    pub(crate) fn hear(&mut self, update: TaskUpdate, framework: &mut Framework) {
        let TaskUpdate { id: own_id, launch, name: id, agent, status, .. } = update;
        let (state, dialect) = (status.state, self.dialect);
        if self.given_up.contains(&launch) {
            if state.is_terminal() {
                self.given_up.remove(&launch);
            }
            return;
        }
        let old = self.known.get(&id).filter(|old| old.launch == launch);
        let was_healthy = old.and_then(|old| old.healthy);
        let healthy = match status.health {
            Some(TaskHealth::Healthy) => Some(true),
            Some(TaskHealth::Unhealthy) => Some(false),
            Some(_) => was_healthy,
            None => was_healthy.filter(|&healthy| !healthy),
        };
        let has_changed = old.map_or(STAGING, |old| dialect.state(&old.status))
            != dialect.state(&status)
            || (healthy.is_some() && healthy != was_healthy);
        if status.health == Some(TaskHealth::Unhealthy) {
            // A Mesos framework counts on its executor for this. An agent of offerd's only reports.
            framework.kill(launch, None);
        }
        let task =
            Task { launch, agent, status, healthy, kept: state.is_terminal().then_some(own_id) };
        if has_changed {
            self.events.push(task.update(&id, dialect));
        }
        self.note_agent(&task);
        match self.requests.remove(&id) {
            Some(Request::Kill(grace)) => framework.kill(launch, grace),
            Some(Request::Reconcile) => self.events.push(task.answer(&id, dialect)),
            None => {}
        }

        if state == TaskState::Unknown && !dialect.partition_aware {
            framework.kill(launch, Some(Duration::ZERO));
            self.given_up.insert(launch);
            self.known.remove(&id);
        } else if task.agent.is_none() {
            // It never started. A framework cannot acknowledge an update that names no agent.
            self.known.remove(&id);
        } else {
            if state.is_terminal() {
                framework.keep_end();
            }
            self.remember(id, task, framework);
        }
    }

    /// A framework that uses an id again has evidently heard that the earlier task ended, so that end
    /// is acknowledged.
    fn remember(&mut self, id: String, task: Task, framework: &mut Framework) {
        if let Some(end) = self.known.insert(id, task).and_then(|old| old.kept) {
            framework.acknowledge(end);
        }
    }

    fn note_agent(&mut self, task: &Task) {
        let Some(agent) = &task.agent else { return };
        if !matches!(task.status.reason, Some(Reason::AgentUnreachable | Reason::AgentRemoved)) {
            self.lost_agents.remove(agent);
        } else if self.lost_agents.insert(agent.clone()) {
            self.events.push(event("FAILURE", json!({"agent_id": {"value": agent}})));
        }
    }

    pub(crate) fn acknowledge(&mut self, id: &str, uuid: &str, framework: &mut Framework) {
        if let Some(end) =
            self.known.get(id).filter(|task| task.uuid() == uuid).and_then(|task| task.kept)
        {
            framework.acknowledge(end);
            self.known.remove(id);
        }
    }

    pub(crate) fn resend_ends_before(&mut self, time: Time) {
        let ended =
            self.known.iter().filter(|(_, task)| task.kept.is_some() && task.status.since < time);
        self.events.extend(ended.map(|(id, task)| task.update(id, self.dialect)));
    }

    pub(crate) fn kill(&mut self, id: String, grace: Option<Duration>, framework: &mut Framework) {
        match self.known.get(&id) {
            Some(task) => framework.kill(task.launch, grace),
            None if self.requests.len() < REQUESTS => {
                _ = self.requests.insert(id, Request::Kill(grace))
            }
            None => {}
        }
    }

    pub(crate) fn reconcile(&mut self, id: String) {
        match self.known.get(&id) {
            Some(task) => self.events.push(task.answer(&id, self.dialect)),
            None if self.requests.len() < REQUESTS => {
                _ = self.requests.entry(id).or_insert(Request::Reconcile)
            }
            None => {}
        }
    }

    pub(crate) fn reconcile_all(&mut self) {
        self.events.extend(self.known.iter().map(|(id, task)| task.answer(id, self.dialect)));
    }

    pub(crate) fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Answers the requests about unknown tasks. `listed` is all the framework's tasks, oldest first,
    /// from a master whose agents are all back.
    pub(crate) fn answer_requests(&mut self, listed: &[TaskView]) {
        let listed = listed.iter().filter(|task| !self.given_up.contains(&task.record.launch));
        let listed = BTreeMap::from_iter(listed.map(|task| (&task.record.name, task)));
        self.requests.retain(|id, _| {
            self.events.push(match listed.get(id) {
                // An update is on its way.
                Some(task) if !task.status.state.is_terminal() => return true,
                Some(TaskView { record, status, .. }) => {
                    let (agent, status) = (Some(record.agent.clone()), status.clone());
                    Task { launch: record.launch, agent, status, healthy: None, kept: None }
                        .answer(id, self.dialect)
                }
                None => {
                    let state = self.dialect.lost_or("TASK_UNKNOWN");
                    update_because(
                        status(id, state, "the cluster has no such task", now()),
                        RECONCILIATION,
                    )
                }
            });
            false
        });
    }
}
