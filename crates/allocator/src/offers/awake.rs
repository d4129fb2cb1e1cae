//! The shapes for which a round has anything to do.
//!
//! A shape is *awake* if it has gained a waiting demand, or an agent with room, since a round last looked at
//! it. A round looks at no other, so a shape that fits nowhere costs nothing however many wait for it.

use std::collections::BTreeSet;

use slotmap::SecondaryMap;

use super::Declines;
use crate::books::{Action, Books, Plan};
use crate::index::Opening;
use crate::primitives::ShapeKey;
use crate::state::{Change, Status};

#[derive(Debug, Clone, Default)]
pub(super) struct AwakeShapes {
    is_awake: SecondaryMap<ShapeKey, bool>,
    awake: Vec<ShapeKey>,
    /// The awake shapes that have demands to serve from a guarantee.
    entitled: BTreeSet<ShapeKey>,
}

impl AwakeShapes {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books, follow_ups: &mut Plan) {
        match *change {
            Change::StatusChanged { to: Status::Queued, shape, .. }
            | Change::Entitled { shape, .. }
            | Change::EntitledUnblocked(shape) => self.wake(shape, books),
            Change::GangCountFell(shape) => {
                self.wake(shape, books);
                follow_ups.extend(books.queue().parked(shape).map(Action::Wake));
            }
            // Agents that were drained too soon for a demand may do now.
            Change::DrainPlanned => {
                follow_ups.extend(books.demands().iter().map(|(key, _)| Action::Wake(key)));
            }
            // A job's run is also something to go by for other jobs.
            Change::GuessChanged(member) => {
                let demands =
                    books.members().get(member).into_iter().flat_map(|member| &member.demands);
                let jobs = books.lines().iter().flat_map(|line| line.fronts());
                follow_ups.extend(demands.chain(jobs).copied().map(Action::Wake));
            }
            Change::ShapeAdded(shape) => {
                self.is_awake.insert(shape, false);
            }
            Change::ShapeRemoved { key, .. } => {
                self.is_awake.remove(key);
                self.entitled.remove(&key);
            }
            _ => {}
        }
    }

    /// Parked demands come back into the queue, unless they have declined this agent too.
    pub(super) fn observe_opening(
        &mut self,
        Opening { shape, agent }: Opening,
        books: &Books,
        declines: &Declines,
        follow_ups: &mut Plan,
    ) {
        self.wake(shape, books);
        let parked = books.queue().parked(shape);
        let willing = parked.filter(|&demand| !declines.refuses(books, demand, agent));
        follow_ups.extend(willing.map(Action::Wake));
    }

    pub(super) fn any(&self) -> bool {
        !self.awake.is_empty() || !self.entitled.is_empty()
    }

    /// Takes one awake shape, which then sleeps until it is woken again.
    pub(super) fn pop(&mut self) -> Option<ShapeKey> {
        while let Some(shape) = self.awake.pop() {
            if let Some(is_awake) = self.is_awake.get_mut(shape) {
                *is_awake = false;
                return Some(shape);
            }
        }
        None
    }

    pub(super) fn take_entitled(&mut self) -> Vec<ShapeKey> {
        std::iter::from_fn(|| self.entitled.pop_first()).collect()
    }

    fn wake(&mut self, shape: ShapeKey, books: &Books) {
        if !std::mem::replace(&mut self.is_awake[shape], true) {
            self.awake.push(shape);
        }
        if books.queue().entitled(shape) > 0 {
            self.entitled.insert(shape);
        }
    }
}
