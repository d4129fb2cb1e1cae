//! A model framework.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use offerd_cluster::Link;
use offerd_model::framework::{Accept, Call, Event, Launch};
use offerd_model::{Demand, DemandId, LaunchId, Offer, RoleName, TaskState, TaskUpdate, Time};
use rustc_hash::FxHashMap;

use crate::Work;
use crate::work::{Batch, Process};

/// The count of a demand whose work has an endless supply of tasks.
const ENDLESS: u64 = 1 << 62;

/// What a model framework does with offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// After this long, it launches all that fits.
    Launch(Duration),
    /// After this long, it declines with no filter.
    Decline(Duration),
    /// It never answers. Its events are kept, for a test to play its part.
    Never,
}

#[derive(Debug, Clone)]
pub(crate) struct Framework {
    pub(crate) link: Link,
    pub(crate) role: RoleName,
    pub(crate) answer: Answer,
    pub(crate) heard: Vec<Event>,
    workloads: Vec<Workload>,
    /// Whether it tears itself down when its tasks have ended, as a job does.
    leaves_when_done: bool,
    running: u64,
}

/// One [`Work`] under way.
#[derive(Debug, Clone)]
struct Workload {
    id: DemandId,
    work: Work,
    withdrawn: bool,
    launched: u64,
    /// The tasks that have been launched at least once.
    drawn: u64,
    /// Each work has its own generator, so that its tasks are the same under every policy.
    random: fastrand::Rng,
    /// Tasks that have never been launched. `fresh` is how many there are.
    batches: VecDeque<Batch>,
    fresh: u64,
    /// Tasks that are to be run again, ahead of the fresh ones.
    again: VecDeque<Process>,
}

impl Workload {
    fn pending(&self) -> u64 {
        self.fresh + self.again.len() as u64
    }

    fn next_process(&mut self) -> Option<Process> {
        self.again.pop_front().or_else(|| {
            let batch = self.batches.front_mut()?;
            (batch.tasks, self.fresh) = (batch.tasks - 1, self.fresh - 1);
            let process = Process { index: self.drawn, ..self.work.draw(batch, &mut self.random) };
            self.drawn += 1;
            self.batches.pop_front_if(|batch| batch.tasks == 0);
            Some(process)
        })
    }
}

/// The launches of all frameworks whose ends have not been reported yet.
#[derive(Debug, Clone, Default)]
pub(crate) struct Launches {
    pub(crate) open: FxHashMap<LaunchId, Process>,
    serial: u64,
}

impl Framework {
    pub(crate) fn new(link: Link, role: RoleName, answer: Answer) -> Self {
        Self {
            link,
            role,
            answer,
            heard: Vec::new(),
            workloads: Vec::new(),
            leaves_when_done: false,
            running: 0,
        }
    }

    pub(crate) fn leave_when_done(&mut self) {
        self.leaves_when_done = true;
    }

    pub(crate) fn add_work(
        &mut self,
        work: Work,
        random: fastrand::Rng,
        now: Time,
    ) -> (DemandId, Call) {
        let id: DemandId = self.workloads.len().to_string().parse().expect("digits are a valid id");
        let batch = Batch {
            tasks: work.tasks.unwrap_or(ENDLESS),
            submitted: work.tasks.map(|_| now),
            duration: None,
        };
        self.workloads.push(Workload {
            id: id.clone(),
            work,
            withdrawn: false,
            launched: 0,
            drawn: 0,
            random,
            batches: VecDeque::new(),
            fresh: 0,
            again: VecDeque::new(),
        });
        let call = self.submit(&id, batch);
        (id, call)
    }

    pub(crate) fn submit(&mut self, id: &DemandId, batch: Batch) -> Call {
        let workload = &mut self.workloads[index_of(id)];
        workload.fresh += batch.tasks;
        workload.batches.extend((batch.tasks > 0).then_some(batch));
        self.state_demand(index_of(id))
    }

    /// How many tasks are wanted and not running. Endless supplies do not count.
    pub(crate) fn waiting(&self) -> u64 {
        self.workloads
            .iter()
            .filter(|workload| workload.work.tasks.is_some() && !workload.withdrawn)
            .map(Workload::pending)
            .sum()
    }

