//! The demands whose frameworks are to be told why they wait, after the next round of allocation.

use std::collections::BTreeSet;

use offerd_allocator::DemandKey;

/// It may name demands that have been withdrawn since.
#[derive(Debug, Clone, Default)]
pub(super) struct ExplainQueue {
    asked: BTreeSet<DemandKey>,
    /// Demands that no agent may be able to meet any more.
    to_check: BTreeSet<DemandKey>,
    check_all: bool,
}

impl ExplainQueue {
    /// Several questions before the next round get one answer.
    pub(super) fn ask(&mut self, key: DemandKey) {
        self.asked.insert(key);
    }

    pub(super) fn check(&mut self, key: DemandKey) {
        self.to_check.insert(key);
    }

    pub(super) fn check_all(&mut self) {
        self.check_all = true;
    }

    /// Takes the demands to check. `all` is read only if every one is to be checked.
    pub(super) fn take_checks(
        &mut self,
        all: impl Iterator<Item = DemandKey>,
    ) -> BTreeSet<DemandKey> {
        if std::mem::take(&mut self.check_all) {
            self.to_check.extend(all);
        }
        std::mem::take(&mut self.to_check)
    }

    pub(super) fn take_asked(&mut self) -> BTreeSet<DemandKey> {
        std::mem::take(&mut self.asked)
    }
}
