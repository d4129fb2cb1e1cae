//! `JobService`: detached jobs, their files, and the accounts of the history.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use offerd_cluster::Cluster;
use offerd_files::Tier;
use offerd_model::Invalid;
use offerd_model::events::EventKind;
use offerd_model::history::Grouping;
use offerd_model::job::{JobChanges, JobSpec, JobView};
use offerd_proto::v1::job_service_server::JobService;
use offerd_proto::{convert, v1};
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status, Streaming};

use super::Backend;
use super::admission::Admission;
use super::audit::Audit;
use super::history_queries::HistoryQueries;
use super::replies::{Replies, Reply, reply, to_completion};
use super::uploads::Uploads;
use crate::access::{Caller, caller};
use crate::controllers::{JobRequest, Jobs};
use crate::driver::{DriverHandle, DriverState};
use crate::error::status::{internal, invalid};
use crate::history::{ArchiveKind, Archives, Retention, event, next_piece};

#[derive(Debug)]
pub(super) struct JobApi {
    jobs: Jobs,
    uploads: Uploads,
    admission: Admission,
    history: HistoryQueries,
    archives: Archives,
    driver: DriverHandle,
    audit: Audit,
}

/// The job with this id if the caller may see it, or else the caller's latest of this name.
pub(super) fn find_job(jobs: &Jobs, id_or_name: &str, by: &Caller) -> Result<JobView, Status> {
    let by_id = id_or_name.parse().map(|id| jobs.view(id));
    if let Ok(Ok(job)) = by_id {
        by.check_role(&job.role, format_args!("job {}", job.id))?;
        return Ok(job);
    }
    if let Some(job) = jobs.latest_named(id_or_name, by.reach(), Some(by.name())) {
        return Ok(job);
    }
    let problem = match jobs.latest_named(id_or_name, by.reach(), None) {
        Some(JobView { id, submitted_by, .. }) => format!(
            "names no job of yours: job {id} of {} has that name, so give its id",
            submitted_by.as_deref().unwrap_or("someone else")
        ),
        None => {
            "is not the id of any job, or the name of one of yours: `offerd job list` shows them"
                .into()
        }
    };
    by_id.unwrap_or_else(|_| Err(Status::not_found(Invalid::text(id_or_name, problem).to_string())))
}

impl JobApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            jobs: backend.jobs.clone(),
            uploads: Uploads::new(backend, Tier::Small),
            admission: Admission::new(backend),
            history: HistoryQueries::new(backend.driver.clone(), &backend.archives, backend.term),
            archives: backend.archives.clone(),
            driver: backend.driver.clone(),
            audit: Audit::new(backend),
        }
    }

    fn job_of(&self, request: &Request<v1::JobRequest>) -> Result<JobView, Status> {
        find_job(&self.jobs, &request.get_ref().job_id, &caller(request))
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
    type WatchJobStream = Replies<v1::JobNews>;
    type ListAccountsStream = Replies<v1::AccountPage>;

    async fn submit_job(&self, request: Request<v1::JobSpec>) -> Reply<v1::Job> {
        let by = caller(&request);
        let mut job = JobSpec::try_from(request.into_inner()).map_err(invalid)?;
        let items = self.admission.detached_job(&mut job, &by).await?;
        let (demand, role) = (job.demand(), by.quota_role(&job.role.clone().unwrap_or_default()));
        job.quota_role = (!job.task.keep.is_empty()).then(|| role.clone());
        let mut job = self.jobs.request(JobRequest::Submit(Box::new(job), items, role)).await?;
        // The job has been taken, so the call succeeds even if the term ends now.
        let judge =
            move |state: &mut DriverState, now| state.cluster_mut().would_rule_out(&demand, now);
        job.is_ruled_out = self.driver.ask(judge).await.unwrap_or(false);
        reply(job)
    }

    async fn check_job(&self, request: Request<v1::JobSpec>) -> Reply<v1::CheckJobResponse> {
        let by = caller(&request);
        self.admission.job(&mut request.into_inner().try_into().map_err(invalid)?, &by).await?;
        reply(v1::CheckJobResponse {})
    }

    async fn kill_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        let (by, job) = (caller(&request), self.job_of(&request)?);
        by.check_own(job.submitted_by.as_deref(), format_args!("job {}", job.id))?;
        self.control(JobRequest::Kill(job.id), by, "killed").await
    }

    async fn retry_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        let (by, job) = (caller(&request), self.job_of(&request)?);
        by.check_user(job.user.as_deref())?;
        by.check_own(job.submitted_by.as_deref(), format_args!("job {}", job.id))?;
        let changes: JobChanges = convert::field(request.into_inner().changes).map_err(invalid)?;
        self.control(
            JobRequest::Retry(job.id, changes.into(), by.quota_role(&job.role)),
            by,
            "retried",
        )
        .await
    }

    async fn watch_job(
        &self,
        request: Request<v1::WatchJobRequest>,
    ) -> Reply<Self::WatchJobStream> {
        let id = find_job(&self.jobs, &request.get_ref().job_id, &caller(&request))?.id;
        let (jobs, driver) = (self.jobs.clone(), self.driver.clone());
        super::job_watch::watch(jobs, driver, id, request.get_ref().tasks).map(Response::new)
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
        let v1::ListAccountsRequest { since, until, job_id, grouping } = request.into_inner();
        let grouping = Grouping::from_code(grouping)
            .ok_or_else(|| Status::invalid_argument("this master knows no such grouping"))?;
        let job = (!job_id.is_empty()).then(|| find_job(&self.jobs, &job_id, &by)).transpose()?;
        self.history
            .list_accounts([since, until].map(convert::optional_time), grouping, job, by)
            .await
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
