//! Stores a task's outputs or its checkpoint, once its processes have ended.
//!
//! The task's end is held back meanwhile. So a job never counts a success whose outputs are not stored, and never starts
//! the next attempt before the checkpoint is there. The keeper still has the end, and an agent that restarts begins again.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::stream::{self, Stream, StreamExt};
use offerd_files::results::{Patterns, Selection};
use offerd_model::{Reason, Status, TaskId, TaskRecord, TaskState, Time, limits};
use offerd_proto::transfer::Outgoing;
use offerd_proto::v1::artifact_service_client::ArtifactServiceClient;
use offerd_proto::{Connection, v1};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use tonic::Code;

use super::courier::{Courier, Way};
use super::status::joined;
use crate::disk::WorkDir;
use crate::keeper::protocol::Progress;

/// The times of files come from a clock that can lag by this much.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(10);

pub(super) struct Saves {
    work_dir: Arc<WorkDir>,
    courier: Courier,
    under_way: BTreeMap<TaskId, Save>,
    jobs: JoinSet<(TaskId, Outcome)>,
    delays: mpsc::Receiver<(TaskId, String)>,
    tell_delay: mpsc::Sender<(TaskId, String)>,
}

struct Save {
    /// What is reported meanwhile, and how the task's processes ended.
    interim: Status,
    end: Status,
    /// When to give up, and the reason of the stop that is waiting.
    deadline: Option<(Instant, Reason)>,
    job: AbortHandle,
}

/// Remarks on what was stored, or why nothing was.
type Outcome = Result<String, (Reason, String)>;

pub(super) enum SaveNews {
    Interim(TaskId, Status),
    /// The flag says whether all that was to be kept has been.
    Ended(TaskId, Status, bool),
}

enum What {
    Outputs(Vec<String>),
    /// The time is when the task was asked to stop, if it was then killed.
    Checkpoint(String, Option<Time>),
}

impl Save {
    fn is_checkpoint(&self) -> bool {
        self.end.state != TaskState::Finished
    }
}

impl Saves {
    pub(super) fn new(work_dir: Arc<WorkDir>, courier: Courier) -> Self {
        let (tell_delay, delays) = mpsc::channel(64);
        Self {
            work_dir,
            courier,
            under_way: BTreeMap::new(),
            jobs: JoinSet::new(),
            delays,
            tell_delay,
        }
    }

    /// If a task with this `end` has something to store, begins that, and returns the status to report meanwhile.
    pub(super) fn begin(
        &mut self,
        record: &TaskRecord,
        progress: &Progress,
        end: &Status,
    ) -> Option<Status> {
        let (id, keep) = (record.id, record.keep.as_ref().filter(|_| end.state.is_terminal())?);
        if let Some(save) = self.under_way.get(&id) {
            return Some(save.interim.clone());
        }
        let was_stopped = progress.stop.is_some()
            || matches!(end.reason, Some(Reason::OutOfMemory | Reason::Evicted));
        let (what, interim, deadline) =
            if end.state == TaskState::Finished && !keep.outputs.is_empty() {
                let mut interim =
                    Status::new(TaskState::Running, Time::from_micros(progress.started_at));
                interim.message = Status::STORING[0].into();
                (What::Outputs(keep.outputs.clone()), interim, None)
            } else {
                let (folder, reason) = (
                    keep.checkpoint.clone().filter(|_| was_stopped && progress.started_at > 0)?,
                    end.reason?,
                );
                let mut interim =
                    Status::new(TaskState::Stopping, end.since).because(reason, Status::STORING[1]);
                interim.kill_at = Some(end.since);
                let stopped_at = progress.stop.as_ref().map(|stop| Time::from_micros(stop.since));
                let killed_after = stopped_at.filter(|_| {
                    end.signal == Some(libc::SIGKILL) || end.exit_code == Some(128 + libc::SIGKILL)
                });
                (
                    What::Checkpoint(folder, killed_after),
                    interim,
                    Some((Instant::now() + limits::SAVE_TIME, reason)),
                )
            };
        let (work_dir, courier, delays) =
            (self.work_dir.clone(), self.courier.clone(), self.tell_delay.clone());
        let tell = move |why| _ = delays.try_send((id, why));
        let job =
            self.jobs.spawn(async move { (id, store(id, what, &work_dir, &courier, tell).await) });
        self.under_way
            .insert(id, Save { interim: interim.clone(), end: end.clone(), deadline, job });
        Some(interim)
    }

    /// Returns whether the task is one of these. A kill leaves outputs their grace, and a checkpoint all its time unless it
    /// has no grace. A revocation leaves either that time, since the work is done and would be lost.
    pub(super) fn stop(&mut self, id: TaskId, reason: Reason, grace: Duration) -> bool {
        let Some(save) = self.under_way.get_mut(&id) else { return false };
        let is_patient = reason.state_when_stopped() == TaskState::Revoked
            || (save.is_checkpoint() && !grace.is_zero());
        let deadline =
            (Instant::now() + if is_patient { limits::SAVE_TIME } else { grace }, reason);
        save.deadline = save.deadline.into_iter().chain([deadline]).min();
        true
    }

