//! Brings the shapes up to date when an agent's room changes.
//!
//! That happens at every offer and every end, so most shapes are passed over by two comparisons in a
//! short table: a shape is looked at only if the room has crossed its cpus or its memory, or if something
//! else that it depends on has changed.
//!
//! A job keeps its demand while its tasks run, and may have a shape to itself. Such a shape goes
//! *dormant* once following has cost as much as the pass over the agents that would revive it.

use crate::amounts::{CPUS, GPUS, KindSet, MEM};
use crate::shapes::Shape;
use crate::{AgentKey, Allocator, ShapeKey};

/// The shapes that are not dormant.
#[derive(Debug, Clone, Default)]
pub(crate) struct Following {
    table: Vec<Follower>,
    /// Since the last look for dormant shapes.
    refits: usize,
}

#[derive(Debug, Clone, Copy)]
struct Follower {
    key: ShapeKey,
    cpus: u64,
    mem: u64,
    other_kinds: KindSet,
    /// Whether the sums of an agent's room say all: it counts no tasks, and needs no device.
    goes_by_sums: bool,
}

impl Following {
    pub(crate) fn keys(&self) -> impl Iterator<Item = ShapeKey> + Clone {
        self.table.iter().map(|follower| follower.key)
    }

    pub(crate) fn put(&mut self, key: ShapeKey, Shape { amounts, kinds, terms, .. }: &Shape) {
        let follower = Follower {
            key,
            cpus: amounts[CPUS],
            mem: amounts[MEM],
            other_kinds: kinds.without(KindSet::CPUS_AND_MEM),
            goes_by_sums: terms.checks.is_empty()
                && terms.own.is_none()
                && terms.gang.is_none()
                && amounts[GPUS] == 0,
        };
        match self.table.iter_mut().find(|old| old.key == key) {
            Some(old) => *old = follower,
            None => self.table.push(follower),
        }
    }

    pub(crate) fn remove(&mut self, key: ShapeKey) {
        self.table.retain(|follower| follower.key != key);
    }
}

impl Allocator {
    pub(crate) fn refit(&mut self, key: AgentKey) {
        self.put_idle_shapes_to_sleep();
        let agent = &mut self.agents[key];
        let (cpus_before, mem_before) = (agent.room[CPUS], agent.room[MEM]);
        let changed = agent.measure_room();
        if agent.requalified || !changed.is_empty() {
            self.rooms.note(key, agent, changed);
        }
        let is_yielding = agent.is_yielding();
        let was_yielding = std::mem::replace(&mut agent.was_yielding, is_yielding);
        let free_soon = (is_yielding || was_yielding).then(|| agent.free_soon());

        let (cpus, mem, all) =
            (agent.room[CPUS], agent.room[MEM], agent.requalified || free_soon.is_some());
        let is_affected = |follower: &&Follower| {
            all | !follower.goes_by_sums
                | !follower.other_kinds.and(changed).is_empty()
                | ((follower.cpus <= cpus) != (follower.cpus <= cpus_before))
                | ((follower.mem <= mem) != (follower.mem <= mem_before))
        };
        let mut gained = Vec::new();
        for follower in self.shapes.following.table.iter().filter(is_affected) {
            let shape = &mut self.shapes.all[follower.key];
            if shape.refit(key, agent, &self.domains, &self.labels) {
                gained.push(follower.key);
            }
            free_soon.iter().for_each(|room| shape.refit_soon(key, room));
        }
        (agent.released, agent.requalified) = (false, false);
        gained.into_iter().for_each(|shape| self.note_gain(shape, key));
    }

    fn put_idle_shapes_to_sleep(&mut self) {
        let Following { table, refits } = &mut self.shapes.following;
        *refits += 1;
        if *refits <= self.agents.len() {
            return;
        }
        *refits = 0;
        table.retain(|follower| {
            let shape = &mut self.shapes.all[follower.key];
            if std::mem::replace(&mut shape.is_idle, shape.unfinished == 0) {
                (shape.fits, shape.fits_soon, shape.buckets) = Default::default();
                shape.dormant = true;
            }
            !shape.dormant
        });
    }
}
