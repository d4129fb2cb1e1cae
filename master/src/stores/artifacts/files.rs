//! Archives of files for sandboxes, by the hash of their contents.
//!
//! Each has a record in the cluster's store. Its bytes are there too, in pieces, or are one object.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use offerd_files::{Files, Spool, Tier};
use offerd_model::{FilesId, FrameworkId, RoleName, limits};
use tokio::task::block_in_place;
use tonic::Status;

use super::{Blob, Charge, Ledger, Objects};
use crate::error::status::internal;
use crate::quota::Tally;
use crate::records::artifacts::{FilesRecord, delete_files, piece_key, put_files, put_piece};
use crate::records::decode_bytes;
use crate::stores::SharedStore;

/// A piece of this size, in base64, fits in one transaction of etcd.
const PIECE_BYTES: usize = 512 << 10;
/// A client uploads files first and submits their job next, so a new archive is kept this long unused.
const UNCLAIMED_FOR: Duration = Duration::from_secs(60);
const CACHE_BYTES: u64 = 2 * limits::FILES_BYTES as u64;

#[derive(Debug)]
pub(crate) struct FileStore {
    store: SharedStore,
    objects: Option<Arc<Objects>>,
    /// It counts the archives that are objects.
    ledger: Arc<Ledger>,
    index: Mutex<BTreeMap<FilesId, Artifact>>,
    /// Held while records are added or removed, which takes several writes.
    writing: Arc<tokio::sync::Mutex<()>>,
    /// The archives last read from the cluster's store, oldest first. The lock is held while one is read, since
    /// many agents ask for the same archive at once.
    cache: tokio::sync::Mutex<VecDeque<Files>>,
}

#[derive(Debug)]
struct Artifact {
    record: FilesRecord,
    uploaded_at: Instant,
    /// Each upload that is writing its object holds a clone.
    writers: Arc<()>,
}

impl Artifact {
    fn new(record: FilesRecord) -> Self {
        Self { record, uploaded_at: Instant::now(), writers: Arc::default() }
    }
}

impl FileStore {
    pub(super) fn new(
        store: SharedStore,
        objects: Option<Arc<Objects>>,
        ledger: Arc<Ledger>,
        stored: BTreeMap<FilesId, FilesRecord>,
    ) -> Self {
        for record in stored.values().filter(|record| record.is_object) {
            ledger.add(record.role.as_ref(), record.bytes as u64);
        }
        let index = stored.into_iter().map(|(id, record)| (id, Artifact::new(record)));
        Self {
            store,
            objects,
            ledger,
            index: Mutex::new(index.collect()),
            writing: Default::default(),
            cache: Default::default(),
        }
    }

    /// Stores an archive, and keeps it at least as long as `framework` exists. A new one is charged to a role.
    pub(crate) async fn add(
        &self,
        files: Files,
        framework: Option<FrameworkId>,
        charge: Charge,
    ) -> Result<(), Status> {
        let was_object = self.index().get(files.id()).map(|artifact| artifact.record.is_object);
        let is_object = |objects: &&Arc<Objects>| {
            was_object.unwrap_or(objects.is_named() || files.tier() == Tier::Large)
        };
        match self.objects.as_ref().filter(is_object) {
            Some(objects) => self.add_object(objects, files, framework, charge).await,
            None => self.add_to_store(files, framework, charge.role).await,
        }
    }

