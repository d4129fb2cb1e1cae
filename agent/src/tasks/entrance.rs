//! The way into a running task, for a client's stream and for a health check's command.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use offerd_proto::v1::OpenStream;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::disk::WorkDir;
use crate::keeper::protocol::Enter;

const KEEPER_TIMEOUT: Duration = Duration::from_secs(15);

/// Its requests reach whichever keeper there is then.
#[derive(Clone)]
pub(crate) struct Entrance {
    work_dir: Arc<WorkDir>,
    host: Arc<str>,
    keeper: mpsc::Sender<Enter>,
}

impl Entrance {
    /// Also returns the requests that are to be passed on to the keeper.
    pub(super) fn new(work_dir: Arc<WorkDir>, host: &str) -> (Self, mpsc::Receiver<Enter>) {
        let (keeper, requests) = mpsc::channel(1);
        (Self { work_dir, host: host.into(), keeper }, requests)
    }

    /// The name of the agent's machine.
    pub(super) fn host(&self) -> &str {
        &self.host
    }

    /// Has the keeper connect to a new socket, whose name is removed again at once.
    pub(crate) async fn open(&self, open: OpenStream) -> io::Result<UnixStream> {
        let bind = move |work_dir: &WorkDir| {
            let (path, short) = work_dir.stream_socket(fastrand::u64(..));
            let listener = std::os::unix::net::UnixListener::bind(short)?;
            listener.set_nonblocking(true).map(|()| (listener, path))
        };
        let (work_dir, keeper, host) =
            (self.work_dir.clone(), self.keeper.clone(), self.host.to_string());
        // It is a task of its own, so that the name is removed even if the caller goes away.
        let connect = tokio::spawn(async move {
            let (listener, path) = work_dir.run(bind).await?;
            let socket = path.clone().into_os_string().into_vec();
            _ = keeper.send(Enter { open: Some(open), socket, host }).await;
            let accept = async { UnixListener::from_std(listener)?.accept().await };
            let accepted = timeout(KEEPER_TIMEOUT, accept).await;
            tokio::spawn(work_dir.run(|_| std::fs::remove_file(path)));
            Ok(accepted.map_err(|_| io::Error::other("the task's keeper does not answer"))??.0)
        });
        connect.await?
    }
}
