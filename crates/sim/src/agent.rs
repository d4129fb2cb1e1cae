//! A model agent. It counts what its tasks hold by itself, and panics if the master overbooks it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_cluster::Link;
use offerd_lending::Lender;
use offerd_model::agent::{AgentSpec, Isolation, KnownTask, Measurements, Stop};
use offerd_model::{Attributes, CpuSpeed, Reason, Status, TaskId, TaskRecord, TaskState, Time};
use offerd_resources::{Kind, Resources, UNIT};

use crate::AgentIndex;
use crate::action_queue::{Action, ActionQueue, Slot};
use crate::load::{Uses, contend};
use crate::meter::{Meter, running_cpus};
use crate::work::Process;

pub(crate) const SAMPLE_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(crate) struct Agent {
    index: AgentIndex,
    pub(crate) spec: AgentSpec,
    pub(crate) link: Option<Link>,
    tasks: BTreeMap<TaskId, Task>,
    /// What its tasks hold, without what they borrow.
    in_use: Resources,
    /// For each gpu, the thousandths of it that tasks hold.
    gpus_in_use: Vec<u64>,
    disk_speed: Option<u64>,
    pub(crate) lender: Option<Lender>,
    /// Whether its next sample is scheduled.
    pub(crate) is_sampling: bool,
    /// The thousandths of a cpu that its tasks used in its last sample.
    pub(crate) used_cpus: u64,
}

#[derive(Debug, Clone)]
struct Task {
    known: KnownTask,
    stop_time: Duration,
    uses: Arc<Uses>,
    exit: Option<Slot>,
    /// While it is paused: how much longer it will run.
    left: Option<Duration>,
    /// Whether its exit is at its timeout.
    times_out: bool,
    /// What it takes of the agent. A task that is stopped while it is paused does not get its cpus back.
    holds: Resources,
}

/// What a model agent has, and what constraints can test of it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Machine {
    /// Its resources.
    pub capacity: Resources,
    /// Its attributes.
    pub attributes: Attributes,
    /// For constraints only. It makes no difference to how long a task runs.
    pub cpu_speed: CpuSpeed,
    /// The bytes per second that its disk can do. `None` is no limit.
    pub disk_speed: Option<u64>,
}

impl From<Resources> for Machine {
    fn from(capacity: Resources) -> Self {
        Self { capacity, ..Self::default() }
    }
}

/// An agent named `agent-N`, with N counted from zero.
pub(crate) fn spec(
    index: usize,
    Machine { capacity, attributes, cpu_speed, .. }: Machine,
) -> AgentSpec {
    let name = format!("agent-{index}");
    let ports = u16::try_from(capacity.get(&Kind::PORTS) / UNIT).unwrap_or(u16::MAX);
    AgentSpec {
        ports: [1..=ports].into_iter().collect(),
        attributes,
        cpu_speed,
        isolation: Isolation::Cgroup,
        ..AgentSpec::new(name.parse().expect("the name is a word"), capacity)
    }
}

impl Agent {
    pub(crate) fn new(index: AgentIndex, spec: AgentSpec, disk_speed: Option<u64>) -> Self {
        let gpus_in_use = vec![0; (spec.capacity.get(&Kind::GPUS) / UNIT) as usize];
        Self {
            index,
            spec,
            gpus_in_use,
            link: None,
            tasks: BTreeMap::new(),
            in_use: Resources::default(),
            disk_speed,
            lender: None,
            is_sampling: false,
            used_cpus: 0,
        }
    }

    pub(crate) fn known_tasks(&self) -> Vec<KnownTask> {
        self.tasks.values().map(|task| task.known.clone()).collect()
    }

    pub(crate) fn start(
        &mut self,
        record: Arc<TaskRecord>,
        process: Process,
        queue: &mut ActionQueue,
        now: Time,
    ) -> Status {
        let id = record.id;
        let holds = own_part(&record);
        self.take_room(id, &holds);
        let gpus = record.allocated.get(&Kind::GPUS);
        assert_eq!(
            record.gpus.len() as u64,
            gpus.div_ceil(UNIT),
            "{id} has the wrong number of gpus"
        );
        for &gpu in &record.gpus {
            self.gpus_in_use[gpu as usize] += gpus.min(UNIT);
            assert!(
                self.gpus_in_use[gpu as usize] <= UNIT,
                "{id} overbooks gpu {gpu} of {}",
                self.spec.name
            );
        }
        let runs_for = process.duration.into_iter().chain(record.timeout).min();
        let exit =
            runs_for.map(|duration| queue.schedule(now + duration, Action::Exit(self.index, id)));
        let times_out = runs_for != process.duration;
        let status = Status::new(TaskState::Running, now);
        let known = KnownTask { record, status: status.clone() };
        let earlier = self.tasks.insert(
            id,
            Task {
                known,
                stop_time: process.stop_time,
                uses: process.uses,
                exit,
                left: None,
                times_out,
                holds,
            },
        );
        assert!(earlier.is_none(), "{id} was started twice");
        status
    }

    fn take_room(&mut self, task: TaskId, room: &Resources) {
        let free = self.spec.capacity.saturating_sub(&self.in_use);
        assert!(free.contains(room), "{task} takes {} past its capacity", self.spec.name);
        self.in_use = self.in_use.saturating_add(room);
    }