    /// The record is written before the pieces, so that a crash leaves no piece that no record lists.
    pub(super) async fn add_to_store(
        &self,
        files: Files,
        framework: Option<FrameworkId>,
        role: RoleName,
    ) -> Result<(), Status> {
        let _writing = self.writing.lock().await;
        let (id, mut bytes) = (files.id(), Vec::new());
        std::io::copy(&mut files.reader(), &mut bytes).map_err(internal)?;
        let pieces = bytes.chunks(PIECE_BYTES);
        let old = self.index().get(id).map(|artifact| artifact.record.clone());
        if let Some(object) = old.as_ref().filter(|old| old.is_object) {
            // The masters once had `--artifacts`, and have it no more.
            self.store.write(&delete_files(id, object)).await.map_err(Status::unavailable)?;
            self.index().remove(id);
            self.ledger.remove(object.role.as_ref(), object.bytes as u64);
        }
        let old = old.filter(|old| !old.is_object);
        if old.is_none() {
            check_quota(&self.tally(), &role, bytes.len())?;
        }
        let record = old.unwrap_or(FilesRecord {
            bytes: bytes.len(),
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
        self.complete(id, framework).await
    }

    /// The object is written even if it should be there, which mends one that has been lost or damaged.
    async fn add_object(
        &self,
        objects: &Objects,
        files: Files,
        framework: Option<FrameworkId>,
        Charge { role, quota }: Charge,
    ) -> Result<(), Status> {
        let (id, writing) = (files.id(), self.writing.lock().await);
        if !self.index().contains_key(id) {
            let _reservation = self.ledger.reserve(&role, files.size(), 0, quota)?;
            let (bytes, role) = (files.size() as usize, Some(role));
            let record = FilesRecord { bytes, role, is_object: true, ..FilesRecord::default() };
            self.ledger.add(record.role.as_ref(), files.size());
            self.index().insert(id.clone(), Artifact::new(record.clone()));
            self.store.write(&put_files(id, &record)).await.map_err(Status::unavailable)?;
        }
        let _writer = self.index()[id].writers.clone();
        drop(writing);
        objects.put(&object_key(id), files.size(), Blob::of(&files, 0).pieces).await?;
        let _writing = self.writing.lock().await;
        self.complete(id, framework).await
    }

    /// Records that all of an archive is stored. The caller holds `writing`.
    async fn complete(&self, id: &FilesId, framework: Option<FrameworkId>) -> Result<(), Status> {
        let old = self.index()[id].record.clone();
        let mut record = FilesRecord { is_whole: true, ..old.clone() };
        if let Some(framework) = framework.map(|id| id.to_string())
            && !record.frameworks.contains(&framework)
        {
            record.frameworks.push(framework);
        }
        if old != record {
            self.store.write(&put_files(id, &record)).await.map_err(Status::unavailable)?;
        }
        if let Some(artifact) = self.index().get_mut(id) {
            (artifact.record, artifact.uploaded_at) = (record, Instant::now());
        }
        Ok(())
    }

    /// An archive, to be sent on. Its reader checks the hash.
    pub(crate) async fn open(&self, id: &FilesId) -> Result<Blob, Status> {
        match (self.record(id)?.is_object, &self.objects) {
            (false, _) => Ok(Blob::of(&self.fetch(id).await?, 0)),
            (true, Some(objects)) => objects.open(&object_key(id), None).await?.ok_or_else(missing),
            (true, None) => Err(missing()),
        }
    }

    /// An archive, to be read here. A large one is copied to the folder `spool`.
    pub(crate) async fn read(&self, id: &FilesId, spool: PathBuf) -> Result<Files, Status> {
        let (mut pieces, mut spool) = (self.open(id).await?.pieces, Spool::new(Tier::Large, spool));
        while let Some(piece) = pieces.try_next().await? {
            block_in_place(|| spool.write_all(&piece)).map_err(internal)?;
        }
        Some(spool.finish()).filter(|files| files.id() == id).ok_or_else(damaged)
    }

    /// Fails unless the whole archive is stored.
    pub(crate) fn require(&self, id: &FilesId) -> Result<(), Status> {
        self.record(id).map(drop)
    }

    /// An archive that is in the cluster's store.
    pub(super) async fn fetch(&self, id: &FilesId) -> Result<Files, Status> {
        let mut cache = self.cache.lock().await;
        if let Some(files) = cache.iter().find(|files| files.id() == id) {
            return Ok(files.clone());
        }
        let mut bytes = Vec::new();
        for number in 0..self.record(id)?.pieces {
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
            return Err(damaged());
        }
        cache.push_back(files.clone());
        while cache.iter().map(Files::size).sum::<u64>() > CACHE_BYTES {
            cache.pop_front();
        }
        Ok(files)
    }

    /// The archives of the roles that have no room for an upload of the largest size.
    pub(crate) fn of_roles_short_of_room(&self) -> BTreeSet<FilesId> {
        let (tally, no_role) = (self.tally(), RoleName::default());
        let is_short = |artifact: &Artifact| {
            let role = artifact.record.role.as_ref().unwrap_or(&no_role);
            !artifact.record.is_object
                && !tally.has_room(role, limits::FILES_BYTES, limits::ALL_FILES_BYTES)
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
    ///
    /// They are gone for new jobs when this returns. The future deletes them.
    pub(crate) fn remove_unused(
        self: Arc<Self>,
        needed: &BTreeSet<FilesId>,
        gone: &BTreeSet<FrameworkId>,
    ) -> impl Future<Output = ()> + use<> {
        let is_unused = |id: &FilesId, Artifact { record, uploaded_at, writers }: &mut Artifact| {
            record.frameworks.retain(|id| id.parse().is_ok_and(|id| !gone.contains(&id)));
            record.frameworks.is_empty()
                && Arc::strong_count(writers) == 1
                && !needed.contains(id)
                && uploaded_at.elapsed() >= UNCLAIMED_FOR
        };
        let writing = self.writing.clone().try_lock_owned();
        let chosen =
            writing.map(|writing| (writing, self.index().extract_if(.., is_unused).collect()));
        async move {
            if let Ok((_writing, unused)) = chosen {
                self.delete(unused).await;
            }
        }
    }

    async fn delete(&self, unused: Vec<(FilesId, Artifact)>) {
        let writes: Vec<_> =
            unused.iter().flat_map(|(id, artifact)| delete_files(id, &artifact.record)).collect();
        let objects = unused.iter().filter(|(_, artifact)| artifact.record.is_object);
        let keys = Vec::from_iter(objects.clone().map(|(id, _)| object_key(id)));
        let deleted = match &self.objects {
            Some(objects) if !keys.is_empty() => objects.delete(keys).await,
            _ => Ok(()),
        };
        if deleted.is_ok() && self.store.write(&writes).await.is_ok() {
            for (_, Artifact { record, .. }) in objects {
                self.ledger.remove(record.role.as_ref(), record.bytes as u64);
            }
        } else {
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

    fn record(&self, id: &FilesId) -> Result<FilesRecord, Status> {
        let record = self.index().get(id).map(|artifact| artifact.record.clone());
        record.filter(|record| record.is_whole).ok_or_else(missing)
    }

    /// What each role keeps in the cluster's store.
    fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for Artifact { record, .. } in self.index().values().filter(|each| !each.record.is_object) {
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

fn object_key(id: &FilesId) -> String {
    format!("files/{id}")
}

fn missing() -> Status {
    Status::not_found("the cluster no longer has the task's files: submit them again")
}

fn damaged() -> Status {
    Status::data_loss("the task's files are damaged in the store: submit them again")
}
