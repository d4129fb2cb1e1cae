//! The agent's tasks: orders become requests to the keeper, and its news becomes statuses.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offerd_model::agent::{AgentSpec, Isolation, KnownTask, Report, Start, Stop};
use offerd_model::{
    Capabilities, Invalid, Reason, Status, TaskId, TaskRecord, TaskState, Time, VERSION,
};
use offerd_proto::{Masters, v1};
use offerd_resources::Kind;
use prost::Message;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::cgroup::TaskCgroup;
use crate::confinement::Confiner;
use crate::environment::Environment;
use crate::files::{Failure, Staged, Stager};
use crate::keeper::protocol::{self, Progress, Request};
use crate::keeper::{Keeper, Launch};
use crate::measure::ProcessTable;
use crate::status::status;
use crate::task_table::{self, TaskTable};
use crate::tidier::Tidier;
use crate::work_dir::WorkDir;
use crate::{Error, orphans};

pub(crate) type Task = task_table::Task<Process>;

#[derive(Debug)]
pub(crate) struct Tasks {
    pub(crate) table: TaskTable<Process>,
    keeper: Keeper,
    launch: Launch,
    work_dir: Arc<WorkDir>,
    environment: Environment,
    confiner: Confiner,
    /// For the tasks under way whose output has been asked for. Each is cancelled when its task ends.
    followed: BTreeMap<TaskId, CancellationToken>,
    stager: Stager,
    tidier: Tidier,
    /// The tasks that wait for their files, which the keeper does not know yet.
    waiting: BTreeMap<TaskId, (Start, AbortHandle)>,
    staging: JoinSet<(TaskId, Result<Staged, Failure>)>,
}

#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) leader: Pid,
    pub(crate) cgroup: Option<TaskCgroup>,
    pub(crate) started_at: Time,
}

impl Process {
    fn of(progress: &Progress) -> Option<Self> {
        let leader = Pid::from_raw(progress.pid).filter(|_| progress.end.is_none())?;
        let cgroup = (!progress.cgroup.is_empty())
            .then(|| TaskCgroup::at(OsString::from_vec(progress.cgroup.clone()).into()));
        Some(Self { leader, cgroup, started_at: Time::from_micros(progress.started_at) })
    }
}

fn kept_task(progress: &Progress) -> Result<Task, Invalid> {
    let record = v1::TaskRecord::decode(progress.record.as_slice());
    let record: TaskRecord = record.map_err(|error| Invalid::new(error.to_string()))?.try_into()?;
    let known = KnownTask { status: status(progress, &record), record: Arc::new(record) };
    Ok(Task { known, process: Process::of(progress) })
}

impl Tasks {
    /// Adopts the tasks of the keeper that is running, or starts a keeper.
    pub(crate) async fn adopt(
        work_dir: Arc<WorkDir>,
        launch: Launch,
        confiner: Confiner,
        masters: Masters,
    ) -> Result<Self, Error> {
        let (keeper, kept) = Keeper::attach(&work_dir, &launch).await?;
        let mut tasks = Self {
            table: TaskTable::new(masters.term()),
            stager: Stager::new(work_dir.clone(), masters),
            tidier: Tidier::start(work_dir.clone()),
            waiting: BTreeMap::new(),
            staging: JoinSet::new(),
            keeper,
            launch,
            work_dir,
            environment: Environment::of_this_process(),
            confiner,
            followed: BTreeMap::new(),
        };
        tasks.take_over(&kept).await.map(|()| tasks)
    }

    /// Ends what is left of the tasks of a keeper that has died, and starts another.
    pub(crate) async fn replace_keeper(&mut self) -> Result<(), Error> {
        let table = ProcessTable::read();
        let processes = self.all().values().filter_map(|task| task.process.as_ref());
        let trees = processes.flat_map(|process| table.tree(process.leader.as_raw_pid()));
        for group in trees.filter_map(|process| Pid::from_raw(process.group)) {
            _ = kill_process_group(group, Signal::KILL);
        }
        std::mem::take(&mut self.followed).values().for_each(CancellationToken::cancel);
        self.waiting.clear();
        self.staging.abort_all();
        let (keeper, kept) = Keeper::attach(&self.work_dir, &self.launch).await?;
        self.keeper = keeper;
        self.take_over(&kept).await
    }

