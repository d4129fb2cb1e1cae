//! The agent's tasks. The master's orders become requests to the keeper, and the keeper's progress
//! messages become status reports.

mod confinement;
mod environment;
mod files;
mod orphans;
mod status;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offerd_model::agent::{AgentSpec, Isolation, KnownTask, Order, Report, Start, Stop};
use offerd_model::{
    Class, Invalid, Reason, Status, TaskId, TaskRecord, TaskState, Term, Time, VERSION,
};
use offerd_proto::{Masters, v1};
use offerd_resources::Kind;
use prost::Message;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::confinement::Confinement;
pub(crate) use self::confinement::Confiner;
use self::environment::Environment;
pub(crate) use self::files::remove_unused_archives;
use self::files::{Failure, Staged, Stager};
pub(crate) use self::status::over_limit;
use self::status::status;
use crate::cgroup::TaskCgroup;
use crate::disk::{SandboxRemover, WorkDir};
use crate::error::Error;
use crate::keeper::protocol::{self, Progress, Request, Spawn};
use crate::keeper::{Keeper, KeeperConfig};
use crate::measure::ProcessTable;
use crate::task_table::{self, Action, Replaced, TaskTable};

pub(crate) type Task = task_table::Task<Process>;

#[derive(Debug)]
pub(crate) struct Tasks {
    table: TaskTable<Process>,
    keeper: Keeper,
    keeper_config: KeeperConfig,
    work_dir: Arc<WorkDir>,
    environment: Environment,
    confiner: Confiner,
    /// A token for each running task whose output is being read. It is cancelled when the task ends.
    followed: BTreeMap<TaskId, CancellationToken>,
    stager: Stager,
    remover: SandboxRemover,
    /// The tasks that are waiting for their files. The keeper does not know of them yet.
    waiting: BTreeMap<TaskId, (Start, AbortHandle)>,
    staging: JoinSet<(TaskId, Result<Staged, Failure>)>,
}

/// What the agent needs to know of a running task in order to measure it.
#[derive(Debug)]
pub(crate) struct Process {
    /// The task's first process.
    pub(crate) leader: Pid,
    pub(crate) cgroup: Option<TaskCgroup>,
    pub(crate) started_at: Time,
}

/// What is left for the session to do after an order.
#[derive(Debug)]
pub(crate) enum Obeyed {
    Done,
    /// The master has accepted the registration, and wants a usage report this often.
    Registered(Duration),
    /// A task has ended before it reached the keeper, and the master must be told.
    Ended(Report),
}

impl Process {
    fn of(progress: &Progress) -> Option<Self> {
        let leader = Pid::from_raw(progress.pid).filter(|_| progress.end.is_none())?;
        let cgroup = protocol::path(progress.cgroup.clone()).map(TaskCgroup::at);
        Some(Self { leader, cgroup, started_at: Time::from_micros(progress.started_at) })
    }
}

/// Reads a task from the listing that follows a keeper's greeting.
fn kept_task(progress: &Progress) -> Result<Task, Invalid> {
    let record = v1::TaskRecord::decode(progress.record.as_slice());
    let record: TaskRecord = record.map_err(|error| Invalid::new(error.to_string()))?.try_into()?;
    let known = KnownTask { status: status(progress, &record), record: Arc::new(record) };
    Ok(Task { known, process: Process::of(progress) })
}

/// Adopting, replacing and leaving the keeper.
impl Tasks {
    /// Adopts the tasks of the keeper that is running, or starts a keeper.
    pub(crate) async fn adopt(
        work_dir: Arc<WorkDir>,
        keeper_config: KeeperConfig,
        confiner: Confiner,
        masters: Masters,
    ) -> Result<Self, Error> {
        let (keeper, kept) = Keeper::attach(&work_dir, &keeper_config).await?;
        let mut tasks = Self {
            table: TaskTable::new(masters.term()),
            stager: Stager::new(work_dir.clone(), masters),
            remover: SandboxRemover::start(work_dir.clone()),
            waiting: BTreeMap::new(),
            staging: JoinSet::new(),
            keeper,
            keeper_config,
            work_dir,
            environment: Environment::of_this_process(),
            confiner,
            followed: BTreeMap::new(),
        };
        tasks.take_over(&kept).await?;
        Ok(tasks)
    }

