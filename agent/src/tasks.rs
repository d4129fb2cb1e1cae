//! The agent's tasks: orders become requests to the keeper, and its news becomes statuses.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offerd_model::agent::{Isolation, KnownTask, Start};
use offerd_model::{Reason, Status, TaskId, TaskRecord, TaskState, Time};
use offerd_proto::v1;
use offerd_resources::Kind;
use prost::Message;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::cgroup::TaskCgroup;
use crate::confinement::Confiner;
use crate::environment::Environment;
use crate::keeper::protocol::{self, Progress, Request};
use crate::keeper::{Keeper, Launch};
use crate::measure::ProcessTable;
use crate::status::status;
use crate::work_dir::WorkDir;

#[derive(Debug)]
pub(crate) struct Tasks {
    keeper: Keeper,
    launch: Launch,
    work_dir: Arc<WorkDir>,
    environment: Environment,
    confiner: Confiner,
    tasks: BTreeMap<TaskId, Task>,
}

#[derive(Debug)]
pub(crate) struct Task {
    pub(crate) known: KnownTask,
    /// Until the task ends.
    pub(crate) process: Option<Process>,
    /// Cancelled when it ends, for those who follow its output.
    ended: CancellationToken,
}

#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) leader: Pid,
    pub(crate) cgroup: Option<TaskCgroup>,
    pub(crate) started_at: Time,
}

impl Task {
    fn new(record: Arc<TaskRecord>) -> Self {
        let status = Status::new(TaskState::Starting, record.launched_at);
        Self { known: KnownTask { record, status }, process: None, ended: CancellationToken::new() }
    }

    fn set_status(&mut self, status: Status) {
        if status.state.is_terminal() {
            self.process = None;
            self.ended.cancel();
        }
        self.known.status = status;
    }

    fn take_in(&mut self, progress: &Progress) {
        let cgroup = (!progress.cgroup.is_empty())
            .then(|| TaskCgroup::at(OsString::from_vec(progress.cgroup.clone()).into()));
        let started_at = Time::from_micros(progress.started_at);
        self.process =
            Pid::from_raw(progress.pid).map(|leader| Process { leader, cgroup, started_at });
        self.set_status(status(progress, &self.known.record));
    }
}

impl Tasks {
    /// Adopts the tasks of the keeper that is running, or starts a keeper.
    pub(crate) async fn adopt(
        work_dir: Arc<WorkDir>,
        launch: Launch,
        confiner: Confiner,
    ) -> Result<Self, Error> {
        let (keeper, kept) = Keeper::attach(&work_dir, &launch).await?;
        let mut tasks = BTreeMap::new();
        for progress in kept {
            let record = v1::TaskRecord::decode(progress.record.as_slice());
            let record: TaskRecord = record
                .map_err(|error| offerd_model::Invalid::new(error.to_string()))?
                .try_into()?;
            tasks.entry(record.id).or_insert(Task::new(Arc::new(record))).take_in(&progress);
        }
        if let Some(cgroups) = confiner.cgroups() {
            cgroups.clear_all_but(|id| tasks.contains_key(&id)).await;
        }
        Ok(Self {
            keeper,
            launch,
            work_dir,
            environment: Environment::of_this_process(),
            confiner,
            tasks,
        })
    }

    /// Ends what is left of the tasks of a keeper that has died, and starts another.
    pub(crate) async fn replace_keeper(&mut self) -> Result<(), Error> {
        let table = ProcessTable::read();
        for task in self.tasks.values_mut() {
            let groups = task
                .process
                .iter()
                .flat_map(|process| table.tree(process.leader.as_raw_pid()))
                .filter_map(|process| Pid::from_raw(process.group));
            groups.for_each(|group| _ = kill_process_group(group, Signal::KILL));
            task.ended.cancel();
        }
        let mut ended = std::mem::take(&mut self.tasks);
        ended.retain(|_, task| task.known.status.state.is_terminal());
        *self =
            Self::adopt(self.work_dir.clone(), self.launch.clone(), self.confiner.clone()).await?;
        self.tasks.append(&mut ended);
        Ok(())
    }

    pub(crate) fn memory(&self) -> u64 {
        self.keeper.memory()
    }

    pub(crate) fn known(&self) -> Vec<KnownTask> {
        self.tasks.values().map(|task| task.known.clone()).collect()
    }

    /// What is in force for new tasks, and why.
    pub(crate) fn isolation(&self) -> (Isolation, String) {
        if self.keeper.confines() {
            return self.confiner.isolation();
        }
        (
            Isolation::Unconfined,
            "its keeper is of an earlier release, and is replaced once it has no tasks".into(),
        )
    }

