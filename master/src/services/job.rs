//! `JobService`: detached jobs, their files, and the accounts of the history.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use offerd_cluster::Cluster;
use offerd_model::JobId;
use offerd_model::events::EventKind;
use offerd_model::job::{JobSpec, JobView};
use offerd_proto::v1::job_service_server::JobService;
use offerd_proto::{convert, v1};
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status, Streaming};

use super::Backend;
use super::audit::Audit;
use super::history_queries::HistoryQueries;
use super::replies::{Replies, Reply, parse, reply, to_completion};
use super::uploads::Uploads;
use crate::access::{Caller, caller};
use crate::controllers::{JobRequest, Jobs};
use crate::driver::{DriverHandle, DriverState};
use crate::error::status::{internal, invalid};
use crate::history::{ArchiveKind, Archives, Retention, event, next_piece};
use crate::secrets::Vault;

#[derive(Debug)]
pub(super) struct JobApi {
    jobs: Jobs,
    uploads: Uploads,
    history: HistoryQueries,
    archives: Archives,
    driver: DriverHandle,
    vault: Arc<Vault>,
    audit: Audit,
}

/// A job, if the caller may see it.
pub(super) fn find_job(jobs: &Jobs, id: JobId, by: &Caller) -> Result<JobView, Status> {
    let job = jobs.view(id)?;
    by.check_role(&job.role, format_args!("job {id}"))?;
    Ok(job)
}

impl JobApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            jobs: backend.jobs.clone(),
            uploads: Uploads::new(backend.driver.clone(), backend.artifacts.clone()),
            history: HistoryQueries::new(backend.driver.clone(), &backend.archives, backend.term),
            archives: backend.archives.clone(),
            driver: backend.driver.clone(),
            vault: backend.vault.clone(),
            audit: Audit::new(backend),
        }
    }

    fn job_of(&self, request: &Request<v1::JobRequest>) -> Result<JobView, Status> {
        find_job(&self.jobs, parse(&request.get_ref().job_id)?, &caller(request))
    }

    /// Decodes a job, and checks that the caller may run it and that its secrets and volumes exist.
    async fn admit(&self, job: v1::JobSpec, by: &Caller) -> Result<JobSpec, Status> {
        let mut job = JobSpec::try_from(job).map_err(invalid)?;
        by.admit_role(&mut job.role)?;
        by.admit_task(&mut job.task)?;
        job.task.validate().map_err(invalid)?;
        let (role, volumes) = (job.role.clone().unwrap_or_default(), job.task.volumes.clone());
        if let Some(why) = self.vault.gather(&role, &job.task.secrets, None).problem {
            return Err(Status::failed_precondition(why));
        }
        if !volumes.is_empty() {
            self.driver.request(move |cluster, _| cluster.check_volumes(&role, &volumes)).await?;
        }
        Ok(job)
    }

    /// Adds what only the cluster knows of jobs.
    async fn complete(&self, mut jobs: Vec<JobView>) -> Result<Vec<JobView>, Status> {
        let complete = |cluster: &Cluster, now| {
            for job in &mut jobs {
                cluster.complete_job(job, now);
            }
            jobs
        };
        self.driver.read(complete).await
    }

    /// Kills or retries a job, and records that. `done` is the verb for the event.
    async fn control(
        &self,
        request: JobRequest,
        by: Arc<Caller>,
        done: &'static str,
    ) -> Reply<v1::Job> {
        let (jobs, audit) = (self.jobs.clone(), self.audit.clone());
        to_completion(async move {
            let job = jobs.request(request).await?;
            let mut event =
                event(EventKind::Stop, format!("job {} of {} {done}", job.id, job.role));
            event.role = Some(job.role.clone());
            audit.record(&by, event);
            reply(job)
        })
        .await
    }
}

#[tonic::async_trait]
impl JobService for JobApi {
    type ListJobsStream = Replies<v1::JobPage>;
    type ListAccountsStream = Replies<v1::AccountPage>;

    async fn submit_job(&self, request: Request<v1::JobSpec>) -> Reply<v1::Job> {
        let by = caller(&request);
        let mut job = self.admit(request.into_inner(), &by).await?;
        job.submitted_by = Some(by.name().into());
        let (demand, role) = (job.demand(), by.quota_role(&job.role.clone().unwrap_or_default()));
        let mut job = self.jobs.request(JobRequest::Submit(Box::new(job), role)).await?;
        // The job has been taken, so the call succeeds even if the term ends now.
        let judge =
            move |state: &mut DriverState, now| state.cluster_mut().would_rule_out(&demand, now);
        job.is_ruled_out = self.driver.ask(judge).await.unwrap_or(false);
        reply(job)
    }

    async fn check_job(&self, request: Request<v1::JobSpec>) -> Reply<v1::CheckJobResponse> {
        let by = caller(&request);
        self.admit(request.into_inner(), &by).await?;
        reply(v1::CheckJobResponse {})
    }

    async fn kill_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        let (by, job) = (caller(&request), self.job_of(&request)?);
        self.control(JobRequest::Kill(job.id), by, "killed").await
    }

    async fn retry_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        let (by, job) = (caller(&request), self.job_of(&request)?);
        by.check_user(job.user.as_deref())?;
        self.control(JobRequest::Retry(job.id, by.quota_role(&job.role)), by, "retried").await
    }

    async fn get_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        reply(self.complete(vec![self.job_of(&request)?]).await?.remove(0))
    }

    async fn list_jobs(
        &self,
        request: Request<v1::ListJobsRequest>,
    ) -> Reply<Self::ListJobsStream> {
        let by = caller(&request);
        let jobs = self.jobs.views().filter(move |job| by.reach().covers(&job.role));
        let jobs = self.complete(jobs.collect()).await?;
        let pages = offerd_proto::batches(jobs.into_iter().map(v1::Job::from));
        Ok(Response::new(stream::iter(pages).map(|jobs| Ok(v1::JobPage { jobs })).boxed()))
    }

    async fn upload_files(
        &self,
        request: Request<Streaming<v1::UploadPiece>>,
    ) -> Reply<v1::UploadFilesResponse> {
        let by = caller(&request);
        let id = self.uploads.accept(request.into_inner(), by).await?;
        reply(v1::UploadFilesResponse { sha256: id.to_string() })
    }

    async fn list_accounts(
        &self,
        request: Request<v1::ListAccountsRequest>,
    ) -> Reply<Self::ListAccountsStream> {
        let by = caller(&request);
        let v1::ListAccountsRequest { since, job_id } = request.into_inner();
        let job_id = convert::optional(&job_id).map_err(invalid)?;
        let job = job_id.map(|id| find_job(&self.jobs, id, &by)).transpose()?;
        self.history.list_accounts(convert::optional_time(since), job, by).await
    }

    async fn copy_history(
        &self,
        request: Request<v1::CopyHistoryRequest>,
    ) -> Reply<v1::HistoryPiece> {
        let request = request.into_inner();
        let kind = match (request.events, request.excess) {
            (false, _) => ArchiveKind::History,
            (true, false) => ArchiveKind::Events,
            (true, true) => ArchiveKind::ExcessEvents,
        };
        let retention =
            self.driver.read(move |cluster, _| Retention::of(kind, cluster.settings())).await?;
        let archive = self.archives.get(kind);
        let piece = spawn_blocking(move || next_piece(&archive, &request, retention));
        reply(piece.await.map_err(internal)?.map_err(internal)?)
    }
}
