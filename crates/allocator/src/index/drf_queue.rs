//! The waiting demands in DRF order: the role of lowest rank first, and in it the member of lowest share.
//! The roles that are owed a whole task come before all that are not, and borrowers come last.
//!
//! Ties go to whoever was served longest ago. The order is kept separately for each shape. With one order
//! for all, the roles whose shapes fit nowhere would collect at its front, since they are the ones that go
//! without, and every decision would have to step over them.

use std::collections::BTreeSet;
use std::ops::Bound;

use slotmap::SecondaryMap;

use super::Ranking;
use crate::primitives::{DemandKey, Rank, RoleKey, ShapeKey, SortedSet, ensure};
use crate::state::{Change, Node, Place, State, Status};

/// A demand's place in the whole DRF order. The lowest is served first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueuePosition {
    of_role: RolePriority,
    role: RoleKey,
    in_role: Entry,
}

impl QueuePosition {
    /// The place that a demand has if it is queued, or else would have.
    pub(crate) fn of(key: DemandKey, state: &State, ranking: &Ranking) -> Self {
        let (role, shape) = (state.demand(key).role, state.demand(key).shape);
        let of_role = RolePriority::of(role, shape, state, ranking);
        Self { of_role, role, in_role: Entry::of(key, state, ranking) }
    }

    pub(crate) fn demand(&self) -> DemandKey {
        self.in_role.demand
    }

    /// Whether it is served before another demand of the same role.
    pub(crate) fn is_ahead_in_role(&self, other: &Self) -> bool {
        self.in_role < other.in_role
    }

    pub(crate) fn borrows(&self) -> bool {
        self.of_role.borrows
    }

    /// Whether one more task of the demand is within its role's fair share.
    pub(crate) fn is_owed(&self) -> bool {
        !self.of_role.is_not_owed
    }
}

/// Orders a role among those that wait for one shape.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RolePriority {
    borrows: bool,
    is_not_owed: bool,
    rank: Rank,
    turn: u64,
}

impl RolePriority {
    fn of(role: RoleKey, shape: ShapeKey, state: &State, ranking: &Ranking) -> Self {
        let (rank, is_owed) =
            (ranking.rank(role), state.shares().is_owed(Node::Own(role), state.shape(shape)));
        Self {
            borrows: rank.is_borrowing(),
            is_not_owed: !is_owed,
            rank,
            turn: state.role(role).turn,
        }
    }
}

/// Orders a demand within its role.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    /// Its member's share and turn.
    of_member: (Rank, u64),
    in_member: Place,
    demand: DemandKey,
}

