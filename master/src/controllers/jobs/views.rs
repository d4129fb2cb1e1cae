//! The jobs as the store has them, for listings. Reading them never waits for the controller or a write.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offerd_model::JobId;
use offerd_model::job::JobView;

#[derive(Debug, Clone, Default)]
pub(super) struct StoredViews(Arc<Mutex<BTreeMap<JobId, JobView>>>);

impl StoredViews {
    pub(super) fn insert(&self, view: JobView) {
        self.lock().insert(view.id, view);
    }

    pub(super) fn remove(&self, id: JobId) {
        self.lock().remove(&id);
    }

    pub(super) fn get(&self, id: JobId) -> Option<JobView> {
        self.lock().get(&id).cloned()
    }

    /// The job that was submitted last of those that `is_wanted`.
    pub(super) fn latest(&self, is_wanted: impl Fn(&JobView) -> bool) -> Option<JobView> {
        self.lock().values().rfind(|view| is_wanted(view)).cloned()
    }

    /// The job that was submitted next after `last`, or the first of all.
    pub(super) fn after(&self, last: Option<JobId>) -> Option<JobView> {
        let start = last.map_or(Bound::Unbounded, Bound::Excluded);
        self.lock().range((start, Bound::Unbounded)).next().map(|(_, view)| view.clone())
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<JobId, JobView>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
