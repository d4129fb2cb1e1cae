//! Machines: the agent's real logic, on a model keeper that outlives it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use offerd_agent::task_table::{Action, Task, TaskTable};
use offerd_client::Kind;
use offerd_cluster::{Closed, Error};
use offerd_model::agent::{AgentSpec, Health, KnownTask, Measurements, Order, Report, Start, Stop};
use offerd_model::{Reason, Status, TaskHealth, TaskId, TaskRecord, TaskState, Term, Time};

use crate::network::{Down, Peer, Up};
use crate::owner::SICK;
use crate::services::NAME;
use crate::world::{Bug, Step, Verdict, World};

pub(crate) struct Machine {
    pub(crate) spec: AgentSpec,
    /// `None` while the agent is down.
    pub(crate) agent: Option<TaskTable<()>>,
    pub(crate) keeper: BTreeMap<TaskId, KnownTask>,
    /// Those of the keeper's tasks that the agent is still preparing. They are lost with the agent.
    preparing: BTreeSet<TaskId>,
    /// The tasks that are paused, or were when they were stopped. Their cpus have been given to others.
    without_cpus: BTreeSet<TaskId>,
    pub(crate) disk_full_until: Time,
    /// The highest term that it has seen, as kept in its work folder.
    term: Term,
}

impl Machine {
    pub(crate) fn new(index: usize, rng: &mut Rng) -> Self {
        let mut spec = AgentSpec::new(format!("n{index}").parse().unwrap(), Default::default());
        (spec.instance, spec.memory, spec.boot) = (rng.u64(1..), rng.u64(1..), rng.u64(1..));
        let (keeper, preparing, without_cpus, disk_full_until) = Default::default();
        Self { spec, agent: None, keeper, preparing, without_cpus, disk_full_until, term: Term(0) }
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &KnownTask> {
        self.keeper.values().filter(|task| !task.status.state.is_terminal())
    }

    fn in_state(&self, id: TaskId, state: TaskState) -> Option<Arc<TaskRecord>> {
        self.keeper
            .get(&id)
            .filter(|task| task.status.state == state)
            .map(|task| task.record.clone())
    }

    /// A paused task that is stopped runs through its grace on cpus that others have. So does one whose pause was still on
    /// its way.
    fn check_capacity(&self, id: TaskId, paused_by_masters: &BTreeSet<TaskId>) -> Verdict {
        let with_cpus = self.running().filter(|KnownTask { record, status }| {
            let was_paused =
                status.state == TaskState::Stopping && paused_by_masters.contains(&record.id);
            !was_paused && !self.without_cpus.contains(&record.id)
        });
        let taken: u64 = with_cpus.map(|task| task.record.allocated.get(&Kind::CPUS)).sum();
        if taken > self.spec.capacity.get(&Kind::CPUS) {
            return Err(format!("{id} passes the capacity of agent {}", self.spec.name));
        }
        Ok(())
    }
}

impl World {
    /// An agent has a random capacity each time that it starts.
    pub(crate) fn start_agent(&mut self, index: usize) -> Verdict {
        let machine = &mut self.machines[index];
        if machine.agent.is_none() {
            machine.spec.capacity = format!("cpus={}", self.rng.u8(2..=5)).parse().unwrap();
            let kept =
                machine.keeper.values().map(|known| Task { known: known.clone(), process: None });
            machine.agent.insert(TaskTable::new(machine.term)).adopt(kept);
            self.after(0..100, Step::Dial(Peer::Agent(index)));
        }
        Ok(())
    }

    pub(crate) fn crash_agent(&mut self, index: usize) {
        self.hang_up(Peer::Agent(index));
        let machine = &mut self.machines[index];
        machine.agent = None;
        for id in std::mem::take(&mut machine.preparing) {
            machine.keeper.remove(&id);
        }
        // A keeper with no tasks exits with its agent.
        if machine.keeper.is_empty() {
            machine.spec.memory = self.rng.u64(1..);
        }
        let longest = [1000, 40_000][self.rng.usize(..2)];
        self.after(10..longest, Step::StartAgent(index));
    }

    pub(crate) fn reboot(&mut self, index: usize) {
        let memory = self.machines[index].spec.memory;
        self.machines[index].keeper.clear();
        self.machines[index].spec.boot += 1;
        self.crash_agent(index);
        if self.bug == Some(Bug::KeeperHidesAReboot) {
            self.machines[index].spec.memory = memory;
        }
    }

