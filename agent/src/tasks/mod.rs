//! The agent's tasks. The master's orders become requests to the keeper, and the keeper's progress
//! messages become status reports. `adoption` has how the agent finds, replaces and leaves its keeper.

mod adoption;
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

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offerd_model::agent::{AgentSpec, Isolation, KnownTask, LookUp, Order, Report, Start, Stop};
use offerd_model::{
    Capability, Reason, Status, TaskId, TaskRecord, TaskState, Term, Time, VolumeId,
};
use offerd_proto::v1;
use offerd_resources::{Kind, Ports};
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

pub(crate) use self::archives::remove_unused_archives;
pub use self::confinement::Confinement;
pub(crate) use self::confinement::Confiner;
use self::delayed_stops::DelayedStops;
pub(crate) use self::entrance::Entrance;
use self::health::HealthChecks;
use self::ports::BusyPorts;
use self::preparation::{News, Preparations, Prepared};
use self::provisions::Held;
pub(crate) use self::provisions::Provider;
use self::request::Requests;
use self::saving::{SaveNews, Saves};
pub(crate) use self::status::over_limit;
use self::status::{starting, status};
use crate::cgroup::TaskCgroup;
pub(crate) use crate::disk::output::Following;
use crate::disk::{Remover, Retention, WorkDir};
use crate::keeper::protocol::{self, Progress, Request};
use crate::keeper::{Keeper, KeeperConfig};
use crate::lineage::Lineage;
use crate::measure::GpuNames;
use crate::task_table::{self, Action, Replaced, TaskTable};

const OLD_KEEPER: &str =
    "its keeper is of an earlier release, and is replaced once it has no tasks";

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
