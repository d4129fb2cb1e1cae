//! A folder or an S3 bucket. An object in it is replaced whole or not at all.

use std::fmt;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    ClientConfigKey, GetOptions, GetRange, GetResultPayload, ObjectStore, ObjectStoreExt,
    RetryConfig, WriteMultipart,
};
use offerd_model::{Invalid, limits};
use offerd_resources::Kind;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use tonic::Status;

use super::blobs::{Blob, Listed, PIECE_BYTES, Pieces};
use crate::error::Error;

/// S3 takes no smaller part, and no more than 10,000 of them.
const S3_PART_BYTES: u64 = 5 << 20;
const S3_PARTS: u64 = 9999;
const FOLDER_PART_BYTES: u64 = 1 << 20;
/// How many parts of one object are being written while the next arrives.
const PARTS_AT_ONCE: usize = 3;
/// A folder leaves this much of its disk free, or a tenth if that is less. The master's own store may be on it.
const DISK_RESERVE: u64 = 1 << 30;
/// Agents and clients try again themselves, and can show the user why.
const RETRY_FOR: Duration = Duration::from_secs(10);

/// Where a master is told to keep artifacts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArtifactPlace {
    /// A folder that every master has.
    Folder(PathBuf),
    /// A bucket of S3, or of a server that speaks its protocol. The `AWS_*` variables say how to reach it.
    S3 {
        /// Its name.
        bucket: String,
        /// What the names of offerd's objects start with.
        prefix: String,
    },
}

impl FromStr for ArtifactPlace {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wrong = || {
            Invalid::text(text, "is no place for artifacts: give a folder, or s3://BUCKET/PREFIX")
        };
        match text.split_once("://") {
            None if !text.is_empty() => Ok(Self::Folder(text.into())),
            Some(("file", path)) if path.starts_with('/') => Ok(Self::Folder(path.into())),
            Some(("s3", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let is_name =
                    bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
                let prefix = Path::parse(prefix).ok().filter(|_| is_name && !bucket.is_empty());
                Ok(Self::S3 { bucket: bucket.into(), prefix: prefix.ok_or_else(wrong)?.into() })
            }
            _ => Err(wrong()),
        }
    }
}

impl fmt::Display for ArtifactPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

/// A place that has been opened. Several clusters can share it.
#[derive(Debug, Clone)]
pub(crate) struct ObjectPlace {
    place: ArtifactPlace,
    store: Arc<dyn ObjectStore>,
    /// Whether the operator has named it, and so wants small files there too.
    is_named: bool,
}

impl ObjectPlace {
    /// It sends nothing to S3, since a master must start while that is down.
    pub(crate) fn open(place: ArtifactPlace, is_named: bool) -> Result<Self, Error> {
        let unusable = |error: object_store::Error| {
            Invalid::new(format!("cannot keep artifacts in {place}: {error}"))
        };
        let store: Arc<dyn ObjectStore> = match &place {
            ArtifactPlace::Folder(path) => {
                std::fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(path)
                    .map_err(Error::file(path))?;
                let folder = LocalFileSystem::new_with_prefix(path).map_err(unusable)?;
                Arc::new(folder.with_fsync(true).with_automatic_cleanup(true))
            }
            ArtifactPlace::S3 { bucket, prefix } => {
                #[expect(deprecated, reason = "ring is the provider that tonic is built with")]
                let provider = rustls::crypto::ring::default_provider();
                _ = provider.install_default();
                let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
                // Whoever writes `http://` in the endpoint has chosen that.
                let bucket = builder
                    .with_allow_http(true)
                    .with_retry(RetryConfig {
                        retry_timeout: RETRY_FOR,
                        max_retries: 3,
                        ..RetryConfig::default()
                    })
                    // The usual limit is on the whole of a request, which would cut a large download short.
                    .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "7days")
                    .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "100s");
                Arc::new(PrefixStore::new(bucket.build().map_err(unusable)?, prefix.as_str()))
            }
        };
        Ok(Self { place, store, is_named })
    }

    /// The part of it that is one cluster's.
    pub(crate) fn of_cluster(&self, cluster: &str) -> Objects {
        let cluster = &cluster[..cluster.len().min(16)];
        Objects {
            store: Arc::new(PrefixStore::new(self.store.clone(), cluster)),
            place: self.place.to_string(),
            folder: match &self.place {
                ArtifactPlace::Folder(path) => Some((path.clone(), cluster.into())),
                ArtifactPlace::S3 { .. } => None,
            },
            is_named: self.is_named,
            memory: Semaphore::new(limits::UPLOAD_MEMORY),
            cleared: OnceCell::new(),
        }
    }
}

