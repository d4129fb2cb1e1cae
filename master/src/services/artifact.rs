//! `ArtifactService`: agents store and fetch the results of their tasks, and clients fetch outputs.
//!
//! Each transfer is done within its reply's stream, since it may take longer than a call may.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use offerd_files::Tier;
use offerd_model::events::EventKind;
use offerd_model::{JobId, limits};
use offerd_proto::v1;
use offerd_proto::v1::artifact_service_server::ArtifactService;
use tonic::{Request, Status, Streaming};

use super::Backend;
use super::audit::Audit;
use super::job::find_job;
use super::replies::{Replies, Reply, reply, to_completion, while_leading};
use super::task_results::TaskResults;
use super::uploads::Uploads;
use crate::access::caller;
use crate::controllers::Jobs;
use crate::driver::DriverHandle;
use crate::history::event;
use crate::stores::{ArtifactStore, Blob};

const INDICES_PER_PAGE: usize = 100_000;
/// How many outputs are being opened while one is sent. Each takes a round trip to S3.
const OPENED_AHEAD: usize = 8;

#[derive(Debug)]
pub(super) struct ArtifactApi {
    artifacts: Arc<ArtifactStore>,
    jobs: Jobs,
    driver: DriverHandle,
    uploads: Uploads,
    task_results: Arc<TaskResults>,
    audit: Audit,
}

impl ArtifactApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            artifacts: backend.artifacts.clone(),
            jobs: backend.jobs.clone(),
            driver: backend.driver.clone(),
            uploads: Uploads::new(backend, Tier::Large),
            task_results: TaskResults::new(backend).into(),
            audit: Audit::new(backend),
        }
    }
}

/// Sends the outputs of a job that are `wanted`.
pub(super) fn outputs(
    artifacts: Arc<ArtifactStore>,
    job: JobId,
    wanted: impl Iterator<Item = v1::WantedOutput> + Send + 'static,
) -> Replies<v1::ResultPiece> {
    let open = move |v1::WantedOutput { index, unless_hash }| {
        let artifacts = artifacts.clone();
        async move {
            let results = &artifacts.results;
            if !unless_hash.is_empty() && results.output_has_hash(job, index, &unless_hash).await? {
                return Ok(result(index, Blob { size: 0, pieces: stream::empty().boxed() }));
            }
            let gone = || {
                Status::data_loss(format!(
                    "the outputs of task {index} of job {job} are no longer stored"
                ))
            };
            let blob = results.open_output(job, index).await?.filter(|blob| blob.size > 0);
            blob.map(|blob| result(index, blob)).ok_or_else(gone)
        }
    };
    stream::iter(wanted).map(open).buffered(OPENED_AHEAD).try_flatten().boxed()
}

pub(super) fn result(index: u64, Blob { size, pieces }: Blob) -> Replies<v1::ResultPiece> {
    let head = v1::ResultPiece { head: Some(v1::ResultHead { index, size }), ..Default::default() };
    stream::iter([Ok(head)])
        .chain(pieces.map_ok(|data| v1::ResultPiece { head: None, data }))
        .boxed()
}

#[tonic::async_trait]
impl ArtifactService for ArtifactApi {
    type UploadLargeFilesStream = Replies<v1::UploadFilesResponse>;
    type ListOutputsStream = Replies<v1::OutputPage>;
    type FetchOutputsStream = Replies<v1::ResultPiece>;
    type StoreResultStream = Replies<v1::StoreResultAnswer>;
    type FetchResultsStream = Replies<v1::ResultPiece>;

    async fn get_storage(&self, request: Request<v1::GetStorageRequest>) -> Reply<v1::Storage> {
        let (by, artifacts) = (caller(&request), &self.artifacts);
        artifacts.results.wait_for_count().await?;
        let roles =
            artifacts.ledger.by_role().into_iter().filter(|(role, _)| by.reach().covers(role));
        reply(v1::Storage {
            place: artifacts.place(),
            takes_large: artifacts.takes_large(),
            roles: roles
                .take(limits::ROLES)
                .map(|(role, bytes)| (role.to_string(), bytes))
                .collect(),
            quota: self.driver.read(|cluster, _| cluster.settings().artifact_quota).await?,
        })
    }

    async fn upload_large_files(
        &self,
        request: Request<Streaming<v1::UploadPiece>>,
    ) -> Reply<Self::UploadLargeFilesStream> {
        let (by, uploads) = (caller(&request), self.uploads.clone());
        let stored = stream::once(async move { uploads.accept(request.into_inner(), by).await });
        while_leading(
            &self.driver,
            stored.map_ok(|id| v1::UploadFilesResponse { sha256: id.to_string() }),
        )
    }

    async fn list_outputs(
        &self,
        request: Request<v1::JobRequest>,
    ) -> Reply<Self::ListOutputsStream> {
        let job = find_job(&self.jobs, &request.get_ref().job_id, &caller(&request))?.id;
        let artifacts = self.artifacts.clone();
        let indices = stream::once(async move { artifacts.results.outputs(job).await });
        let pages = indices.map_ok(|indices| {
            stream::iter(indices)
                .chunks(INDICES_PER_PAGE)
                .map(|indices| Ok(v1::OutputPage { indices }))
        });
        while_leading(&self.driver, pages.try_flatten())
    }

    async fn fetch_outputs(
        &self,
        request: Request<v1::FetchOutputsRequest>,
    ) -> Reply<Self::FetchOutputsStream> {
        let job = find_job(&self.jobs, &request.get_ref().job_id, &caller(&request))?.id;
        while_leading(
            &self.driver,
            outputs(self.artifacts.clone(), job, request.into_inner().wanted.into_iter()),
        )
    }

    async fn delete_outputs(
        &self,
        request: Request<v1::JobRequest>,
    ) -> Reply<v1::DeleteOutputsResponse> {
        let by = caller(&request);
        let job = find_job(&self.jobs, &request.get_ref().job_id, &by)?;
        by.check_own(job.submitted_by.as_deref(), format_args!("job {}", job.id))?;
        let refuse =
            |why: String| Err(Status::failed_precondition(format!("job {} {why}", job.id)));
        if job.ended_at.is_none() {
            return refuse("has not ended: wait for it, or kill it first".into());
        } else if let Some(reader) = self.jobs.reader_of(job.id) {
            return refuse(format!(
                "has outputs that job {reader} needs: wait for that, or kill it first"
            ));
        }
        let (artifacts, audit) = (self.artifacts.clone(), self.audit.clone());
        to_completion(async move {
            let bytes = artifacts.results.delete(job.id).await?;
            let mut event = event(
                EventKind::Stop,
                format!("outputs of job {} of {} deleted", job.id, job.role),
            );
            event.role = Some(job.role);
            audit.record(&by, event);
            reply(v1::DeleteOutputsResponse { bytes })
        })
        .await
    }

    async fn store_result(
        &self,
        request: Request<Streaming<v1::StoreResultPiece>>,
    ) -> Reply<Self::StoreResultStream> {
        let by = caller(&request);
        while_leading(&self.driver, self.task_results.clone().store(request.into_inner(), by))
    }

    async fn fetch_results(
        &self,
        request: Request<v1::FetchResultsRequest>,
    ) -> Reply<Self::FetchResultsStream> {
        let (by, task_results) = (caller(&request), self.task_results.clone());
        let pieces =
            stream::once(async move { task_results.fetch(request.into_inner(), &by).await });
        while_leading(&self.driver, pieces.try_flatten())
    }
}