    pub(crate) fn keeper_confines(&self) -> bool {
        self.keeper.confines()
    }

    /// Whether the keeper is of an earlier release, and could now be replaced at no cost.
    pub(crate) fn keeper_can_retire(&self) -> bool {
        !self.keeper.confines() && self.tasks.is_empty()
    }

    /// With those that have ended and are not forgotten yet.
    pub(crate) fn all(&self) -> &BTreeMap<TaskId, Task> {
        &self.tasks
    }

    /// `None` for a task that has been forgotten, and so has ended.
    pub(crate) fn ended(&self, id: TaskId) -> Option<CancellationToken> {
        self.tasks.get(&id).map(|task| task.ended.clone())
    }

    /// Returns a status only if the task has failed already.
    pub(crate) fn start(&mut self, start: Start) -> Option<Status> {
        let id = start.record.id;
        if self.tasks.contains_key(&id) {
            return None;
        }
        let mut task = Task::new(start.record.clone());
        let failure =
            self.spawn_request(start).map(|spawn| self.keeper.send(Request::Spawn(spawn))).err();
        let failure = failure.map(|why| {
            Status::new(TaskState::Failed, SystemTime::now().into())
                .because(Reason::BadCommand, why)
        });
        failure.iter().for_each(|status| task.set_status(status.clone()));
        self.tasks.insert(id, task);
        failure
    }

    /// `message` is for a reason of the agent's own.
    pub(crate) fn stop(&self, id: TaskId, reason: Reason, message: String, grace: Duration) {
        let (task, reason, grace_micros) =
            (id.to_string(), reason.code(), grace.as_micros() as u64);
        self.keeper.send(Request::Stop(protocol::Stop { task, reason, grace_micros, message }));
    }

    pub(crate) fn amend(&mut self, record: Arc<TaskRecord>) {
        let Some(task) = self.tasks.get_mut(&record.id) else { return };
        self.keeper.send(Request::Amend(protocol::Amend {
            task: record.id.to_string(),
            record: v1::TaskRecord::from(&*record).encode_to_vec(),
            cpus: record.allocated.get(&Kind::CPUS),
            mem: record.allocated.get(&Kind::MEM),
        }));
        task.known.record = record;
    }

    pub(crate) fn forget(&mut self, id: TaskId) {
        let Some(status) = self.tasks.get(&id).map(|task| &task.known.status) else { return };
        if status.state.is_terminal() {
            self.work_dir.tidy(id, status.output_bytes > 0);
            self.tasks.remove(&id);
            self.keeper.send(Request::Forget(id.to_string()));
        }
    }

    /// The next change of a task's state. `None` if the keeper has died. Safe to cancel.
    pub(crate) async fn next_change(&mut self) -> Option<(TaskId, Status)> {
        loop {
            let progress = self.keeper.next().await?;
            if let Some(task) = progress.task.parse().ok().and_then(|id| self.tasks.get_mut(&id)) {
                task.take_in(&progress);
                return Some((task.known.record.id, task.known.status.clone()));
            }
        }
    }

    /// Lets a keeper with no tasks exit, and starts another.
    pub(crate) async fn retire_keeper(&mut self) -> Result<(), Error> {
        self.keeper.hang_up().await;
        self.replace_keeper().await
    }

    /// Lets go of the keeper. If that ends it, waits until it has gone.
    pub(crate) async fn detach(self) {
        let ends = self.launch.tethered || self.tasks.is_empty();
        if !ends {
            tracing::info!(
                tasks = self.tasks.len(),
                "tasks run on, and the next agent in this work folder adopts them"
            );
        }
        self.keeper.detach(ends).await;
    }

    fn spawn_request(&self, start: Start) -> Result<protocol::Spawn, String> {
        let (record, terms) = (&start.record, self.confiner.terms(&start));
        let bytes = |path: PathBuf| path.into_os_string().into_vec();
        let sandbox = self.work_dir.sandbox(record.id);
        let [stdout, stderr] = if start.discard_output {
            Default::default()
        } else {
            self.work_dir.output(record.id).map(bytes)
        };
        Ok(protocol::Spawn {
            task: record.id.to_string(),
            record: v1::TaskRecord::from(&**record).encode_to_vec(),
            command: record.command.clone(),
            account: self.environment.account(record.user.as_deref())?,
            env: self.environment.variables(&start, &sandbox),
            sandbox: bytes(sandbox),
            stdout,
            stderr,
            timeout_micros: start.timeout.map(|timeout| timeout.as_micros() as u64),
            grace_micros: record.grace.as_micros() as u64,
            cwd: start.cwd,
            ..terms
        })
    }
}