    pub(crate) fn registration(&mut self, index: usize, term: Term) -> Option<Up> {
        let machine = &mut self.machines[index];
        let agent = machine.agent.as_mut()?;
        if self.bug == Some(Bug::AgentIgnoresTerms) {
            agent.forget_term();
        }
        let (mut spec, mut known) = agent.register(&machine.spec, Some(term), self.now).ok()?;
        machine.term = agent.term();
        match self.bug {
            Some(Bug::RegistrationsHaveNoStamps) => spec.stamp = Time::default(),
            Some(Bug::AgentHidesATask) => drop(known.pop()),
            _ => {}
        }
        Some(Up::Register(spec.into(), known))
    }

    pub(crate) fn report_usage(&mut self, index: usize) -> Verdict {
        let fault =
            (self.now < self.machines[index].disk_full_until).then(|| "the disk is full".into());
        let sample =
            Measurements { health: Health { fault, ..Health::default() }, ..Default::default() };
        self.send_up(Peer::Agent(index), Up::Report(Report::Usage(sample.into())));
        Ok(())
    }

    pub(crate) fn agent_hears(&mut self, index: usize, message: Down) -> Verdict {
        match message {
            Down::Order(order) => return self.obey(index, order),
            Down::Closed(Some(Closed::AgentRemoved)) => self.crash_agent(index),
            Down::Closed(Some(Closed::Replaced)) => {
                return Err(format!("agent {index} was taken for a copy of itself"));
            }
            Down::Closed(_) | Down::Refused(Error::Unavailable(_)) => {
                self.hang_up(Peer::Agent(index))
            }
            other => return Err(format!("agent {index} got {other:?}")),
        }
        Ok(())
    }

    fn obey(&mut self, index: usize, order: Order) -> Verdict {
        let machine = &mut self.machines[index];
        let action = match machine.agent.as_mut().unwrap().obey(order.clone()) {
            Ok(action) => action,
            Err(replaced) => {
                return Err(format!("agent {index} registered, and then found that {replaced}"));
            }
        };
        match (action, order) {
            (Some(Action::Spawn(start)), _) => return self.spawn(index, start),
            (None, Order::Start(start)) if self.bug == Some(Bug::AgentObeysRepeats) => {
                return self.spawn(index, start);
            }
            (Some(Action::Amend(record)), _) => return self.amend(index, record),
            (Some(Action::Stop(stop)), _) => return self.stop(index, &stop),
            (Some(Action::Forget(task)), _) => _ = machine.keeper.remove(&task.record.id),
            (Some(Action::Report(_) | Action::LookUp(_) | Action::RemoveVolume(_)) | None, _) => {}
        }
        Ok(())
    }

    fn spawn(&mut self, index: usize, Start { record, .. }: Start) -> Verdict {
        if self.fault_strikes(100) {
            self.crash_agent(index);
            return Ok(());
        }
        let (id, machine) = (record.id, &mut self.machines[index]);
        let mut status = Status::new(TaskState::Starting, self.now);
        machine.keeper.insert(id, KnownTask { record, status: status.clone() });
        machine.check_capacity(id, &self.checker.paused)?;
        // A restored store has forgotten copies.
        if self.checker.restored_in.is_none() {
            let running = self.machines.iter().flat_map(Machine::running);
            self.checker.copies.check_count(running.map(|task| &*task.record))?;
        }
        if self.now < self.machines[index].disk_full_until {
            self.checker.count("start on a full disk");
            self.end_unstarted(index, id, TaskState::Failed, Reason::AgentFault);
        } else if self.fault_strikes(50) {
            // Another program holds its port.
            self.end_unstarted(index, id, TaskState::NeverStarted, Reason::AgentFault);
        } else if self.fault_strikes(10) {
            self.checker.count("start that hung");
            if self.rng.bool() {
                self.machines[index].preparing.insert(id);
            }
            status.message = "waiting".into();
            self.change(index, id, status);
            self.after(0..30_000, Step::Unblock(index, id));
            self.after(20_000..20_001, Step::StartTimesOut(index, id));
        } else {
            return self.unblock(index, id);
        }
        Ok(())
    }

    /// If a task's command is a number, the task ends within that many milliseconds. Otherwise it is endless.
    pub(crate) fn unblock(&mut self, index: usize, id: TaskId) -> Verdict {
        let machine = &mut self.machines[index];
        let Some(record) = machine.in_state(id, TaskState::Starting) else { return Ok(()) };
        machine.preparing.remove(&id);
        self.checker.note_start(&record)?;
        if let Ok(longest) = record.command[0].parse() {
            self.after(0..longest, Step::Exit(index, id));
        }
        let mut status = Status::new(TaskState::Running, self.now);
        if record.health_check.is_some() {
            status.health = Some(TaskHealth::Pending);
            self.after(0..4000, Step::Probe(index, id));
        }
        self.change(index, id, status);
        if self.fault_strikes(100) {
            self.reboot(index);
        }
        Ok(())
    }

