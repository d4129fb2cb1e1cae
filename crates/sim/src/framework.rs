//! A model framework.

use std::collections::VecDeque;
use std::time::Duration;

use offerd_cluster::Link;
use offerd_model::framework::{Accept, Call, Event, Launch};
use offerd_model::{Demand, DemandId, LaunchId, Offer, RoleName, TaskSpec, TaskState, TaskUpdate};
use rustc_hash::FxHashMap;

use crate::Work;
use crate::work::Process;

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
    /// Tasks that have not been drawn yet.
    fresh: u64,
    /// Tasks that are to be run again, ahead of the fresh ones.
    again: VecDeque<Process>,
}

impl Stream {
    fn pending(&self) -> u64 {
        self.fresh + self.again.len() as u64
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

    pub(crate) fn add_work(&mut self, work: Work) -> (DemandId, Call) {
        let index = self.streams.len();
        let id: DemandId = index.to_string().parse().expect("digits are a valid id");
        let fresh = work.tasks.unwrap_or(COUNTLESS);
        self.streams.push(Stream {
            id: id.clone(),
            work,
            withdrawn: false,
            launched: 0,
            fresh,
            again: VecDeque::new(),
        });
        (id, self.state_demand(index))
    }

    pub(crate) fn withdraw(&mut self, id: &DemandId) -> Call {
        self.streams[index_of(id)].withdrawn = true;
        Call::WithdrawDemand(id.clone())
    }

    pub(crate) fn answer(
        &mut self,
        offer: &Offer,
        launches: &mut Launches,
        random: &mut fastrand::Rng,
    ) -> Vec<Call> {
        let index = index_of(&offer.demand);
        let stream = &mut self.streams[index];
        let wanted = if matches!(self.answer, Answer::Launch(_)) && !stream.withdrawn {
            stream.pending()
        } else {
            0
        };
        let mut accept =
            Accept { offers: vec![offer.id], launches: Vec::new(), filter: Duration::ZERO };
        for _ in 0..offer.slots.min(wanted) {
            let process = stream.again.pop_front().unwrap_or_else(|| {
                stream.fresh -= 1;
                stream.work.draw(random)
            });
            launches.serial += 1;
            launches.open.insert(LaunchId(launches.serial), process);
            stream.launched += 1;
            let mut spec = TaskSpec::new(["model"]);
            (spec.priority, spec.grace) = (stream.work.priority, stream.work.grace);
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
        let demand = match (stream.work.open_ended, stream.pending()) {
            (true, 0) => return Call::WithdrawDemand(id),
            (true, _) => Demand::open_ended(id, shape),
            (false, pending) => Demand::counted(id, shape, stream.launched + pending),
        };
        Call::SetDemand(demand.in_role(self.role.clone()))
    }
}

fn index_of(id: &DemandId) -> usize {
    id.as_str().parse().expect("a model framework numbers its demands")
}
