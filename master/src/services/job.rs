use futures_util::stream::{self, StreamExt};
use offerd_files::Files;
use offerd_model::{JobId, limits};
use offerd_proto::v1::job_service_server::JobService;
use offerd_proto::{convert, v1};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Streaming};

use super::operator::parse;
use super::{Replies, Reply, Services, internal, invalid};
use crate::jobs::Order;

/// Each holds its archive in memory.
static UPLOADS: Semaphore = Semaphore::const_new(4);

fn job_id(request: &Request<v1::JobRequest>) -> Result<JobId, tonic::Status> {
    parse(&request.get_ref().job_id)
}

#[tonic::async_trait]
impl JobService for Services {
    type ListJobsStream = Replies<v1::JobPage>;
    type ListAccountsStream = Replies<v1::AccountPage>;

    async fn submit_job(&self, request: Request<v1::JobSpec>) -> Reply<v1::Job> {
        let job = request.into_inner().try_into().map_err(invalid)?;
        Ok(Response::new(self.jobs.order(Order::Submit(Box::new(job))).await?.into()))
    }

    async fn kill_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        Ok(Response::new(self.jobs.order(Order::Kill(job_id(&request)?)).await?.into()))
    }

    async fn retry_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        Ok(Response::new(self.jobs.order(Order::Retry(job_id(&request)?)).await?.into()))
    }

    async fn get_job(&self, request: Request<v1::JobRequest>) -> Reply<v1::Job> {
        Ok(Response::new(self.jobs.view(job_id(&request)?)?.into()))
    }

    async fn list_jobs(&self, _: Request<v1::ListJobsRequest>) -> Reply<Self::ListJobsStream> {
        let pages = offerd_proto::batches(self.jobs.views().map(v1::Job::from));
        Ok(Response::new(stream::iter(pages).map(|jobs| v1::JobPage { jobs }).map(Ok).boxed()))
    }

    async fn upload_files(
        &self,
        request: Request<Streaming<v1::UploadPiece>>,
    ) -> Reply<v1::UploadFilesResponse> {
        let turn = UPLOADS.acquire().await;
        let (mut pieces, mut bytes, mut framework) = (request.into_inner(), Vec::new(), None);
        while let Some(piece) = pieces.message().await? {
            bytes.extend(piece.data);
            framework = convert::optional(&piece.framework_id).map_err(invalid)?.or(framework);
            if bytes.len() > limits::FILES_BYTES {
                return Err(invalid(offerd_files::too_large_packed()));
            }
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
        let v1::ListAccountsRequest { since, job_id } = request.into_inner();
        self.sum_up(convert::optional_time(since), convert::optional(&job_id).map_err(invalid)?)
            .await
    }

    async fn copy_history(
        &self,
        request: Request<v1::CopyHistoryRequest>,
    ) -> Reply<v1::HistoryPiece> {
        let (archive, bounds) =
            (self.archive.clone(), self.ask(|cluster, _| Ok(cluster.settings().into())).await?);
        let piece =
            spawn_blocking(move || crate::history::next_piece(&archive, request.get_ref(), bounds));
        Ok(Response::new(piece.await.map_err(internal)?.map_err(internal)?))
    }
}
