//! Accounts, in the form in which listings show them.

use offerd_resources::Resources;

use crate::books::Books;
use crate::primitives::{Account, Amounts, Stage};

/// What an agent, role, framework or cluster has in the books.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Holdings {
    /// Held by tasks, including those that are stopping.
    pub allocated: Resources,
    /// Lent to tasks, on top of that.
    pub borrowed: Resources,
    /// On offer, or in holds. What is lent is left out.
    pub offered: Resources,
}

impl Holdings {
    pub(crate) fn sum<'a>(books: &Books, accounts: impl IntoIterator<Item = &'a Account>) -> Self {
        let (mut allocated, mut offered) = (Amounts::ZERO, Amounts::ZERO);
        for account in accounts {
            allocated += &account.allocated();
            offered += &(account.at(Stage::Offer) + &account.at(Stage::Hold));
        }
        Self {
            allocated: books.kinds().resources(&allocated.unlent()),
            borrowed: books.kinds().resources(&allocated.lent()),
            offered: books.kinds().resources(&offered.unlent()),
        }
    }
}
