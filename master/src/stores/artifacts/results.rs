//! The outputs and checkpoints of jobs.
//!
//! ```text
//! jobs/JOB/outputs/INDEX
//! jobs/JOB/checkpoints/INDEX/TASK
//! ```
//!
//! The keys say all there is to know, so the cluster's store has no record of them, and a sweep of a million tasks adds
//! nothing to it. A leader learns what each job keeps by listing them once.
//!
//! A checkpoint is under the id of the task that saved it, and the highest id counts. So an attempt that was given up, and
//! comes back late, cannot replace the checkpoint of a later one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use offerd_files::results::HASH_BYTES;
use offerd_model::{FilesId, JobId, RoleName, TaskId, Time};
use tokio::sync::watch;
use tonic::Status;

use super::blobs::{Blobs, Listed};
use super::{Blob, Ledger};

/// How many results are deleted in one request.
const DELETED_AT_ONCE: usize = 1000;

/// Names one result.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ResultKey {
    pub(crate) job: JobId,
    pub(crate) index: u64,
    /// For a checkpoint: the task that saves it.
    pub(crate) checkpoint_of: Option<TaskId>,
}

/// Who pays for an upload.
#[derive(Debug)]
pub(crate) struct Charge {
    pub(crate) role: RoleName,
    pub(crate) quota: u64,
}

/// What one job keeps.
#[derive(Debug, Clone, Default)]
pub(crate) struct Holding {
    /// `None` if this leader has never known the job.
    pub(crate) role: Option<RoleName>,
    pub(crate) last_stored_at: Time,
    pub(crate) has_checkpoints: bool,
    bytes: u64,
}

#[derive(Debug)]
pub(crate) struct Results {
    blobs: Blobs,
    ledger: Arc<Ledger>,
    holdings: Mutex<BTreeMap<JobId, Holding>>,
    /// How the last try at [`Results::count`] went.
    counted: watch::Sender<Option<Result<(), Status>>>,
}

impl Results {
    pub(super) fn new(blobs: Blobs, ledger: Arc<Ledger>) -> Self {
        Self { blobs, ledger, holdings: Mutex::default(), counted: watch::Sender::default() }
    }

    /// Finds what each job keeps. Nothing is stored or deleted until this has succeeded once.
    pub(crate) async fn count(
        &self,
        role_of: impl Fn(JobId) -> Option<RoleName>,
    ) -> Result<(), Status> {
        let add = async |mut found: BTreeMap<JobId, Holding>, listed: Listed| {
            let mut parts = listed.key.split('/').skip(1);
            if let Some(Ok(job)) = parts.next().map(str::parse) {
                let holding = found.entry(job).or_default();
                holding.bytes += listed.size;
                holding.last_stored_at = holding.last_stored_at.max(listed.stored_at);
                holding.has_checkpoints |= parts.next() == Some("checkpoints");
            }
            Ok(found)
        };
        let outcome =
            self.blobs.list("jobs").try_fold(BTreeMap::new(), add).await.map(|mut found| {
                for (&job, holding) in &mut found {
                    holding.role = role_of(job);
                    self.ledger.add(holding.role.as_ref(), holding.bytes);
                }
                *self.lock() = found;
            });
        self.counted.send_replace(Some(outcome.clone()));
        outcome
    }

    /// Stores a result, unless `pieces` ends in an error. It does not read them until it has found room for `most_bytes`.
    pub(crate) async fn store(
        &self,
        key: ResultKey,
        charge: Charge,
        most_bytes: u64,
        pieces: impl Stream<Item = Result<Bytes, Status>> + Unpin,
    ) -> Result<(), Status> {
        self.wait_for_count().await?;
        let ResultKey { job, index, checkpoint_of } = key;
        let (name, mut earlier) = match checkpoint_of {
            Some(task) => {
                (format!("{}/{task}", checkpoints(job, index)), self.checkpoints(job, index).await?)
            }
            None => (output(job, index), BTreeMap::new()),
        };
        earlier.retain(|&task, _| Some(task) < checkpoint_of);
        let replaced = self.blobs.size_of(&name).await?.unwrap_or(0);
        let freed = replaced + earlier.values().map(|listed| listed.size).sum::<u64>();
        let reservation = self.ledger.reserve(&charge.role, most_bytes, freed, charge.quota)?;
        let size = AtomicU64::new(0);
        let pieces =
            pieces.inspect_ok(|piece| _ = size.fetch_add(piece.len() as u64, Ordering::Relaxed));
        self.blobs.put(&name, &charge.role, most_bytes, pieces).await?;

        self.note_stored(key, charge.role, size.into_inner());
        drop(reservation);
        self.note_deleted(job, replaced);
        // What a failure here leaves goes with the rest of the job's results.
        _ = self.delete_listed(job, earlier.into_values().collect()).await;
        Ok(())
    }

