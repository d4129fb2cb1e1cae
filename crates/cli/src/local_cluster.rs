//! A master and agents as child processes, which end with their tasks however this process ends.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::{join_all, select_all};
use offerd_client::{Access, Client};
use offerd_jobs::{Controls, Job, Progress};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::{mpsc, watch};

use crate::failure::AlreadyReported;
use crate::signals::StopSignals;

const START_TIMEOUT: Duration = Duration::from_secs(20);
const PREFIX: &str = "local-";
const HOST: &str = "127.0.0.1";
const FIRST_PORT: u32 = 31000;
const PORTS_PER_AGENT: u32 = 100;

#[derive(Debug)]
pub(crate) struct Layout<'a> {
    pub(crate) data_dir: &'a Path,
    pub(crate) listen: String,
    pub(crate) agents: u8,
    /// The resources of each agent.
    pub(crate) resources: Option<&'a str>,
    pub(crate) lend_warmup: Option<Duration>,
}

/// The running daemons. The master is the first of them.
#[derive(Debug, Default)]
pub(crate) struct LocalCluster(Vec<Daemon>);

#[derive(Debug)]
pub(crate) struct Daemon {
    pub(crate) child: Child,
    /// The daemon stops when this is closed.
    tether: Option<ChildStdin>,
}

impl Daemon {
    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        let mut child = command.spawn().context("cannot start a daemon")?;
        Ok(Self { tether: child.stdin.take(), child })
    }

    /// Waits until a master prints that it is ready.
    pub(crate) async fn until_ready(&mut self) -> Result<()> {
        let output = self.child.stdout.as_mut().context("the master has no pipe")?;
        Ok(output.read_u8().await.map(drop).map_err(|_| AlreadyReported)?)
    }

    pub(crate) async fn stop(&mut self) {
        self.tether = None;
        _ = self.child.wait().await;
    }
}

/// Starts a cluster in a temporary folder and runs a closure on it. It cleans up however that ends.
pub(crate) async fn with_throwaway<T>(
    agents: u8,
    resources: Option<&str>,
    lend_warmup: Option<Duration>,
    play: impl AsyncFnOnce(Client, Vec<u32>) -> Result<T>,
) -> Result<T> {
    let folder = tempfile::Builder::new().prefix("offerd-").tempdir()?;
    let layout = Layout {
        data_dir: folder.path(),
        listen: "127.0.0.1:0".into(),
        agents,
        resources,
        lend_warmup,
    };
    let (mut signals, mut cluster) = (StopSignals::catch()?, LocalCluster::default());
    let show = async {
        let client = cluster.start(&layout).await?;
        let agents = cluster.0[1..].iter().filter_map(|agent| agent.child.id()).collect();
        tokio::select! {
            outcome = play(client, agents) => outcome,
            error = cluster.failure() => Err(error),
        }
    };
    let outcome = tokio::select! {
        outcome = show => outcome,
        _ = signals.next() => Err(anyhow::anyhow!("it was interrupted, and has cleaned up")),
    };
    cluster.stop().await;
    let outcome = outcome?;
    folder.close()?;
    Ok(outcome)
}

/// Runs a job whose output nobody reads. A message on `interrupts` stops it.
pub(crate) async fn run_unseen(
    client: Client,
    job: Job,
    interrupts: mpsc::Receiver<()>,
) -> Result<Progress, offerd_client::Error> {
    let (notices, mut unread) = mpsc::channel(1);
    tokio::spawn(async move { while unread.recv().await.is_some() {} });
    offerd_jobs::run(
        &client,
        job,
        Controls { notices, progress: watch::Sender::default(), interrupts },
    )
    .await
}

