//! Keeps the bytes of results by key, in the object store if there is one.
//!
//! Otherwise the bytes go in the cluster's store in the way that files do, and a small record points to them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use offerd_files::Files;
use offerd_model::{FilesId, RoleName, Time, limits};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tonic::{Code, Status};

use super::{FileStore, Objects};
use crate::error::status::internal;
use crate::records::artifacts::{ResultRecord, put_result};
use crate::stores::SharedStore;

pub(super) const PIECE_BYTES: usize = 256 << 10;

pub(crate) type Pieces = BoxStream<'static, Result<Bytes, Status>>;

/// An artifact that is being read.
pub(crate) struct Blob {
    pub(crate) size: u64,
    pub(crate) pieces: Pieces,
}

impl Blob {
    /// The bytes of an archive from `start` on. They are read as they are wanted.
    pub(super) fn of(files: &Files, start: u64) -> Self {
        let mut reader = files.reader();
        _ = std::io::copy(&mut reader.by_ref().take(start), &mut std::io::sink());
        let pieces = std::iter::from_fn(move || {
            let mut piece = Vec::new();
            let read =
                block_in_place(|| reader.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece));
            read.map(|count| (count > 0).then(|| piece.into())).map_err(internal).transpose()
        });
        Self { size: files.size() - start, pieces: stream::iter(pieces).boxed() }
    }
}

#[derive(Debug)]
pub(super) struct Listed {
    pub(super) key: String,
    pub(super) size: u64,
    pub(super) stored_at: Time,
}

#[derive(Debug)]
pub(super) struct Blobs {
    store: SharedStore,
    objects: Option<Arc<Objects>>,
    files: Arc<FileStore>,
    records: Mutex<BTreeMap<String, ResultRecord>>,
    /// A result for the cluster's store is in memory until it is stored.
    memory: Semaphore,
}

impl Blobs {
    pub(super) fn new(
        store: SharedStore,
        objects: Option<Arc<Objects>>,
        files: Arc<FileStore>,
        records: BTreeMap<String, ResultRecord>,
    ) -> Self {
        Self {
            store,
            objects,
            files,
            records: records.into(),
            memory: Semaphore::new(limits::UPLOAD_MEMORY / 2),
        }
    }

    /// See [`Objects::put`].
    pub(super) async fn put(
        &self,
        key: &str,
        role: &RoleName,
        most_bytes: u64,
        pieces: impl Stream<Item = Result<Bytes, Status>> + Unpin,
    ) -> Result<(), Status> {
        if let Some(objects) = &self.objects {
            objects.put(key, most_bytes, pieces).await?;
            return self.delete_records(&[key.into()]).await;
        }
        if most_bytes > limits::FILES_BYTES as u64 {
            return Err(Status::out_of_range(format!(
                "it is over {} MiB, and a cluster on etcd keeps nothing larger unless its masters have --artifacts",
                limits::FILES_BYTES >> 20
            )));
        }
        let _memory = self.memory.acquire_many(most_bytes as u32).await;
        let files = Files::from_bytes(pieces.try_collect::<Vec<_>>().await?.concat());
        let stored_at = Time::from(SystemTime::now()).as_micros();
        let record = ResultRecord { files: files.id().to_string(), bytes: files.size(), stored_at };
        self.files.add_to_store(files, None, role.clone()).await.map_err(|error| {
            match error.code() {
                Code::FailedPrecondition => Status::out_of_range(error.message()),
                _ => error,
            }
        })?;
        self.store.write(&[put_result(key, Some(&record))]).await.map_err(Status::unavailable)?;
        self.records().insert(key.into(), record);
        Ok(())
    }

    /// See [`Objects::open`].
    pub(super) async fn open(&self, key: &str, last: Option<u64>) -> Result<Option<Blob>, Status> {
        let record = self.records().get(key).cloned();
        match (record, &self.objects) {
            (Some(record), _) => {
                match self.files.fetch(&record.files.parse().map_err(internal)?).await {
                    Ok(files) => Ok(Some(Blob::of(
                        &files,
                        files.size().saturating_sub(last.unwrap_or(u64::MAX)),
                    ))),
                    Err(error) if matches!(error.code(), Code::NotFound | Code::DataLoss) => {
                        Ok(None)
                    }
                    Err(error) => Err(error),
                }
            }
            (None, Some(objects)) => objects.open(key, last).await,
            (None, None) => Ok(None),
        }
    }

    pub(super) async fn size_of(&self, key: &str) -> Result<Option<u64>, Status> {
        let size = self.records().get(key).map(|record| record.bytes);
        match &self.objects {
            Some(objects) if size.is_none() => objects.size_of(key).await,
            _ => Ok(size),
        }
    }

    /// See [`Objects::list`].
    pub(super) fn list(
        &self,
        folder: &str,
    ) -> impl Stream<Item = Result<Listed, Status>> + Unpin + use<> {
        let (records, prefix) = (self.records(), format!("{folder}/"));
        let within =
            records.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        let listed = Vec::from_iter(within.map(|(key, record)| {
            Ok(Listed {
                key: key.clone(),
                size: record.bytes,
                stored_at: Time::from_micros(record.stored_at),
            })
        }));
        let objects = self.objects.as_ref().map(|objects| objects.list(folder));
        stream::iter(listed).chain(stream::iter(objects).flatten())
    }

    pub(super) async fn delete(&self, keys: Vec<String>) -> Result<(), Status> {
        self.delete_records(&keys).await?;
        match &self.objects {
            Some(objects) if !keys.is_empty() => objects.delete(keys).await,
            _ => Ok(()),
        }
    }

    /// The archives that the records point to.
    pub(super) fn archives(&self) -> BTreeSet<FilesId> {
        self.records().values().filter_map(|record| record.files.parse().ok()).collect()
    }

    async fn delete_records(&self, keys: &[String]) -> Result<(), Status> {
        let keys = Vec::from_iter(keys.iter().filter(|&key| self.records().contains_key(key)));
        let writes = Vec::from_iter(keys.iter().map(|key| put_result(key, None)));
        self.store.write(&writes).await.map_err(Status::unavailable)?;
        for key in keys {
            self.records().remove(key);
        }
        Ok(())
    }

    fn records(&self) -> MutexGuard<'_, BTreeMap<String, ResultRecord>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
