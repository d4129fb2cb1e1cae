//! Serves the demands of one shape that are within a guarantee, ahead of the DRF order.
//!
//! A demand becomes *entitled* when it begins to wait, or when a guarantee gains room. It stops being so
//! when this walk reaches it and finds that no guarantee has room for it after all. The entitled take turns,
//! as a rule one task at a time.

use super::{Declines, GangOffer, OfferPass, Step, sizing};
use crate::books::{Action, Books, Plan};
use crate::placement::Placement;
use crate::primitives::{DemandKey, ShapeKey};
use crate::quota::{guarantees, limits};
use crate::state::Slot;

#[derive(Debug)]
pub(super) struct EntitledWalk {
    shape: ShapeKey,
    pass: OfferPass,
    /// The place in line that it has reached.
    after: Option<(u64, DemandKey)>,
    /// The demand that was just served. If it is still within a guarantee, it goes to the back of the line.
    served: Option<DemandKey>,
}

impl EntitledWalk {
    pub(super) fn new(shape: ShapeKey, pass: OfferPass) -> Self {
        Self { shape, pass, after: None, served: None }
    }

    pub(super) fn next(
        &mut self,
        books: &Books,
        declines: &mut Declines,
        placement: &mut Placement,
    ) -> Option<Step> {
        if let Some(demand) = self.served.take() {
            let mut plan = Plan::new();
            guarantees::entitle(books, demand, &mut plan);
            if !plan.is_empty() {
                return Some(Step::Plan(plan));
            }
        }
        while !books.fit(self.shape).now.is_empty() {
            let (turn, demand) = books.queue().next_entitled(self.shape, self.after)?;
            self.after = Some((turn, demand));
            if let Some(step) = self.serve(books, demand, declines, placement) {
                return Some(step);
            }
        }
        None
    }

    fn serve(
        &mut self,
        books: &Books,
        demand: DemandKey,
        declines: &mut Declines,
        placement: &mut Placement,
    ) -> Option<Step> {
        let (mut usable, pass) = (guarantees::usable(books, demand).peekable(), self.pass);
        if usable.peek().is_none() {
            return Some(Step::Action(Action::Disentitle(demand)));
        }
        if let Some(role) = limits::in_the_way(books, demand) {
            return Some(Step::Action(Action::AwaitLimit { demand, role }));
        }
        if books.demand(demand).gang.is_some() {
            let find = |guarantee| GangOffer::find(books, declines, demand, Some(guarantee), pass);
            return usable.find_map(find).map(Step::Gang);
        }
        let (agent, guarantee) = usable.find_map(|guarantee| {
            let agent = match books.guarantee(guarantee).coverage.agent {
                Some(agent) => declines.would_take(books, demand, agent, pass).then_some(agent),
                None => placement.choose(books, demand, &declines.refused(books, demand, pass)),
            };
            Some((agent?, guarantee))
        })?;
        let amounts = sizing::size_guaranteed_offer(books, demand, agent, guarantee);
        declines.note_offer(agent, pass);
        self.served = Some(demand);
        let slot = Slot::in_free_room(agent, amounts, Some(guarantee));
        Some(Step::Action(Action::Offer(demand, slot)))
    }
}