    pub(crate) fn amend(
        &mut self,
        record: Arc<TaskRecord>,
        queue: &mut ActionQueue,
        meter: &mut Meter,
        now: Time,
    ) {
        let Some(task) =
            self.tasks.get_mut(&record.id).filter(|task| !task.known.status.state.is_terminal())
        else {
            return;
        };
        let old = std::mem::replace(&mut task.known.record, record.clone());
        meter.task_amended(&old, &record, now);
        if record.pauses.is_paused() {
            if let Some(slot @ (at, _)) = task.exit.take() {
                queue.cancel(slot);
                task.left = Some(at - now);
            }
        } else if let Some(left) = task.left.take() {
            task.exit = Some(queue.schedule(now + left, Action::Exit(self.index, record.id)));
        }
        self.in_use = self.in_use.saturating_sub(&task.holds);
        let mut holds = own_part(&record);
        // A paused task that is told to stop does so without its cpus.
        if task.known.status.state == TaskState::Stopping {
            holds = holds.saturating_sub(&holds.saturating_sub(&task.holds));
        }
        task.holds = holds.clone();
        self.take_room(record.id, &holds);
    }

    /// Lets a second of its tasks' work pass, and evicts as the real agent would. Also returns the
    /// tasks that are now stopping.
    pub(crate) fn sample(
        &mut self,
        queue: &mut ActionQueue,
        meter: &mut Meter,
        random: &mut fastrand::Rng,
        now: Time,
    ) -> (Measurements, Vec<(TaskId, Status)>) {
        let mut live: Vec<_> =
            self.tasks.values_mut().filter(|task| !task.known.status.state.is_terminal()).collect();
        let age = |task: &Task| now - task.known.record.launched_at;
        let running: Vec<_> =
            live.iter().map(|task| (&*task.known.record, &*task.uses, age(task))).collect();
        let (host, efforts) = contend(&self.spec.capacity, self.disk_speed, &running, random);
        (self.used_cpus, self.is_sampling) = (host.used.cpus, !live.is_empty());
        for (task, effort) in live.iter_mut().zip(&efforts) {
            let span = age(task).min(SAMPLE_EVERY);
            meter.task_worked(&task.known.record, effort, span, now);
            let is_slowed = effort.pace < 1.0 && task.known.status.state == TaskState::Running;
            if let Some(slot @ (at, _)) = task.exit.filter(|_| is_slowed) {
                queue.cancel(slot);
                let exit = Action::Exit(self.index, task.known.record.id);
                task.exit = Some(queue.schedule(at + span.mul_f64(1.0 - effort.pace), exit));
            }
        }

        let mut report =
            Measurements { host: host.used, load: host.load, ..Measurements::default() };
        let Some(lender) = &mut self.lender else { return (report, Vec::new()) };
        let seen = live.iter().zip(&efforts).map(|(task, effort)| offerd_lending::Task {
            record: &task.known.record,
            age: age(task),
            used: Some(effort.used),
            waited: 0,
            is_stopping: task.known.status.state == TaskState::Stopping,
        });
        let verdict = lender.observe(&host, &seen.collect::<Vec<_>>(), now);
        report.lending = verdict.lending;
        let evict = |(task, _)| {
            let grace = self.tasks[&task].known.record.grace.min(offerd_lending::EVICTION_GRACE);
            self.stop(&Stop { task, reason: Reason::Evicted, grace }, queue, now);
            (task, self.tasks[&task].known.status.clone())
        };
        (report, verdict.evictions.into_iter().map(evict).collect())
    }

    pub(crate) fn stop(&mut self, stop: &Stop, queue: &mut ActionQueue, now: Time) {
        let Some(task) =
            self.tasks.get_mut(&stop.task).filter(|task| !task.known.status.state.is_terminal())
        else {
            return;
        };
        if task.known.status.state == TaskState::Running {
            task.known.status = Status::new(TaskState::Stopping, now).because(stop.reason, "");
        }
        let at = now + task.stop_time.min(stop.grace);
        task.left = None;
        if task.exit.is_none_or(|(planned, _)| at < planned) {
            if let Some(slot) = task.exit {
                queue.cancel(slot);
            }
            task.exit = Some(queue.schedule(at, Action::Exit(self.index, stop.task)));
        }
    }

    pub(crate) fn exit(&mut self, id: TaskId, now: Time) -> &KnownTask {
        let Task { known, holds, times_out, .. } =
            self.tasks.get_mut(&id).expect("a task is kept until it has exited");
        self.in_use = self.in_use.saturating_sub(holds);
        let each = known.record.allocated.get(&Kind::GPUS).min(UNIT);
        for &gpu in &known.record.gpus {
            self.gpus_in_use[gpu as usize] -= each;
        }
        known.status = match known.status.reason {
            Some(reason) => Status::new(reason.state_when_stopped(), now).because(reason, ""),
            None if *times_out => Status::new(TaskState::Failed, now).because(Reason::TimedOut, ""),
            None => Status::new(TaskState::Finished, now).because(Reason::Exited, ""),
        };
        known
    }

    pub(crate) fn forget(&mut self, id: TaskId) {
        let ended = self.tasks.remove(&id).is_none_or(|task| task.known.status.state.is_terminal());
        assert!(ended, "{id} was to be forgotten while it ran");
    }
}

fn own_part(task: &TaskRecord) -> Resources {
    let paused =
        [(Kind::CPUS, task.allocated.get(&Kind::CPUS) - running_cpus(task))].into_iter().collect();
    task.allocated.saturating_sub(&task.borrowed).saturating_sub(&paused)
}
