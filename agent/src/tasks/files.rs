//! Fetches the files that tasks name, keeps them, and unpacks a copy for each task.
//!
//! A copy is made in the private folder, where no task can meddle with it, and the keeper then moves
//! it into place as the sandbox.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use offerd_files::Files;
use offerd_model::{FilesId, Reason, TaskId, limits};
use offerd_proto::v1::agent_service_client::AgentServiceClient;
use offerd_proto::{Backoff, Masters, v1};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{sleep, timeout};
use tonic::Code;

use super::Failure;
use crate::disk::WorkDir;

/// How long an archive stays after a task last named it. Its job may be waiting for its turn.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const KEPT_BYTES: u64 = 1 << 30;
/// How long one attempt to fetch may take. The leader may have frozen.
const FETCH_TIMEOUT: Duration = Duration::from_secs(120);
const UNPACKING_AT_ONCE: usize = 2;

type Fetch = OnceCell<Result<Files, Failure>>;

#[derive(Debug)]
pub(super) struct Stager {
    work_dir: Arc<WorkDir>,
    masters: Masters,
    /// Tasks that wait together share one fetch, and one copy in memory.
    fetches: BTreeMap<FilesId, Weak<Fetch>>,
    unpacking: Arc<Semaphore>,
}

impl Stager {
    pub(super) fn new(work_dir: Arc<WorkDir>, masters: Masters) -> Self {
        Self {
            work_dir,
            masters,
            fetches: BTreeMap::new(),
            unpacking: Arc::new(Semaphore::new(UNPACKING_AT_ONCE)),
        }
    }

    pub(super) fn stage(&mut self, task: TaskId, id: FilesId) -> Staging {
        self.fetches.retain(|_, fetch| fetch.strong_count() > 0);
        let fetch = self.fetches.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        self.fetches.insert(id.clone(), Arc::downgrade(&fetch));
        let (work_dir, masters, unpacking) =
            (self.work_dir.clone(), self.masters.clone(), self.unpacking.clone());
        Staging { task, id, fetch, work_dir, masters, unpacking }
    }
}

/// The copy of one task's files that is yet to be made.
#[derive(Debug)]
pub(super) struct Staging {
    task: TaskId,
    id: FilesId,
    fetch: Arc<Fetch>,
    work_dir: Arc<WorkDir>,
    masters: Masters,
    unpacking: Arc<Semaphore>,
}

impl Staging {
    /// Makes the copy, owned by the uid and gid in `owner`, and returns its folder. If the files have to be fetched, it
    /// keeps trying until a master answers. A copy that is not used goes with the task's other files.
    pub(super) async fn copy(self, owner: Option<(u32, u32)>) -> Result<PathBuf, Failure> {
        let Self { task, id, fetch, work_dir, masters, unpacking } = self;
        let files = fetch.get_or_init(|| obtain(id, work_dir.clone(), masters)).await.clone()?;
        let _turn = unpacking.acquire().await;
        let staged = work_dir.run(move |work_dir| {
            let folder = work_dir.staging().join(task.to_string());
            fs::create_dir_all(work_dir.staging())?;
            files.unpack(&folder, owner).map(|()| folder)
        });
        staged.await.map_err(|error| {
            (Reason::AgentFault, format!("cannot copy the task's files ({error})"))
        })
    }
}

/// Reads an archive from the work folder, or fetches it from the master if it is missing or damaged.
async fn obtain(id: FilesId, work_dir: Arc<WorkDir>, masters: Masters) -> Result<Files, Failure> {
    let path = work_dir.archives().join(id.to_string());
    let kept = path.clone();
    let read = move |_: &WorkDir| {
        _ = File::open(&kept).and_then(|file| file.set_modified(SystemTime::now()));
        fs::read(kept).map(Files::from_bytes)
    };
    if let Ok(files) = work_dir.run(read).await
        && *files.id() == id
    {
        return Ok(files);
    }
    let mut backoff = Backoff::default();
    let bytes = loop {
        match timeout(FETCH_TIMEOUT, fetch(&id, &masters)).await {
            Ok(Ok(bytes)) => break bytes,
            Ok(Err(status)) if matches!(status.code(), Code::NotFound | Code::DataLoss) => {
                return Err((Reason::BadCommand, status.message().into()));
            }
            _ => sleep(backoff.next_pause()).await,
        }
    };
    let keep = move |work_dir: &WorkDir| {
        let files = Files::from_bytes(bytes);
        _ = fs::create_dir_all(work_dir.archives()).and_then(|()| fs::write(path, files.bytes()));
        files
    };
    let files = work_dir.run(keep).await;
    if *files.id() != id {
        return Err((Reason::AgentFault, "the task's files arrived damaged".into()));
    }
    tracing::info!(%id, "fetched files");
    Ok(files)
}

async fn fetch(id: &FilesId, masters: &Masters) -> tonic::Result<Vec<u8>> {
    let leader =
        masters.dial().await.map_err(|error| tonic::Status::unavailable(error.to_string()))?;
    let request = v1::FetchFilesRequest { sha256: id.to_string() };
    let (mut pieces, mut bytes) = (
        AgentServiceClient::new(leader.connection).fetch_files(request).await?.into_inner(),
        Vec::new(),
    );
    while bytes.len() <= limits::FILES_BYTES
        && let Some(piece) = pieces.try_next().await?
    {
        bytes.extend(piece.data);
    }
    Ok(bytes)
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
        if bytes > KEPT_BYTES
            || used_at.and_then(|at| at.elapsed().ok()) > Some(KEPT_FOR)
            || is_disk_low()
        {
            _ = fs::remove_file(path);
            bytes -= size;
        }
    }
}
