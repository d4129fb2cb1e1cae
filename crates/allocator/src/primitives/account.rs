//! Sums of grants, as kept for each agent, role and framework.

use super::{Amounts, KindSet, PLACES};

/// How far a grant has come. Grants are taken back in this order, the earliest stage first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Room that is promised to a demand, and will be offered once it is free.
    Hold,
    Offer,
    Running,
    /// A task that has been told to stop. It takes up room, but no longer counts toward a share.
    Stopping,
}

/// The sum of some grants, by kind and stage. It is laid out so that cpus and memory, which most
/// tasks ask for, share one cache line.
#[derive(Debug, Clone, Default, PartialEq)]
#[repr(align(64))]
pub(crate) struct Account([[u64; 4]; PLACES]);

impl Account {
    pub(crate) fn at(&self, stage: Stage) -> Amounts {
        Amounts::from_fn(|kind| self.0[kind][stage as usize])
    }

    pub(crate) fn of(&self, stage: Stage, kind: usize) -> u64 {
        self.0[kind][stage as usize]
    }

    /// What counts toward a share: everything but the stopping tasks.
    pub(crate) fn held(&self) -> Amounts {
        Amounts::from_fn(|kind| self.held_of(kind))
    }

    pub(crate) fn held_of(&self, kind: usize) -> u64 {
        self.all_of(kind) - self.0[kind][Stage::Stopping as usize]
    }

    /// What takes up room on an agent now: everything but the holds.
    pub(crate) fn occupied(&self) -> Amounts {
        Amounts::from_fn(|kind| self.all_of(kind) - self.0[kind][Stage::Hold as usize])
    }

    /// What tasks have, whether they are running or stopping.
    pub(crate) fn allocated(&self) -> Amounts {
        self.at(Stage::Running) + &self.at(Stage::Stopping)
    }

    pub(crate) fn all(&self) -> Amounts {
        Amounts::from_fn(|kind| self.all_of(kind))
    }

    pub(crate) fn all_of(&self, kind: usize) -> u64 {
        self.0[kind].iter().sum()
    }

    /// Adds `amounts`, or subtracts them. Only `kinds` are read, which must include all that are not zero.
    pub(crate) fn post(&mut self, stage: Stage, kinds: KindSet, amounts: &Amounts, add: bool) {
        for kind in kinds.iter() {
            self.post_one(stage, kind, amounts[kind], add);
        }
    }

    #[inline]
    pub(crate) fn post_one(&mut self, stage: Stage, kind: usize, amount: u64, add: bool) {
        let sum = &mut self.0[kind][stage as usize];
        *sum = if add { *sum + amount } else { *sum - amount };
    }
}