    /// While there are faults, even a copy of a sound version may fall ill. It then stays so.
    pub(crate) fn probe(&mut self, index: usize, id: TaskId) -> Verdict {
        let Some(record) = self.machines[index].in_state(id, TaskState::Running) else {
            return Ok(());
        };
        let mut status = self.machines[index].keeper[&id].status.clone();
        let falls_ill = self.fault_strikes(20);
        let is_healthy = record.command != [SICK] && !falls_ill;
        if falls_ill {
            self.checker.count("copy that fell ill");
        } else if is_healthy && self.is_faulty() {
            self.after(0..20_000, Step::Probe(index, id));
        }
        let verdict = Some(if is_healthy { TaskHealth::Healthy } else { TaskHealth::Unhealthy });
        if std::mem::replace(&mut status.health, verdict) != verdict {
            self.change(index, id, status);
        }
        Ok(())
    }

    pub(crate) fn time_out_start(&mut self, index: usize, id: TaskId) -> Verdict {
        if self.machines[index].in_state(id, TaskState::Starting).is_some() {
            self.checker.count("start that timed out");
            self.end_unstarted(index, id, TaskState::Failed, Reason::StartTimedOut);
        }
        Ok(())
    }

    fn end_unstarted(&mut self, index: usize, id: TaskId, state: TaskState, reason: Reason) {
        self.change(index, id, Status::new(state, self.now).because(reason, ""));
    }

    /// A task that is stopping is not paused or resumed.
    fn amend(&mut self, index: usize, record: Arc<TaskRecord>) -> Verdict {
        let (machine, id) = (&mut self.machines[index], record.id);
        let Some(task) = machine.keeper.get_mut(&id) else { return Ok(()) };
        if record.name == NAME && record.pauses.is_paused() {
            return Err(format!("{id} is a copy of the service, and is paused"));
        }
        match (task.status.state, record.pauses.is_paused()) {
            (TaskState::Stopping, false) => {}
            (_, true) if self.bug == Some(Bug::KeeperIgnoresPauses) => {}
            (_, true) if machine.without_cpus.insert(id) => self.checker.count("paused"),
            (_, false) if machine.without_cpus.remove(&id) => self.checker.count("resumed"),
            _ => {}
        }
        task.record = record;
        Ok(())
    }

    fn stop(&mut self, index: usize, &Stop { task: id, reason, grace }: &Stop) -> Verdict {
        if self.machines[index].in_state(id, TaskState::Starting).is_some() {
            self.checker.count("start that was stopped");
            self.end_unstarted(index, id, reason.state_when_stopped(), reason);
            return Ok(());
        }
        let Some(task) = self.machines[index].running().find(|task| task.record.id == id) else {
            return Ok(());
        };
        if task.status.state == TaskState::Running {
            let mut status = Status::new(TaskState::Stopping, self.now).because(reason, "");
            status.kill_at = Some(self.now + grace);
            self.change(index, id, status);
        }
        if grace == Duration::ZERO {
            return self.exit(index, id);
        }
        self.after(0..grace.as_millis() as u64 + 1, Step::Exit(index, id));
        Ok(())
    }

    pub(crate) fn exit(&mut self, index: usize, id: TaskId) -> Verdict {
        let Some(task) = self.machines[index].running().find(|task| task.record.id == id) else {
            return Ok(());
        };
        let status = match task.status.reason {
            Some(reason) => Status::new(reason.state_when_stopped(), self.now).because(reason, ""),
            None if self.machines[index].without_cpus.contains(&id) => {
                self.after(500..3000, Step::Exit(index, id));
                return Ok(());
            }
            None => {
                self.checker.note_success(&task.record);
                Status::new(TaskState::Finished, self.now).because(Reason::Exited, "")
            }
        };
        self.change(index, id, status);
        Ok(())
    }

    fn change(&mut self, index: usize, id: TaskId, status: Status) {
        let machine = &mut self.machines[index];
        machine.keeper.get_mut(&id).unwrap().status = status.clone();
        if let Some(report) = machine.agent.as_mut().and_then(|agent| agent.note(id, status, None))
        {
            self.send_up(Peer::Agent(index), Up::Report(report));
        }
    }
}
