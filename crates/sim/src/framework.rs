//! A model framework.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use offerd_cluster::Link;
use offerd_model::framework::{Accept, Call, Event, Launch};
use offerd_model::{
    Demand, DemandId, LaunchId, Offer, RoleName, TaskSpec, TaskState, TaskUpdate, Time,
};
use rustc_hash::FxHashMap;

use crate::Work;
use crate::work::{Batch, Process};

/// Stands for "no end of them" in a counted demand.
const COUNTLESS: u64 = 1 << 62;

/// What a model framework does with offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// After this long, it launches all that fits.
    Launch(Duration),
    /// After this long, it declines with no filter.
    Decline(Duration),
    /// Nothing. Its events are kept, for a test to play its part.
    Never,
}

#[derive(Debug, Clone)]
pub(crate) struct Framework {
    pub(crate) link: Link,
    pub(crate) role: RoleName,
    pub(crate) answer: Answer,
    pub(crate) heard: Vec<Event>,
    streams: Vec<Stream>,
}

/// One [`Work`] under way.
#[derive(Debug, Clone)]
struct Stream {
    id: DemandId,
    work: Work,
    withdrawn: bool,
    launched: u64,
    /// Its own, so that its tasks are the same under every policy.
    random: fastrand::Rng,
    /// Tasks that have not been drawn yet, and their number.
    batches: VecDeque<Batch>,
    fresh: u64,
    /// Tasks that are to be run again, ahead of the fresh ones.
    again: VecDeque<Process>,
}

impl Stream {
    fn pending(&self) -> u64 {
        self.fresh + self.again.len() as u64
    }

    fn next_process(&mut self) -> Option<Process> {
        self.again.pop_front().or_else(|| {
            let batch = self.batches.front_mut()?;
            (batch.tasks, self.fresh) = (batch.tasks - 1, self.fresh - 1);
            let process = self.work.draw(batch, &mut self.random);
            self.batches.pop_front_if(|batch| batch.tasks == 0);
            Some(process)
        })
    }
}

/// The launches whose ends have not been heard, in all frameworks.
#[derive(Debug, Clone, Default)]
pub(crate) struct Launches {
    pub(crate) open: FxHashMap<LaunchId, Process>,
    serial: u64,
}

impl Framework {
    pub(crate) fn new(link: Link, role: RoleName, answer: Answer) -> Self {
        Self { link, role, answer, heard: Vec::new(), streams: Vec::new() }
    }

    pub(crate) fn add_work(
        &mut self,
        work: Work,
        random: fastrand::Rng,
        now: Time,
    ) -> (DemandId, Call) {
        let id: DemandId = self.streams.len().to_string().parse().expect("digits are a valid id");
        let batch = Batch {
            tasks: work.tasks.unwrap_or(COUNTLESS),
            submitted: work.tasks.map(|_| now),
            duration: None,
        };
        self.streams.push(Stream {
            id: id.clone(),
            work,
            withdrawn: false,
            launched: 0,
            random,
            batches: VecDeque::new(),
            fresh: 0,
            again: VecDeque::new(),
        });
        let call = self.submit(&id, batch);
        (id, call)
    }

    pub(crate) fn submit(&mut self, id: &DemandId, batch: Batch) -> Call {
        let stream = &mut self.streams[index_of(id)];
        stream.fresh += batch.tasks;
        stream.batches.extend((batch.tasks > 0).then_some(batch));
        self.state_demand(index_of(id))
    }

    /// The tasks that are not running and are still wanted, endless supplies aside.
    pub(crate) fn waiting(&self) -> u64 {
        self.streams
            .iter()
            .filter(|stream| stream.work.tasks.is_some() && !stream.withdrawn)
            .map(Stream::pending)
            .sum()
    }

    pub(crate) fn leave(&mut self) -> Call {
        self.streams.iter_mut().for_each(|stream| stream.withdrawn = true);
        Call::Teardown
    }

    pub(crate) fn withdraw(&mut self, id: &DemandId) -> Call {
        self.streams[index_of(id)].withdrawn = true;
        Call::WithdrawDemand(id.clone())
    }

    /// Splits a batch into the offers that are answered together: those of a gang, or else each alone.
    pub(crate) fn group(&self, offers: Vec<Offer>) -> Vec<Vec<Offer>> {
        let (mut groups, mut gangs) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for offer in offers {
            match self.streams[index_of(&offer.demand)].work.placement.gang {
                Some(_) => gangs.entry(offer.demand.clone()).or_default().push(offer),
                None => groups.push(vec![offer]),
            }
        }
        groups.extend(gangs.into_values());
        groups
    }

    pub(crate) fn answer(&mut self, offers: &[Offer], launches: &mut Launches) -> Vec<Call> {
        let index = index_of(&offers[0].demand);
        let stream = &mut self.streams[index];
        let wanted = if matches!(self.answer, Answer::Launch(_)) && !stream.withdrawn {
            stream.pending()
        } else {
            0
        };
        let mut accept = Accept {
            offers: offers.iter().map(|offer| offer.id).collect(),
            launches: Vec::new(),
            filter: Duration::ZERO,
        };
        let (slots, gang) =
            (offers.iter().map(|offer| offer.slots).sum::<u64>(), stream.work.placement.gang);
        let (size, mut of_gang) = (u64::from(gang.unwrap_or(1)), None);
        for _ in 0..slots.min(wanted - wanted % size) {
            let mut process = stream.next_process().expect("so many were pending");
            if gang.is_some() {
                process.duration = *of_gang.get_or_insert(process.duration);
            }
            launches.serial += 1;
            launches.open.insert(LaunchId(launches.serial), process);
            stream.launched += 1;
            let mut spec = TaskSpec::new(["model"]);
            (spec.priority, spec.grace) = (stream.work.priority, stream.work.grace);
            spec.lends = stream.work.lends.clone();
            accept.launches.push(Launch {
                id: LaunchId(launches.serial),
                demand: stream.id.clone(),
                spec,
            });
        }
        let ran_dry = stream.work.open_ended && wanted > 0 && stream.pending() == 0;
        [Call::Accept(accept)]
            .into_iter()
            .chain(ran_dry.then(|| self.state_demand(index)))
            .collect()
    }

    pub(crate) fn task_ended(&mut self, update: &TaskUpdate, launches: &mut Launches) -> Vec<Call> {
        let process = launches.open.remove(&update.launch).expect("a task ends only once");
        let mut calls = vec![Call::Acknowledge(update.id)];
        let index = index_of(&update.demand);
        let stream = &mut self.streams[index];
        if matches!(
            update.status.state,
            TaskState::Revoked | TaskState::Lost | TaskState::NeverStarted
        ) {
            stream.again.push_back(process);
            calls.extend((!stream.withdrawn).then(|| self.state_demand(index)));
        }
        calls
    }

    fn state_demand(&self, index: usize) -> Call {
        let stream = &self.streams[index];
        let (id, shape) = (stream.id.clone(), stream.work.shape.clone());
        let mut demand = match (stream.work.open_ended, stream.pending()) {
            (true, 0) => return Call::WithdrawDemand(id),
            (true, _) => Demand::open_ended(id, shape),
            (false, pending) => Demand::counted(id, shape, stream.launched + pending),
        };
        demand.placement = stream.work.placement.clone();
        Call::SetDemand(demand.in_role(self.role.clone()).taking(stream.work.classes))
    }
}

fn index_of(id: &DemandId) -> usize {
    id.as_str().parse().expect("a model framework numbers its demands")
}