    async fn take_over(&mut self, kept: &[Progress]) -> Result<(), Error> {
        self.table.adopt(kept.iter().map(kept_task).collect::<Result<Vec<_>, _>>()?);
        if let Some(cgroups) = self.confiner.cgroups() {
            cgroups.clear_all_but(|id| self.all().contains_key(&id)).await;
        }
        if kept.is_empty() {
            orphans::kill_all(&self.work_dir);
        }
        Ok(())
    }

    /// Fills in what depends on the keeper.
    pub(crate) fn describe(&self, spec: &mut AgentSpec) {
        (spec.memory, spec.keeper_version) =
            (self.keeper.greeting.memory, self.keeper.greeting.version.clone());
        (spec.isolation, spec.isolation_reason) = self.isolation();
        spec.capabilities = if self.keeper.greeting.takes_files {
            Capabilities::KNOWN
        } else {
            Capabilities::default()
        };
    }

    /// What is in force for new tasks, and why.
    fn isolation(&self) -> (Isolation, String) {
        if self.keeper.greeting.confines {
            return self.confiner.isolation();
        }
        (
            Isolation::Unconfined,
            "its keeper is of an earlier release, and is replaced once it has no tasks".into(),
        )
    }

    pub(crate) fn keeper_confines(&self) -> bool {
        self.keeper.greeting.confines
    }

    /// Whether the keeper is of another release, and could now be replaced at no cost.
    pub(crate) fn keeper_can_retire(&self) -> bool {
        self.keeper.greeting.version != VERSION && self.all().is_empty() && !self.keeper.is_own()
    }

    /// With those that have ended and are not forgotten yet.
    pub(crate) fn all(&self) -> &BTreeMap<TaskId, Task> {
        self.table.tasks()
    }

    /// `None` for a task that has ended.
    pub(crate) fn ended(&mut self, id: TaskId) -> Option<CancellationToken> {
        self.all().get(&id).filter(|task| !task.known.status.state.is_terminal())?;
        Some(self.followed.entry(id).or_default().clone())
    }

    /// Returns a report only if the task has failed already.
    pub(crate) fn spawn(&mut self, start: Start) -> Option<Report> {
        let id = start.record.id;
        let Some(files) = start.spec.files.clone() else {
            return self.hand_over(start, Staged(None));
        };
        let owner = match self.environment.account(start.record.user.as_deref()) {
            Ok(account) => account.map(|account| (account.uid, account.gid)),
            Err(why) => {
                return self.end_unstarted(id, TaskState::Failed, (Reason::BadCommand, why));
            }
        };
        let stage = self.stager.stage(id, files, owner);
        self.waiting.insert(id, (start, self.staging.spawn(async move { (id, stage.await) })));
        None
    }

    /// Returns a report only if the task was still waiting for its files.
    pub(crate) fn obey_stop(&mut self, &Stop { task, reason, grace }: &Stop) -> Option<Report> {
        let Some((_, staging)) = self.waiting.remove(&task) else {
            self.stop(task, reason, String::new(), grace);
            return None;
        };
        staging.abort();
        self.end_unstarted(task, reason.state_when_stopped(), (reason, String::new()))
    }

    fn hand_over(&mut self, start: Start, mut staged: Staged) -> Option<Report> {
        let id = start.record.id;
        match self.spawn_request(start) {
            Ok(spawn) => {
                let staged = staged.0.take().unwrap_or_default().into_os_string().into_vec();
                self.keeper.send(Request::Spawn(protocol::Spawn { staged, ..spawn }));
                None
            }
            Err(why) => self.end_unstarted(id, TaskState::Failed, (Reason::BadCommand, why)),
        }
    }

