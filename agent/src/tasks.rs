//! The agent's tasks: orders become requests to the keeper, and its news becomes statuses.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use offerd_model::agent::{KnownTask, Start, Stop};
use offerd_model::{Reason, Status, TaskId, TaskRecord, TaskState};
use offerd_proto::v1;
use prost::Message;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio_util::sync::CancellationToken;

use crate::Error;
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
    tasks: BTreeMap<TaskId, Task>,
}

#[derive(Debug)]
struct Task {
    known: KnownTask,
    /// Its first process, until the task ends.
    pid: Option<Pid>,
    /// Cancelled when it ends, for those who follow its output.
    ended: CancellationToken,
}

impl Task {
    fn new(record: Arc<TaskRecord>) -> Self {
        let status = Status::new(TaskState::Starting, record.launched_at);
        Self { known: KnownTask { record, status }, pid: None, ended: CancellationToken::new() }
    }

    fn set_status(&mut self, status: Status) {
        if status.state.is_terminal() {
            self.pid = None;
            self.ended.cancel();
        }
        self.known.status = status;
    }

    fn take_in(&mut self, progress: &Progress) {
        self.pid = Pid::from_raw(progress.pid);
        self.set_status(status(progress));
    }
}

impl Tasks {
    /// Adopts the tasks of the keeper that is running, or starts a keeper.
    pub(crate) async fn adopt(work_dir: Arc<WorkDir>, launch: Launch) -> Result<Self, Error> {
        let (keeper, kept) = Keeper::attach(&work_dir, &launch).await?;
        let mut tasks = BTreeMap::new();
        for progress in kept {
            let record = v1::TaskRecord::decode(progress.record.as_slice());
            let record: TaskRecord = record
                .map_err(|error| offerd_model::Invalid::new(error.to_string()))?
                .try_into()?;
            tasks.entry(record.id).or_insert(Task::new(Arc::new(record))).take_in(&progress);
        }
        Ok(Self { keeper, launch, work_dir, environment: Environment::of_this_process(), tasks })
    }

    /// Ends what is left of the tasks of a keeper that has died, and starts another.
    pub(crate) async fn replace_keeper(&mut self) -> Result<(), Error> {
        let table = ProcessTable::read();
        for task in self.tasks.values_mut() {
            let groups = task
                .pid
                .iter()
                .flat_map(|pid| table.tree(pid.as_raw_pid()))
                .filter_map(|process| Pid::from_raw(process.group));
            groups.for_each(|group| _ = kill_process_group(group, Signal::KILL));
            task.ended.cancel();
        }
        let mut ended = std::mem::take(&mut self.tasks);
        ended.retain(|_, task| task.known.status.state.is_terminal());
        *self = Self::adopt(self.work_dir.clone(), self.launch.clone()).await?;
        self.tasks.append(&mut ended);
        Ok(())
    }

    pub(crate) fn memory(&self) -> u64 {
        self.keeper.memory()
    }

    pub(crate) fn known(&self) -> Vec<KnownTask> {
        self.tasks.values().map(|task| task.known.clone()).collect()
    }

    /// The first process of each task that is under way.
    pub(crate) fn roots(&self) -> Vec<(TaskId, i32)> {
        self.tasks.iter().filter_map(|(&id, task)| Some((id, task.pid?.as_raw_pid()))).collect()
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

    pub(crate) fn stop(&self, stop: &Stop) {
        let grace_micros = stop.grace.as_micros() as u64;
        self.keeper.send(Request::Stop(protocol::Stop {
            task: stop.task.to_string(),
            reason: stop.reason.code(),
            grace_micros,
        }));
    }

    pub(crate) fn forget(&mut self, id: TaskId) {
        if self.tasks.get(&id).is_some_and(|task| task.known.status.state.is_terminal()) {
            self.tasks.remove(&id);
            self.keeper.send(Request::Forget(id.to_string()));
            self.work_dir.tidy(id);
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
        let record = &start.record;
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
        })
    }
}
