//! The agent's handle on its keeper: starting or adopting one, and talking to it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use std::time::Duration;

use offerd_model::Capabilities;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::channel::Channel;
use super::protocol::{self, Attach, Envelope, Greeting, Progress, Request};
use crate::disk::WorkDir;
use crate::error::Error;

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// How to start a keeper.
#[derive(Debug, Clone)]
pub(crate) struct KeeperConfig {
    pub(crate) arguments: Vec<OsString>,
    pub(crate) tethered: bool,
}

#[derive(Debug)]
pub(crate) struct Keeper {
    channel: Channel,
    greeting: Greeting,
    /// The keeper's process, if this agent started it.
    child: Option<Child>,
}

impl Keeper {
    /// Connects to the work folder's keeper, starting one if there is none, and lists its tasks.
    pub(crate) async fn attach(
        work_dir: &WorkDir,
        config: &KeeperConfig,
    ) -> Result<(Self, Vec<Progress>), Error> {
        let attach = async {
            if let Some(adopted) = Self::greet(work_dir, config).await? {
                return Ok(adopted);
            }
            let child = start(work_dir, config)?;
            let (keeper, tasks) = Self::greet(work_dir, config)
                .await?
                .ok_or_else(|| io::Error::other("it exited at once"))?;
            Ok((Self { child: Some(child), ..keeper }, tasks))
        };
        let attached = timeout(GREETING_TIMEOUT, attach).await.map_err(io::Error::from).flatten();
        attached.map_err(|source| Error::Keeper { source, log: work_dir.keeper_log() })
    }

    /// Returns `None` if there is no keeper, or if it was just exiting.
    async fn greet(
        work_dir: &WorkDir,
        config: &KeeperConfig,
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
            request: Some(Request::Attach(Attach { tethered: config.tethered })),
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

    /// A random number that is new for each keeper.
    pub(crate) fn memory(&self) -> u64 {
        self.greeting.memory
    }

    /// The keeper's release of offerd. The earliest keepers leave it empty.
    pub(crate) fn version(&self) -> &str {
        &self.greeting.version
    }

    /// Whether the keeper applies cgroups, limits and priorities. The earliest keepers do not.
    pub(crate) fn confines(&self) -> bool {
        self.greeting.confines
    }

    /// What both this agent and the keeper can do.
    pub(crate) fn capabilities(&self) -> Capabilities {
        protocol::shared_capabilities(&self.greeting)
    }

    /// Whether this agent started the keeper, and did not adopt it.
    pub(crate) fn is_own(&self) -> bool {
        self.child.is_some()
    }

    pub(crate) fn send(&self, request: Request) {
        self.channel.send(&Envelope { request: Some(request) });
    }

    /// The next change to a task, or `None` if the keeper has died. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> Option<Progress> {
        self.channel.receive().await
    }

    /// Closes the connection, and waits until the keeper has noticed.
    pub(crate) async fn hang_up(&mut self) {
        _ = timeout(EXIT_TIMEOUT, self.channel.close()).await;
    }

    /// Closes the connection. If the keeper `exits` as a result, this also waits for its process.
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

/// Starts a keeper. It is handed a socket that is already listening, so the agent can connect at once.
fn start(work_dir: &WorkDir, config: &KeeperConfig) -> io::Result<Child> {
    let socket = work_dir.keeper_socket();
    _ = fs::remove_file(&socket);
    // This path leads to the agent's own binary even after an upgrade has replaced the file.
    Command::new("/proc/self/exe")
        .arg0("offerd")
        .args(&config.arguments)
        .env_clear()
        .current_dir("/")
        .stdin(OwnedFd::from(UnixListener::bind(socket)?))
        .stdout(Stdio::null())
        .stderr(File::options().create(true).append(true).open(work_dir.keeper_log())?)
        .spawn()
}
