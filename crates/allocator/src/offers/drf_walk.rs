//! Serves the queued demands in DRF order, by merging the queues of the shapes that have room somewhere.
//!
//! That serves the roles which are owed a whole task. Any room that is left then goes by [`OwedMost`].

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::awake::AwakeShapes;
use super::sizing::Contention;
use super::{Declines, GangOffer, OfferPass, Step};
use crate::books::{Action, Books, Plan};
use crate::fairness::{OwedMost, largest_of, steps_back};
use crate::index::QueuePosition;
use crate::placement::Placement;
use crate::primitives::{DemandKey, Pace, ShapeKey};
use crate::quota::limits;
use crate::state::{Node, Slot, Status};

#[derive(Debug)]
pub(super) struct DrfWalk {
    pass: OfferPass,
    /// The first demand of each shape, as it stood when the shape was put here.
    heads: BinaryHeap<Reverse<(QueuePosition, ShapeKey)>>,
    /// The shape of the last step. It goes back among the heads once that step has been applied.
    last: Option<ShapeKey>,
    /// It is built when it is first needed, and again if a shape has woken since.
    owed_most: Option<OwedMost>,
    contention: Contention,
    deferred: Vec<DemandKey>,
}

impl DrfWalk {
    pub(super) fn new(pass: OfferPass) -> Self {
        let (heads, last, owed_most, contention, deferred) = Default::default();
        Self { pass, heads, last, owed_most, contention, deferred }
    }

    pub(super) fn next(
        &mut self,
        books: &Books,
        awake: &mut AwakeShapes,
        declines: &mut Declines,
        placement: &mut Placement,
        pace: &mut Pace,
    ) -> Option<Step> {
        loop {
            let last =
                self.last.take().and_then(|shape| Some((servable_head(books, shape)?, shape)));
            while let Some(shape) = awake.pop() {
                if let Some(head) = servable_head(books, shape) {
                    self.heads.push(Reverse((head, shape)));
                    self.contention.add(books, shape);
                    self.owed_most = None;
                }
            }
            let (filed, head, shape) = match last {
                // It is often still first, and then it need not go through the heap.
                Some(last) if self.heads.peek().is_none_or(|next| last <= next.0) => {
                    (last.0, last.0, last.1)
                }
                _ => {
                    self.heads.extend(last.map(Reverse));
                    let Reverse((filed, shape)) = self.heads.pop()?;
                    let Some(head) = servable_head(books, shape) else { continue };
                    (filed, head, shape)
                }
            };
            self.last = Some(shape);
            // Serving a role moves it back in the queue of each of its shapes. The heap learns of that here,
            // and only for the shapes that reach its top.
            if head != filed {
                continue;
            }
            let demand = self.choose(books, head, shape, pace);
            if let Some(role) = limits::in_the_way(books, demand) {
                let wait = Action::AwaitLimit { demand, role };
                return Some(Step::Plan(vec![Action::SetStatus(demand, Status::Limited), wait]));
            }
            let served = self.serve(books, demand, declines, placement);
            return Some(served.unwrap_or_else(|| self.set_aside(demand)));
        }
    }

    /// The demand to serve, when `head` is the first in the DRF order.
    fn choose(
        &mut self,
        books: &Books,
        head: QueuePosition,
        shape: ShapeKey,
        pace: &mut Pace,
    ) -> DemandKey {
        let is_alone = self.heads.is_empty() && books.queue().queued(shape) == 1;
        let (own, largest) =
            (Node::Own(books.demand(head.demand()).role), || largest_of(books, self.shapes(books)));
        if head.borrows()
            || is_alone
            || (head.is_owed() && !steps_back(books, own, books.shape(shape), largest))
        {
            return head.demand();
        }
        let owed_most = self.owed_most.take();
        let owed_most =
            owed_most.unwrap_or_else(|| OwedMost::among(books, self.shapes(books), pace));
        self.owed_most.insert(owed_most).first(books).unwrap_or(head.demand())
    }

    /// The shapes that have a queued demand and room for it, apart from those that borrow.
    fn shapes(&self, books: &Books) -> impl Iterator<Item = ShapeKey> + Clone {
        let shapes = self.heads.iter().map(|&Reverse((_, shape))| shape).chain(self.last);
        shapes.filter(|&shape| servable_head(books, shape).is_some_and(|head| !head.borrows()))
    }

    /// Ends the walk. The demands that it has deferred get their turn in the next.
    pub(super) fn requeue_deferred(self, books: &Books) -> Plan {
        let deferred = self.deferred.into_iter();
        deferred
            .filter(|&demand| books.demand(demand).status == Status::Deferred)
            .map(|demand| Action::SetStatus(demand, Status::Queued))
            .collect()
    }

    /// `None` if the demand can take none of the free room in this pass, or would rather not.
    fn serve(
        &mut self,
        books: &Books,
        demand: DemandKey,
        declines: &mut Declines,
        placement: &mut Placement,
    ) -> Option<Step> {
        if books.demand(demand).gang.is_some() {
            return GangOffer::find(books, declines, demand, None, self.pass).map(Step::Gang);
        }
        let agent = placement.choose(books, demand, &declines.refused(books, demand, self.pass))?;
        if self.pass == OfferPass::OthersFirst && placement.passes_up(books, demand, agent) {
            return None;
        }
        let has_rival = || self.shapes(books).any(|shape| shape != books.demand(demand).shape);
        let amounts = self.contention.size_offer(books, demand, agent, has_rival);
        declines.note_offer(agent, self.pass);
        Some(Step::Action(Action::Offer(demand, Slot::in_free_room(agent, amounts, None))))
    }

    fn set_aside(&mut self, demand: DemandKey) -> Step {
        let status = match self.pass {
            OfferPass::OthersFirst => {
                self.deferred.push(demand);
                Status::Deferred
            }
            OfferPass::Leftovers => Status::Parked,
        };
        Step::Action(Action::SetStatus(demand, status))
    }
}

fn servable_head(books: &Books, shape: ShapeKey) -> Option<QueuePosition> {
    if books.fit(shape).now.is_empty() { None } else { books.queue().head(shape) }
}
