//! The agent's tasks. The master's orders become requests to the keeper, and the keeper's progress
//! messages become status reports.

mod archives;
mod confinement;
mod courier;
mod delayed_stops;
mod entrance;
mod environment;
mod health;
mod inquest;
mod orphans;
mod ports;
mod preparation;
mod provisions;
mod request;
mod run_folder;
mod saving;
mod staging;
mod status;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use offerd_model::agent::{AgentSpec, Isolation, KnownTask, LookUp, Order, Report, Start, Stop};
use offerd_model::{
    Capability, Invalid, Reason, Status, TaskId, TaskRecord, TaskState, Term, Time, VERSION,
    VolumeId,
};
use offerd_proto::{Masters, v1};
use offerd_resources::{Kind, Ports};
use prost::Message;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

pub(crate) use self::archives::remove_unused_archives;
pub use self::confinement::Confinement;
pub(crate) use self::confinement::Confiner;
use self::courier::Courier;
use self::delayed_stops::DelayedStops;
pub(crate) use self::entrance::Entrance;
use self::environment::Environment;
use self::health::HealthChecks;
use self::ports::BusyPorts;
use self::preparation::{News, Preparations, Prepared};
use self::provisions::Held;
pub(crate) use self::provisions::Provider;
use self::request::Requests;
use self::saving::{SaveNews, Saves};
use self::staging::Stager;
pub(crate) use self::status::over_limit;
use self::status::{starting, status};
use self::users::Users;
use crate::cgroup::TaskCgroup;
pub(crate) use crate::disk::output::Following;
use crate::disk::{Remover, Retention, WorkDir};
use crate::error::Error;
use crate::keeper::protocol::{self, Progress, Request};
use crate::keeper::{Keeper, KeeperConfig};
use crate::lineage::Lineage;
use crate::measure::{GpuNames, ProcessTable};
use crate::task_table::{self, Action, Replaced, TaskTable};

const OLD_KEEPER: &str =
    "its keeper is of an earlier release, and is replaced once it has no tasks";
/// How long an agent that is stopping waits for the removal of its tasks' secrets and containers.
const LAST_CLEARING: Duration = Duration::from_secs(10);

pub(crate) type Task = task_table::Task<Process>;
/// Why a task cannot start.
type Failure = (Reason, String);

/// How the agent runs its tasks.
#[derive(Debug)]
pub(crate) struct TaskSettings {
    pub(crate) keeper: KeeperConfig,
    pub(crate) confiner: Confiner,
    pub(crate) gpus: GpuNames,
    /// The name of the machine, at which a port is tried after loopback.
    pub(crate) host: String,
    pub(crate) ports: Ports,
    pub(crate) retention: Retention,
    pub(crate) start_timeout: Duration,
}

pub(crate) struct Tasks {
    table: TaskTable<Process>,
    keeper: Keeper,
    keeper_config: KeeperConfig,
    work_dir: Arc<WorkDir>,
    requests: Requests,
    held: Held,
    /// The sender of [`Following::news`] for each task that a client has asked about.
    followed: BTreeMap<TaskId, watch::Sender<()>>,
    entrance: Entrance,
    /// The requests of the entrance, on their way to the keeper.
    entries: mpsc::Receiver<protocol::Enter>,
    health_checks: HealthChecks,
    delayed_stops: DelayedStops,
    preparations: Preparations,
    saves: Saves,
    busy_ports: BusyPorts,
    retention: Retention,
    /// The failures that are held back while the disk is checked.
    inquests: JoinSet<(TaskId, Status)>,
    remover: Remover,
}

/// What the agent needs to know of a running task in order to measure it.
#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) lineage: Lineage,
    pub(crate) cgroup: Option<TaskCgroup>,
    pub(crate) started_at: Time,
}

