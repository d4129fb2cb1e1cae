//! What an agent stores and fetches for one of its tasks.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use offerd_cluster::Cluster;
use offerd_files::results::Verifier;
use offerd_model::views::TaskView;
use offerd_model::{JobId, Reason, TaskId};
use offerd_proto::transfer::next_piece;
use offerd_proto::{convert, v1};
use tokio::sync::oneshot;
use tonic::{Code, Status, Streaming};

use super::Backend;
use super::artifact::{outputs, result};
use super::replies::{Replies, parse};
use crate::access::{Caller, Keyring};
use crate::controllers::Jobs;
use crate::driver::DriverHandle;
use crate::error::status::invalid;
use crate::stores::{ArtifactStore, Charge, ResultKey};

#[derive(Debug)]
pub(super) struct TaskResults {
    artifacts: Arc<ArtifactStore>,
    jobs: Jobs,
    driver: DriverHandle,
    keyring: Arc<Keyring>,
}

impl TaskResults {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            artifacts: backend.artifacts.clone(),
            jobs: backend.jobs.clone(),
            driver: backend.driver.clone(),
            keyring: backend.keyring.clone(),
        }
    }

    /// The first answer asks for the data. It is sent once the store has room and is ready to read.
    pub(super) fn store(
        self: Arc<Self>,
        pieces: Streaming<v1::StoreResultPiece>,
        by: Arc<Caller>,
    ) -> impl Stream<Item = Result<v1::StoreResultAnswer, Status>> {
        let (ready, is_ready) = oneshot::channel();
        let go_ahead =
            stream::once(is_ready).filter_map(async |ready| ready.ok().map(|()| Ok(false)));
        let done =
            stream::once(async move { self.take_in(pieces, &by, ready).await.map(|()| true) });
        stream::select(go_ahead, done)
            .map(|answer| answer.map(|is_done| v1::StoreResultAnswer { is_done }))
    }

    async fn take_in(
        &self,
        mut pieces: Streaming<v1::StoreResultPiece>,
        by: &Caller,
        ready: oneshot::Sender<()>,
    ) -> Result<(), Status> {
        let head = next_piece(&mut pieces).await?.and_then(|piece| piece.head);
        let head =
            head.ok_or_else(|| Status::invalid_argument("the first piece must have the head"))?;
        let (job, TaskView { record, status, .. }) = self.task(&head.task_id, by).await?;
        // A job kills an attempt that it has given up. Another attempt's outputs may be in use by now.
        if !head.is_checkpoint && status.reason == Some(Reason::KilledByFramework) {
            return Err(Status::failed_precondition("its job has killed it"));
        }
        let results = &self.artifacts.results;
        if head.may_be_torn && results.has_checkpoint(job, record.index).await? {
            return Ok(());
        }
        let quota = self.driver.read(|cluster, _| cluster.settings().artifact_quota).await?;
        let charge = Charge { role: self.jobs.quota_role(job)?, quota };
        let key = ResultKey {
            job,
            index: record.index,
            checkpoint_of: head.is_checkpoint.then_some(record.id),
        };
        let upload = Upload {
            pieces,
            ready: Some(ready),
            left: head.most_bytes,
            verifier: Verifier::default(),
        };
        let data = stream::try_unfold(upload, Upload::next).boxed();
        results.store(key, charge, head.most_bytes, data).await
    }

    pub(super) async fn fetch(
        &self,
        request: v1::FetchResultsRequest,
        by: &Caller,
    ) -> Result<Replies<v1::ResultPiece>, Status> {
        let (job, TaskView { record, .. }) = self.task(&request.task_id, by).await?;
        let results = &self.artifacts.results;
        let Some(input) = convert::optional::<JobId>(&request.input_job_id).map_err(invalid)?
        else {
            let checkpoint = results.open_checkpoint(job, record.index).await?;
            return Ok(
                checkpoint.map_or(stream::empty().boxed(), |blob| result(record.index, blob))
            );
        };
        if self.jobs.view(job)?.inputs.iter().all(|own| own.job != input) {
            return Err(
                by.denied(format_args!("has no task that is given the outputs of job {input}"))
            );
        }
        let (indices, count) =
            (results.outputs(input).await?, self.jobs.view(input).map(|job| job.count));
        if count.ok() != Some(indices.len() as u64) {
            return Err(Status::data_loss(format!(
                "the outputs of job {input} have expired or been deleted"
            )));
        }
        let wanted =
            indices.into_iter().map(|index| v1::WantedOutput { index, unless_hash: Vec::new() });
        Ok(outputs(self.artifacts.clone(), input, wanted))
    }

    /// A task of a job, if it is under way on the caller's agent.
    async fn task(&self, id: &str, by: &Caller) -> Result<(JobId, TaskView), Status> {
        let id: TaskId = parse(id)?;
        let task = self.driver.request(move |cluster: &mut Cluster, _| cluster.task(id)).await;
        let task = task.map_err(|error| match error.code() {
            Code::NotFound => Status::unavailable("its agent has yet to register with the master"),
            _ => error,
        })?;
        self.keyring.check_agent(&task.record.agent, by)?;
        let job = task.record.job.filter(|_| !task.status.state.is_terminal());
        job.map(|job| (job, task))
            .ok_or_else(|| Status::failed_precondition("it is no longer a task of a job"))
    }
}

/// The data of one result. It ends in an error unless all of it has come, and matches its hash.
struct Upload {
    pieces: Streaming<v1::StoreResultPiece>,
    ready: Option<oneshot::Sender<()>>,
    left: u64,
    verifier: Verifier,
}

impl Upload {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, Status> {
        if let Some(ready) = self.ready.take() {
            _ = ready.send(());
        }
        let piece = next_piece(&mut self.pieces).await?;
        let v1::StoreResultPiece { data, is_last, .. } =
            piece.ok_or_else(|| Status::cancelled("the upload was cut short"))?;
        if is_last {
            let damaged = |_| Status::unavailable("it was damaged on its way to the master");
            return self.verifier.finish().map(|()| None).map_err(damaged);
        }
        let left = self.left.checked_sub(data.len() as u64);
        self.left = left
            .ok_or_else(|| Status::invalid_argument("the result is larger than its head says"))?;
        self.verifier.add(&data);
        Ok(Some((data, self)))
    }
}
