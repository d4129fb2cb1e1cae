//! Shapes: the resources of one task, together with the constraints on where it may run.
//!
//! Demands that ask for the same share one shape, and so share the work of finding where it fits.

use std::ops::Index;
use std::sync::Arc;

use offerd_model::Strategy;
use offerd_resources::{Resources, UNIT};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::constraints::CompiledConstraints;
use super::{Change, Labels};
use crate::primitives::gpus::{self, Gpus};
use crate::primitives::{Amounts, GPUS, KindSet, Kinds, Loan, ShapeKey};

#[derive(Debug, Clone, Default)]
pub(crate) struct Shape {
    pub(crate) resources: Resources,
    pub(crate) amounts: Arc<Amounts>,
    /// The kinds that it asks for. It is empty while one of them is not known from any agent.
    pub(crate) kinds: KindSet,
    pub(crate) constraints: CompiledConstraints,
    /// The number of demands that have it.
    users: usize,
}

impl Shape {
    /// By how much one more task would pass `most`, in the kinds that the task asks for.
    pub(crate) fn short_of(&self, taken: &Amounts, most: &Amounts) -> Amounts {
        let mut short = Amounts::ZERO;
        for kind in self.kinds.iter() {
            short[kind] = (taken[kind] + self.amounts[kind]).saturating_sub(most[kind]);
        }
        short
    }

    /// Whether one task fits, going by sums alone and ignoring which gpu devices are free.
    pub(crate) fn fits_in(&self, room: &Amounts) -> bool {
        !self.kinds.is_empty() && self.kinds.iter().all(|kind| self.amounts[kind] <= room[kind])
    }

    /// How many tasks fit, going by sums alone.
    pub(crate) fn count_in(&self, room: &Amounts) -> u64 {
        self.kinds.iter().map(|kind| room[kind] / self.amounts[kind]).min().unwrap_or(0)
    }

    /// How many tasks fit in room whose gpus are all whole devices.
    pub(crate) fn slots_in_whole_devices(&self, room: &Amounts) -> u64 {
        let devices = std::iter::repeat_n(UNIT, (room[GPUS] / UNIT) as usize);
        self.count_in(room).min(gpus::slots(devices, self.amounts[GPUS]))
    }

    /// How many tasks fit on an agent that has this room and these devices.
    pub(crate) fn slots_on(&self, room: &Amounts, devices: &Gpus) -> u64 {
        self.count_in(room).min(gpus::slots(devices.free(), self.amounts[GPUS]))
    }

    pub(crate) fn fits_on(&self, room: &Amounts, devices: &Gpus) -> bool {
        let gpus = self.amounts[GPUS];
        self.fits_in(room) && (gpus == 0 || gpus::slots(devices.free(), gpus) > 0)
    }

    pub(crate) fn borrows(&self) -> bool {
        self.constraints.loan != Loan::None
    }

    /// Whether each task must be placed by itself. Then even an open-ended demand is offered one task's
    /// worth at a time, and not all that is free on an agent.
    pub(crate) fn is_placed_singly(&self) -> bool {
        matches!(self.constraints.strategy, Strategy::Spread | Strategy::SpreadOver(_))
            || self.borrows()
            || self.constraints.is_capped()
            || !self.amounts[GPUS].is_multiple_of(UNIT)
    }

    /// Returns whether all its kinds are known.
    fn resolve(&mut self, kinds: &Kinds) -> bool {
        let Some(amounts) = kinds.amounts(&self.resources) else { return false };
        let amounts = self.constraints.loan.book(amounts);
        (self.amounts, self.kinds) = (Arc::new(amounts), amounts.kinds());
        true
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Shapes {
    all: SlotMap<ShapeKey, Shape>,
    keys: FxHashMap<(Resources, CompiledConstraints), ShapeKey>,
}

impl Shapes {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (ShapeKey, &Shape)> {
        self.all.iter()
    }

    /// Returns the shape for one more demand, and whether it is new. [`Shapes::release`] undoes it.
    pub(super) fn acquire(
        &mut self,
        resources: &Resources,
        constraints: CompiledConstraints,
        kinds: &Kinds,
    ) -> (ShapeKey, bool) {
        let identity = (resources.without_zeros(), constraints);
        let key = *self.keys.entry(identity).or_insert_with_key(|identity| {
            let (resources, constraints) = identity.clone();
            let mut shape = Shape { resources, constraints, ..Shape::default() };
            shape.resolve(kinds);
            self.all.insert(shape)
        });
        self.all[key].users += 1;
        (key, self.all[key].users == 1)
    }

    pub(super) fn release(
        &mut self,
        key: ShapeKey,
        labels: &mut Labels,
        changes: &mut Vec<Change>,
    ) {
        self.all[key].users -= 1;
        if self.all[key].users == 0
            && let Some(shape) = self.all.remove(key)
        {
            labels.unwatch(key, &shape.constraints);
            self.keys.remove(&(shape.resources.clone(), shape.constraints.clone()));
            changes.push(Change::ShapeRemoved { key, shape: Box::new(shape) });
        }
    }

    /// Tries again the shapes that named an unknown kind.
    pub(super) fn resolve(&mut self, kinds: &Kinds, changes: &mut Vec<Change>) {
        for (key, shape) in &mut self.all {
            if shape.kinds.is_empty() && shape.resolve(kinds) {
                changes.push(Change::ShapeResolved(key));
            }
        }
    }
}

impl Index<ShapeKey> for Shapes {
    type Output = Shape;

    fn index(&self, key: ShapeKey) -> &Shape {
        &self.all[key]
    }
}
