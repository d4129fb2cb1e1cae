//! The feasibility index: for each shape in demand, the exact set of agents where it fits.
//!
//! The obvious index is a tree of agents, with the most of each kind beneath each node. It fails on a
//! busy cluster: one agent has cpus and another has memory, so every node claims a fit and a search visits
//! them all. With a set for each shape, "fits nowhere" is a length of zero.
//!
//! The price is that every shape must be looked at whenever an agent's room changes, which is at each
//! offer and each end of a task. Two things keep that cheap:
//!
//! - A short table holds each shape's cpus and memory. Most shapes are skipped after two comparisons, because
//!   the room has not crossed either amount.
//! - A job keeps its demand while its tasks run, and may have a shape to itself. A shape that nobody wants more
//!   of goes *dormant*, once keeping it up has cost as much as the pass over the agents that would rebuild it.

use std::collections::BTreeSet;
use std::ops::Index;

use slotmap::SecondaryMap;

use super::rooms::Measured;
use super::{Fit, Opening, Rooms};
use crate::primitives::{AgentKey, CPUS, GPUS, KindSet, MEM, ShapeKey, ensure};
use crate::state::{Change, Domain, Shape, State};

#[derive(Debug, Clone, Default)]
pub(crate) struct Feasibility {
    entries: SecondaryMap<ShapeKey, Entry>,
    /// The shapes that are not dormant.
    active: Vec<Summary>,
    /// The agents refitted since the last look for shapes that could go dormant.
    refits: usize,
    /// Where a shape's constraints may now give another verdict. `None` is everywhere.
    tipped: BTreeSet<(ShapeKey, Option<Domain>)>,
}

#[derive(Debug, Clone, Default)]
struct Entry {
    fit: Fit,
    /// The number of the shape's demands that want more launches.
    wanted_by: usize,
    /// Whether that has been zero since the last look for shapes that could go dormant.
    is_idle: bool,
    /// Of a dormant shape's sets, only `capable` is kept up to date.
    is_dormant: bool,
}

/// Enough of a shape to tell whether a change of room could matter to it.
#[derive(Debug, Clone, Copy)]
struct Summary {
    key: ShapeKey,
    cpus: u64,
    mem: u64,
    other_kinds: KindSet,
    /// Whether the sums of an agent's room decide alone: the shape counts no tasks, and needs no device.
    goes_by_sums: bool,
}

impl Summary {
    fn of(key: ShapeKey, Shape { amounts, kinds, constraints, .. }: &Shape) -> Self {
        Self {
            key,
            cpus: amounts[CPUS],
            mem: amounts[MEM],
            other_kinds: kinds.without(KindSet::CPUS_AND_MEM),
            goes_by_sums: constraints.checks.is_empty()
                && constraints.own.is_none()
                && constraints.gang.is_none()
                && amounts[GPUS] == 0,
        }
    }
}

impl Index<ShapeKey> for Feasibility {
    type Output = Fit;

    fn index(&self, key: ShapeKey) -> &Fit {
        &self.entries[key].fit
    }
}

impl Feasibility {
    /// The shapes that are kept up to date. Every shape that a demand waits for is among them.
    pub(crate) fn active(&self) -> impl Iterator<Item = ShapeKey> + Clone {
        self.active.iter().map(|summary| summary.key)
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, state: &State, rooms: &Rooms) {
        match *change {
            Change::ShapeAdded(key) => {
                self.entries.insert(key, Entry::default());
                self.rebuild(key, state, rooms);
            }
            Change::ShapeResolved(key) => self.rebuild(key, state, rooms),
            Change::ShapeWanted { shape, is_wanted } => {
                let entry = &mut self.entries[shape];
                entry.wanted_by = if is_wanted { entry.wanted_by + 1 } else { entry.wanted_by - 1 };
                entry.is_idle = false;
                if std::mem::take(&mut entry.is_dormant) {
                    self.rebuild(shape, state, rooms);
                }
            }
            Change::ShapeRemoved { key, .. } => {
                self.entries.remove(key);
                self.active.retain(|summary| summary.key != key);
            }
            Change::CapacityChanged(agent) | Change::AttributesChanged(agent) => {
                for (key, entry) in &mut self.entries {
                    entry.fit.qualify(state.shape(key), agent, state);
                }
            }
            Change::ConstraintTipped { shape, domain } => {
                self.tipped.insert((shape, domain));
            }
            _ => {}
        }
    }

