//! What one framework is told of its tasks, which it knows by ids of its own.
//!
//! The cluster keeps a task's end until the framework has acknowledged it, so an end survives the
//! loss of the framework's connection and of the gateway.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offerd_client::{
    AgentName, Framework, LaunchId, Reason, Status, TaskId, TaskState, TaskUpdate, TaskView, Time,
};
use serde_json::{Value, json};

use crate::records::event;
use crate::states::{self, Dialect, STAGING};

const RECONCILIATION: &str = "REASON_RECONCILIATION";
/// Later ones go unanswered, and a framework asks again.
const QUESTIONS: usize = 100_000;

#[derive(Debug)]
pub(crate) struct Tasks {
    dialect: Dialect,
    known: BTreeMap<String, Task>,
    /// Tasks that were reported lost while their agent was away. They are killed if it returns.
    given_up: BTreeSet<LaunchId>,
    lost_agents: BTreeSet<AgentName>,
    /// Ids that the framework has named and that are not known here, with what it wanted.
    questions: BTreeMap<String, Wish>,
    /// Events for the framework.
    pub(crate) news: Vec<Value>,
}

#[derive(Debug, Clone, Copy)]
enum Wish {
    Know,
    Kill(Option<Duration>),
}

#[derive(Debug)]
struct Task {
    launch: LaunchId,
    agent: Option<AgentName>,
    status: Status,
    /// Set once it has ended.
    kept: Option<TaskId>,
}

impl Task {
    /// The same in every gateway, so that an acknowledgement holds whichever gets it.
    fn uuid(&self) -> String {
        BASE64_STANDARD
            .encode([self.launch.0, self.status.state.code() as u64].map(u64::to_be_bytes).concat())
    }

    fn describe(&self, id: &str, dialect: Dialect) -> Value {
        let mut status =
            status(id, dialect.state(&self.status), &self.status.message, self.status.since);
        if let Some(agent) = &self.agent {
            status["agent_id"] = json!({"value": agent});
        }
        if let Some(reason) = states::reason(&self.status) {
            status["reason"] = reason.into();
        }
        status
    }

    /// Only an update with a uuid is acknowledged.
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
        let (known, questions) = Default::default();
        Self {
            dialect,
            known,
            given_up: BTreeSet::new(),
            lost_agents: BTreeSet::new(),
            questions,
            news: Vec::new(),
        }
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
            Task { launch, agent: Some(agent.clone()), status, kept: None },
            framework,
        );
    }

    /// For a launch that the gateway does not pass on.
    pub(crate) fn refuse(&mut self, id: &str, reason: Reason, why: &str) {
        let status = Status::new(TaskState::NeverStarted, now()).because(reason, why);
        let task = Task { launch: LaunchId(0), agent: None, status, kept: None };
        self.news.push(task.update(id, self.dialect));
    }

    /// To be called with each event about a task, before the next is read.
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
        let is_news =
            old.map_or(STAGING, |old| dialect.state(&old.status)) != dialect.state(&status);
        let task = Task { launch, agent, status, kept: state.is_terminal().then_some(own_id) };
        self.news.extend(is_news.then(|| task.update(&id, dialect)));
        self.note_agent(&task);
        match self.questions.remove(&id) {
            Some(Wish::Kill(grace)) => framework.kill(launch, grace),
            Some(Wish::Know) => self.news.push(task.answer(&id, dialect)),
            None => {}
        }

        if state == TaskState::Unknown && !dialect.partition_aware {
            framework.kill(launch, Some(Duration::ZERO));
            self.given_up.insert(launch);
            self.known.remove(&id);
        } else if task.agent.is_none() {
            // It never started, and there is no acknowledging an update that names no agent.
            self.known.remove(&id);
        } else {
            if state.is_terminal() {
                framework.keep_end();
            }
            self.remember(id, task, framework);
        }
    }

    /// To use an id again is to have heard that its last task has ended.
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
            self.news.push(event("FAILURE", json!({"agent_id": {"value": agent}})));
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
        self.news.extend(ended.map(|(id, task)| task.update(id, self.dialect)));
    }

    pub(crate) fn kill(&mut self, id: String, grace: Option<Duration>, framework: &mut Framework) {
        match self.known.get(&id) {
            Some(task) => framework.kill(task.launch, grace),
            None if self.questions.len() < QUESTIONS => {
                _ = self.questions.insert(id, Wish::Kill(grace))
            }
            None => {}
        }
    }

    pub(crate) fn reconcile(&mut self, id: String) {
        match self.known.get(&id) {
            Some(task) => self.news.push(task.answer(&id, self.dialect)),
            None if self.questions.len() < QUESTIONS => {
                _ = self.questions.entry(id).or_insert(Wish::Know)
            }
            None => {}
        }
    }

    pub(crate) fn reconcile_all(&mut self) {
        self.news.extend(self.known.iter().map(|(id, task)| task.answer(id, self.dialect)));
    }

    pub(crate) fn has_questions(&self) -> bool {
        !self.questions.is_empty()
    }

    /// `listed` is all that the master has of the framework, oldest first, now that its agents are back.
    pub(crate) fn settle_questions(&mut self, listed: &[TaskView]) {
        let listed = listed.iter().filter(|task| !self.given_up.contains(&task.record.launch));
        let listed = BTreeMap::from_iter(listed.map(|task| (&task.record.name, task)));
        self.questions.retain(|id, _| {
            self.news.push(match listed.get(id) {
                // An update is on its way.
                Some(task) if !task.status.state.is_terminal() => return true,
                Some(TaskView { record, status, .. }) => {
                    let (agent, status) = (Some(record.agent.clone()), status.clone());
                    Task { launch: record.launch, agent, status, kept: None }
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
