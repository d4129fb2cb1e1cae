//! Changing what a running task has.

use std::sync::Arc;

use offerd_model::Time;
use offerd_resources::Resources;

use crate::amounts::Amounts;
use crate::books::Stage;
use crate::borrowing::Loan;
use crate::{Allocator, GrantKey};

/// Why a task cannot be resized.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BadResize {
    /// It would grow by more than the offer holds, or without an offer.
    ExceedsOffer,
    /// The offer is on another agent or in another role, or one of the two is borrowed and the other not.
    UnlikeOffer,
    /// The offer is one of a gang's.
    GangOffer,
    /// It is guaranteed, and its guarantee has no room for it to grow.
    NotGuaranteed,
}

impl Allocator {
    /// Gives a running task `resources`, with the gpus that it has. It grows out of `offer`, the rest
    /// of which is freed, and which counts as a launch of its demand. On an error nothing changes.
    pub fn resize_task(
        &mut self,
        key: GrantKey,
        resources: &Resources,
        offer: Option<GrantKey>,
        now: Time,
    ) -> Result<(), BadResize> {
        self.now = now;
        let (task, offered) = (&self.grants[key], offer.map(|offer| &self.grants[offer]));
        assert_eq!(task.stage, Stage::Running);
        let loan = Loan::in_books(&task.amounts);
        if let Some(offered) = offered {
            let like = (offered.agent, offered.member, Loan::in_books(&offered.amounts));
            if like != (task.agent, task.member, loan) {
                return Err(BadResize::UnlikeOffer);
            }
            if self.demands[offered.demand].gang.is_some() {
                return Err(BadResize::GangOffer);
            }
        }
        let amounts = loan.book(self.kinds.amounts(resources).ok_or(BadResize::ExceedsOffer)?);
        let growth = amounts.saturating_sub(&task.amounts);
        if !offered.map_or(Amounts::ZERO, |offered| *offered.amounts).contains(&growth) {
            return Err(BadResize::ExceedsOffer);
        }
        if let Some(guarantee) = task.guarantee {
            let own = offered.filter(|offered| offered.guarantee == Some(guarantee));
            let room = own
                .iter()
                .fold(self.guarantees[guarantee].unused(), |room, own| room + &own.amounts);
            if !room.contains(&growth) {
                return Err(BadResize::NotGuaranteed);
            }
        }

        let (agent, member) = (task.agent, task.member);
        let closed = offer.map(|offer| self.close_offer(offer, None));
        self.set_amounts(key, Arc::new(amounts));
        if let Some(offer) = closed {
            self.forget_who_passed(agent);
            self.frameworks[self.members[member].framework].conduct.note_answer(offer.from_hold);
            self.count_launch(offer.demand);
            self.settle(offer.demand);
        }
        // It may fit in a guarantee now.
        let guarantees: Vec<_> = self.guarantees_of(self.members[member].role).collect();
        self.guarantees.loosened.extend(guarantees);
        self.nesting.stale = true;
        Ok(())
    }
}
