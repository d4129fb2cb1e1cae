//! The archives of files that the cluster keeps, in its store, so that any master can serve them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use offerd_files::Files;
use offerd_model::{FilesId, FrameworkId, limits};
use tonic::Status;

use crate::driver::Handle;
use crate::records::jobs::{
    FilesRecord, decode_bytes, delete_files, piece_key, put_files, put_piece,
};
use crate::store::SharedStore;

/// In base64, it fits in one transaction of etcd's.
const PIECE_BYTES: usize = 512 << 10;
/// How long an upload waits for the job that is to name it.
const UNCLAIMED_FOR: Duration = Duration::from_secs(60);
const CACHE_BYTES: usize = 2 * limits::FILES_BYTES;

#[derive(Debug)]
pub(crate) struct Shelf {
    store: SharedStore,
    /// Each with when it was last uploaded.
    kept: Mutex<BTreeMap<FilesId, (FilesRecord, Instant)>>,
    /// Held while the store's records change.
    changing: tokio::sync::Mutex<()>,
    /// The newest last. It is held while one is read, since many agents ask for the same at once.
    cache: tokio::sync::Mutex<VecDeque<Files>>,
}

impl Shelf {
    pub(crate) fn new(store: SharedStore, stored: BTreeMap<FilesId, FilesRecord>) -> Self {
        let kept = stored.into_iter().map(|(id, record)| (id, (record, Instant::now())));
        Self {
            store,
            kept: Mutex::new(kept.collect()),
            changing: Default::default(),
            cache: Default::default(),
        }
    }

    /// Its record comes first, so that no piece can be left behind unlisted.
    pub(crate) async fn keep(
        &self,
        files: Files,
        framework: Option<FrameworkId>,
    ) -> Result<(), Status> {
        let (_alone, id, pieces) =
            (self.changing.lock().await, files.id(), files.bytes().chunks(PIECE_BYTES));
        let old = self.kept().get(id).map(|(record, _)| record.clone());
        if old.is_none() && self.bytes() + files.bytes().len() > limits::ALL_FILES_BYTES {
            return Err(Status::failed_precondition(format!(
                "the cluster keeps {} MiB of files for jobs, and has no room for these: try again when some jobs have ended",
                limits::ALL_FILES_BYTES >> 20
            )));
        }
        let mut record = old.clone().unwrap_or(FilesRecord {
            bytes: files.bytes().len(),
            pieces: pieces.len(),
            ..FilesRecord::default()
        });
        self.kept().insert(id.clone(), (record.clone(), Instant::now()));
        if !record.is_whole {
            let pieces = pieces.enumerate().map(|(number, piece)| put_piece(id, number, piece));
            for write in [put_files(id, &record)].into_iter().chain(pieces) {
                self.store.write(&[write]).await.map_err(Status::unavailable)?;
            }
        }
        record.is_whole = true;
        record.frameworks.extend(
            framework.map(|id| id.to_string()).filter(|id| !record.frameworks.contains(id)),
        );
        if old.as_ref() != Some(&record) {
            self.store.write(&[put_files(id, &record)]).await.map_err(Status::unavailable)?;
        }
        self.kept().insert(id.clone(), (record, Instant::now()));
        Ok(())
    }

    pub(crate) fn require(&self, id: &FilesId) -> Result<(), Status> {
        self.pieces(id).map(drop)
    }

    pub(crate) async fn fetch(&self, id: &FilesId) -> Result<Files, Status> {
        let mut cache = self.cache.lock().await;
        if let Some(files) = cache.iter().find(|files| files.id() == id) {
            return Ok(files.clone());
        }
        let mut bytes = Vec::new();
        for number in 0..self.pieces(id)? {
            let value = self.store.lock().await.read(&piece_key(id, number)).await;
            let value = value.map_err(|error| Status::unavailable(error.to_string()))?;
            bytes.extend(value.and_then(|value| decode_bytes(&value).ok()).unwrap_or_default());
        }
        let files = Some(Files::from_bytes(bytes)).filter(|files| files.id() == id);
        let Some(files) = files else {
            // The next upload then replaces it.
            self.kept().entry(id.clone()).and_modify(|(record, _)| record.is_whole = false);
            return Err(Status::data_loss(
                "the task's files are damaged in the store: submit them again",
            ));
        };
        cache.push_back(files.clone());
        while cache.iter().map(|files| files.bytes().len()).sum::<usize>() > CACHE_BYTES {
            cache.pop_front();
        }
        Ok(files)
    }

    /// Whether the largest upload would not fit.
    pub(crate) fn is_short(&self) -> bool {
        self.bytes() + limits::FILES_BYTES > limits::ALL_FILES_BYTES
    }

    /// Removes those that are not `needed`, have no framework, and were not just uploaded.
    pub(crate) async fn clear_all_but(&self, needed: &BTreeSet<FilesId>, driver: &Handle) {
        let Ok(_alone) = self.changing.try_lock() else { return };
        let named: Vec<_> =
            self.kept().values().flat_map(|(record, _)| &record.frameworks).cloned().collect();
        let ask = driver.ask(|state, _| {
            BTreeSet::from_iter(
                named
                    .into_iter()
                    .filter(|id| !id.parse().is_ok_and(|id| state.cluster.has_framework(id))),
            )
        });
        let Ok(gone) = ask.await else { return };
        let is_unwanted = |id: &FilesId, (record, uploaded_at): &mut (FilesRecord, Instant)| {
            record.frameworks.retain(|framework| !gone.contains(framework));
            record.frameworks.is_empty()
                && !needed.contains(id)
                && uploaded_at.elapsed() >= UNCLAIMED_FOR
        };
        let unwanted: Vec<_> = self.kept().extract_if(.., is_unwanted).collect();
        let writes: Vec<_> =
            unwanted.iter().flat_map(|(id, (record, _))| delete_files(id, record)).collect();
        if self.store.write(&writes).await.is_err() {
            self.kept().extend(
                unwanted.into_iter().map(|(id, (record, at))| {
                    (id, (FilesRecord { is_whole: false, ..record }, at))
                }),
            );
        }
        if let Ok(mut cache) = self.cache.try_lock() {
            cache.retain(|files| self.kept().contains_key(files.id()));
        }
    }

    fn pieces(&self, id: &FilesId) -> Result<usize, Status> {
        let whole = self
            .kept()
            .get(id)
            .filter(|(record, _)| record.is_whole)
            .map(|(record, _)| record.pieces);
        whole.ok_or_else(|| {
            Status::not_found("the cluster no longer has the task's files: submit them again")
        })
    }

    fn bytes(&self) -> usize {
        self.kept().values().map(|(record, _)| record.bytes).sum()
    }

    fn kept(&self) -> MutexGuard<'_, BTreeMap<FilesId, (FilesRecord, Instant)>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