impl Entry {
    fn of(key: DemandKey, state: &State, ranking: &Ranking) -> Self {
        let demand = state.demand(key);
        let of_member = (ranking.share(demand.member), state.member(demand.member).turn);
        Self { of_member, in_member: state.place_in_member(key), demand: key }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct DrfQueue {
    shapes: SecondaryMap<ShapeKey, ShapeQueue>,
    roles: SecondaryMap<RoleKey, RoleQueues>,
    /// Where each queued demand is filed in its role's queue.
    entries: SecondaryMap<DemandKey, Entry>,
}

/// Who waits for one shape.
#[derive(Debug, Clone, Default)]
struct ShapeQueue {
    /// The roles that have a queued demand of the shape.
    roles: SortedSet<(RolePriority, RoleKey)>,
    /// The number of those demands.
    queued: usize,
    parked: BTreeSet<DemandKey>,
    /// The demands to serve from a guarantee, each after the turn that gives its place.
    entitled: BTreeSet<(u64, DemandKey)>,
}

#[derive(Debug, Clone, Default)]
struct RoleQueues {
    /// A role waits for few shapes, and all its queues move when it does, so a list serves best.
    by_shape: Vec<RoleQueue>,
    /// The waiting demands, at or beneath the role, that take only guaranteed resources.
    guarantee_only: BTreeSet<DemandKey>,
}

/// One role's queued demands of one shape.
#[derive(Debug, Clone)]
struct RoleQueue {
    shape: ShapeKey,
    /// Where the role is filed in the shape's order.
    priority: RolePriority,
    demands: SortedSet<Entry>,
}

impl RoleQueues {
    fn place(&self, shape: ShapeKey) -> Option<usize> {
        self.by_shape.iter().position(|queue| queue.shape == shape)
    }

    fn of(&self, shape: ShapeKey) -> &SortedSet<Entry> {
        &self.by_shape[self.place(shape).expect("a queued demand has a queue")].demands
    }

    fn of_mut(&mut self, shape: ShapeKey) -> &mut SortedSet<Entry> {
        let place = self.place(shape).expect("a queued demand has a queue");
        &mut self.by_shape[place].demands
    }
}

impl DrfQueue {
    /// The queued demand of a shape that is first in line.
    pub(crate) fn head(&self, shape: ShapeKey) -> Option<QueuePosition> {
        let (of_role, role) = self.shapes[shape].roles.first()?;
        let in_role = self.roles[role].of(shape).first()?;
        Some(QueuePosition { of_role, role, in_role })
    }

    /// The number of a shape's queued demands.
    pub(crate) fn queued(&self, shape: ShapeKey) -> usize {
        self.shapes[shape].queued
    }

    /// The roles that have a queued demand of a shape, in order.
    pub(crate) fn roles(&self, shape: ShapeKey) -> impl Iterator<Item = RoleKey> {
        self.shapes[shape].roles.iter().map(|(_, role)| role)
    }

    /// A role's first queued demand, of those whose shapes pass a test.
    pub(crate) fn first_in(
        &self,
        role: RoleKey,
        test: impl Fn(ShapeKey) -> bool,
    ) -> Option<DemandKey> {
        let queues = self.roles.get(role)?.by_shape.iter().filter(|queue| test(queue.shape));
        queues.filter_map(|queue| queue.demands.first()).min().map(|entry| entry.demand)
    }

    pub(crate) fn parked(&self, shape: ShapeKey) -> impl Iterator<Item = DemandKey> {
        self.shapes[shape].parked.iter().copied()
    }

    /// The number of a shape's demands that are to be served from a guarantee.
    pub(crate) fn entitled(&self, shape: ShapeKey) -> usize {
        self.shapes[shape].entitled.len()
    }

    /// The first of those after `after`, with the turn that gives its place.
    pub(crate) fn next_entitled(
        &self,
        shape: ShapeKey,
        after: Option<(u64, DemandKey)>,
    ) -> Option<(u64, DemandKey)> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.shapes[shape].entitled.range((start, Bound::Unbounded)).next().copied()
    }

    /// The waiting demands, at or beneath a role, that take only guaranteed resources.
    pub(crate) fn guarantee_only(&self, role: RoleKey) -> impl Iterator<Item = DemandKey> {
        self.roles[role].guarantee_only.iter().copied()
    }

    /// Whether any demand of a shape is queued, parked or entitled.
    pub(crate) fn is_awaited(&self, shape: ShapeKey) -> bool {
        let queue = &self.shapes[shape];
        queue.queued + queue.parked.len() + queue.entitled.len() > 0
    }

    /// Those demands. One that is entitled can come twice.
    pub(crate) fn awaiting(&self, shape: ShapeKey) -> impl Iterator<Item = DemandKey> {
        let queued = self.roles(shape).flat_map(move |role| self.roles[role].of(shape).iter());
        let entitled = self.shapes[shape].entitled.iter().map(|&(_, demand)| demand);
        queued.map(|entry| entry.demand).chain(self.parked(shape)).chain(entitled)
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, state: &State, ranking: &Ranking) {
        match *change {
            Change::StatusChanged { demand, role, shape, from, to } => {
                self.leave(from, demand, role, shape, state);
                self.enter(to, demand, role, shape, state, ranking);
            }
            Change::Entitled { demand, shape, turn } => {
                self.shapes[shape].entitled.insert((turn, demand));
            }
            Change::Disentitled { demand, shape, turn } => {
                self.shapes[shape].entitled.remove(&(turn, demand));
            }
            Change::ShapeAdded(key) => drop(self.shapes.insert(key, ShapeQueue::default())),
            Change::ShapeRemoved { key, .. } => drop(self.shapes.remove(key)),
            Change::RoleAdded { role, .. } => drop(self.roles.insert(role, RoleQueues::default())),
            Change::RoleRemoved { role, .. } => drop(self.roles.remove(role)),
            _ => {}
        }
    }

    /// Moves those of a member's demands that are queued to where its share and its turn now put them.
    pub(super) fn refile<'a>(
        &mut self,
        demands: impl IntoIterator<Item = &'a DemandKey>,
        state: &State,
        ranking: &Ranking,
    ) {
        for &demand in demands {
            let Some(entry) = self.entries.get_mut(demand) else { continue };
            let new = Entry::of(demand, state, ranking);
            if new != *entry {
                let demand = state.demand(demand);
                let queue = self.roles[demand.role].of_mut(demand.shape);
                queue.remove(std::mem::replace(entry, new));
                queue.insert(new);
            }
        }
    }

