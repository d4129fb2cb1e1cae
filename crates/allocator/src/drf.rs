//! The DRF order: the role of lowest rank, then its framework of lowest share.
//!
//! Ties go to whoever was served longest ago. The order is kept separately for each shape. With
//! one order for all, the roles whose shapes fit nowhere would gather at its front, since they are
//! the ones that go without, and every decision would have to step over them.

use std::collections::BTreeSet;

use crate::amounts::KindSet;
use crate::rank::{Rank, Weighting};
use crate::{Allocator, DemandKey, MemberKey, RoleKey, ShapeKey};

/// Where a role stands among roles, or a framework within its role. The lowest is served first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) rank: Rank,
    turn: u64,
}

/// One role's queued demands of one shape.
#[derive(Debug, Clone)]
struct Queue {
    shape: ShapeKey,
    /// Where the role is filed in the shape's order.
    position: Position,
    demands: BTreeSet<Entry>,
}

/// A role's queues. They are few, and all move when it does.
#[derive(Debug, Clone, Default)]
pub(crate) struct Queues(Vec<Queue>);

impl Queues {
    pub(crate) fn of(&self, shape: ShapeKey) -> &BTreeSet<Entry> {
        &self.0[self.place(shape).expect("a filed demand has a queue")].demands
    }

    fn of_mut(&mut self, shape: ShapeKey) -> &mut BTreeSet<Entry> {
        let place = self.place(shape).expect("a filed demand has a queue");
        &mut self.0[place].demands
    }

    fn place(&self, shape: ShapeKey) -> Option<usize> {
        self.0.iter().position(|queue| queue.shape == shape)
    }
}

/// A demand within its role. A framework's demands take turns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    member: Position,
    turn: u64,
    pub(crate) demand: DemandKey,
}

/// A demand's place in the whole order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Head {
    pub(crate) position: Position,
    pub(crate) role: RoleKey,
    pub(crate) entry: Entry,
}

/// Where a demand is kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Place {
    /// It wants nothing now.
    #[default]
    Idle,
    /// In its shape's order.
    Queued,
    /// Set aside within a round, until the other frameworks have had their pick.
    Deferred,
    /// Set aside until there is room on an agent that it does not refuse.
    Parked,
    /// Set aside until there is room under a limit.
    Limited,
    /// It takes only guaranteed resources, and so is in no order.
    Insisting,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Order {
    /// Counts the placements made so far.
    pub(crate) turn: u64,
    /// Every role, by rank. Revocation reads it from the top. It lags during a round.
    pub(crate) ranking: BTreeSet<(Rank, RoleKey)>,
    /// Where each queued demand is filed.
    entries: slotmap::SecondaryMap<DemandKey, Entry>,
    /// Those whose holdings have changed since they were filed.
    unordered_roles: Vec<RoleKey>,
    unordered_members: Vec<MemberKey>,
    /// Those that may be in `ranking` under an old rank.
    misranked: Vec<RoleKey>,
}

impl Allocator {
    /// The queued demand of this shape that is first in line.
    pub(crate) fn head(&self, shape: ShapeKey) -> Option<Head> {
        let &(position, role) = self.shapes[shape].roles.first()?;
        let entry = *self.roles[role].queues.of(shape).first()?;
        Some(Head { position, role, entry })
    }

    /// Where a demand would stand if it were queued.
    pub(crate) fn standing(&self, key: DemandKey) -> Head {
        let role = self.demands[key].role;
        Head { position: self.position(role), role, entry: self.entry(key) }
    }

    /// Sends a demand that has just been served, its framework and its role behind their equals.
    pub(crate) fn take_turn(&mut self, key: DemandKey) {
        self.order.turn += 1;
        let demand = &mut self.demands[key];
        demand.turn = self.order.turn;
        self.members[demand.member].turn = self.order.turn;
        self.roles[demand.role].turn = self.order.turn;
        self.reorder_later(self.demands[key].member);
    }

    pub(crate) fn move_demand(&mut self, key: DemandKey, to: Place) {
        let demand = &mut self.demands[key];
        let (role, shape) = (demand.role, demand.shape);
        match std::mem::replace(&mut demand.place, to) {
            Place::Queued => self.dequeue(key, role, shape),
            Place::Parked => _ = self.shapes[shape].parked.remove(&key),
            Place::Insisting => self.set_insisting(key, role, false),
            Place::Idle | Place::Deferred | Place::Limited => {}
        }
        match to {
            Place::Queued => self.enqueue(key, role, shape),
            Place::Parked => _ = self.shapes[shape].parked.insert(key),
            Place::Insisting => self.set_insisting(key, role, true),
            Place::Idle | Place::Deferred | Place::Limited => {}
        }
    }

    /// Has the next round look again at a demand that was set aside.
    pub(crate) fn unpark(&mut self, key: DemandKey) {
        if matches!(self.demands[key].place, Place::Parked | Place::Limited) {
            self.move_demand(key, Place::Queued);
        } else if self.demands[key].entitled.is_some() {
            self.shapes.wake(self.demands[key].shape);
        }
    }