    pub(crate) fn is_done(&self) -> bool {
        self.running == 0 && self.waiting() == 0
    }

    pub(crate) fn leave(&mut self) -> Call {
        for workload in &mut self.workloads {
            workload.withdrawn = true;
        }
        Call::Teardown
    }

    pub(crate) fn withdraw(&mut self, id: &DemandId) -> Call {
        self.workloads[index_of(id)].withdrawn = true;
        Call::WithdrawDemand(id.clone())
    }

    /// Splits a batch into the offers that are answered together: those of a gang, or else each alone.
    pub(crate) fn group(&self, offers: Vec<Offer>) -> Vec<Vec<Offer>> {
        let (mut groups, mut gangs) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        // A job that has left answers nothing.
        for offer in offers.into_iter().take_while(|_| !self.workloads.is_empty()) {
            match self.workloads[index_of(&offer.demand)].work.placement.gang {
                Some(_) => gangs.entry(offer.demand.clone()).or_default().push(offer),
                None => groups.push(vec![offer]),
            }
        }
        groups.extend(gangs.into_values());
        groups
    }

    pub(crate) fn answer(&mut self, offers: &[Offer], launches: &mut Launches) -> Vec<Call> {
        let index = index_of(&offers[0].demand);
        let workload = &mut self.workloads[index];
        let wanted = if matches!(self.answer, Answer::Launch(_)) && !workload.withdrawn {
            workload.pending()
        } else {
            0
        };
        let mut accept = Accept {
            offers: offers.iter().map(|offer| offer.id).collect(),
            launches: Vec::new(),
            filter: Duration::ZERO,
        };
        let (slots, gang) =
            (offers.iter().map(|offer| offer.slots).sum::<u64>(), workload.work.placement.gang);
        let (size, mut gang_duration) = (u64::from(gang.unwrap_or(1)), None);
        for _ in 0..slots.min(wanted - wanted % size) {
            let mut process =
                workload.next_process().expect("no more are launched than are pending");
            if gang.is_some() {
                process.duration = *gang_duration.get_or_insert(process.duration);
            }
            launches.serial += 1;
            let spec = workload.work.task().with_index(process.index);
            launches.open.insert(LaunchId(launches.serial), process);
            workload.launched += 1;
            self.running += 1;
            accept.launches.push(Launch {
                id: LaunchId(launches.serial),
                demand: workload.id.clone(),
                spec,
            });
        }
        let ran_dry = workload.work.open_ended && wanted > 0 && workload.pending() == 0;
        [Call::Accept(accept)]
            .into_iter()
            .chain(ran_dry.then(|| self.state_demand(index)))
            .collect()
    }

    pub(crate) fn task_ended(&mut self, update: &TaskUpdate, launches: &mut Launches) -> Vec<Call> {
        let process = launches.open.remove(&update.launch).expect("a task ends only once");
        let mut calls = vec![Call::Acknowledge(update.id)];
        let index = index_of(&update.demand);
        let workload = &mut self.workloads[index];
        if matches!(
            update.status.state,
            TaskState::Revoked | TaskState::Lost | TaskState::NeverStarted
        ) {
            workload.again.push_back(process);
            if !workload.withdrawn {
                calls.push(self.state_demand(index));
            }
        }
        self.running -= 1;
        if self.leaves_when_done && self.is_done() {
            self.workloads = Vec::new();
            calls.push(Call::Teardown);
        }
        calls
    }

    fn state_demand(&self, index: usize) -> Call {
        let workload = &self.workloads[index];
        let (id, shape) = (workload.id.clone(), workload.work.shape.clone());
        let mut demand = match (workload.work.open_ended, workload.pending()) {
            (true, 0) => return Call::WithdrawDemand(id),
            (true, _) => Demand::open_ended(id, shape),
            (false, pending) => Demand::counted(id, shape, workload.launched + pending),
        };
        demand.placement = workload.work.placement.clone();
        let demand = demand.for_tasks_like(&workload.work.task());
        Call::SetDemand(demand.in_role(self.role.clone()).taking(workload.work.classes))
    }
}

fn index_of(id: &DemandId) -> usize {
    id.as_str().parse().expect("a model framework numbers its demands")
}
