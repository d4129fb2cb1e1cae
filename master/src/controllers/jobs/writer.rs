//! Stores the changes of all jobs in one write, and then shows them in listings.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_jobs::detached::Detached;
use offerd_model::{JobId, Time};

use super::StoredViews;
use super::table::JobTable;
use crate::records::Write;
use crate::records::jobs::{delete_job, put_job_changes, put_job_spec};
use crate::stores::SharedStore;

/// How long a change that holds up no launch, such as the end of a task, waits for others to share its
/// write. This spares etcd.
const BATCH_TIME: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// How the store differs from the memory, for one job.
enum Change {
    /// The store has nothing of the job yet.
    Submitted,
    Progressed,
    /// The job is no longer in the table. These writes delete it.
    Forgotten(Vec<Write>),
}

pub(super) struct JobWriter {
    store: SharedStore,
    views: StoredViews,
    changes: BTreeMap<JobId, Change>,
    write_at: Option<Time>,
    is_failing: bool,
}

impl JobWriter {
    pub(super) fn new(store: SharedStore, views: StoredViews) -> Self {
        Self { store, views, changes: BTreeMap::new(), write_at: None, is_failing: false }
    }

    /// When [`JobWriter::write`] must be called at the latest.
    pub(super) fn write_at(&self) -> Option<Time> {
        self.write_at
    }

    /// Whether the last write failed.
    pub(super) fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// The jobs that the store does not have as they are.
    pub(super) fn unstored(&self) -> impl Iterator<Item = JobId> {
        self.changes.keys().copied()
    }

    pub(super) fn submitted(&mut self, id: JobId, now: Time) {
        self.changes.insert(id, Change::Submitted);
        self.write_at = Some(now);
    }

    /// Notes whatever of the job is not stored.
    pub(super) fn progressed(&mut self, id: JobId, job: &Detached, now: Time) {
        if job.is_unstored() {
            self.changes.entry(id).or_insert(Change::Progressed);
            // After a failed write even a launch waits for the retry, or we would spin on a full disk.
            if job.is_urgent() && !job.is_failing {
                self.write_at = Some(now);
            }
            self.write_at.get_or_insert(now + BATCH_TIME);
        }
    }

    pub(super) fn forgotten(&mut self, id: JobId, job: &Detached, now: Time) {
        self.views.remove(id);
        self.changes.insert(id, Change::Forgotten(delete_job(id, job)));
        self.write_at.get_or_insert(now + BATCH_TIME);
    }

    /// Writes all changes together with `writes`, and tells each job how that went. If the write fails, a job that was just
    /// submitted is removed from the table, since its user is told that it was not accepted.
    pub(super) async fn write(
        &mut self,
        table: &mut JobTable,
        mut writes: Vec<Write>,
        now: Time,
    ) -> Result<(), String> {
        let changes = std::mem::take(&mut self.changes);
        for (&id, change) in &changes {
            match (change, table.get(id)) {
                (Change::Forgotten(deletions), _) => writes.extend_from_slice(deletions),
                (_, None) => unreachable!("a job that leaves the table is forgotten"),
                (_, Some(job)) => {
                    if matches!(change, Change::Submitted) {
                        writes.push(put_job_spec(id, job.job()));
                    }
                    if let Some(progress) = job.changes() {
                        writes.extend(put_job_changes(id, progress));
                    }
                }
            }
        }
        let outcome = self.store.write(&writes).await;
        for (id, change) in changes {
            match (&outcome, change) {
                (Ok(()), Change::Forgotten(_)) => {}
                (Ok(()), _) => table.update(id, |job| {
                    job.note_stored();
                    self.views.insert(id, job);
                }),
                // A write that failed may still have reached the store, so the job must be deleted.
                (Err(_), Change::Submitted) => self.forgotten(id, &table.remove(id), now),
                (Err(_), Change::Progressed) => {
                    table.update(id, |job| job.is_failing = true);
                    self.changes.insert(id, Change::Progressed);
                }
                (Err(_), forgotten @ Change::Forgotten(_)) => {
                    _ = self.changes.insert(id, forgotten)
                }
            }
        }
        self.is_failing = outcome.is_err();
        self.write_at = outcome.is_err().then_some(now + RETRY_AFTER);
        outcome
    }
}