    fn set_insisting(&mut self, key: DemandKey, role: RoleKey, insists: bool) {
        for role in self.lineage(role).collect::<Vec<_>>() {
            let role = &mut self.roles[role];
            if insists {
                role.insisting.insert(key);
            } else {
                role.insisting.remove(&key);
                self.guarantees.loosened.extend(&role.guarantees);
            }
        }
    }

    pub(crate) fn reorder_later(&mut self, key: MemberKey) {
        if !std::mem::replace(&mut self.members[key].unordered, true) {
            self.order.unordered_members.push(key);
            self.reorder_role_later(self.members[key].role);
        }
    }

    pub(crate) fn reorder_role_later(&mut self, key: RoleKey) {
        if !std::mem::replace(&mut self.roles[key].unordered, true) {
            self.order.unordered_roles.push(key);
        }
    }

    /// Files anew everyone whose holdings have changed. A burst of changes costs one filing.
    pub(crate) fn reorder(&mut self) {
        if std::mem::take(&mut self.rescaled) {
            for member in self.members.keys().collect::<Vec<_>>() {
                self.reorder_later(member);
            }
        }
        while let Some(member) = self.order.unordered_members.pop() {
            self.reorder_member(member);
        }
        while let Some(role) = self.order.unordered_roles.pop() {
            self.reorder_role(role);
        }
    }

    /// Once for a whole round, in which a role can move many times or end where it began.
    pub(crate) fn update_ranking(&mut self) {
        for key in self.order.misranked.drain(..) {
            let Some(role) = self.roles.get_mut(key) else { continue };
            if let Some(old) = role.ranked_at.take().filter(|&old| old != role.rank) {
                self.order.ranking.remove(&(old, key));
                self.order.ranking.insert((role.rank, key));
            }
        }
    }

    fn reorder_member(&mut self, key: MemberKey) {
        let Some(member) = self.members.get_mut(key) else { return };
        member.unordered = false;
        let role = &mut self.roles[member.role];
        let share = self.scale.rank_by(
            KindSet::ALL,
            &member.books,
            role.is_borrower(),
            Weighting::default(),
        );
        if share != member.share {
            role.members.remove(&(std::mem::replace(&mut member.share, share), key));
            role.members.insert((share, key));
        }

        for &demand in &member.demands {
            let Some(entry) = self.order.entries.get_mut(demand) else { continue };
            let demand = &self.demands[demand];
            let queue = role.queues.of_mut(demand.shape);
            let member = Position { rank: share, turn: member.turn };
            let new = Entry { member, turn: demand.turn, ..*entry };
            if new != *entry {
                queue.remove(&std::mem::replace(entry, new));
                queue.insert(new);
            }
        }
    }

    fn reorder_role(&mut self, key: RoleKey) {
        let Some(role) = self.roles.get_mut(key) else { return };
        role.unordered = false;
        let rank =
            self.scale.rank_by(KindSet::ALL, &role.books, role.is_borrower(), role.weighting);
        if rank != role.rank && role.ranked_at.is_none() {
            role.ranked_at = Some(role.rank);
            self.order.misranked.push(key);
        }
        role.rank = rank;

        let position = Position { rank: role.rank, turn: role.turn };
        for queue in role.queues.0.iter_mut().filter(|queue| queue.position != position) {
            let roles = &mut self.shapes[queue.shape].roles;
            roles.remove(&(queue.position, key));
            queue.position = position;
            roles.insert((position, key));
        }
    }

    fn enqueue(&mut self, key: DemandKey, role: RoleKey, shape: ShapeKey) {
        let (position, entry) = (self.position(role), self.entry(key));
        let queues = &mut self.roles[role].queues;
        if queues.place(shape).is_none() {
            self.shapes[shape].roles.insert((position, role));
            queues.0.push(Queue { shape, position, demands: BTreeSet::new() });
        }
        queues.of_mut(shape).insert(entry);
        self.order.entries.insert(key, entry);
        self.shapes[shape].queued += 1;
        self.shapes.wake(shape);
    }

    fn dequeue(&mut self, key: DemandKey, role: RoleKey, shape: ShapeKey) {
        let entry = self.order.entries.remove(key).expect("a queued demand is filed");
        let queues = &mut self.roles[role].queues;
        let place = queues.place(shape).expect("a filed demand has a queue");
        queues.0[place].demands.remove(&entry);
        if queues.0[place].demands.is_empty() {
            self.shapes[shape].roles.remove(&(queues.0.swap_remove(place).position, role));
        }
        self.shapes[shape].queued -= 1;
    }

    fn position(&self, role: RoleKey) -> Position {
        Position { rank: self.roles[role].rank, turn: self.roles[role].turn }
    }

    fn entry(&self, key: DemandKey) -> Entry {
        let demand = &self.demands[key];
        let member = &self.members[demand.member];
        Entry {
            member: Position { rank: member.share, turn: member.turn },
            turn: demand.turn,
            demand: key,
        }
    }
}
