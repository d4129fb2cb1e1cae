//! Borrowing: running on what agents say that their tasks leave idle.
//!
//! A role borrows through a hidden child, its *borrower*, whose rank counts only what is lent and lies above
//! every ordinary rank. Everything else then follows from the ordinary rules:
//!
//! - Borrowers are served after everyone else, and among themselves by weight.
//! - A borrower's ordinary memory counts toward its role's limit but not toward its share, and any ordinary
//!   claim may take it.
//! - A borrower can revoke only other borrowers.
//!
//! When an agent lends less, only offers and holds are taken back here. The agent evicts tasks by itself.

use std::collections::BTreeSet;

use offerd_model::{Class, Classes, Demand, RescindReason};
use offerd_resources::Kind;

use crate::books::{Action, Books};
use crate::primitives::{AgentKey, Amounts, DemandKey, LENT, Loan, Stage};
use crate::state::{Change, Posting};

/// The ways in which a demand can be served. It gets one variant for each.
pub(crate) fn loans(stated: &Demand) -> impl Iterator<Item = Loan> + use<> {
    let borrows = stated.classes.contains(Class::Borrowed);
    let loans = [
        (Loan::None, stated.classes != Classes::BORROWED),
        (Loan::Cpus, borrows),
        (Loan::CpusAndMem, borrows && stated.shape.get(&Kind::MEM) > 0),
    ];
    loans.into_iter().filter_map(|(loan, is_taken)| is_taken.then_some(loan))
}

/// One variant's part of the count `wanted`, which is what the other variants have not been promised.
/// Only one variant of a gang at a time gets any.
pub(crate) fn part_of_count(books: &Books, key: DemandKey, wanted: Option<u64>) -> Option<u64> {
    let others = books.demands().variants(key).filter(|&other| other != key);
    let promised: u64 = others.map(|other| books.demand(other).promised()).sum();
    let is_gang_elsewhere = promised > 0 && books.demand(key).gang.is_some();
    wanted.map(|wanted| if is_gang_elsewhere { 0 } else { wanted.saturating_sub(promised) })
}

/// Takes back the newest hold, or else the newest offer, that what an agent lends no longer covers.
pub(crate) fn next_overlent(books: &Books, key: AgentKey) -> Option<Action> {
    let agent = books.agent(key);
    let newest_over = |stage, taken: Amounts| {
        let over = taken.saturating_sub(&agent.capacity);
        let (lent, _) = LENT
            .into_iter()
            .find(|&(lent, _)| over[lent] > 0 && agent.account.at(stage)[lent] > 0)?;
        let grants = agent.grants.iter().map(|&key| (key, books.grant(key)));
        grants
            .filter(|(_, grant)| grant.stage == stage && grant.amounts[lent] > 0)
            .max_by_key(|&(key, grant)| (grant.since, key))
            .map(|(key, _)| key)
    };
    newest_over(Stage::Hold, agent.account.held()).map(Action::EndHold).or_else(|| {
        let offer = newest_over(Stage::Offer, agent.account.occupied())?;
        Some(Action::Rescind(offer, RescindReason::NoLongerLent))
    })
}

/// Knows which demands' variants no longer divide their shared count rightly.
#[derive(Debug, Clone, Default)]
pub(super) struct SharedCounts {
    /// By primary.
    stale: BTreeSet<DemandKey>,
}

/// Divides one demand's count between its variants again.
#[derive(Debug)]
pub(crate) struct Division {
    /// The last goes first, so that borrowed offers are the first to be given up.
    variants: Vec<DemandKey>,
}

impl SharedCounts {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        let demand = match *change {
            Change::Booked(Posting { grant, demand, .. })
            | Change::Grown(Posting { grant, demand, .. })
            | Change::Released(Posting { grant, demand, .. })
                if grant.stage() < Stage::Running =>
            {
                demand
            }
            Change::Launched(demand) => demand,
            _ => return,
        };
        if let Some(primary) = books.demands().shared_primary(demand) {
            self.stale.insert(primary);
        }
    }

    pub(super) fn next(&mut self, books: &Books) -> Option<Division> {
        let primary = books.demands().shared_primary(self.stale.pop_first()?);
        let variants = primary.into_iter().flat_map(|key| books.demands().variants(key));
        Some(Division { variants: variants.collect() })
    }
}

impl Division {
    /// A variant can give up offers when its part is set, so each part is computed only once the last is applied.
    pub(crate) fn next(&mut self, books: &Books) -> Option<Action> {
        let key = self.variants.pop()?;
        Some(Action::SetWanted(key, part_of_count(books, key, books.demands().wanted(key))))
    }
}
