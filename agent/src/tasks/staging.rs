//! Fills a task's sandbox before it starts: its files, the outputs of other jobs, and its checkpoint.
//!
//! That is done in the private folder, where no task can meddle with it. The keeper then moves the folder into place.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use offerd_files::{Files, Owner, results};
use offerd_model::artifacts::Input;
use offerd_model::{JobId, Reason, TaskId, TaskSpec};
use offerd_proto::transfer::Incoming;
use offerd_proto::v1::artifact_service_client::ArtifactServiceClient;
use offerd_proto::{convert, v1};
use tokio::sync::Semaphore;

use super::Failure;
use super::archives::Archives;
use super::courier::{Courier, Way};
use crate::disk::WorkDir;

const UNPACKING_AT_ONCE: usize = 2;

#[derive(Debug)]
pub(super) struct Stager {
    work_dir: Arc<WorkDir>,
    courier: Courier,
    archives: Archives,
    unpacking: Arc<Semaphore>,
}

impl Stager {
    pub(super) fn new(work_dir: Arc<WorkDir>, courier: Courier) -> Self {
        let archives = Archives::new(work_dir.clone(), courier.clone());
        Self { work_dir, courier, archives, unpacking: Semaphore::new(UNPACKING_AT_ONCE).into() }
    }

    /// `None` if the task starts with an empty sandbox.
    pub(super) fn stage(&mut self, task: TaskId, spec: &TaskSpec) -> Option<Staging> {
        let archives = Vec::from_iter(spec.all_files().map(|id| self.archives.get(id.clone())));
        (!archives.is_empty() || !spec.inputs.is_empty() || spec.keep.checkpoint.is_some()).then(
            || Staging {
                archives,
                inputs: spec.inputs.clone(),
                checkpoint: spec.keep.checkpoint.clone(),
                unpacking: self.unpacking.clone(),
                place: Place {
                    task,
                    folder: self.work_dir.staging().join(task.to_string()),
                    owner: None,
                    work_dir: self.work_dir.clone(),
                    courier: self.courier.clone(),
                },
            },
        )
    }
}

/// One sandbox that is yet to be filled.
pub(super) struct Staging {
    archives: Vec<BoxFuture<'static, Result<Files, Failure>>>,
    inputs: Vec<Input>,
    checkpoint: Option<String>,
    unpacking: Arc<Semaphore>,
    place: Place,
}

struct Place {
    task: TaskId,
    folder: PathBuf,
    owner: Owner,
    work_dir: Arc<WorkDir>,
    courier: Courier,
}

impl Staging {
    /// Returns the folder. One that is not used goes with the task's other files. `tell` hears what holds it up.
    pub(super) async fn fill(
        self,
        owner: Owner,
        tell: impl Fn(String),
    ) -> Result<PathBuf, Failure> {
        let Self { archives, inputs, checkpoint, unpacking, place } = self;
        let place = Place { owner, ..place };
        place
            .on_disk(|folder, _| DirBuilder::new().recursive(true).mode(0o700).create(folder))
            .await?;
        for archive in archives {
            let files = archive.await?;
            let _turn = unpacking.acquire().await;
            place.on_disk(move |folder, owner| files.unpack(folder, owner)).await?;
        }
        for input in inputs {
            place.fetch(Some(input.job), input.folder.into(), &tell).await?;
        }
        if let Some(within) = checkpoint {
            place.fetch(None, within.into(), &tell).await?;
        }
        place
            .on_disk(|folder, owner| {
                owner.map_or(Ok(()), |(uid, gid)| lchown(folder, Some(uid), Some(gid)))
            })
            .await?;
        Ok(place.folder)
    }
}

impl Place {
    async fn on_disk(
        &self,
        work: impl FnOnce(&Path, Owner) -> io::Result<()> + Send + 'static,
    ) -> Result<(), Failure> {
        let (folder, owner) = (self.folder.clone(), self.owner);
        let done = self.work_dir.run(move |_| work(&folder, owner)).await;
        done.map_err(|error| {
            (Reason::AgentFault, format!("cannot copy the task's files ({error})"))
        })
    }

    /// Unpacks the outputs of a job, or with `None` the task's checkpoint.
    async fn fetch(
        &self,
        input: Option<JobId>,
        within: PathBuf,
        tell: impl Fn(String),
    ) -> Result<(), Failure> {
        let (what, reason) = match input {
            Some(job) => (format!("the outputs of job {job}"), Reason::BadInput),
            None => ("its checkpoint".into(), Reason::BadCommand),
        };
        let request = v1::FetchResultsRequest {
            task_id: self.task.to_string(),
            input_job_id: convert::put_optional(input),
        };
        let unpack = |incoming| {
            let (folder, within, owner) = (self.folder.clone(), within.clone(), self.owner);
            self.work_dir
                .run(move |_| unpack_all(incoming, &folder, &within, input.is_some(), owner))
        };
        let attempt = |connection| {
            let request = request.clone();
            async move {
                let pieces = ArtifactServiceClient::new(connection).fetch_results(request).await?;
                Incoming::read_with(pieces.into_inner(), unpack).await
            }
        };
        let tell = |why| tell(format!("waiting for {what}: {why}"));
        match self.courier.transfer(Way::Down, tell, attempt).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                Err((reason, format!("{what} cannot be used: {error}")))
            }
            Ok(Err(error)) => Err((Reason::AgentFault, format!("cannot unpack {what} ({error})"))),
            Err(status) => Err((reason, status.message().into())),
        }
    }
}

fn unpack_all(
    mut incoming: Incoming,
    folder: &Path,
    within: &Path,
    by_index: bool,
    owner: Owner,
) -> io::Result<()> {
    results::make_folders(folder, within, owner)?;
    while let Some(v1::ResultHead { index, size }) = incoming.next_result() {
        let within = if by_index { within.join(index.to_string()) } else { within.into() };
        results::unpack(io::Read::take(&mut incoming, size), folder, &within, owner)?;
    }
    Ok(())
}