    /// The indices whose outputs are stored, in order.
    pub(crate) async fn outputs(&self, job: JobId) -> Result<Vec<u64>, Status> {
        let listed = self.blobs.list(&format!("jobs/{job}/outputs"));
        let indices =
            listed.try_filter_map(async |listed| Ok(last_part(&listed.key).parse::<u64>().ok()));
        let mut indices: Vec<_> = indices.try_collect().await?;
        indices.sort_unstable();
        indices.dedup();
        Ok(indices)
    }

    pub(crate) async fn open_output(&self, job: JobId, index: u64) -> Result<Option<Blob>, Status> {
        self.blobs.open(&output(job, index), None).await
    }

    /// Whether this is the hash of a stored output.
    pub(crate) async fn output_has_hash(
        &self,
        job: JobId,
        index: u64,
        hash: &[u8],
    ) -> Result<bool, Status> {
        let Some(end) = self.blobs.open(&output(job, index), Some(HASH_BYTES as u64)).await? else {
            return Ok(false);
        };
        Ok(end.pieces.try_collect::<Vec<_>>().await?.concat() == hash)
    }

    pub(crate) async fn has_checkpoint(&self, job: JobId, index: u64) -> Result<bool, Status> {
        Ok(!self.checkpoints(job, index).await?.is_empty())
    }

    pub(crate) async fn open_checkpoint(
        &self,
        job: JobId,
        index: u64,
    ) -> Result<Option<Blob>, Status> {
        let Some((_, latest)) = self.checkpoints(job, index).await?.pop_last() else {
            return Ok(None);
        };
        let replaced = || Status::unavailable("the checkpoint has just been replaced");
        self.blobs.open(&latest.key, None).await?.ok_or_else(replaced).map(Some)
    }

    pub(crate) fn holdings(&self) -> BTreeMap<JobId, Holding> {
        self.lock().clone()
    }

    /// Deletes all that a job keeps. Returns the bytes.
    pub(crate) async fn delete(&self, job: JobId) -> Result<u64, Status> {
        let bytes = self.delete_beneath(job, &format!("jobs/{job}")).await?;
        self.note_deleted(job, u64::MAX);
        Ok(bytes)
    }

    pub(crate) async fn delete_checkpoints(&self, job: JobId) -> Result<(), Status> {
        self.delete_beneath(job, &format!("jobs/{job}/checkpoints")).await?;
        if let Some(holding) = self.lock().get_mut(&job) {
            holding.has_checkpoints = false;
        }
        Ok(())
    }

    /// The archives in the cluster's store that hold results.
    pub(crate) fn archives(&self) -> BTreeSet<FilesId> {
        self.blobs.archives()
    }

    /// Waits until the ledger has all results.
    pub(crate) async fn wait_for_count(&self) -> Result<(), Status> {
        let mut counted = self.counted.subscribe();
        let outcome = counted.wait_for(Option::is_some).await;
        outcome.ok().and_then(|outcome| outcome.clone()).expect("this holds the sender")
    }

    async fn checkpoints(
        &self,
        job: JobId,
        index: u64,
    ) -> Result<BTreeMap<TaskId, Listed>, Status> {
        let by_task = async |listed: Listed| {
            Ok(last_part(&listed.key).parse().ok().map(|task| (task, listed)))
        };
        self.blobs.list(&checkpoints(job, index)).try_filter_map(by_task).try_collect().await
    }

    async fn delete_beneath(&self, job: JobId, folder: &str) -> Result<u64, Status> {
        self.wait_for_count().await?;
        let (mut batches, mut bytes) = (self.blobs.list(folder).chunks(DELETED_AT_ONCE), 0);
        while let Some(batch) = batches.next().await {
            bytes += self.delete_listed(job, batch.into_iter().collect::<Result<_, _>>()?).await?;
        }
        Ok(bytes)
    }

    async fn delete_listed(&self, job: JobId, listed: Vec<Listed>) -> Result<u64, Status> {
        let bytes = listed.iter().map(|listed| listed.size).sum();
        self.blobs.delete(listed.into_iter().map(|listed| listed.key).collect()).await?;
        self.note_deleted(job, bytes);
        Ok(bytes)
    }

    fn note_stored(&self, key: ResultKey, role: RoleName, bytes: u64) {
        let mut holdings = self.lock();
        let holding =
            holdings.entry(key.job).or_insert(Holding { role: Some(role), ..Holding::default() });
        self.ledger.add(holding.role.as_ref(), bytes);
        holding.bytes += bytes;
        holding.last_stored_at = SystemTime::now().into();
        holding.has_checkpoints |= key.checkpoint_of.is_some();
    }

    fn note_deleted(&self, job: JobId, bytes: u64) {
        let mut holdings = self.lock();
        let Some(holding) = holdings.get_mut(&job) else { return };
        let bytes = bytes.min(holding.bytes);
        self.ledger.remove(holding.role.as_ref(), bytes);
        holding.bytes -= bytes;
        if holding.bytes == 0 {
            holdings.remove(&job);
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<JobId, Holding>> {
        self.holdings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn output(job: JobId, index: u64) -> String {
    format!("jobs/{job}/outputs/{index}")
}

fn checkpoints(job: JobId, index: u64) -> String {
    format!("jobs/{job}/checkpoints/{index}")
}

fn last_part(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}
