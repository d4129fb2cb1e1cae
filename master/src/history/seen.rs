//! Lets a reader of the history skip a task that it has already met.

use std::collections::BTreeMap;

use offerd_model::{TaskId, Term};
use rangemap::RangeInclusiveSet;

/// A task can be in the history twice: if its end was not acknowledged before a change of leader, the
/// next leader records it again. Ids are mostly consecutive, so a set of ranges stays small.
#[derive(Debug, Default)]
pub(crate) struct SeenTasks(BTreeMap<Term, RangeInclusiveSet<u64>>);

impl SeenTasks {
    /// Returns `true` the first time that it is called with an id.
    pub(crate) fn insert(&mut self, id: TaskId) -> bool {
        let serials = self.0.entry(id.term()).or_default();
        let is_new = !serials.contains(&id.serial());
        serials.insert(id.serial()..=id.serial());
        is_new
    }
}
