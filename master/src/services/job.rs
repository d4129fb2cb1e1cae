use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use offerd_files::Files;
use offerd_model::events::{EventKind, EventView};
use offerd_model::history::Entry;
use offerd_model::job::{JobSpec, JobView};
use offerd_model::{JobId, limits};
use offerd_proto::v1::job_service_server::JobService;
use offerd_proto::{convert, v1};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status, Streaming};

use super::{Replies, Reply, Services, internal, invalid, parse};
use crate::access::{Caller, caller};
use crate::events::event;
use crate::history::{Recorded, next_piece};
use crate::jobs::Order;

static UPLOADS: Semaphore = Semaphore::const_new(limits::UPLOADS);

impl Services {
    pub(super) fn find_job(&self, id: JobId, by: &Caller) -> Result<JobView, Status> {
        let job = self.jobs.view(id)?;
        by.check_role(&job.role, format_args!("job {id}")).map(|()| job)
    }

    fn job_of(&self, request: &Request<v1::JobRequest>) -> Result<JobView, Status> {
        self.find_job(parse(&request.get_ref().job_id)?, &caller(request))
    }

    async fn order_job(&self, order: Order, by: Arc<Caller>, done: &'static str) -> Reply<v1::Job> {
        let this = self.clone();
        let obey = async move {
            let job = this.jobs.order(order).await?;
            let mut event =
                event(EventKind::Stop, format!("job {} of {} {done}", job.id, job.role));
            event.role = Some(job.role.clone());
            this.record(&by, event);
            Ok(Response::new(job.into()))
        };
        // In a task of its own: a caller that hangs up must not escape the event.
        tokio::spawn(obey).await.map_err(internal)?
    }
}

#[tonic::async_trait]
impl JobService for Services {
    type ListJobsStream = Replies<v1::JobPage>;
    type ListAccountsStream = Replies<v1::AccountPage>;

    async fn submit_job(&self, request: Request<v1::JobSpec>) -> Reply<v1::Job> {
        let by = caller(&request);
        let mut job = JobSpec::try_from(request.into_inner()).map_err(invalid)?;
        by.admit_role(&mut job.role)?;
        by.admit_task(&mut job.task)?;
        Ok(Response::new(self.jobs.order(Order::Submit(Box::new(job))).await?.into()))
    }

    async fn kill_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        self.order_job(Order::Kill(self.job_of(&request)?.id), caller(&request), "killed").await
    }

    async fn retry_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        let (by, job) = (caller(&request), self.job_of(&request)?);
        by.check_user(job.user.as_deref())?;
        self.order_job(Order::Retry(job.id), by, "retried").await
    }

    async fn get_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        Ok(Response::new(self.job_of(&request)?.into()))
    }

    async fn list_jobs(
        &self,
        request: Request<v1::ListJobsRequest>,
    ) -> Reply<Self::ListJobsStream> {
        let by = caller(&request);
        let pages = offerd_proto::batches(
            self.jobs.views().filter(move |job| by.reach.covers(&job.role)).map(v1::Job::from),
        );
        Ok(Response::new(stream::iter(pages).map(|jobs| v1::JobPage { jobs }).map(Ok).boxed()))
    }

    async fn upload_files(
        &self,
        request: Request<Streaming<v1::UploadPiece>>,
    ) -> Reply<v1::UploadFilesResponse> {
        let by = caller(&request);
        let turn = (by.turn().await, UPLOADS.acquire().await);
        let (mut pieces, mut bytes, mut framework) = (request.into_inner(), Vec::new(), None);
        while let Some(piece) = pieces.message().await? {
            bytes.extend(piece.data);
            framework = convert::optional(&piece.framework_id).map_err(invalid)?.or(framework);
            if bytes.len() > limits::FILES_BYTES {
                return Err(invalid(offerd_files::too_large_packed()));
            }
        }
        if let Some(id) = framework {
            self.ask(move |cluster, _| cluster.check_owner(id, &by.reach)).await?;
        }
        let checked = spawn_blocking(|| {
            let files = Files::from_bytes(bytes);
            files.check().map(|()| files)
        });
        let (files, shelf) =
            (checked.await.map_err(internal)?.map_err(invalid)?, self.shelf.clone());
        let sha256 = files.id().to_string();
        // In a task of its own: a caller that hangs up must not break off a write.
        let keep = tokio::spawn(async move { (shelf.keep(files, framework).await, turn).0 });
        keep.await.map_err(internal)?.map(|()| Response::new(v1::UploadFilesResponse { sha256 }))
    }

    async fn list_accounts(
        &self,
        request: Request<v1::ListAccountsRequest>,
    ) -> Reply<Self::ListAccountsStream> {
        let (by, v1::ListAccountsRequest { since, job_id }) =
            (caller(&request), request.into_inner());
        self.sum_up(convert::optional_time(since), convert::optional(&job_id).map_err(invalid)?, by)
            .await
    }

    async fn copy_history(
        &self,
        request: Request<v1::CopyHistoryRequest>,
    ) -> Reply<v1::HistoryPiece> {
        let (archive, bounds): (_, fn(&_) -> _) = match request.get_ref().events {
            true => (self.archives.events.clone(), EventView::bounds),
            false => (self.archives.history.clone(), Entry::bounds),
        };
        let bounds = self.ask(move |cluster, _| Ok(bounds(cluster.settings()))).await?;
        let piece = spawn_blocking(move || next_piece(&archive, request.get_ref(), bounds));
        Ok(Response::new(piece.await.map_err(internal)?.map_err(internal)?))
    }
}
