//! One round: free room is offered until no waiting demand fits anywhere.
//!
//! Demands that are within a guarantee go first, and then the others in DRF order. That is done in each of the
//! two passes of [`OfferPass`], and again from the start for as long as any shape has woken meanwhile.

use super::awake::AwakeShapes;
use super::drf_walk::DrfWalk;
use super::entitled_walk::EntitledWalk;
use super::{Declines, GangOffer, OfferPass};
use crate::books::{Action, Books, Plan};
use crate::placement::Placement;
use crate::primitives::{AgentKey, DemandKey, Pace, ShapeKey};

/// What a round wants done next. Each step changes who is next in line, so it plans one at a time.
#[derive(Debug)]
pub(crate) enum Step {
    /// Most steps are one action, and this saves allocating a plan for it.
    Action(Action),
    Plan(Plan),
    /// A gang fits, and its agents are still to be chosen.
    Gang(GangOffer),
}

impl Step {
    /// If it offers room that is free to all, and not by a guarantee: to whom, and where.
    pub(crate) fn in_free_room(&self) -> Option<(DemandKey, &[AgentKey])> {
        match self {
            Self::Action(Action::Offer(demand, slot)) if slot.guarantee.is_none() => {
                Some((*demand, std::slice::from_ref(&slot.agent)))
            }
            Self::Gang(gang) => Some((gang.demand(), gang.free_room_on())),
            Self::Action(_) | Self::Plan(_) => None,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Round {
    /// The shapes that have entitled demands, and how many of them this pass has begun to serve.
    entitled: Vec<ShapeKey>,
    begun: usize,
    walk: Option<Walk>,
}

#[derive(Debug)]
enum Walk {
    Entitled(EntitledWalk, OfferPass),
    Drf(DrfWalk, OfferPass),
}

impl Round {
    pub(super) fn next(
        &mut self,
        books: &Books,
        awake: &mut AwakeShapes,
        declines: &mut Declines,
        placement: &mut Placement,
        pace: &mut Pace,
    ) -> Option<Step> {
        loop {
            let step = match &mut self.walk {
                Some(Walk::Entitled(walk, _)) => walk.next(books, declines, placement),
                Some(Walk::Drf(walk, _)) => walk.next(books, awake, declines, placement, pace),
                None => None,
            };
            if step.is_some() {
                return step;
            }
            match self.walk.take() {
                Some(Walk::Entitled(_, pass)) => self.continue_pass(pass),
                Some(Walk::Drf(walk, OfferPass::OthersFirst)) => {
                    self.begin_pass(OfferPass::Leftovers);
                    let plan = walk.requeue_deferred(books);
                    if !plan.is_empty() {
                        return Some(Step::Plan(plan));
                    }
                }
                Some(Walk::Drf(_, OfferPass::Leftovers)) | None if awake.any() => {
                    self.entitled = awake.take_entitled();
                    self.begin_pass(OfferPass::OthersFirst);
                }
                Some(Walk::Drf(_, OfferPass::Leftovers)) | None => return None,
            }
        }
    }

    fn begin_pass(&mut self, pass: OfferPass) {
        self.begun = 0;
        self.continue_pass(pass);
    }

    fn continue_pass(&mut self, pass: OfferPass) {
        self.walk = Some(match self.entitled.get(self.begun) {
            Some(&shape) => Walk::Entitled(EntitledWalk::new(shape, pass), pass),
            None => Walk::Drf(DrfWalk::new(pass), pass),
        });
        self.begun += 1;
    }
}
