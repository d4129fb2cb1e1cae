//! For each shape in demand, the agents where it fits.
//!
//! The obvious index is a tree of agents holding the most of each kind beneath each node. It fails
//! on a busy cluster: one agent has cpus and another has memory, so every node claims a fit and a
//! search visits them all. These sets are exact, and "fits nowhere" is a length of zero.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use offerd_resources::Resources;
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use crate::agent_set::AgentSet;
use crate::amounts::{Amounts, KindSet};
use crate::books::Stage;
use crate::drf::Position;
use crate::{AgentKey, Allocator, DemandKey, RoleKey, ShapeKey};

#[derive(Debug, Clone, Default)]
pub(crate) struct Shape {
    pub(crate) resources: Resources,
    pub(crate) amounts: Arc<Amounts>,
    /// The kinds that it asks for. Empty while no agent has reported one of them.
    pub(crate) kinds: KindSet,
    /// Agents that would have room for it if they were empty.
    pub(crate) capable: AgentSet,
    /// Agents with room for it now.
    pub(crate) fits: AgentSet,
    /// Agents that will have room for it once their leaving tasks are gone.
    pub(crate) fits_soon: AgentSet,
    /// Roles with a queued demand of this shape, in DRF order.
    pub(crate) roles: BTreeSet<(Position, RoleKey)>,
    /// The number of those demands.
    pub(crate) queued: usize,
    /// Demands that have refused, for now, every agent in `fits`.
    pub(crate) parked: BTreeSet<DemandKey>,
    /// Demands that may be within a guarantee, each with the turn on which it was last served.
    pub(crate) entitled: BTreeSet<(u64, DemandKey)>,
    /// Where the next search for an agent starts.
    pub(crate) cursor: usize,
    demands: usize,
    awake: bool,
}

impl Shape {
    /// By how much one more task would pass `most`. What is over in other kinds is not its concern.
    pub(crate) fn short_of(&self, taken: &Amounts, most: &Amounts) -> Amounts {
        let mut short = Amounts::ZERO;
        self.kinds.iter().for_each(|kind| {
            short[kind] = (taken[kind] + self.amounts[kind]).saturating_sub(most[kind])
        });
        short
    }

    pub(crate) fn fits_in(&self, room: &Amounts) -> bool {
        !self.kinds.is_empty() && self.kinds.iter().all(|kind| self.amounts[kind] <= room[kind])
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Shapes {
    all: SlotMap<ShapeKey, Shape>,
    keys: FxHashMap<Resources, ShapeKey>,
    /// Those that have gained an agent or a demand since the last round.
    awake: Vec<ShapeKey>,
    /// Those of them that have entitled demands.
    pub(crate) awake_entitled: BTreeSet<ShapeKey>,
}

impl Shapes {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (ShapeKey, &Shape)> {
        self.all.iter()
    }

    pub(crate) fn wake(&mut self, key: ShapeKey) {
        if !std::mem::replace(&mut self.all[key].awake, true) {
            self.awake.push(key);
        }
        if !self.all[key].entitled.is_empty() {
            self.awake_entitled.insert(key);
        }
    }

    pub(crate) fn any_awake(&self) -> bool {
        !self.awake.is_empty() || !self.awake_entitled.is_empty()
    }

    pub(crate) fn note_capacity(&mut self, agent: AgentKey, capacity: &Amounts) {
        self.all
            .values_mut()
            .for_each(|shape| _ = shape.capable.set(agent, shape.fits_in(capacity)));
    }

    pub(crate) fn take_awake(&mut self) -> Vec<ShapeKey> {
        let mut awake = std::mem::take(&mut self.awake);
        awake.retain(|&key| self.all.get_mut(key).map(|shape| shape.awake = false).is_some());
        awake
    }

    pub(crate) fn release(&mut self, key: ShapeKey) {
        self.all[key].demands -= 1;
        if self.all[key].demands == 0 {
            self.keys.remove(&self.all[key].resources);
            self.all.remove(key);
            self.awake_entitled.remove(&key);
        }
    }
}

impl Index<ShapeKey> for Shapes {
    type Output = Shape;

    fn index(&self, key: ShapeKey) -> &Shape {
        &self.all[key]
    }
}

impl IndexMut<ShapeKey> for Shapes {
    fn index_mut(&mut self, key: ShapeKey) -> &mut Shape {
        &mut self.all[key]
    }
}

impl Allocator {
    /// The shape of a new demand. [`Shapes::release`] undoes it.
    pub(crate) fn acquire_shape(&mut self, resources: &Resources) -> ShapeKey {
        let resources = resources.without_zeros();
        let key = self.shapes.keys.get(&resources).copied().unwrap_or_else(|| {
            let key =
                self.shapes.all.insert(Shape { resources: resources.clone(), ..Shape::default() });
            self.shapes.keys.insert(resources, key);
            self.resolve_shape(key);
            key
        });
        self.shapes[key].demands += 1;
        key
    }

    /// Gives the shapes that named an unknown kind another try.
    pub(crate) fn resolve_shapes(&mut self) {
        let unresolved = self.shapes.iter().filter(|(_, shape)| shape.kinds.is_empty());
        for key in unresolved.map(|(key, _)| key).collect::<Vec<_>>() {
            self.resolve_shape(key);
        }
    }

    fn resolve_shape(&mut self, key: ShapeKey) {
        let shape = &mut self.shapes[key];
        let Some(amounts) = self.kinds.amounts(&shape.resources) else { return };
        (shape.amounts, shape.kinds) = (Arc::new(amounts), amounts.kinds());
        for (key, agent) in self.agents.iter() {
            shape.capable.set(key, shape.fits_in(&agent.capacity));
            shape.fits.set(key, shape.fits_in(&agent.free()));
            shape.fits_soon.set(key, agent.had_leaving && shape.fits_in(&agent.free_soon()));
        }
    }

    /// Brings every shape up to date with one agent's room.
    pub(crate) fn refit(&mut self, key: AgentKey) {
        let agent = &mut self.agents[key];
        let free = agent.free();
        agent.load = crate::placement::load(&agent.capacity, &free);
        let has_leaving = agent.books[Stage::Leaving] != Amounts::ZERO;
        let had_leaving = std::mem::replace(&mut agent.had_leaving, has_leaving);
        let free_soon = (has_leaving || had_leaving).then(|| agent.free_soon());

        let mut gained = Vec::new();
        for (shape_key, shape) in &mut self.shapes.all {
            let fits = shape.fits_in(&free);
            if shape.fits.set(key, fits)
                && fits
                && shape.queued + shape.parked.len() + shape.entitled.len() > 0
            {
                gained.push(shape_key);
            }
            if let Some(room) = &free_soon {
                shape.fits_soon.set(key, shape.fits_in(room));
            }
        }
        for shape in gained {
            self.shapes.wake(shape);
            let parked = self.shapes[shape].parked.iter().copied();
            for demand in parked.filter(|&demand| !self.refuses(demand, key)).collect::<Vec<_>>() {
                self.unpark(demand);
            }
        }
    }
}