    pub(super) fn cancel_all(&mut self) {
        self.under_way.clear();
        self.jobs.abort_all();
    }

    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> SaveNews {
        loop {
            let due =
                self.under_way.iter().filter_map(|(&id, save)| Some((save.deadline?, id))).min();
            let (id, outcome) = tokio::select! {
                Some((id, why)) = self.delays.recv() => {
                    let Some(mut status) = self.under_way.get(&id).map(|save| save.interim.clone()) else { continue };
                    status.message = format!("{}, which has to wait: {why}", status.message);
                    return SaveNews::Interim(id, status);
                }
                Some(done) = self.jobs.join_next() => match done {
                    Ok(done) => done,
                    Err(_) => continue,
                },
                Some(((_, reason), id)) = async { sleep_until(due?.0.0).await; due } => {
                    (id, Err((reason, "the time for that ran out".into())))
                }
            };
            if let Some(save) = self.under_way.remove(&id) {
                save.job.abort();
                let is_stored = outcome.is_ok();
                return SaveNews::Ended(id, conclude(save, outcome), is_stored);
            }
        }
    }
}

fn conclude(save: Save, outcome: Outcome) -> Status {
    let (is_checkpoint, mut end) = (save.is_checkpoint(), save.end);
    end.since = SystemTime::now().into();
    match outcome {
        Ok(remarks) => end.message = joined(end.message, &remarks),
        Err((_, why)) if is_checkpoint => {
            end.message = joined(end.message, &format!("{}{why}", Status::UNSAVED));
        }
        Err((reason, why)) => {
            let is_own = matches!(reason, Reason::BadOutput | Reason::OverQuota);
            end.state = if is_own { TaskState::Failed } else { reason.state_when_stopped() };
            end = end.because(reason, format!("its outputs were not stored: {why}"));
        }
    }
    end
}

async fn store(
    id: TaskId,
    what: What,
    work_dir: &Arc<WorkDir>,
    courier: &Courier,
    tell: impl Fn(String),
) -> Outcome {
    let (is_checkpoint, killed_after) = match what {
        What::Outputs(_) => (false, None),
        What::Checkpoint(_, killed_after) => (true, killed_after),
    };
    let unreadable = |error: io::Error| (Reason::BadOutput, error.to_string());
    let selection = work_dir
        .run(move |work_dir| select(&work_dir.sandbox(id), &what))
        .await
        .map_err(unreadable)?;
    let Some(selection) = selection.map(Arc::new) else { return Ok(String::new()) };
    let since = |at: Time| Time::default() + (at - Time::default()).saturating_sub(FILE_CLOCK_LAG);
    let may_be_torn = killed_after.is_some_and(|at| selection.has_changed_since(since(at)));
    let head = v1::StoreResultHead {
        task_id: id.to_string(),
        most_bytes: selection.most_bytes(),
        is_checkpoint,
        may_be_torn,
    };
    let attempt = |connection| upload(connection, head.clone(), selection.clone(), work_dir);
    match courier.transfer(Way::Up, tell, attempt).await {
        Ok(Ok(true)) if is_checkpoint => Ok(String::new()),
        Ok(Ok(true)) => Ok(remarks(&selection)),
        Ok(Ok(false)) => Err((
            Reason::BadOutput,
            "it was still writing it when its grace ran out, so the one before stays".into(),
        )),
        Ok(Err(error)) => Err(unreadable(error)),
        Err(status) if status.code() == Code::OutOfRange => {
            Err((Reason::OverQuota, status.message().into()))
        }
        Err(status) => Err((Reason::BadOutput, status.message().into())),
    }
}

/// `None` for a checkpoint with no files, which must not replace an earlier one.
fn select(sandbox: &Path, what: &What) -> io::Result<Option<Selection>> {
    match what {
        What::Outputs(patterns) => {
            Selection::matching(sandbox, &Patterns::new(patterns).map_err(io::Error::other)?)
                .map(Some)
        }
        What::Checkpoint(folder, _) => match Selection::all_in(sandbox, folder.as_ref()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            selection => Ok(Some(selection?).filter(Selection::has_files)),
        },
    }
}

fn remarks(Selection { unmatched, left_out, .. }: &Selection) -> String {
    let unmatched = unmatched.first().map(|pattern| format!("no file matches {pattern:?}"));
    let left_out = left_out.first().map(|first| {
        format!("{} of its outputs are not plain files in its sandbox and are left out, such as {first:?}", left_out.len())
    });
    joined(unmatched.unwrap_or_default(), &left_out.unwrap_or_default())
}

/// Returns whether the master wanted the result. The inner error is from reading the files.
async fn upload(
    connection: Connection,
    head: v1::StoreResultHead,
    selection: Arc<Selection>,
    work_dir: &Arc<WorkDir>,
) -> tonic::Result<io::Result<bool>> {
    let ((out, data), (finish, is_whole)) = (Outgoing::new(), oneshot::channel());
    let first = v1::StoreResultPiece { head: Some(head), ..Default::default() };
    let last = stream::once(is_whole).flat_map(stream::iter);
    let data = data.map(|data| v1::StoreResultPiece { data, ..Default::default() });
    let pieces = stream::iter([first]).chain(data).chain(last);
    let mut answers = open(connection, pieces).await?.into_inner();
    let cut = || tonic::Status::unavailable("the master has ended the upload");
    if answers.message().await?.ok_or_else(cut)?.is_done {
        return Ok(Ok(false));
    }
    let send = async {
        match work_dir.run(move |_| selection.pack(out)).await {
            Ok(_) => _ = finish.send(v1::StoreResultPiece { is_last: true, ..Default::default() }),
            // The stream has ended, and its answer says why.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return error,
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        error = send => Ok(Err(error)),
        answer = answers.message() => answer?.ok_or_else(cut).map(|_| Ok(true)),
    }
}

async fn open(
    connection: Connection,
    pieces: impl Stream<Item = v1::StoreResultPiece> + Send + 'static,
) -> tonic::Result<tonic::Response<tonic::Streaming<v1::StoreResultAnswer>>> {
    ArtifactServiceClient::new(connection).store_result(pieces).await
}
