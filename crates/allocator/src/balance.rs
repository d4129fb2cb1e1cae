//! `balance`: a task goes where it takes the least from what other tasks could use.
//!
//! Free room is *stranded* for a shape if that shape could not use it. Each agent's room is valued
//! by how much of it the shapes in demand could use, and a task goes where that value falls least.
//! For one shape the value has two parts: what a run of such tasks would fill, and, if even one
//! fits, all the room that is open to it. The first keeps cpus and memory in proportion. The second
//! keeps room for large tasks, and is the measure of Weng et al., "Beware of Fragmentation" (2023).
//!
//! Half the weight goes to the shapes that are waiting now, and half to those of `mix.rs`. Floating
//! point only ranks the agents: whether a task fits is never decided here.

use offerd_resources::UNIT;

use crate::agents::Agent;
use crate::amounts::{Amounts, GPUS, KindSet, PLACES};
use crate::fluid::Vector;
use crate::{AgentKey, Allocator, ShapeKey, gpus};

/// The waiting shapes that are taken into account.
pub(crate) const WAITING: usize = 16;

/// Losses that differ by less than this fraction of the task are ties.
const TIE: f64 = 1.0 / 4096.0;

/// A task that fits exactly must not be rounded out.
const ONE: f64 = 1.0 - 1e-12;

/// A shape, made ready for valuing room.
#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    /// Those that it asks for, but gpus.
    kinds: KindSet,
    reciprocals: Vector,
    gpus: u64,
    /// Of one task.
    worth: f64,
}

/// What is free on an agent.
#[derive(Debug, Clone, Default)]
struct Room {
    amounts: Vector,
    /// The devices that are wholly free, and what is free of each of the others.
    whole: u64,
    parts: Vec<u64>,
}

impl Room {
    fn set(&mut self, agent: &Agent, kinds: KindSet) {
        kinds.iter().for_each(|kind| self.amounts[kind] = agent.room[kind] as f64);
        self.whole = agent.gpus.free().filter(|&free| free == UNIT).count() as u64;
        self.parts.clear();
        self.parts.extend(agent.gpus.free().filter(|free| (1..UNIT).contains(free)));
    }

    /// On the devices that [`gpus::choose`] picks.
    fn take(&mut self, task: &Amounts, kinds: KindSet) {
        kinds.iter().for_each(|kind| self.amounts[kind] -= task[kind] as f64);
        let (count, each) = gpus::split(task[GPUS]);
        match self.parts.iter_mut().filter(|part| **part >= each).min() {
            Some(part) => *part -= each,
            None => {
                self.whole -= count as u64;
                self.parts.extend((1..UNIT).contains(&each).then(|| UNIT - each));
            }
        }
    }
}

impl Pattern {
    pub(crate) fn new(shape: &Amounts, worth: &Vector) -> Self {
        let kinds: KindSet = shape.kinds().iter().filter(|&kind| kind != GPUS).collect();
        let mut reciprocals = [0.0; PLACES];
        kinds.iter().for_each(|kind| reciprocals[kind] = (shape[kind] as f64).recip());
        Self { kinds, reciprocals, gpus: shape[GPUS], worth: worth_of(shape, worth) }
    }

    fn value(&self, room: &Room, worth: &Vector) -> f64 {
        let (mut tasks, mut open) = (f64::MAX, 0.0);
        for kind in self.kinds.iter() {
            tasks = tasks.min(room.amounts[kind] * self.reciprocals[kind]);
            open += room.amounts[kind] * worth[kind];
        }
        if self.gpus > 0 && tasks >= ONE {
            let (each, whole) = (self.gpus.min(UNIT) as u32, room.whole as u32);
            let parts = room.parts.iter().map(|&part| part as u32).filter(|&part| part >= each);
            let portions =
                whole * (UNIT as u32 / each) + parts.clone().map(|part| part / each).sum::<u32>();
            tasks = tasks.min((u64::from(portions) / self.gpus.div_ceil(UNIT)) as f64);
            open += f64::from(whole * UNIT as u32 + parts.sum::<u32>()) * worth[GPUS];
        }
        if tasks >= ONE { tasks * self.worth + open } else { 0.0 }
    }
}

pub(crate) fn worth_of(amounts: &Amounts, worth: &Vector) -> f64 {
    amounts.kinds().iter().map(|kind| amounts[kind] as f64 * worth[kind]).sum()
}

impl Allocator {
    /// Ties go to the emptiest agent, or for a shape with gpus to the fullest.
    pub(crate) fn least_stranding(
        &mut self,
        key: ShapeKey,
        candidates: &[AgentKey],
    ) -> Option<AgentKey> {
        if candidates.len() < 2 {
            return candidates.first().copied();
        }
        self.refresh_mix();
        candidates.iter().for_each(|&agent| self.mix.test(agent, &self.domains));
        let (task, worth, kinds) =
            (&*self.shapes[key].amounts, &self.scale.worth, self.scale.total.kinds());
        let waiting = self.shapes.following().filter(|&(other, shape)| {
            other != key && shape.is_awaited() && !shape.kinds.is_empty() && !shape.borrows()
        });
        let waiting: Vec<_> = waiting
            .take(WAITING)
            .map(|(_, shape)| (&shape.allowed, Pattern::new(&shape.amounts, worth)))
            .collect();
        let (tie, mut before, mut after) =
            (worth_of(task, worth) * TIE, Room::default(), Room::default());
        candidates.iter().copied().min_by_key(|&key| {
            let agent = &self.agents[key];
            before.set(agent, kinds);
            after.set(agent, kinds);
            after.take(task, kinds);
            let loss = |pattern: &Pattern| match pattern.value(&before, worth) {
                0.0 => 0.0,
                value => value - pattern.value(&after, worth),
            };
            let expected: f64 =
                self.mix.patterns_for(key).map(|(weight, pattern)| weight * loss(pattern)).sum();
            let present: f64 = waiting
                .iter()
                .filter(|(allowed, _)| allowed.contains(key))
                .map(|(_, pattern)| loss(pattern))
                .sum();
            let loss = expected + present / waiting.len().max(1) as f64;
            (
                (loss / tie + 0.5) as u64,
                if task[GPUS] > 0 { agent.room[GPUS] } else { agent.load.into() },
            )
        })
    }
}
