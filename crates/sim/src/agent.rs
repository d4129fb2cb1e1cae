//! A model agent. It keeps books of its own, as a check on the master's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_cluster::Link;
use offerd_model::agent::{AgentSpec, KnownTask, Stop};
use offerd_model::{Attributes, CpuSpeed, Reason, Status, TaskId, TaskRecord, TaskState, Time};
use offerd_resources::{Kind, Resources, UNIT};

use crate::AgentIndex;
use crate::agenda::{Agenda, Happening, Slot};
use crate::work::Process;

#[derive(Debug, Clone)]
pub(crate) struct Agent {
    index: AgentIndex,
    pub(crate) spec: AgentSpec,
    pub(crate) link: Option<Link>,
    tasks: BTreeMap<TaskId, Task>,
    in_use: Resources,
    /// Thousandths of each gpu.
    gpus_in_use: Vec<u64>,
}

#[derive(Debug, Clone)]
struct Task {
    known: KnownTask,
    stop_time: Duration,
    exit: Option<Slot>,
}

/// What a model agent has, and what constraints can test of it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Machine {
    /// Its resources.
    pub capacity: Resources,
    /// Its attributes.
    pub attributes: Attributes,
    /// It makes no difference to how long a task runs.
    pub cpu_speed: CpuSpeed,
}

impl From<Resources> for Machine {
    fn from(capacity: Resources) -> Self {
        Self { capacity, ..Self::default() }
    }
}

/// An agent named `agent-N`, with N counted from zero.
pub(crate) fn spec(
    index: usize,
    Machine { capacity, attributes, cpu_speed }: Machine,
) -> AgentSpec {
    let name = format!("agent-{index}");
    let ports = u16::try_from(capacity.get(&Kind::PORTS) / UNIT).unwrap_or(u16::MAX);
    AgentSpec {
        name: name.parse().expect("the name is a word"),
        instance: 0,
        memory: 0,
        host: name,
        version: String::new(),
        capacity,
        ports: [1..=ports].into_iter().collect(),
        attributes,
        cpu_speed,
    }
}

impl Agent {
    pub(crate) fn new(index: AgentIndex, spec: AgentSpec) -> Self {
        let gpus_in_use = vec![0; (spec.capacity.get(&Kind::GPUS) / UNIT) as usize];
        Self {
            index,
            spec,
            gpus_in_use,
            link: None,
            tasks: BTreeMap::new(),
            in_use: Resources::default(),
        }
    }

    pub(crate) fn known_tasks(&self) -> Vec<KnownTask> {
        self.tasks.values().map(|task| task.known.clone()).collect()
    }

    pub(crate) fn start(
        &mut self,
        record: Arc<TaskRecord>,
        process: Process,
        agenda: &mut Agenda,
        now: Time,
    ) -> Status {
        let id = record.id;
        let free = self.spec.capacity.saturating_sub(&self.in_use);
        assert!(
            free.contains(&record.allocated),
            "{id} takes {} past its capacity",
            self.spec.name
        );
        self.in_use = self.in_use.saturating_add(&record.allocated);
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
        let exit = process
            .duration
            .map(|duration| agenda.plan(now + duration, Happening::Exit(self.index, id)));
        let status = Status::new(TaskState::Running, now);
        let known = KnownTask { record, status: status.clone() };
        let earlier = self.tasks.insert(id, Task { known, stop_time: process.stop_time, exit });
        assert!(earlier.is_none(), "{id} was started twice");
        status
    }

    pub(crate) fn stop(&mut self, stop: &Stop, agenda: &mut Agenda, now: Time) {
        let Some(task) =
            self.tasks.get_mut(&stop.task).filter(|task| !task.known.status.state.is_terminal())
        else {
            return;
        };
        if task.known.status.state == TaskState::Running {
            task.known.status = Status::new(TaskState::Stopping, now).because(stop.reason, "");
        }
        let at = now + task.stop_time.min(stop.grace);
        if task.exit.is_none_or(|(planned, _)| at < planned) {
            task.exit.into_iter().for_each(|slot| agenda.call_off(slot));
            task.exit = Some(agenda.plan(at, Happening::Exit(self.index, stop.task)));
        }
    }

    pub(crate) fn exit(&mut self, id: TaskId, now: Time) -> &KnownTask {
        let known = &mut self.tasks.get_mut(&id).expect("a task is kept until it has exited").known;
        self.in_use = self.in_use.saturating_sub(&known.record.allocated);
        let each = known.record.allocated.get(&Kind::GPUS).min(UNIT);
        known.record.gpus.iter().for_each(|&gpu| self.gpus_in_use[gpu as usize] -= each);
        known.status = match known.status.reason {
            Some(reason) => Status::new(reason.state_when_stopped(), now).because(reason, ""),
            None => Status::new(TaskState::Finished, now).because(Reason::Exited, ""),
        };
        known
    }

    pub(crate) fn forget(&mut self, id: TaskId) {
        let ended = self.tasks.remove(&id).is_none_or(|task| task.known.status.state.is_terminal());
        assert!(ended, "{id} was to be forgotten while it ran");
    }
}
