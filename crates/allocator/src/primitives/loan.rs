//! Which of a task's resources are borrowed from what other tasks leave idle.

use offerd_resources::{Kind, Resources};

use super::amounts::{Amounts, LENT, LENT_CPUS, LENT_MEM};

/// The kinds that a task borrows. It holds its other kinds in the ordinary way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum Loan {
    #[default]
    None,
    Cpus,
    CpusAndMem,
}

impl Loan {
    /// The loan of a grant that is booked with these amounts.
    pub(crate) fn in_books(amounts: &Amounts) -> Self {
        Self::of(amounts[LENT_CPUS], amounts[LENT_MEM])
    }

    /// The loan of a task whose record says that it has borrowed this.
    pub(crate) fn on_record(borrowed: &Resources) -> Self {
        Self::of(borrowed.get(&Kind::CPUS), borrowed.get(&Kind::MEM))
    }

    fn of(cpus: u64, mem: u64) -> Self {
        match (cpus, mem) {
            (0, _) => Self::None,
            (_, 0) => Self::Cpus,
            _ => Self::CpusAndMem,
        }
    }

    /// A task's amounts as they are booked: each borrowed kind moves to its place for what is lent.
    pub(crate) fn book(self, mut amounts: Amounts) -> Amounts {
        for (lent, kind) in LENT.into_iter().take(self as usize) {
            amounts[lent] = std::mem::take(&mut amounts[kind]);
        }
        amounts
    }
}