/// The objects of one cluster, for one term.
#[derive(Debug)]
pub(crate) struct Objects {
    store: Arc<dyn ObjectStore>,
    place: String,
    /// The folder, and the name of the cluster's own within it.
    folder: Option<(PathBuf, String)>,
    is_named: bool,
    /// Bytes for the uploads under way.
    memory: Semaphore,
    cleared: OnceCell<()>,
}

/// An upload in parts. If it is dropped, the store is told to delete those that it has.
struct Unfinished(Option<WriteMultipart>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(upload) = self.0.take() {
            tokio::spawn(upload.abort());
        }
    }
}

impl Objects {
    pub(super) fn place(&self) -> &str {
        &self.place
    }

    pub(super) fn is_named(&self) -> bool {
        self.is_named
    }

    /// Stores `pieces`, which have no more than `most_bytes`. If they end in an error, nothing is stored.
    pub(super) async fn put(
        &self,
        key: &str,
        most_bytes: u64,
        mut pieces: impl Stream<Item = Result<Bytes, Status>> + Unpin,
    ) -> Result<(), Status> {
        self.cleared.get_or_init(|| self.clear_unfinished()).await;
        let part = match &self.folder {
            Some((folder, _)) => {
                self.check_disk(folder.clone(), most_bytes).await.map(|()| FOLDER_PART_BYTES)?
            }
            None => S3_PART_BYTES.max(most_bytes.div_ceil(S3_PARTS)),
        };
        let memory =
            most_bytes.min(part * (PARTS_AT_ONCE as u64 + 1)).min(limits::UPLOAD_MEMORY as u64);
        let (_memory, key) = (self.memory.acquire_many(memory as u32).await, Path::from(key));
        let failed = |error| self.failed(error);
        if most_bytes <= part {
            let whole: Vec<_> = pieces.try_collect().await?;
            return self
                .store
                .put(&key, whole.into_iter().collect())
                .await
                .map(drop)
                .map_err(failed);
        }
        let upload = self.store.put_multipart(&key).await.map_err(failed)?;
        let mut unfinished = Unfinished(None);
        let upload =
            unfinished.0.insert(WriteMultipart::new_with_chunk_size(upload, part as usize));
        while let Some(piece) = pieces.try_next().await? {
            upload.wait_for_capacity(PARTS_AT_ONCE).await.map_err(failed)?;
            upload.put(piece);
        }
        unfinished.0.take().expect("it was just made").finish().await.map(drop).map_err(failed)
    }