    /// Moves a role to where its rank and its turn now put it, in the order of each shape.
    pub(super) fn refile_role(&mut self, role: RoleKey, state: &State, ranking: &Ranking) {
        for queue in &mut self.roles[role].by_shape {
            let priority = RolePriority::of(role, queue.shape, state, ranking);
            if queue.priority != priority {
                let roles = &mut self.shapes[queue.shape].roles;
                roles.remove((std::mem::replace(&mut queue.priority, priority), role));
                roles.insert((priority, role));
            }
        }
    }

    pub(super) fn audit(&self, state: &State, ranking: &Ranking) -> Result<(), String> {
        for (key, shape) in state.shapes().iter() {
            let queued = state
                .demands()
                .iter()
                .filter(|(_, demand)| demand.shape == key && demand.status == Status::Queued);
            let first = queued.map(|(demand, _)| QueuePosition::of(demand, state, ranking)).min();
            ensure!(self.head(key) == first, "the wrong demand is first for {}", shape.resources);
        }
        Ok(())
    }

    fn enter(
        &mut self,
        status: Status,
        demand: DemandKey,
        role: RoleKey,
        shape: ShapeKey,
        state: &State,
        ranking: &Ranking,
    ) {
        match status {
            Status::Queued => {
                let (queues, entry) = (&mut self.roles[role], Entry::of(demand, state, ranking));
                if queues.place(shape).is_none() {
                    let priority = RolePriority::of(role, shape, state, ranking);
                    self.shapes[shape].roles.insert((priority, role));
                    queues.by_shape.push(RoleQueue {
                        shape,
                        priority,
                        demands: SortedSet::default(),
                    });
                }
                queues.of_mut(shape).insert(entry);
                self.entries.insert(demand, entry);
                self.shapes[shape].queued += 1;
            }
            Status::Parked => {
                self.shapes[shape].parked.insert(demand);
            }
            Status::GuaranteeOnly => {
                for role in state.roles().lineage(role) {
                    self.roles[role].guarantee_only.insert(demand);
                }
            }
            Status::Idle | Status::Deferred | Status::Limited | Status::Behind => {}
        }
    }

    fn leave(
        &mut self,
        status: Status,
        demand: DemandKey,
        role: RoleKey,
        shape: ShapeKey,
        state: &State,
    ) {
        match status {
            Status::Queued => {
                let entry = self.entries.remove(demand).expect("a queued demand is filed");
                let queues = &mut self.roles[role];
                let place = queues.place(shape).expect("a queued demand has a queue");
                queues.by_shape[place].demands.remove(entry);
                if queues.by_shape[place].demands.is_empty() {
                    let priority = queues.by_shape.swap_remove(place).priority;
                    self.shapes[shape].roles.remove((priority, role));
                }
                self.shapes[shape].queued -= 1;
            }
            Status::Parked => {
                self.shapes[shape].parked.remove(&demand);
            }
            Status::GuaranteeOnly => {
                for role in state.roles().lineage(role) {
                    self.roles[role].guarantee_only.remove(&demand);
                }
            }
            Status::Idle | Status::Deferred | Status::Limited | Status::Behind => {}
        }
    }
}
