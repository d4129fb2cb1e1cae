//! One round: free room is offered until no waiting demand fits anywhere.
//!
//! Demands that are within a guarantee go first, and then the others in DRF order. That is done in each of the
//! two passes of [`OfferPass`], and again from the start for as long as any shape has woken meanwhile.

use std::collections::VecDeque;

use super::awake::AwakeShapes;
use super::drf_walk::DrfWalk;
use super::entitled_walk::EntitledWalk;
use super::{Declines, GangOffer, OfferPass};
use crate::books::{Books, Plan};
use crate::placement::Placement;

/// What a round wants done next. Each step changes who is next in line, so it plans one at a time.
#[derive(Debug)]
pub(crate) enum Step {
    Plan(Plan),
    /// A gang fits, and its agents are still to be chosen.
    Gang(GangOffer),
}

#[derive(Debug, Default)]
pub(crate) struct Round {
    walks: VecDeque<Walk>,
}

#[derive(Debug)]
enum Walk {
    Entitled(EntitledWalk),
    Drf(DrfWalk),
}

impl Round {
    pub(super) fn next(
        &mut self,
        books: &Books,
        awake: &mut AwakeShapes,
        declines: &mut Declines,
        placement: &mut Placement,
    ) -> Option<Step> {
        loop {
            let step = match self.walks.front_mut() {
                Some(Walk::Entitled(walk)) => walk.next(books, declines, placement),
                Some(Walk::Drf(walk)) => walk.next(books, awake, declines, placement),
                None if awake.any() => {
                    self.plan_walks(awake);
                    continue;
                }
                None => return None,
            };
            if step.is_some() {
                return step;
            }
            if let Some(Walk::Drf(walk)) = self.walks.pop_front() {
                return Some(Step::Plan(walk.requeue_deferred(books)));
            }
        }
    }

    fn plan_walks(&mut self, awake: &mut AwakeShapes) {
        let entitled = awake.take_entitled();
        for pass in [OfferPass::OthersFirst, OfferPass::Leftovers] {
            for &shape in &entitled {
                self.walks.push_back(Walk::Entitled(EntitledWalk::new(shape, pass)));
            }
            self.walks.push_back(Walk::Drf(DrfWalk::new(pass)));
        }
    }
}
