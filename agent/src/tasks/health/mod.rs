//! Runs the health checks of the tasks that are running, and adds the verdicts to their statuses.
//!
//! It never stops a task. That is for the task's framework, which alone knows whether another could take its place.

mod probe;
mod verdict;

use std::collections::BTreeMap;
use std::time::SystemTime;

use offerd_model::{Status, TaskId, TaskRecord, TaskState, Time};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use self::probe::Prober;
use self::verdict::{Judge, Verdict};
use super::Entrance;
use super::status::joined;

pub(super) struct HealthChecks {
    entrance: Entrance,
    tasks: BTreeMap<TaskId, Checked>,
    reporter: mpsc::Sender<(TaskId, Verdict)>,
    verdicts: mpsc::Receiver<(TaskId, Verdict)>,
}

struct Checked {
    /// Its status without the verdict.
    status: Status,
    verdict: Verdict,
    /// `None` while it is paused.
    probing: Option<AbortOnDropHandle<()>>,
}

impl Checked {
    fn status(&self) -> Status {
        let mut status = self.status.clone();
        status.health = Some(self.verdict.health);
        status.message = joined(self.verdict.why.clone(), &status.message);
        status
    }
}

impl HealthChecks {
    pub(super) fn new(entrance: Entrance) -> Self {
        let (reporter, verdicts) = mpsc::channel(1);
        Self { entrance, tasks: BTreeMap::new(), reporter, verdicts }
    }

    /// Begins or ends a task's checks, as its new status requires. Returns that status with the verdict so far.
    pub(super) fn follow(&mut self, record: &TaskRecord, status: Status) -> Status {
        if record.health_check.is_none() || status.state != TaskState::Running {
            self.tasks.remove(&record.id);
            return status;
        }
        let new = || Checked { status: status.clone(), verdict: Verdict::NONE_YET, probing: None };
        self.tasks.entry(record.id).or_insert_with(new).status = status.clone();
        self.amend(record);
        self.tasks[&record.id].status()
    }

    /// A paused task could pass no probe, so it keeps its verdict until it resumes.
    pub(super) fn amend(&mut self, record: &TaskRecord) {
        let Some(task) = self.tasks.get_mut(&record.id) else { return };
        let Some(check) = record.health_check.as_deref().filter(|_| !record.pauses.is_paused())
        else {
            return task.probing = None;
        };
        if task.probing.is_some() {
            return;
        }
        let port = check.port.or(record.ports.first().copied()).unwrap_or_default();
        let prober =
            Prober { task: record.id, check: check.clone(), port, entrance: self.entrance.clone() };
        let now = Time::from(SystemTime::now());
        let earlier_age = (now - task.status.since).saturating_sub(record.pauses.total(now));
        let (reporter, begun) = (self.reporter.clone(), Instant::now());
        let probe_for_ever = async move {
            let (mut judge, age) =
                (Judge::new(prober.check.clone()), || earlier_age + begun.elapsed());
            loop {
                let verdict = match prober.probe().await {
                    Ok(outcome) => judge.note(outcome, age()),
                    Err(fault) => judge.note_agent_fault(&fault.to_string(), age()),
                };
                if let Some(verdict) = verdict {
                    _ = reporter.send((prober.task, verdict)).await;
                }
                sleep(judge.pause(age())).await;
            }
        };
        task.probing = Some(AbortOnDropHandle::new(tokio::spawn(probe_for_ever)));
    }

    pub(super) fn cancel_all(&mut self) {
        self.tasks.clear();
    }

    /// Waits until a verdict changes, and returns that task's status. It is safe to cancel.
    pub(super) async fn next(&mut self) -> (TaskId, Status) {
        loop {
            let (id, verdict) = self.verdicts.recv().await.expect("it has a sender itself");
            if let Some(task) = self.tasks.get_mut(&id) {
                task.verdict = verdict;
                return (id, task.status());
            }
        }
    }
}
