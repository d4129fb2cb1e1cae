//! For each shape in demand, the agents where it fits.
//!
//! The obvious index is a tree of agents holding the most of each kind beneath each node. It fails
//! on a busy cluster: one agent has cpus and another has memory, so every node claims a fit and a
//! search visits them all. These sets are exact, and "fits nowhere" is a length of zero.
//!
//! Here a shape is the resources of a task together with the terms of its placement.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use offerd_resources::{Resources, UNIT};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use crate::agent_set::AgentSet;
use crate::agents::Agent;
use crate::amounts::{Amounts, GPUS, KindSet};

use crate::borrowing::Loan;
use crate::buckets::Buckets;
use crate::domains::Domains;
use crate::drf::Position;
use crate::following::Following;
use crate::labels::Labels;
use crate::mix::Likeness;
use crate::terms::Terms;
use crate::{AgentKey, Allocator, DemandKey, RoleKey, ShapeKey};
use crate::{gpus, placement};

#[derive(Debug, Clone, Default)]
pub(crate) struct Shape {
    pub(crate) resources: Resources,
    pub(crate) amounts: Arc<Amounts>,
    /// The kinds that it asks for. Empty while no agent has reported one of them.
    pub(crate) kinds: KindSet,
    pub(crate) terms: Terms,
    /// Agents that would do if the cluster were empty.
    pub(crate) capable: AgentSet,
    /// Those of them that meet its constraints as things stand.
    pub(crate) allowed: AgentSet,
    /// Those of them with room for it now.
    pub(crate) fits: AgentSet,
    /// The same in order, for `spread` and `pack`.
    pub(crate) buckets: Buckets,
    /// Those that would have room for it with their leaving tasks and their borrowers gone.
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
    /// Demands and placements that the mix has not counted yet.
    pub(crate) sightings: u64,
    /// Those of its demands that want more launches.
    pub(crate) unfinished: usize,
    /// Whether it has had none since the last look for dormant shapes.
    pub(crate) is_idle: bool,
    /// Where the mix has it, if it is there and has no constraints.
    pub(crate) in_mix: Option<usize>,
    /// Of its sets only `capable` is kept up. See `following.rs`.
    pub(crate) dormant: bool,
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

    /// By sums alone.
    pub(crate) fn count_in(&self, room: &Amounts) -> u64 {
        self.kinds.iter().map(|kind| room[kind] / self.amounts[kind]).min().unwrap_or(0)
    }

    /// In room whose gpus are whole devices.
    pub(crate) fn slots_in_whole_devices(&self, room: &Amounts) -> u64 {
        let devices = std::iter::repeat_n(UNIT, (room[GPUS] / UNIT) as usize);
        self.count_in(room).min(gpus::slots(devices, self.amounts[GPUS]))
    }

    pub(crate) fn slots_on(&self, agent: &Agent) -> u64 {
        self.count_in(&agent.room).min(gpus::slots(agent.gpus.free(), self.amounts[GPUS]))
    }

    pub(crate) fn fits_on(&self, agent: &Agent) -> bool {
        self.fits_in(&agent.room) && gpus::slots(agent.gpus.free(), self.amounts[GPUS]) > 0
    }

    pub(crate) fn borrows(&self) -> bool {
        self.terms.loan != Loan::None
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.queued + self.parked.len() + self.entitled.len() > 0
    }

    /// Whether even an open-ended demand is offered whole shapes: each must be placed by itself.
    pub(crate) fn goes_by_slot(&self) -> bool {
        let spreads =
            self.terms.own.is_some() && self.terms.strategy != offerd_model::Strategy::Pack;
        spreads
            || self.borrows()
            || self.terms.is_capped()
            || !self.amounts[GPUS].is_multiple_of(UNIT)
    }

    pub(crate) fn likeness(&self) -> Likeness {
        (
            *self.amounts,
            self.terms.rules.iter().filter(|rule| !rule.counts_tasks()).cloned().collect(),
        )
    }

    fn qualify(&mut self, key: AgentKey, agent: &Agent, domains: &Domains) {
        let capable = self.fits_in(&agent.most()) && self.terms.unmeetable(key, domains).is_none();
        self.capable.set(key, capable);
        self.allowed.set(key, capable);
    }

    /// Brings the sets up to date with one agent, and says whether waiting demands should look again.
    pub(crate) fn refit(
        &mut self,
        key: AgentKey,
        agent: &Agent,
        domains: &Domains,
        labels: &Labels,
    ) -> bool {
        if !self.terms.checks.is_empty() {
            self.allowed.set(
                key,
                self.capable.contains(key) && self.terms.failed(key, domains, labels).is_none(),
            );
        }
        let fits = self.fits_on(agent) && self.allowed.contains(key);
        if self.terms.own.is_some() {
            let filing = placement::filing(self, key, agent, domains, labels);
            self.buckets.file(key, filing, fits);
        }
        // More room on an agent that had some can complete a gang.
        let gained = self.fits.set(key, fits) || (self.terms.gang.is_some() && agent.released);
        gained && fits && self.is_awaited()
    }

