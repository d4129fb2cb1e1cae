//! What each segment is known to hold, so that a question about one job or one task need not read them all.
//!
//! It is only in memory, and is filled as segments are read. So the first scan after a start reads everything.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offerd_model::{FrameworkId, TaskId, TaskRecord, TaskState, Time};

use super::archive::{Segment, SegmentName};

/// A segment with more frameworks than this counts as having any, so that the catalog stays small.
const MOST_FRAMEWORKS: usize = 1000;

/// A summary of one segment's entries.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    frameworks: BTreeSet<FrameworkId>,
    /// From the lowest id to the highest.
    tasks: Option<RangeInclusive<TaskId>>,
    states: BTreeSet<TaskState>,
}

impl Contents {
    pub(super) fn add_framework(&mut self, id: FrameworkId) {
        if self.frameworks.len() <= MOST_FRAMEWORKS {
            self.frameworks.insert(id);
        }
    }

    pub(super) fn add_task(&mut self, task: &TaskRecord, state: TaskState) {
        let (first, last) =
            self.tasks.take().map_or((task.id, task.id), RangeInclusive::into_inner);
        self.tasks = Some(first.min(task.id)..=last.max(task.id));
        self.states.insert(state);
        self.add_framework(task.framework);
    }

    pub(crate) fn may_have_framework(&self, id: FrameworkId) -> bool {
        self.frameworks.len() > MOST_FRAMEWORKS || self.frameworks.contains(&id)
    }

    pub(crate) fn has_state(&self, state: TaskState) -> bool {
        self.states.contains(&state)
    }

    /// The ids that its tasks lie between, if it has any.
    pub(crate) fn tasks(&self) -> Option<&RangeInclusive<TaskId>> {
        self.tasks.as_ref()
    }
}

/// Clones share what they know.
#[derive(Debug, Clone, Default)]
pub(super) struct Catalog(Arc<Mutex<BTreeMap<SegmentName, Row>>>);

#[derive(Debug)]
struct Row {
    /// The segment's size and time when it was read. The row is void once either has changed.
    version: (u64, Time),
    contents: Arc<Contents>,
}

impl Catalog {
    pub(super) fn get(&self, segment: Segment) -> Option<Arc<Contents>> {
        let rows = self.rows();
        let row = rows.get(&segment.name)?;
        (row.version == (segment.bytes, segment.modified_at)).then(|| row.contents.clone())
    }

    pub(super) fn insert(&self, segment: Segment, contents: Contents) {
        let version = (segment.bytes, segment.modified_at);
        self.rows().insert(segment.name, Row { version, contents: contents.into() });
    }

    pub(super) fn forget(&self, name: SegmentName) {
        self.rows().remove(&name);
    }

    fn rows(&self) -> MutexGuard<'_, BTreeMap<SegmentName, Row>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