/// What is left for the session to do after an order.
#[derive(Debug)]
pub(crate) enum Obeyed {
    Done,
    /// The master has accepted the registration, and wants a usage report this often.
    Registered(Duration),
    /// A task's state has changed without the keeper, and the master must be told.
    Changed(Report),
    LookUp(LookUp),
    RemoveVolume(VolumeId),
}

impl Process {
    fn of(progress: &Progress) -> Option<Self> {
        if progress.pid == 0 || progress.end.is_some() {
            return None;
        }
        let lineage = Lineage { leader: progress.pid, tag: progress.tag };
        let cgroup = protocol::path(progress.cgroup.clone()).map(TaskCgroup::at);
        Some(Self { lineage, cgroup, started_at: Time::from_micros(progress.started_at) })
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
        provider: Provider,
        settings: TaskSettings,
        masters: Masters,
    ) -> Result<Self, Error> {
        let TaskSettings {
            keeper: keeper_config,
            confiner,
            gpus,
            host,
            ports,
            retention,
            start_timeout,
        } = settings;
        let work_dir = provider.work_dir.clone();
        let users = Users::new(work_dir.clone()).await;
        let (keeper, kept) = Keeper::attach(&work_dir, &keeper_config).await?;
        let (table, courier) = (TaskTable::new(masters.term()), Courier::new(masters));
        let (entrance, entries) = Entrance::new(work_dir.clone(), &host);
        let mut tasks = Self {
            table,
            saves: Saves::new(work_dir.clone(), courier.clone()),
            held: Held::new(provider.clone()),
            requests: Requests {
                provider: provider.clone(),
                environment: Environment::new(users.own_name().into(), gpus),
                confiner,
                start_timeout,
            },
            preparations: Preparations::new(
                users,
                Stager::new(work_dir.clone(), courier),
                provider,
                start_timeout,
            ),
            remover: Remover::new(work_dir.clone()),
            busy_ports: BusyPorts::default(),
            retention,
            inquests: JoinSet::new(),
            keeper,
            keeper_config,
            work_dir,
            followed: BTreeMap::new(),
            health_checks: HealthChecks::new(entrance.clone()),
            delayed_stops: DelayedStops::default(),
            entrance,
            entries,
        };
        tasks.take_over(&kept).await?;
        ports::warn_if_ephemeral(&ports);
        let taken = tasks.all().values().flat_map(|task| &task.known.record.ports);
        let taken: Ports = taken.map(|&port| port..=port).collect();
        tasks.busy_ports.survey(ports.iter().filter(|&port| !taken.contains(port)));
        Ok(tasks)
    }

    /// Kills what is left of the tasks of a keeper that has died, and starts another keeper.
    pub(crate) async fn replace_keeper(&mut self) -> Result<(), Error> {
        let table = ProcessTable::read();
        let processes = self.all().values().filter_map(|task| task.process.as_ref());
        let trees = processes.flat_map(|process| table.tree(process.lineage));
        for group in trees.filter_map(|process| Pid::from_raw(process.group)) {
            _ = kill_process_group(group, Signal::KILL);
        }
        self.followed.clear();
        self.preparations.cancel_all();
        self.saves.cancel_all();
        self.health_checks.cancel_all();
        self.delayed_stops.cancel_all();
        // These ends are known, and must not be taken for losses.
        while let Some(Ok((id, status))) = self.inquests.join_next().await {
            self.note(id, status, None);
        }
        let (keeper, kept) = Keeper::attach(&self.work_dir, &self.keeper_config).await?;
        self.keeper = keeper;
        self.take_over(&kept).await
    }

