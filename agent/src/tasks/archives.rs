//! The archives of files that tasks name. They are fetched once, and kept in the work folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use offerd_files::Files;
use offerd_model::{FilesId, Reason};
use offerd_proto::transfer::next_piece;
use offerd_proto::v1::agent_service_client::AgentServiceClient;
use offerd_proto::{Connection, v1};
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;

use super::Failure;
use super::courier::{Courier, Way};
use crate::disk::WorkDir;

/// How long an archive stays after a task last named it. Its job may be waiting for its turn.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const KEPT_BYTES: u64 = 8 << 30;

type Fetch = OnceCell<Result<Files, Failure>>;

#[derive(Debug)]
pub(super) struct Archives {
    work_dir: Arc<WorkDir>,
    courier: Courier,
    /// Tasks that wait together share one fetch.
    fetches: BTreeMap<FilesId, Weak<Fetch>>,
}

impl Archives {
    pub(super) fn new(work_dir: Arc<WorkDir>, courier: Courier) -> Self {
        Self { work_dir, courier, fetches: BTreeMap::new() }
    }

    /// If the archive has to be fetched, this keeps trying until a master answers.
    pub(super) fn get(&mut self, id: FilesId) -> BoxFuture<'static, Result<Files, Failure>> {
        self.fetches.retain(|_, fetch| fetch.strong_count() > 0);
        let fetch = self.fetches.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        self.fetches.insert(id.clone(), Arc::downgrade(&fetch));
        let (work_dir, courier) = (self.work_dir.clone(), self.courier.clone());
        async move { fetch.get_or_init(|| obtain(id, work_dir, courier)).await.clone() }.boxed()
    }
}

/// Reads an archive from the work folder, or fetches it from the master if it is missing or damaged.
async fn obtain(id: FilesId, work_dir: Arc<WorkDir>, courier: Courier) -> Result<Files, Failure> {
    let path = work_dir.archives().join(id.to_string());
    let kept = path.clone();
    let read = move |_: &WorkDir| {
        let file = File::open(kept)?;
        _ = file.set_modified(SystemTime::now());
        Files::open(file)
    };
    if let Ok(files) = work_dir.run(read).await
        && *files.id() == id
    {
        return Ok(files);
    }
    let fetched =
        courier.transfer(Way::Down, drop, |connection| fetch(connection, &id, &work_dir)).await;
    let fetched = fetched.map_err(|status| (Reason::BadCommand, status.message().into()))?;
    let keep = move |_: &WorkDir| Files::open(fetched?.persist(path)?);
    let files = work_dir.run(keep).await;
    let files = files
        .map_err(|error| (Reason::AgentFault, format!("cannot keep the task's files ({error})")))?;
    if *files.id() != id {
        return Err((
            Reason::BadCommand,
            "the task's files are damaged in the store: submit them again".into(),
        ));
    }
    tracing::info!(%id, "fetched files");
    Ok(files)
}

/// The inner error is the disk's.
async fn fetch(
    connection: Connection,
    id: &FilesId,
    work_dir: &Arc<WorkDir>,
) -> tonic::Result<io::Result<NamedTempFile>> {
    let request = v1::FetchFilesRequest { sha256: id.to_string() };
    let mut pieces = AgentServiceClient::new(connection).fetch_files(request).await?.into_inner();
    let create = |work_dir: &WorkDir| {
        fs::create_dir_all(work_dir.archives())
            .and_then(|()| NamedTempFile::new_in(work_dir.archives()))
    };
    let mut file = work_dir.run(create).await;
    while file.is_ok()
        && let Some(piece) = next_piece(&mut pieces).await?
    {
        file = work_dir
            .run(move |_| file.and_then(|mut file| file.write_all(&piece.data).map(|()| file)))
            .await;
    }
    Ok(file)
}

/// Removes the archives that have long gone unused, and then the least used while there are too many.
pub(crate) fn remove_unused_archives(work_dir: &WorkDir, is_disk_low: impl Fn() -> bool) {
    let entries = fs::read_dir(work_dir.archives()).into_iter().flatten().flatten();
    let sized = entries.filter_map(|entry| {
        entry.metadata().ok().map(|file| (file.modified().ok(), file.len(), entry.path()))
    });
    let mut oldest_first: Vec<_> = sized.collect();
    oldest_first.sort();
    let mut bytes: u64 = oldest_first.iter().map(|(_, size, _)| size).sum();
    for (used_at, size, path) in oldest_first {
        let age = used_at.and_then(|at| at.elapsed().ok());
        // A name that starts with a dot is of an archive that is being fetched.
        let is_arriving =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if age > Some(KEPT_FOR) || (!is_arriving && (bytes > KEPT_BYTES || is_disk_low())) {
            _ = fs::remove_file(path);
            bytes -= size;
        }
    }
}