    /// Brings the active shapes up to date with an agent that has just been measured.
    pub(super) fn refit_agent(
        &mut self,
        agent: AgentKey,
        measured: &Measured,
        state: &State,
        rooms: &Rooms,
        note: &mut impl FnMut(Opening),
    ) {
        self.retire_idle_shapes(state.agents().len());
        let free_soon = measured.yielding.then(|| state.agent(agent).free_soon());
        let (cpus, mem) = (rooms.free(agent)[CPUS], rooms.free(agent)[MEM]);
        let affects_all = measured.redescribed || measured.yielding;
        // `|` and not `||`, so that the loop has one branch for each shape.
        let is_affected = |shape: &&Summary| {
            affects_all
                | !shape.goes_by_sums
                | !shape.other_kinds.and(measured.kinds).is_empty()
                | ((shape.cpus <= cpus) != (shape.cpus <= measured.cpus_before))
                | ((shape.mem <= mem) != (shape.mem <= measured.mem_before))
        };
        for &Summary { key, .. } in self.active.iter().filter(is_affected) {
            let (shape, fit) = (state.shape(key), &mut self.entries[key].fit);
            if fit.refit(shape, agent, measured.released, state, rooms) {
                note(Opening { shape: key, agent });
            }
            if let Some(free_soon) = &free_soon {
                fit.refit_soon(shape, agent, free_soon);
            }
        }
    }

    /// Brings shapes up to date with the agents on which one of their constraints has tipped.
    pub(super) fn refit_tipped(
        &mut self,
        state: &State,
        rooms: &Rooms,
        note: &mut impl FnMut(Opening),
    ) {
        while let Some((key, domain)) = self.tipped.pop_first() {
            let Some(Entry { fit, is_dormant: false, .. }) = self.entries.get_mut(key) else {
                continue;
            };
            let agents: Vec<_> = match domain {
                Some(domain) => state.domains().members(domain).to_vec(),
                None => fit.capable.iter().collect(),
            };
            for agent in agents {
                if refit_unmeasured(fit, state.shape(key), agent, state, rooms) {
                    note(Opening { shape: key, agent });
                }
            }
        }
    }

    pub(super) fn audit(&self, state: &State, rooms: &Rooms) -> Result<(), String> {
        for (key, agent) in state.agents().iter() {
            ensure!(*rooms.free(key) == agent.free(), "the room of {key:?} is out of date");
        }
        for (key, shape) in state.shapes().iter() {
            let (Entry { fit, wanted_by, is_dormant, .. }, name) =
                (&self.entries[key], &shape.resources);
            if *is_dormant {
                ensure!(*wanted_by == 0, "{name} is wanted and dormant");
                continue;
            }
            for (key, agent) in state.agents().iter() {
                let allowed = shape.fits_in(&agent.most())
                    && shape.constraints.pinned_on(key) > 0
                    && shape.constraints.unmeetable(key, state.domains()).is_none()
                    && shape.constraints.failed(key, state.domains(), state.labels()).is_none();
                let is_right = fit.allowed.contains(key) == allowed
                    && fit.now.contains(key)
                        == (allowed && shape.fits_on(rooms.free(key), &agent.gpus))
                    && fit.soon.contains(key) == (allowed && shape.fits_in(&agent.free_soon()));
                ensure!(is_right, "{name} is wrong about the room on {key:?}");
            }
        }
        Ok(())
    }

    /// Builds a shape's sets in one pass over the agents.
    fn rebuild(&mut self, key: ShapeKey, state: &State, rooms: &Rooms) {
        let (shape, Entry { fit, is_dormant, .. }) = (state.shape(key), &mut self.entries[key]);
        if !*is_dormant {
            match self.active.iter_mut().find(|old| old.key == key) {
                Some(old) => *old = Summary::of(key, shape),
                None => self.active.push(Summary::of(key, shape)),
            }
        }
        if shape.kinds.is_empty() {
            return;
        }
        for (agent, _) in state.agents().iter() {
            fit.qualify(shape, agent, state);
            if !*is_dormant {
                refit_unmeasured(fit, shape, agent, state, rooms);
            }
        }
    }

    /// Once for each `agents` refits, makes dormant the shapes that nobody has wanted since the last time.
    fn retire_idle_shapes(&mut self, agents: usize) {
        self.refits += 1;
        if self.refits <= agents {
            return;
        }
        self.refits = 0;
        self.active.retain(|summary| {
            let entry = &mut self.entries[summary.key];
            if std::mem::replace(&mut entry.is_idle, entry.wanted_by == 0) {
                entry.fit.forget_room();
                entry.is_dormant = true;
            }
            !entry.is_dormant
        });
    }
}

/// Refits a shape to the room that an agent had when it was last measured.
fn refit_unmeasured(
    fit: &mut Fit,
    shape: &Shape,
    agent: AgentKey,
    state: &State,
    rooms: &Rooms,
) -> bool {
    let is_opening = fit.refit(shape, agent, rooms.was_released(agent), state, rooms);
    if rooms.was_yielding(agent) {
        fit.refit_soon(shape, agent, &state.agent(agent).free_soon());
    }
    is_opening
}