    async fn take_over(&mut self, kept: &[Progress]) -> Result<(), Error> {
        let mut tasks = kept.iter().map(kept_task).collect::<Result<Vec<_>, _>>()?;
        for (Task { known, .. }, progress) in tasks.iter_mut().zip(kept) {
            if let Some(interim) = self.saves.begin(&known.record, progress, &known.status) {
                known.status = interim;
            }
            known.status = self.health_checks.follow(&known.record, known.status.clone());
        }
        let failed = tasks
            .iter_mut()
            .map(|task| &mut task.known)
            .filter(|known| inquest::is_due(&known.status));
        let inquests = failed.map(|KnownTask { record, status }| {
            let verdict = inquest::hold(&self.work_dir, self.retention, record, status.clone());
            async move { *status = verdict.await }
        });
        join_all(inquests).await;
        self.table.adopt(tasks);
        self.held.resume(self.live().map(|record| record.id).collect()).await;
        self.work_dir.note_keeper_attached();
        if let Some(cgroups) = self.requests.confiner.cgroups() {
            cgroups.clear_all_but(|id| self.all().contains_key(&id)).await;
        }
        if kept.is_empty() {
            orphans::kill_all(&self.work_dir).await;
        }
        Ok(())
    }

    pub(crate) fn keeper_confines(&self) -> bool {
        self.keeper.confines()
    }

    /// Whether the keeper is of another release or has lost its socket, and could now be replaced without ending a task.
    pub(crate) fn keeper_can_retire(&self) -> bool {
        let is_of_another_release = self.keeper.version() != VERSION && !self.keeper.is_own();
        self.all().is_empty() && (is_of_another_release || self.work_dir.has_lost_keeper_socket())
    }

    /// Lets a keeper with no tasks exit, and starts another.
    pub(crate) async fn retire_keeper(&mut self) -> Result<(), Error> {
        self.keeper.hang_up().await;
        self.replace_keeper().await
    }

    /// Disconnects from the keeper. If that makes the keeper exit, this waits until it has.
    pub(crate) async fn detach(mut self) {
        let exits = self.keeper_config.tethered || self.all().is_empty();
        if !exits {
            tracing::info!(
                tasks = self.all().len(),
                "tasks run on, and the next agent in this work folder adopts them"
            );
        }
        self.keeper.detach(exits).await;
        let release = async {
            if exits {
                self.held.resume(BTreeSet::new()).await;
            }
            self.held.finish().await;
        };
        _ = tokio::join!(self.remover.finish(), tokio::time::timeout(LAST_CLEARING, release));
        if exits {
            self.work_dir.leave();
        }
    }
}

/// Registering with the master, and carrying out its orders.
impl Tasks {
    /// Includes the tasks that have ended, until the master says to forget them.
    pub(crate) fn all(&self) -> &BTreeMap<TaskId, Task> {
        self.table.tasks()
    }

    /// The tasks that have a volume and have not ended, each with whether it may write to the volume.
    pub(crate) fn users_of(&self, volume: VolumeId) -> impl Iterator<Item = (TaskId, bool)> {
        self.live().flat_map(move |record| {
            let own = record.volumes.iter().filter(move |own| own.id == volume);
            own.map(|own| (record.id, !own.mount.read_only))
        })
    }

    fn live(&self) -> impl Iterator<Item = &TaskRecord> {
        let known = self.all().values().map(|task| &task.known);
        known.filter(|known| !known.status.state.is_terminal()).map(|known| &*known.record)
    }

    pub(crate) fn remover(&self) -> &Remover {
        &self.remover
    }

    /// Those of the agent's ports that other programs hold.
    pub(crate) fn busy_ports(&self) -> Ports {
        self.busy_ports.ports()
    }