    /// Kills what is left of the tasks of a keeper that has died, and starts another keeper.
    pub(crate) async fn replace_keeper(&mut self) -> Result<(), Error> {
        let table = ProcessTable::read();
        let processes = self.all().values().filter_map(|task| task.process.as_ref());
        let trees = processes.flat_map(|process| table.tree(process.leader.as_raw_pid()));
        for group in trees.filter_map(|process| Pid::from_raw(process.group)) {
            _ = kill_process_group(group, Signal::KILL);
        }
        for ended in std::mem::take(&mut self.followed).into_values() {
            ended.cancel();
        }
        self.waiting.clear();
        self.staging.abort_all();
        let (keeper, kept) = Keeper::attach(&self.work_dir, &self.keeper_config).await?;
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

    pub(crate) fn keeper_confines(&self) -> bool {
        self.keeper.confines()
    }

    /// Whether the keeper is of another release, and could now be replaced without ending a task.
    pub(crate) fn keeper_can_retire(&self) -> bool {
        self.keeper.version() != VERSION && self.all().is_empty() && !self.keeper.is_own()
    }

    /// Lets a keeper with no tasks exit, and starts another.
    pub(crate) async fn retire_keeper(&mut self) -> Result<(), Error> {
        self.keeper.hang_up().await;
        self.replace_keeper().await
    }

    /// Disconnects from the keeper. If that makes the keeper exit, this waits until it has.
    pub(crate) async fn detach(self) {
        let exits = self.keeper_config.tethered || self.all().is_empty();
        if !exits {
            tracing::info!(
                tasks = self.all().len(),
                "tasks run on, and the next agent in this work folder adopts them"
            );
        }
        self.keeper.detach(exits).await;
        self.remover.finish().await;
    }
}

/// Registering with the master, and carrying out its orders.
impl Tasks {
    /// Includes the tasks that have ended, until the master says to forget them.
    pub(crate) fn all(&self) -> &BTreeMap<TaskId, Task> {
        self.table.tasks()
    }

    /// The highest term of any master that the agent has seen.
    pub(crate) fn term(&self) -> Term {
        self.table.term()
    }

    /// Returns the registration for a new stream: `spec` completed with what depends on the keeper,
    /// and the list of tasks.
    pub(crate) fn register(
        &mut self,
        spec: &AgentSpec,
        term: Option<Term>,
    ) -> Result<(AgentSpec, Vec<KnownTask>), Replaced> {
        let (isolation, isolation_reason) = if self.keeper.confines() {
            self.confiner.isolation()
        } else {
            let why = "its keeper is of an earlier release, and is replaced once it has no tasks";
            (Isolation::Unconfined, why.into())
        };
        let spec = AgentSpec {
            memory: self.keeper.memory(),
            keeper_version: self.keeper.version().into(),
            isolation,
            isolation_reason,
            capabilities: self.keeper.capabilities(),
            ..spec.clone()
        };
        self.table.register(&spec, term, SystemTime::now().into())
    }

    pub(crate) fn obey(&mut self, order: Order) -> Result<Obeyed, Replaced> {
        let must_resume = matches!(order, Order::Registered { resumes: false, .. });
        let end = match self.table.obey(order)? {
            Some(Action::Report(every)) => {
                if must_resume {
                    self.resume_all()?;
                }
                return Ok(Obeyed::Registered(every));
            }
            Some(Action::Spawn(start)) => self.start(start),
            Some(Action::Stop(stop)) => self.obey_stop(stop),
            Some(Action::Amend(record)) => {
                self.amend(&record);
                None
            }
            Some(Action::Forget(task)) => {
                self.forget(&task);
                None
            }
            None => None,
        };
        Ok(end.map_or(Obeyed::Done, Obeyed::Ended))
    }

    /// A master of release 0.2 takes a paused task for a running one, and would leave it frozen for good.
    fn resume_all(&mut self) -> Result<(), Replaced> {
        let records = self.all().values().map(|task| &task.known.record);
        for mut record in
            records.filter(|record| record.pauses.is_paused()).cloned().collect::<Vec<_>>()
        {
            Arc::make_mut(&mut record).pauses.set(false, SystemTime::now().into());
            self.obey(Order::Amend(record))?;
        }
        Ok(())
    }

    /// Stops a task. `message` is empty if the master has ordered the stop, since it has its own words.
    pub(crate) fn stop(&self, id: TaskId, reason: Reason, message: String, grace: Duration) {
        let (task, reason, grace_micros) =
            (id.to_string(), reason.code(), grace.as_micros() as u64);
        self.keeper.send(Request::Stop(protocol::Stop { task, reason, grace_micros, message }));
    }