    pub(crate) fn refit_soon(&mut self, key: AgentKey, room: &Amounts) {
        self.fits_soon.set(key, self.fits_in(room) && self.allowed.contains(key));
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Shapes {
    pub(crate) all: SlotMap<ShapeKey, Shape>,
    keys: FxHashMap<(Resources, Terms), ShapeKey>,
    /// Those that are not dormant.
    pub(crate) following: Following,
    /// Those that have gained an agent or a demand since the last round.
    awake: Vec<ShapeKey>,
    /// Those of them that have entitled demands.
    pub(crate) awake_entitled: BTreeSet<ShapeKey>,
}

impl Shapes {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (ShapeKey, &Shape)> + Clone {
        self.all.iter()
    }

    /// Every shape that a demand waits for is among these.
    pub(crate) fn following(&self) -> impl Iterator<Item = (ShapeKey, &Shape)> + Clone {
        self.following.keys().map(|key| (key, &self.all[key]))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut Shape> {
        self.all.values_mut()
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

    pub(crate) fn take_awake(&mut self) -> Vec<ShapeKey> {
        let mut awake = std::mem::take(&mut self.awake);
        awake.retain(|&key| self.all.get_mut(key).map(|shape| shape.awake = false).is_some());
        awake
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
    /// The shape of a new demand. [`Allocator::release_shape`] undoes it.
    pub(crate) fn acquire_shape(&mut self, resources: &Resources, terms: Terms) -> ShapeKey {
        let identity = (resources.without_zeros(), terms);
        let key = self.shapes.keys.get(&identity).copied().unwrap_or_else(|| {
            let (resources, terms) = identity.clone();
            let key = self.shapes.all.insert(Shape { resources, terms, ..Shape::default() });
            identity
                .1
                .watched()
                .map(|(label, _)| label)
                .chain(identity.1.own)
                .for_each(|label| self.locate(label));
            identity.1.watched().for_each(|(label, attribute)| {
                self.labels.watch(label, key, attribute, &self.domains)
            });
            self.shapes.keys.insert(identity, key);

            self.resolve_shape(key);
            key
        });
        self.shapes[key].demands += 1;
        key
    }

    pub(crate) fn release_shape(&mut self, key: ShapeKey) {
        self.shapes[key].demands -= 1;
        if self.shapes[key].demands == 0
            && let Some(mut shape) = self.shapes.all.remove(key)
        {
            self.mix.collect_from(&mut shape);
            shape.terms.watched().for_each(|(label, _)| self.labels.unwatch(label, key));
            self.shapes.keys.remove(&(shape.resources, shape.terms));
            self.shapes.awake_entitled.remove(&key);
            self.shapes.following.remove(key);
        }
    }

    /// A demand of this shape has begun to want more launches, or has ceased to.
    pub(crate) fn count_unfinished(&mut self, key: ShapeKey, is_unfinished: bool) {
        let shape = &mut self.shapes[key];
        shape.unfinished = if is_unfinished { shape.unfinished + 1 } else { shape.unfinished - 1 };
        shape.is_idle = false;
        if std::mem::take(&mut shape.dormant) {
            self.resolve_shape(key);
        }
    }

    /// Gives the shapes that named an unknown kind another try.
    pub(crate) fn resolve_shapes(&mut self) {
        let unresolved = self.shapes.iter().filter(|(_, shape)| shape.kinds.is_empty());
        for key in unresolved.map(|(key, _)| key).collect::<Vec<_>>() {
            self.resolve_shape(key);
        }
    }

    fn resolve_shape(&mut self, key: ShapeKey) {
        let shape = &mut self.shapes.all[key];
        let amounts =
            self.kinds.amounts(&shape.resources).map(|amounts| shape.terms.loan.book(amounts));
        amounts.into_iter().for_each(|amounts| {
            (shape.amounts, shape.kinds) = (Arc::new(amounts), amounts.kinds())
        });
        if !shape.dormant {
            self.shapes.following.put(key, shape);
        }
        if amounts.is_none() {
            return;
        }
        for (key, agent) in self.agents.iter() {
            shape.qualify(key, agent, &self.domains);
            if shape.dormant {
                continue;
            }
            shape.refit(key, agent, &self.domains, &self.labels);
            if agent.was_yielding {
                shape.refit_soon(key, &agent.free_soon());
            }
        }
    }

    /// An agent's capacity or attributes have changed.
    pub(crate) fn requalify(&mut self, key: AgentKey) {
        self.shapes
            .values_mut()
            .for_each(|shape| shape.qualify(key, &self.agents[key], &self.domains));
        self.agents[key].requalified = true;
        self.agents.touch(key);
    }

    /// Brings the shapes up to date with the labels.
    pub(crate) fn refit_stale(&mut self) {
        while let Some((shape_key, domain)) = self.labels.stale.pop_first() {
            let Some(shape) = self.shapes.all.get_mut(shape_key).filter(|shape| !shape.dormant)
            else {
                continue;
            };
            let agents: Vec<_> = domain.map_or_else(
                || shape.capable.iter().collect(),
                |domain| self.domains.members(domain).to_vec(),
            );
            let mut gained = Vec::new();
            for key in agents {
                let agent = &self.agents[key];
                gained.extend(shape.refit(key, agent, &self.domains, &self.labels).then_some(key));
                if agent.was_yielding {
                    shape.refit_soon(key, &agent.free_soon());
                }
            }
            gained.into_iter().for_each(|agent| self.note_gain(shape_key, agent));
        }
    }

    /// A gang that was short of seats under a cap may have them now.
    pub(crate) fn wake_parked(&mut self, shape: ShapeKey) {
        self.shapes.wake(shape);
        self.shapes[shape].parked.clone().into_iter().for_each(|demand| self.unpark(demand));
    }

    pub(crate) fn note_gain(&mut self, shape: ShapeKey, agent: AgentKey) {
        self.shapes.wake(shape);
        let parked = self.shapes[shape].parked.iter().copied();
        for demand in parked.filter(|&demand| !self.refuses(demand, agent)).collect::<Vec<_>>() {
            self.unpark(demand);
        }
    }
}