    pub(crate) fn retry_busy_ports(&mut self) {
        self.busy_ports.try_again();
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
            self.requests.confiner.isolation()
        } else {
            (Isolation::Unconfined, OLD_KEEPER.into())
        };
        let (containers, of_keeper) =
            (&self.requests.provider.containers, self.keeper.capabilities());
        let containers_reason = if of_keeper.has(Capability::Containers) {
            containers.reason()
        } else {
            OLD_KEEPER.into()
        };
        let spec = AgentSpec {
            memory: self.keeper.memory(),
            keeper_version: self.keeper.version().into(),
            isolation,
            isolation_reason,
            capabilities: of_keeper.without(containers.lacking()),
            containers_reason,
            ..spec.clone()
        };
        self.table.register(&spec, term, SystemTime::now().into())
    }

    pub(crate) fn obey(&mut self, order: Order) -> Result<Obeyed, Replaced> {
        let must_resume = matches!(order, Order::Registered { resumes: false, .. });
        let change = match self.table.obey(order)? {
            Some(Action::Report(every)) => {
                if must_resume {
                    self.resume_all()?;
                }
                return Ok(Obeyed::Registered(every));
            }
            Some(Action::Spawn(start)) => self.start(start),
            Some(Action::Stop(stop)) => self.obey_stop(stop),
            Some(Action::Amend(record)) => {
                self.health_checks.amend(&record);
                self.amend(&record);
                None
            }
            Some(Action::Forget(task)) => {
                self.forget(&task);
                None
            }
            Some(Action::LookUp(lookup)) => return Ok(Obeyed::LookUp(lookup)),
            Some(Action::RemoveVolume(id)) => return Ok(Obeyed::RemoveVolume(id)),
            None => None,
        };
        Ok(change.map_or(Obeyed::Done, Obeyed::Changed))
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

    /// `None` if the task has ended. With `position`, the news tells when it has printed more bytes than that.
    pub(crate) fn follow(&mut self, id: TaskId, position: Option<u64>) -> Option<Following> {
        let task = self.all().get(&id).filter(|task| !task.known.status.state.is_terminal())?;
        let position = position.filter(|_| {
            task.process.is_some() && self.keeper.capabilities().has(Capability::Streams)
        });
        if let Some(bytes) = position {
            self.keeper
                .send(Request::AwaitOutput(protocol::AwaitOutput { task: id.to_string(), bytes }));
        }
        Some(Following {
            news: self.followed.entry(id).or_default().subscribe(),
            is_told: position.is_some(),
        })
    }

    pub(crate) fn entrance(&self) -> Entrance {
        self.entrance.clone()
    }

    /// Waits for the next change of a task's state. Returns `None` if the keeper has died. It is safe
    /// to cancel.
    pub(crate) async fn next_change(&mut self) -> Option<Report> {
        loop {
            let report = tokio::select! {
                progress = self.keeper.next() => self.note_progress(&progress?),
                news = self.preparations.next() => self.take_in(news),
                Some(enter) = self.entries.recv() => {
                    self.keeper.send(Request::Enter(enter));
                    None
                }
                (id, status) = self.health_checks.next() => self.table.restate(id, status),
                Some(Stop { task, reason, grace }) = self.delayed_stops.next() => {
                    self.stop(task, reason, String::new(), grace);
                    None
                }
                news = self.saves.next() => self.note_save(news),
                Some(Ok((id, status))) = self.inquests.join_next() => self.note(id, status, None),
            };
            if report.is_some() {
                return report;
            }
        }
    }

    /// Hands a task to the keeper, once it has been prepared. Returns a report only if the task has ended already.
    fn start(&mut self, start: Start) -> Option<Report> {
        // The master has checked this, but it does not count a task that it has given up and that is still stopping.
        let id = start.record.id;
        let written = start.record.volumes.iter().filter(|volume| !volume.mount.read_only);
        let rival = written
            .flat_map(|volume| self.users_of(volume.id))
            .find(|&(other, writes)| writes && other != id);
        if let Some((other, _)) = rival {
            let why = format!("task {other} is still writing to its volume");
            return self.end_unstarted(id, TaskState::NeverStarted, (Reason::AgentFault, why));
        }
        let news = self.preparations.begin(start)?;
        self.take_in(news)
    }

    fn take_in(&mut self, news: News) -> Option<Report> {
        match news {
            News::Slow(id, what) => {
                self.note(id, starting(&self.all().get(&id)?.known.record, what), None)
            }
            News::Done(start, Ok(prepared)) => {
                // The master may have amended the record while the task waited.
                let record = self.all().get(&start.record.id)?.known.record.clone();
                self.spawn(Start { record, ..start }, prepared)
            }
            News::Done(start, Err(failure)) => {
                self.end_unstarted(start.record.id, TaskState::Failed, failure)
            }
        }
    }

    fn spawn(&mut self, start: Start, prepared: Prepared) -> Option<Report> {
        let (id, record) = (start.record.id, start.record.clone());
        if let Some(port) = self.busy_ports.try_all(record.ports.iter().copied()) {
            let why = format!("another program on the agent's machine is using port {port}");
            return self.end_unstarted(id, TaskState::NeverStarted, (Reason::AgentFault, why));
        }
        self.busy_ports.hand_over(&record.ports);
        match self.requests.make(start, prepared, &mut self.held) {
            Ok(request) => self.keeper.send(Request::Spawn(request.into())),
            Err(failure) => return self.end_unstarted(id, TaskState::Failed, failure),
        }
        // It can have been paused while it was prepared.
        if record.pauses.is_paused() {
            self.amend(&record);
        }
        None
    }

    /// Returns a report only if the keeper will send none now: the task was still being prepared, or its stop is delayed.
    fn obey_stop(&mut self, stop @ Stop { task, reason, grace }: Stop) -> Option<Report> {
        if self.saves.stop(task, reason, grace) {
            return None;
        }
        if let Some(Task { known: KnownTask { record, status }, .. }) =
            self.table.tasks().get(&task)
        {
            if self.delayed_stops.hasten(record, &stop) {
                return None;
            }
            if status.state == TaskState::Running
                && let Some(stopping) = self.delayed_stops.begin(record, &stop)
            {
                let stopping = self.health_checks.follow(record, stopping);
                return self.table.restate(task, stopping);
            }
        }
        if !self.preparations.cancel(task) {
            self.stop(task, reason, String::new(), grace);
            return None;
        }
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

    fn forget(&mut self, KnownTask { record, status }: &KnownTask) {
        self.remover.tidy(record.id, status.output_bytes > 0);
        self.keeper.send(Request::Forget(record.id.to_string()));
    }

    fn note_progress(&mut self, progress: &Progress) -> Option<Report> {
        let known = &self.table.tasks().get(&progress.task.parse().ok()?)?.known;
        let (record, id, status) =
            (&known.record, known.record.id, status(progress, &known.record));
        // A task's last output is written as it ends, and its end may be held back for long.
        if let Some(followers) = self.followed.get(&id) {
            followers.send_replace(());
        }
        if progress.is_output_news || (known.status.state.is_terminal() && record.keep.is_some()) {
            return None;
        }
        if self.delayed_stops.hides(id, &status) {
            return None;
        }
        let status = self.health_checks.follow(record, status);
        if let Some(interim) = self.saves.begin(record, progress, &status) {
            return self.note(id, interim, None);
        }
        if !inquest::is_due(&status) {
            return self.note(id, status, Process::of(progress));
        }
        let verdict = inquest::hold(&self.work_dir, self.retention, record, status);
        self.inquests.spawn(async move { (id, verdict.await) });
        None
    }

    fn note_save(&mut self, news: SaveNews) -> Option<Report> {
        match news {
            SaveNews::Interim(id, status) => self.note(id, status, None),
            SaveNews::Ended(id, status, is_stored) => {
                // If the agent restarts before it may forget the task, it must not store them again.
                if is_stored {
                    let mut record = (*self.all().get(&id)?.known.record).clone();
                    record.keep = None;
                    self.amend(&record);
                }
                self.note(id, status, None)
            }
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
            self.held.release(id);
            self.followed.remove(&id);
        }
        self.table.note(id, status, process)
    }
}
