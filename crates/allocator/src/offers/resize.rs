//! Checks a framework's request to change what a running task has.

use offerd_resources::Resources;

use crate::books::Books;
use crate::primitives::{Amounts, GrantKey, Loan, Stage};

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
    /// It is paused.
    Paused,
}

/// The amounts to book for a task that is to have `resources`. It can grow only out of `offer`.
pub(crate) fn check(
    books: &Books,
    task: GrantKey,
    resources: &Resources,
    offer: Option<GrantKey>,
) -> Result<Amounts, BadResize> {
    let (task, offer) = (books.grant(task), offer.map(|offer| books.grant(offer)));
    assert_eq!(task.stage, Stage::Running);
    if task.is_paused() {
        return Err(BadResize::Paused);
    }
    let loan = Loan::in_books(&task.amounts);
    if let Some(offer) = offer {
        if (offer.agent, offer.member, Loan::in_books(&offer.amounts))
            != (task.agent, task.member, loan)
        {
            return Err(BadResize::UnlikeOffer);
        }
        if books.demand(offer.demand).gang.is_some() {
            return Err(BadResize::GangOffer);
        }
    }
    let amounts = loan.book(books.kinds().amounts(resources).ok_or(BadResize::ExceedsOffer)?);
    let growth = amounts.saturating_sub(&task.amounts);
    if !offer.map_or(Amounts::ZERO, |offer| *offer.amounts).contains(&growth) {
        return Err(BadResize::ExceedsOffer);
    }
    if let Some(guarantee) = task.guarantee {
        let mut room = books.guarantee(guarantee).unused();
        if let Some(offer) = offer.filter(|offer| offer.guarantee == Some(guarantee)) {
            room += &offer.amounts;
        }
        if !room.contains(&growth) {
            return Err(BadResize::NotGuaranteed);
        }
    }
    Ok(amounts)
}