impl LocalCluster {
    /// Returns once every agent has registered.
    pub(crate) async fn start(&mut self, layout: &Layout<'_>) -> Result<Client> {
        let mut master = daemon("master", "--tethered");
        master
            .arg("--data-dir")
            .arg(layout.data_dir)
            .args(["--listen", &layout.listen])
            .stdout(Stdio::piped());
        self.0.push_mut(Daemon::spawn(&mut master)?).until_ready().await?;
        let client =
            Client::connect(Access::load(layout.data_dir.join("operator.access"))?).await?;
        // The store may list agents of an earlier run, which have gone along with their tasks. One that has
        // volumes must stay.
        let earlier = client.agents().await?.all().await?;
        let volumes = client.volumes().await?.all().await?;
        for agent in earlier.iter().filter(|agent| {
            agent.host == HOST
                && agent.name.as_str().starts_with(PREFIX)
                && !agent.connected
                && !volumes.iter().any(|volume| volume.agent == agent.name)
        }) {
            client.remove_agent(&agent.name).await?;
        }
        for number in 1..=layout.agents {
            self.0.push(Daemon::spawn(&mut agent(layout, number)?)?);
        }
        let registered = async {
            let connected = async || {
                let agents = client.agents().await?.all().await?;
                Ok::<_, offerd_client::Error>(agents.iter().filter(|agent| agent.connected).count())
            };
            while connected().await? < layout.agents.into() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok(client)
        };
        tokio::select! {
            client = registered => client,
            error = self.failure() => Err(error),
            () = tokio::time::sleep(START_TIMEOUT) => bail!("the agents did not register: run again with OFFERD_LOG=debug"),
        }
    }

    /// Waits until a daemon exits, which none should.
    pub(crate) async fn failure(&mut self) -> anyhow::Error {
        let (status, ..) =
            select_all(self.0.iter_mut().map(|daemon| Box::pin(daemon.child.wait()))).await;
        match status {
            Ok(status) if matches!(status.code(), Some(1 | 2)) => AlreadyReported.into(),
            Ok(status) => {
                anyhow::anyhow!("a daemon has ended ({status}), so the cluster is stopping")
            }
            Err(error) => error.into(),
        }
    }

    /// Stops the agents before the master, so that none of them logs that the master is missing.
    pub(crate) async fn stop(mut self) {
        if let Some((master, agents)) = self.0.split_first_mut() {
            join_all(agents.iter_mut().map(Daemon::stop)).await;
            master.stop().await;
        }
    }
}

/// The command that starts a daemon. `tether` is the flag that makes it stop when its standard
/// input closes.
pub(crate) fn daemon(kind: &str, tether: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    // Each daemon has its own process group, so Ctrl-C reaches only this process, which stops them
    // in order.
    command.arg0("offerd").args([kind, "start", tether]).process_group(0).stdin(Stdio::piped());
    // The user's variables are meant for a real daemon, and must not configure this one.
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OFFERD_"))
    {
        command.env_remove(name);
    }
    command.env("OFFERD_LOG", std::env::var_os("OFFERD_LOG").unwrap_or_else(|| "warn".into()));
    command
}

fn agent(layout: &Layout<'_>, number: u8) -> Result<Command> {
    let name = format!("{PREFIX}{number}");
    let mut resources = layout.resources.unwrap_or_default().to_owned();
    if resources.parse::<offerd_client::Inventory>()?.ports.is_none() {
        let first = FIRST_PORT + u32::from(number - 1) * PORTS_PER_AGENT;
        resources.push_str(&format!(",ports={first}-{}", first + PORTS_PER_AGENT - 1));
    }
    let mut agent = daemon("agent", "--tethered");
    agent.arg("--access").arg(layout.data_dir.join("agent.access"));
    agent.arg("--work-dir").arg(layout.data_dir.join("agents").join(&name));
    agent.args(["--name", &name, "--resources", &resources, "--host", HOST]);
    agent.args(
        layout
            .lend_warmup
            .map(|time| format!("--lend-warmup={}", offerd_client::format_duration(time))),
    );
    Ok(agent)
}