    fn end_unstarted(
        &mut self,
        id: TaskId,
        state: TaskState,
        (reason, why): Failure,
    ) -> Option<Report> {
        self.note(id, Status::new(state, SystemTime::now().into()).because(reason, why), None)
    }

    fn note(&mut self, id: TaskId, status: Status, process: Option<Process>) -> Option<Report> {
        if status.state.is_terminal() {
            self.followed.remove(&id).iter().for_each(CancellationToken::cancel);
        }
        self.table.note(id, status, process)
    }

    /// `message` is for a reason of the agent's own.
    pub(crate) fn stop(&self, id: TaskId, reason: Reason, message: String, grace: Duration) {
        let (task, reason, grace_micros) =
            (id.to_string(), reason.code(), grace.as_micros() as u64);
        self.keeper.send(Request::Stop(protocol::Stop { task, reason, grace_micros, message }));
    }

    pub(crate) fn amend(&self, record: &TaskRecord) {
        self.keeper.send(Request::Amend(protocol::Amend {
            task: record.id.to_string(),
            record: v1::TaskRecord::from(record).encode_to_vec(),
            cpus: record.allocated.get(&Kind::CPUS),
            mem: record.allocated.get(&Kind::MEM),
        }));
    }

    pub(crate) fn forget(&self, KnownTask { record, status }: &KnownTask) {
        self.work_dir.date(record.id, status.output_bytes > 0);
        self.tidier.tidy(record.id);
        self.keeper.send(Request::Forget(record.id.to_string()));
    }

    /// The next change of a task's state. `None` if the keeper has died. Safe to cancel.
    pub(crate) async fn next_change(&mut self) -> Option<Report> {
        loop {
            let report = tokio::select! {
                progress = self.keeper.next() => self.take_in(&progress?),
                Some(staged) = self.staging.join_next() => staged.ok().and_then(|(id, staged)| self.go_on(id, staged)),
            };
            if report.is_some() {
                return report;
            }
        }
    }

    fn take_in(&mut self, progress: &Progress) -> Option<Report> {
        let record = &self.all().get(&progress.task.parse().ok()?)?.known.record;
        self.note(record.id, status(progress, record), Process::of(progress))
    }

    /// The task may have been amended meanwhile.
    fn go_on(&mut self, id: TaskId, staged: Result<Staged, Failure>) -> Option<Report> {
        let (start, _) = self.waiting.remove(&id)?;
        match staged {
            Ok(staged) => self.hand_over(
                Start { record: self.all().get(&id)?.known.record.clone(), ..start },
                staged,
            ),
            Err(failure) => self.end_unstarted(id, TaskState::Failed, failure),
        }
    }

    /// Lets a keeper with no tasks exit, and starts another.
    pub(crate) async fn retire_keeper(&mut self) -> Result<(), Error> {
        self.keeper.hang_up().await;
        self.replace_keeper().await
    }

    /// Lets go of the keeper. If that ends it, waits until it has gone.
    pub(crate) async fn detach(self) {
        let ends = self.launch.tethered || self.all().is_empty();
        if !ends {
            tracing::info!(
                tasks = self.all().len(),
                "tasks run on, and the next agent in this work folder adopts them"
            );
        }
        self.keeper.detach(ends).await;
        self.tidier.finish().await;
    }

    fn spawn_request(&self, start: Start) -> Result<protocol::Spawn, String> {
        let (record, terms) = (&start.record, self.confiner.terms(&start));
        let bytes = |path: PathBuf| path.into_os_string().into_vec();
        let sandbox = self.work_dir.sandbox(record.id);
        let [stdout, stderr] = if start.spec.discard_output {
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
            timeout_micros: start.spec.timeout.map(|timeout| timeout.as_micros() as u64),
            grace_micros: record.grace.as_micros() as u64,
            cwd: start.spec.cwd,
            ..terms
        })
    }
}
