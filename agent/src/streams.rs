//! Answers a client's stream to a task.
//!
//! The agent dials the master anew for each, so it opens no port, and a stream that stalls holds up nothing else. It only
//! passes frames on. They are served by the keeper or within the task, at the other end of a socket.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use offerd_files::results::Selection;
use offerd_model::{TaskId, TaskSpec};
use offerd_proto::v1::open_stream::Purpose;
use offerd_proto::v1::stream_service_client::StreamServiceClient;
use offerd_proto::v1::{self, Frame};
use offerd_proto::{Connection, Masters};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tonic::Streaming;

use crate::disk::WorkDir;
use crate::tasks::{Entrance, Following, Tasks};
use crate::{enter, frames};

/// How long a stream may be silent once its task has ended, before it is closed.
const LAST_FRAMES: Duration = Duration::from_secs(1);
const FRAMES: usize = 4;

pub(crate) struct Streams {
    work_dir: Arc<WorkDir>,
    masters: Masters,
    open: JoinSet<()>,
}

/// One stream.
struct Visit {
    work_dir: Arc<WorkDir>,
    task: TaskId,
    open: v1::OpenStream,
    /// `None` if the task has no process.
    following: Option<Following>,
    is_paused: bool,
    entrance: Entrance,
}

impl Streams {
    pub(crate) fn new(work_dir: Arc<WorkDir>, masters: Masters) -> Self {
        Self { work_dir, masters, open: JoinSet::new() }
    }

    pub(crate) fn answer(
        &mut self,
        v1::StreamOrder { ticket, open }: v1::StreamOrder,
        tasks: &mut Tasks,
    ) {
        while self.open.try_join_next().is_some() {}
        let Some((Ok(task), open)) = open.map(|open| (open.task_id.parse(), open)) else { return };
        let known = tasks.all().get(&task);
        let is_paused = known.is_some_and(|own| own.known.record.pauses.is_paused());
        let following = known
            .is_some_and(|own| own.process.is_some())
            .then(|| tasks.follow(task, None))
            .flatten();
        let visit = Visit {
            work_dir: self.work_dir.clone(),
            task,
            open,
            following,
            is_paused,
            entrance: tasks.entrance(),
        };
        let masters = self.masters.clone();
        self.open.spawn(async move {
            let Ok(leader) = masters.dial().await else { return };
            let (to_client, mut frames) = mpsc::channel(FRAMES);
            let frames = stream::iter([Frame { ticket, ..Frame::default() }])
                .chain(stream::poll_fn(move |context| frames.poll_recv(context)));
            let Ok(mut from_client) = call(leader.connection, frames.map(Frame::padded)).await
            else {
                return;
            };
            if let Err(error) = visit.serve(&mut from_client, &to_client).await {
                _ = to_client.send(Frame::exiting(1, error.to_string())).await;
            }
            // To hang up first would throw away the frames that are on their way.
            drop(to_client);
            while let Ok(Some(_)) = from_client.message().await {}
        });
    }
}

async fn call(
    connection: Connection,
    frames: impl Stream<Item = Frame> + Send + 'static,
) -> tonic::Result<Streaming<Frame>> {
    Ok(StreamServiceClient::new(connection).answer(frames).await?.into_inner())
}

impl Visit {
    async fn serve(
        mut self,
        from_client: &mut Streaming<Frame>,
        to_client: &mpsc::Sender<Frame>,
    ) -> io::Result<()> {
        let mut following = match (self.open.purpose.clone(), self.following.take()) {
            (Some(Purpose::Copy(path)), following) if following.is_none() || self.is_paused => {
                let (task, to_client) = (self.task, to_client.clone());
                let send = move |frame| to_client.blocking_send(frame).map_err(io::Error::other);
                return self
                    .work_dir
                    .run(move |work_dir| enter::send_copy(in_sandbox(work_dir, task, &path), send))
                    .await;
            }
            (_, following) => {
                following.ok_or_else(|| io::Error::other("the task is not running"))?
            }
        };
        let (mut reader, mut writer) = frames::split(self.entrance.open(self.open).await?);
        let inward = async {
            while let Ok(Some(frame)) = from_client.message().await {
                // What serves the stream may have ended, and its last frames are still to be passed on.
                _ = writer.send(frame).await;
            }
        };
        let outward = async {
            loop {
                let frame = tokio::select! {
                    biased;
                    frame = reader.next() => frame,
                    () = async { following.until_end().await; sleep(LAST_FRAMES).await } => None,
                };
                let frame = frame.ok_or_else(|| io::Error::other("the task has ended"))?;
                let is_last = frame.exit.is_some();
                if to_client.send(frame).await.is_err() || is_last {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            () = inward => Ok(()),
            () = to_client.closed() => Ok(()),
            outcome = outward => outcome,
        }
    }
}

/// What `cp` can reach of a task that has no process to act as.
fn in_sandbox(work_dir: &WorkDir, task: TaskId, path: &str) -> io::Result<Selection> {
    let (sandbox, path) = (work_dir.sandbox(task), Path::new(path));
    let names =
        [sandbox.clone(), work_dir.short_sandbox(task), PathBuf::from(TaskSpec::CONTAINER_SANDBOX)];
    let within = names.iter().find_map(|name| path.strip_prefix(name).ok()).unwrap_or(path);
    if within.is_absolute() {
        return Err(io::Error::other(
            "only the sandbox can be reached while the task is not running",
        ));
    } else if !sandbox.exists() {
        return Err(io::Error::other("the task left no files, or its agent has removed them"));
    }
    Selection::one(&sandbox, within)
}