    /// An object, or with `last` only that many bytes at its end.
    pub(super) async fn open(&self, key: &str, last: Option<u64>) -> Result<Option<Blob>, Status> {
        let options = GetOptions { range: last.map(GetRange::Suffix), ..GetOptions::default() };
        let object = match self.store.get_opts(&key.into(), options).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            object => object.map_err(|error| self.failed(error))?,
        };
        let (range, place) = (object.range, self.place.clone());
        let pieces = match object.payload {
            GetResultPayload::File(file, _) => pieces_of(file, range.clone()),
            GetResultPayload::Stream(pieces) => {
                pieces.map_err(move |error| failure(&place, &error)).boxed()
            }
        };
        Ok(Some(Blob { size: range.end - range.start, pieces }))
    }

    pub(super) async fn size_of(&self, key: &str) -> Result<Option<u64>, Status> {
        match self.store.head(&key.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            object => Ok(Some(object.map_err(|error| self.failed(error))?.size)),
        }
    }

    /// The objects beneath `folder`, in no order.
    pub(super) fn list(&self, folder: &str) -> BoxStream<'static, Result<Listed, Status>> {
        let (objects, place) = (self.store.list(Some(&folder.into())), self.place.clone());
        let listed = objects.map_ok(|object| Listed {
            key: object.location.into(),
            size: object.size,
            stored_at: SystemTime::from(object.last_modified).into(),
        });
        listed.map_err(move |error| failure(&place, &error)).boxed()
    }

    pub(super) async fn delete(&self, keys: Vec<String>) -> Result<(), Status> {
        let mut deleted =
            self.store.delete_stream(stream::iter(keys).map(|key| Ok(key.into())).boxed());
        while let Some(outcome) = deleted.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failed(error)),
            }
        }
        Ok(())
    }

    /// Removes what earlier masters were writing when they stopped. In a folder, such a file has a `#` in its name.
    async fn clear_unfinished(&self) {
        let Some(own) = self.folder.as_ref().map(|(folder, cluster)| folder.join(cluster)) else {
            return;
        };
        let clear = move || {
            for entry in walkdir::WalkDir::new(own).min_depth(1).into_iter().flatten() {
                if entry.file_name().as_encoded_bytes().contains(&b'#') {
                    _ = std::fs::remove_file(entry.path());
                }
            }
        };
        _ = spawn_blocking(clear).await;
    }

    async fn check_disk(&self, folder: PathBuf, bytes: u64) -> Result<(), Status> {
        let Ok(Ok(disk)) = spawn_blocking(move || rustix::fs::statvfs(folder)).await else {
            return Ok(());
        };
        let reserve = DISK_RESERVE.min(disk.f_blocks * disk.f_frsize / 10);
        if (disk.f_bavail * disk.f_frsize).saturating_sub(reserve) >= bytes {
            return Ok(());
        }
        let size = Kind::DISK.format_rounded(bytes);
        Err(Status::unavailable(format!(
            "the disk of the artifact store, {}, has no room for {size}",
            self.place
        )))
    }

    fn failed(&self, error: object_store::Error) -> Status {
        failure(&self.place, &error)
    }
}

fn failure(place: &str, error: &(dyn std::error::Error + 'static)) -> Status {
    let cause = offerd_proto::root_cause(error);
    let cause = Vec::from_iter(cause.split_whitespace()).join(" ");
    Status::unavailable(format!(
        "the artifact store, {place}, is failing ({})",
        &cause[..cause.floor_char_boundary(400)]
    ))
}

/// The library's own reader would hand over 8 KiB at a time.
fn pieces_of(file: std::fs::File, range: std::ops::Range<u64>) -> Pieces {
    let file = Arc::new(file);
    let read = move |at: u64| {
        let (file, size) = (file.clone(), (range.end - at).min(PIECE_BYTES as u64));
        async move {
            let read = spawn_blocking(move || {
                let mut piece = vec![0; size as usize];
                file.read_exact_at(&mut piece, at).map(|()| Bytes::from(piece))
            });
            read.await
                .map_err(std::io::Error::from)
                .flatten()
                .map_err(|error| failure("a folder", &error))
        }
    };
    stream::iter((range.start..range.end).step_by(PIECE_BYTES)).map(read).buffered(2).boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_a_folder_or_a_bucket() {
        let read = |text: &str| text.parse::<ArtifactPlace>().map(|place| place.to_string()).ok();
        assert_eq!(read("s3://b/a/b/").unwrap(), "s3://b/a/b");
        assert_eq!(read("file:///a b").unwrap(), "/a b");
        assert_eq!(
            ["", "s3://", "s3://key:secret@b", "gs://b", "s3://b/../c"].map(read),
            [const { None }; 5]
        );
    }

    #[tokio::test]
    async fn an_upload_that_is_cut_short_leaves_the_earlier_object_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let place = ObjectPlace::open(ArtifactPlace::Folder(folder.path().into()), true).unwrap();
        let piece = |byte| Ok(Bytes::from(vec![byte; 3 << 20]));
        let objects = place.of_cluster("c");
        objects.put("key", 9 << 20, stream::iter([piece(1)])).await.unwrap();
        let cut = stream::iter([piece(2), piece(2), Err(Status::cancelled(""))]);
        objects.put("key", 9 << 20, cut).await.unwrap_err();

        std::fs::write(folder.path().join("c/crashed#1"), "").unwrap();
        place.of_cluster("c").clear_unfinished().await;
        assert_eq!(folder.path().join("c").read_dir().unwrap().count(), 1);
        let pieces: Vec<_> =
            objects.open("key", None).await.unwrap().unwrap().pieces.try_collect().await.unwrap();
        assert!(pieces.concat() == piece(1).unwrap());
    }
}
