//! The agent's side of the keeper.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::protocol::{Attach, Channel, Envelope, Greeting, Progress, Request};
use crate::Error;
use crate::work_dir::WorkDir;

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// How to start a keeper.
#[derive(Debug, Clone)]
pub(crate) struct Launch {
    pub(crate) arguments: Vec<OsString>,
    pub(crate) tethered: bool,
}

#[derive(Debug)]
pub(crate) struct Keeper {
    channel: Channel,
    pub(crate) greeting: Greeting,
    /// If this agent started it.
    child: Option<Child>,
}

impl Keeper {
    /// Also returns the tasks that the keeper has.
    pub(crate) async fn attach(
        work_dir: &WorkDir,
        launch: &Launch,
    ) -> Result<(Self, Vec<Progress>), Error> {
        let attach = async {
            if let Some(adopted) = Self::greet(work_dir, launch).await? {
                return Ok(adopted);
            }
            let child = start(work_dir, launch)?;
            let (keeper, tasks) = Self::greet(work_dir, launch)
                .await?
                .ok_or_else(|| io::Error::other("it exited at once"))?;
            Ok((Self { child: Some(child), ..keeper }, tasks))
        };
        let attached = timeout(GREETING_TIMEOUT, attach).await.map_err(io::Error::from).flatten();
        attached.map_err(|source| Error::Keeper { source, log: work_dir.keeper_log() })
    }

    /// `None` if there is no keeper, or it was just exiting.
    async fn greet(
        work_dir: &WorkDir,
        launch: &Launch,
    ) -> io::Result<Option<(Self, Vec<Progress>)>> {
        use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
        let mut channel = match UnixStream::connect(work_dir.keeper_socket()).await {
            Err(error)
                if matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset) =>
            {
                return Ok(None);
            }
            socket => Channel::new(socket?),
        };
        channel.send(&Envelope {
            request: Some(Request::Attach(Attach { tethered: launch.tethered })),
        });
        let Some(greeting) = channel.receive::<Greeting>().await else {
            return Ok(None);
        };
        let mut tasks = Vec::new();
        for _ in 0..greeting.tasks {
            tasks.push(channel.receive().await.ok_or(io::ErrorKind::UnexpectedEof)?);
        }
        Ok(Some((Self { channel, greeting, child: None }, tasks)))
    }

    pub(crate) fn is_own(&self) -> bool {
        self.child.is_some()
    }

    pub(crate) fn send(&self, request: Request) {
        self.channel.send(&Envelope { request: Some(request) });
    }

    pub(crate) async fn next(&mut self) -> Option<Progress> {
        self.channel.receive().await
    }

    /// Returns once the keeper has seen that it has no agent.
    pub(crate) async fn hang_up(&mut self) {
        _ = timeout(EXIT_TIMEOUT, self.channel.close()).await;
    }

    /// `exits` is whether the keeper will exit now that it has no agent.
    pub(crate) async fn detach(mut self, exits: bool) {
        let gone = async {
            self.channel.close().await;
            if let Some(mut child) = self.child.filter(|_| exits) {
                _ = child.wait().await;
            }
        };
        _ = timeout(EXIT_TIMEOUT, gone).await;
    }
}

/// The keeper is handed its socket already listening, so there is nothing to wait or poll for.
fn start(work_dir: &WorkDir, launch: &Launch) -> io::Result<Child> {
    let socket = work_dir.keeper_socket();
    _ = fs::remove_file(&socket);
    // This path holds even when an upgrade has replaced the file.
    Command::new("/proc/self/exe")
        .arg0("offerd")
        .args(&launch.arguments)
        .env_clear()
        .current_dir("/")
        .stdin(OwnedFd::from(UnixListener::bind(socket)?))
        .stdout(Stdio::null())
        .stderr(File::options().create(true).append(true).open(work_dir.keeper_log())?)
        .spawn()
}
