//! The artifact store: archives of files for sandboxes, by the hash of their contents.
//!
//! They are kept in the cluster's store, so that whichever master leads can serve them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use offerd_files::Files;
use offerd_model::{FilesId, FrameworkId, RoleName, limits};
use tonic::Status;

use super::SharedStore;
use crate::quota::Tally;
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

    /// Stores an archive, and keeps it at least as long as `framework` exists. A new one counts toward the quota of `role`.
    ///
    /// The record is written before the pieces, so that a crash leaves no piece that no record lists.
    pub(crate) async fn add(
        &self,
        files: Files,
        framework: Option<FrameworkId>,
        role: RoleName,
    ) -> Result<(), Status> {
        let _writing = self.writing.lock().await;
        let (id, pieces) = (files.id(), files.bytes().chunks(PIECE_BYTES));
        let old = self.index().get(id).map(|artifact| artifact.record.clone());
        if old.is_none() {
            check_quota(&self.tally(), &role, files.bytes().len())?;
        }
        let mut record = old.clone().unwrap_or(FilesRecord {
            bytes: files.bytes().len(),
            pieces: pieces.len(),
            role: Some(role),
            ..FilesRecord::default()
        });
        self.index().insert(id.clone(), Artifact::new(record.clone()));
        if !record.is_whole {
            let pieces =
                pieces.enumerate().map(|(number, piece)| vec![put_piece(id, number, piece)]);
            for writes in [put_files(id, &record)].into_iter().chain(pieces) {
                self.store.write(&writes).await.map_err(Status::unavailable)?;
            }
        }
        record.is_whole = true;
        if let Some(framework) = framework.map(|id| id.to_string())
            && !record.frameworks.contains(&framework)
        {
            record.frameworks.push(framework);
        }
        if old.as_ref() != Some(&record) {
            self.store.write(&put_files(id, &record)).await.map_err(Status::unavailable)?;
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

    /// The archives of the roles that have no room for an upload of the largest size.
    pub(crate) fn of_roles_short_of_room(&self) -> BTreeSet<FilesId> {
        let (tally, no_role) = (self.tally(), RoleName::default());
        let is_short = |artifact: &Artifact| {
            let role = artifact.record.role.as_ref().unwrap_or(&no_role);
            !tally.has_room(role, limits::FILES_BYTES, limits::ALL_FILES_BYTES)
        };
        self.index().iter().filter(|(_, each)| is_short(each)).map(|(id, _)| id.clone()).collect()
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

    fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for Artifact { record, .. } in self.index().values() {
            tally.add(record.role.as_ref(), record.bytes);
        }
        tally
    }

    fn index(&self) -> MutexGuard<'_, BTreeMap<FilesId, Artifact>> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn check_quota(tally: &Tally, role: &RoleName, bytes: usize) -> Result<(), Status> {
    if tally.has_room(role, bytes, limits::ALL_FILES_BYTES) {
        return Ok(());
    }
    Err(Status::failed_precondition(format!(
        "role {role} keeps {} MiB of files for jobs, and its quota of {} MiB has no room for these: try again when some jobs have ended, or send fewer files",
        tally.of(role) >> 20,
        tally.quota(role, limits::ALL_FILES_BYTES) >> 20
    )))
}
