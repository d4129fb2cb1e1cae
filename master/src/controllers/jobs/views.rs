//! The jobs as the store has them, for listings and for those who watch one. Reading them never waits for the
//! controller or a write.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offerd_jobs::detached::Detached;
use offerd_model::job::JobView;
use offerd_model::{JobId, RoleName, TaskUpdate};
use tokio::sync::{broadcast, watch};

/// How many changes of tasks a watcher can fall behind.
const TASK_BACKLOG: usize = 8192;

#[derive(Debug, Clone, Default)]
pub(super) struct StoredViews(Arc<Mutex<BTreeMap<JobId, Row>>>);

#[derive(Debug)]
struct Row {
    view: JobView,
    quota_role: RoleName,
    /// These two are there only while someone watches.
    changes: Option<watch::Sender<()>>,
    tasks: Option<broadcast::Sender<Arc<TaskUpdate>>>,
}

/// Tells of the changes of one job. Both channels close if the job is forgotten.
#[derive(Debug)]
pub(crate) struct JobWatcher {
    pub(crate) changes: watch::Receiver<()>,
    pub(crate) tasks: Option<broadcast::Receiver<Arc<TaskUpdate>>>,
}

impl StoredViews {
    pub(super) fn insert(&self, id: JobId, job: &Detached) {
        let (view, mut rows) = (job.view(id), self.lock());
        if let Some(row) = rows.get_mut(&id) {
            row.view = view;
            row.changes.take_if(|changes| changes.send(()).is_err());
            row.tasks.take_if(|tasks| tasks.receiver_count() == 0);
        } else {
            let quota_role = job.job().quota_role.clone().unwrap_or_else(|| view.role.clone());
            rows.insert(id, Row { view, quota_role, changes: None, tasks: None });
        }
    }

    pub(super) fn tell_of_tasks(&self, id: JobId, updates: Vec<TaskUpdate>) {
        if let Some(tasks) = self.lock().get(&id).and_then(|row| row.tasks.as_ref()) {
            for update in updates {
                _ = tasks.send(update.into());
            }
        }
    }

    pub(super) fn watch(&self, id: JobId, with_tasks: bool) -> Option<JobWatcher> {
        let mut rows = self.lock();
        let Row { changes, tasks, .. } = rows.get_mut(&id)?;
        let tasks = with_tasks
            .then(|| tasks.get_or_insert_with(|| broadcast::Sender::new(TASK_BACKLOG)).subscribe());
        Some(JobWatcher { changes: changes.get_or_insert_default().subscribe(), tasks })
    }

    pub(super) fn remove(&self, id: JobId) {
        self.lock().remove(&id);
    }

    pub(super) fn get(&self, id: JobId) -> Option<JobView> {
        self.read(id, JobView::clone)
    }

    pub(super) fn read<T>(&self, id: JobId, look: impl FnOnce(&JobView) -> T) -> Option<T> {
        self.lock().get(&id).map(|row| look(&row.view))
    }

    pub(super) fn quota_role(&self, id: JobId) -> Option<RoleName> {
        self.lock().get(&id).map(|row| row.quota_role.clone())
    }

    /// The job that was submitted last of those that `is_wanted`.
    pub(super) fn latest(&self, is_wanted: impl Fn(&JobView) -> bool) -> Option<JobView> {
        self.lock().values().map(|row| &row.view).rfind(|view| is_wanted(view)).cloned()
    }

    /// The job that was submitted next after `last`, or the first of all.
    pub(super) fn after(&self, last: Option<JobId>) -> Option<JobView> {
        let start = last.map_or(Bound::Unbounded, Bound::Excluded);
        self.lock().range((start, Bound::Unbounded)).next().map(|(_, row)| row.view.clone())
    }

    /// Each job whose outputs a job under way needs, with one that does.
    pub(super) fn needed_as_inputs(&self) -> BTreeMap<JobId, JobId> {
        let rows = self.lock();
        let under_way = rows.values().map(|row| &row.view).filter(|view| view.ended_at.is_none());
        under_way.flat_map(|view| view.inputs.iter().map(|input| (input.job, view.id))).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<JobId, Row>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
