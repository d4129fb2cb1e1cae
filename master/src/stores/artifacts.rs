//! The artifact store: archives of files for sandboxes, by the hash of their contents.
//!
//! They are kept in the cluster's store, so that whichever master leads can serve them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use offerd_files::Files;
use offerd_model::{FilesId, FrameworkId, limits};
use tonic::Status;

use super::SharedStore;
use crate::records::artifacts::{FilesRecord, delete_files, piece_key, put_files, put_piece};
use crate::records::decode_bytes;

/// A piece of this size, in base64, fits in one transaction of etcd.
const PIECE_BYTES: usize = 512 << 10;
/// A client uploads files first and submits their job next, so a new archive is kept this long unused.
const UNCLAIMED_FOR: Duration = Duration::from_secs(60);
const CACHE_BYTES: usize = 2 * limits::FILES_BYTES;

#[derive(Debug)]
pub(crate) struct ArtifactStore {
    store: SharedStore,
    index: Mutex<BTreeMap<FilesId, Artifact>>,
    /// Held while an archive is added or removed, which takes several writes.
    writing: tokio::sync::Mutex<()>,
    /// The archives last read, oldest first. The lock is held while one is read from the store, since
    /// many agents ask for the same archive at once.
    cache: tokio::sync::Mutex<VecDeque<Files>>,
}

#[derive(Debug)]
struct Artifact {
    record: FilesRecord,
    uploaded_at: Instant,
}

impl Artifact {
    fn new(record: FilesRecord) -> Self {
        Self { record, uploaded_at: Instant::now() }
    }
}

impl ArtifactStore {
    pub(crate) fn new(store: SharedStore, stored: BTreeMap<FilesId, FilesRecord>) -> Self {
        let index = stored.into_iter().map(|(id, record)| (id, Artifact::new(record)));
        Self {
            store,
            index: Mutex::new(index.collect()),
            writing: Default::default(),
            cache: Default::default(),
        }
    }

    /// Stores an archive, and keeps it at least as long as `framework` exists.
    ///
    /// The record is written before the pieces, so that a crash leaves no piece that no record lists.
    pub(crate) async fn add(
        &self,
        files: Files,
        framework: Option<FrameworkId>,
    ) -> Result<(), Status> {
        let _writing = self.writing.lock().await;
        let (id, pieces) = (files.id(), files.bytes().chunks(PIECE_BYTES));
        let old = self.index().get(id).map(|artifact| artifact.record.clone());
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
        self.index().insert(id.clone(), Artifact::new(record.clone()));
        if !record.is_whole {
            let pieces = pieces.enumerate().map(|(number, piece)| put_piece(id, number, piece));
            for write in [put_files(id, &record)].into_iter().chain(pieces) {
                self.store.write(&[write]).await.map_err(Status::unavailable)?;
            }
        }
        record.is_whole = true;
        if let Some(framework) = framework.map(|id| id.to_string())
            && !record.frameworks.contains(&framework)
        {
            record.frameworks.push(framework);
        }
        if old.as_ref() != Some(&record) {
            self.store.write(&[put_files(id, &record)]).await.map_err(Status::unavailable)?;
        }
        self.index().insert(id.clone(), Artifact::new(record));
        Ok(())
    }

    /// Fails unless the whole archive is stored.
    pub(crate) fn require(&self, id: &FilesId) -> Result<(), Status> {
        self.piece_count(id).map(drop)
    }

    pub(crate) async fn fetch(&self, id: &FilesId) -> Result<Files, Status> {
        let mut cache = self.cache.lock().await;
        if let Some(files) = cache.iter().find(|files| files.id() == id) {
            return Ok(files.clone());
        }
        let mut bytes = Vec::new();
        for number in 0..self.piece_count(id)? {
            let value = self.store.read(&piece_key(id, number)).await;
            let value = value.map_err(|error| Status::unavailable(error.to_string()))?;
            // A piece that is missing or garbled shows in the hash below.
            bytes.extend(value.and_then(|value| decode_bytes(&value).ok()).unwrap_or_default());
        }
        let files = Files::from_bytes(bytes);
        if files.id() != id {
            // With this, the next upload of the archive writes its pieces again.
            if let Some(artifact) = self.index().get_mut(id) {
                artifact.record.is_whole = false;
            }
            return Err(Status::data_loss(
                "the task's files are damaged in the store: submit them again",
            ));
        }
        cache.push_back(files.clone());
        while cache.iter().map(|files| files.bytes().len()).sum::<usize>() > CACHE_BYTES {
            cache.pop_front();
        }
        Ok(files)
    }

    /// Whether an upload of the largest size would be refused for lack of room.
    pub(crate) fn is_nearly_full(&self) -> bool {
        self.bytes() + limits::FILES_BYTES > limits::ALL_FILES_BYTES
    }

    /// The frameworks for which archives are kept.
    pub(crate) fn frameworks(&self) -> BTreeSet<FrameworkId> {
        let index = self.index();
        let ids = index.values().flat_map(|artifact| &artifact.record.frameworks);
        ids.filter_map(|id| id.parse().ok()).collect()
    }

    /// Removes each archive that is not `needed`, whose frameworks are all `gone`, and that was not
    /// just uploaded. It does nothing while an upload is being stored.
    pub(crate) async fn remove_unused(
        &self,
        needed: &BTreeSet<FilesId>,
        gone: &BTreeSet<FrameworkId>,
    ) {
        let Ok(_writing) = self.writing.try_lock() else { return };
        let is_unused = |id: &FilesId, Artifact { record, uploaded_at }: &mut Artifact| {
            record.frameworks.retain(|id| id.parse().is_ok_and(|id| !gone.contains(&id)));
            record.frameworks.is_empty()
                && !needed.contains(id)
                && uploaded_at.elapsed() >= UNCLAIMED_FOR
        };
        let unused: Vec<_> = self.index().extract_if(.., is_unused).collect();
        let writes: Vec<_> =
            unused.iter().flat_map(|(id, artifact)| delete_files(id, &artifact.record)).collect();
        if self.store.write(&writes).await.is_err() {
            // The store may or may not have them now. They stay listed, so that the next call tries again.
            for (id, mut artifact) in unused {
                artifact.record.is_whole = false;
                self.index().insert(id, artifact);
            }
        }
        if let Ok(mut cache) = self.cache.try_lock() {
            cache.retain(|files| self.index().contains_key(files.id()));
        }
    }

    fn piece_count(&self, id: &FilesId) -> Result<usize, Status> {
        match self.index().get(id) {
            Some(Artifact { record, .. }) if record.is_whole => Ok(record.pieces),
            _ => Err(Status::not_found(
                "the cluster no longer has the task's files: submit them again",
            )),
        }
    }

    fn bytes(&self) -> usize {
        self.index().values().map(|artifact| artifact.record.bytes).sum()
    }

    fn index(&self) -> MutexGuard<'_, BTreeMap<FilesId, Artifact>> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