    /// A token that is cancelled when the task ends, or `None` if it has ended already.
    pub(crate) fn watch_end(&mut self, id: TaskId) -> Option<CancellationToken> {
        self.all().get(&id).filter(|task| !task.known.status.state.is_terminal())?;
        Some(self.followed.entry(id).or_default().clone())
    }

    /// Waits for the next change of a task's state. Returns `None` if the keeper has died. It is safe
    /// to cancel.
    pub(crate) async fn next_change(&mut self) -> Option<Report> {
        loop {
            let report = tokio::select! {
                progress = self.keeper.next() => self.note_progress(&progress?),
                Some(staged) = self.staging.join_next() => staged.ok().and_then(|(id, staged)| self.files_are_ready(id, staged)),
            };
            if report.is_some() {
                return report;
            }
        }
    }

    /// Hands a task to the keeper, after fetching its files if it has any. Returns a report only if
    /// the task has failed already.
    fn start(&mut self, start: Start) -> Option<Report> {
        let id = start.record.id;
        let Some(files) = start.spec.files.clone() else { return self.spawn(start, None) };
        let owner = match self.environment.account(start.spec.user.as_deref()) {
            Ok(account) => account.map(|account| (account.uid, account.gid)),
            Err(why) => {
                return self.end_unstarted(id, TaskState::Failed, (Reason::BadCommand, why));
            }
        };
        let stage = self.stager.stage(id, files, owner);
        self.waiting.insert(id, (start, self.staging.spawn(async move { (id, stage.await) })));
        None
    }

    fn files_are_ready(&mut self, id: TaskId, staged: Result<Staged, Failure>) -> Option<Report> {
        let (mut start, _) = self.waiting.remove(&id)?;
        match staged {
            Ok(staged) => {
                // The master may have amended the record while the task waited.
                start.record = self.all().get(&id)?.known.record.clone();
                self.spawn(start, Some(staged))
            }
            Err(failure) => self.end_unstarted(id, TaskState::Failed, failure),
        }
    }

    fn spawn(&mut self, Start { record, spec }: Start, staged: Option<Staged>) -> Option<Report> {
        let id = record.id;
        let account = match self.environment.account(spec.user.as_deref()) {
            Ok(account) => account,
            Err(why) => {
                return self.end_unstarted(id, TaskState::Failed, (Reason::BadCommand, why));
            }
        };
        let sandbox = self.work_dir.sandbox(id);
        let kept = |file: PathBuf| (!spec.discard_output).then_some(file);
        let request = Spawn {
            task: id.to_string(),
            record: v1::TaskRecord::from(&*record).encode_to_vec(),
            env: self.environment.variables(&record, &spec, &sandbox),
            account,
            sandbox,
            staged: staged.and_then(Staged::take),
            output: self.work_dir.output(id).map(kept),
            max_output: self.confiner.max_output(),
            cgroup: self.confiner.cgroup_for(&record),
            limits: self.confiner.limits(&record, &spec),
            yields: record.class == Class::Borrowed,
            spec: *spec,
        };
        self.keeper.send(Request::Spawn(request.into()));
        // It can have been paused while it waited for its files.
        if record.pauses.is_paused() {
            self.amend(&record);
        }
        None
    }

    /// Returns a report only if the task was still waiting for its files, and so ends at once.
    fn obey_stop(&mut self, Stop { task, reason, grace }: Stop) -> Option<Report> {
        let Some((_, staging)) = self.waiting.remove(&task) else {
            self.stop(task, reason, String::new(), grace);
            return None;
        };
        staging.abort();
        self.end_unstarted(task, reason.state_when_stopped(), (reason, String::new()))
    }

    fn amend(&self, record: &TaskRecord) {
        self.keeper.send(Request::Amend(protocol::Amend {
            task: record.id.to_string(),
            record: v1::TaskRecord::from(record).encode_to_vec(),
            cpus: record.allocated.get(&Kind::CPUS),
            mem: record.allocated.get(&Kind::MEM),
            paused: record.pauses.is_paused(),
        }));
    }

    fn forget(&self, KnownTask { record, status }: &KnownTask) {
        self.work_dir.touch_files(record.id, status.output_bytes > 0);
        self.remover.remove_if_empty(record.id);
        self.keeper.send(Request::Forget(record.id.to_string()));
    }

    fn note_progress(&mut self, progress: &Progress) -> Option<Report> {
        let record = &self.all().get(&progress.task.parse().ok()?)?.known.record;
        self.note(record.id, status(progress, record), Process::of(progress))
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
        if status.state.is_terminal()
            && let Some(ended) = self.followed.remove(&id)
        {
            ended.cancel();
        }
        self.table.note(id, status, process)
    }
}
