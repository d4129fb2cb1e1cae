//! A private cluster whose daemons can be killed and started again. With several masters it has an etcd.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use offerd_client::{Access, Client};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::local_cluster::{Daemon, daemon};
use crate::signals::StopSignals;

/// These are below the ephemeral ports, so a daemon that restarts finds its port still free.
const FIRST_PORT: usize = 27_050;
const FIRST_METRICS_PORT: usize = 27_150;
const ETCD_PORTS: [u16; 2] = [27_379, 27_380];
const START_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
pub(super) enum Node {
    Master(usize),
    Agent(usize),
}

pub(super) struct Rig {
    pub(super) folder: PathBuf,
    /// A loopback address made from this process's id, so that two benchmarks can use the same
    /// ports.
    host: Ipv4Addr,
    resources: &'static str,
    etcd: Option<Daemon>,
    master_count: usize,
    masters: Vec<Daemon>,
    agents: Vec<Daemon>,
}

/// Starts a cluster and runs `play` on it. The cluster is removed however that ends.
pub(super) async fn with_rig<T>(
    masters: usize,
    agents: usize,
    resources: &'static str,
    play: impl AsyncFnOnce(&mut Rig, Client) -> Result<T>,
) -> Result<T> {
    let folder = tempfile::Builder::new().prefix("offerd-").tempdir()?;
    let host = Ipv4Addr::from_bits(Ipv4Addr::new(127, 64, 0, 0).to_bits() + std::process::id());
    let mut rig = Rig {
        folder: folder.path().into(),
        host,
        resources,
        etcd: None,
        master_count: masters,
        masters: Vec::new(),
        agents: Vec::new(),
    };
    let mut signals = StopSignals::catch()?;
    let show = async {
        let client = timeout(START_TIMEOUT, rig.start(agents))
            .await
            .context("the cluster did not start: run again with OFFERD_LOG=info")??;
        play(&mut rig, client).await
    };
    let outcome = tokio::select! {
        outcome = show => outcome,
        _ = signals.next() => Err(anyhow!("it was interrupted, and has cleaned up")),
    };
    rig.stop().await;
    outcome
}

impl Rig {
    pub(super) fn address(&self, master: usize) -> String {
        format!("{}:{}", self.host, FIRST_PORT + master)
    }

    pub(super) fn metrics_address(&self, master: usize) -> String {
        format!("{}:{}", self.host, FIRST_METRICS_PORT + master)
    }

    pub(super) fn real_agents(&self) -> u64 {
        self.agents.len() as u64
    }

    pub(super) fn signal(&mut self, node: Node, signal: Signal) -> Result<()> {
        Ok(kill_process(self.pid(node)?, signal)?)
    }

    pub(super) fn pid(&mut self, node: Node) -> Result<Pid> {
        let pid = self.daemon(node).child.id().and_then(|pid| Pid::from_raw(pid as i32));
        pid.context("a daemon has ended by itself")
    }

    /// Kills a daemon. It is an error if the daemon had already failed by itself.
    pub(super) async fn kill(&mut self, node: Node) -> Result<()> {
        let child = &mut self.daemon(node).child;
        child.start_kill()?;
        match child.wait().await?.code() {
            Some(code @ 1..) => Err(anyhow!("{node:?} had failed by itself, with status {code}")),
            _ => Ok(()),
        }
    }

    /// Starts a daemon again, and does not wait until it is ready.
    pub(super) fn revive(&mut self, node: Node) -> Result<()> {
        *self.daemon(node) = self.spawn(node, "--until-eof")?;
        Ok(())
    }

    /// Waits until every master and every agent has joined.
    pub(super) async fn until_whole(&self, client: &Client) {
        let is_whole = |status: offerd_client::ClusterView| {
            (status.standbys.len() + 1, status.agents as usize)
                == (self.masters.len(), self.agents.len())
        };
        while !client.status().await.is_ok_and(is_whole) {
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn start(&mut self, agents: usize) -> Result<Client> {
        if self.master_count > 1 {
            self.etcd = Some(self.spawn_etcd().await?);
        }
        for number in 0..self.master_count {
            let master = self.spawn(Node::Master(number), "")?;
            self.masters.push_mut(master).until_ready().await?;
        }
        for number in 0..agents {
            self.agents.push(self.spawn(Node::Agent(number), "--until-eof")?);
        }
        let client = Client::connect(Access::load(self.access("operator"))?).await?;
        self.until_whole(&client).await;
        Ok(client)
    }

    async fn stop(mut self) {
        for number in 0..self.agents.len() {
            _ = self.kill(Node::Agent(number)).await;
            // The killed agent has left its keeper and tasks. A tethered one adopts them, and kills
            // them as it stops.
            if let Ok(mut last) = self.spawn(Node::Agent(number), "--tethered") {
                last.stop().await;
            }
        }
        for number in 0..self.masters.len() {
            _ = self.kill(Node::Master(number)).await;
        }
        if let Some(etcd) = &mut self.etcd {
            etcd.stop().await;
        }
    }

    /// The path of an access file. It is that of the last master to start, which lists all the
    /// masters.
    pub(super) fn access(&self, kind: &str) -> PathBuf {
        self.folder.join(format!("master-{}/{kind}.access", self.master_count - 1))
    }

    fn daemon(&mut self, node: Node) -> &mut Daemon {
        match node {
            Node::Master(number) => &mut self.masters[number],
            Node::Agent(number) => &mut self.agents[number],
        }
    }

    fn spawn(&self, node: Node, agent_tether: &str) -> Result<Daemon> {
        let mut command = match node {
            Node::Master(number) => {
                let mut master = daemon("master", "--tethered");
                master
                    .args(["--metrics-listen", &self.metrics_address(number)])
                    .args(["--listen", &self.address(number), "--data-dir"])
                    .arg(self.folder.join(format!("master-{number}")));
                if self.etcd.is_some() {
                    master.arg(format!("--etcd={}:{}", self.host, ETCD_PORTS[0]));
                }
                master.stdout(Stdio::piped());
                master
            }
            Node::Agent(number) => {
                let (mut agent, name) = (daemon("agent", agent_tether), format!("agent-{number}"));
                agent
                    .args(["--name", &name, "--resources", self.resources, "--access"])
                    .arg(self.access("agent"));
                agent.arg("--work-dir").arg(self.folder.join(name));
                agent
            }
        };
        Daemon::spawn(
            command.env(
                "OFFERD_LOG",
                std::env::var_os("OFFERD_LOG").unwrap_or_else(|| "error".into()),
            ),
        )
    }

    /// Starts etcd under a shell that kills it when standard input closes, so it cannot outlive
    /// this process.
    async fn spawn_etcd(&self) -> Result<Daemon> {
        let version = Command::new("etcd").arg("--version").output().await;
        version.map_err(|error| {
            anyhow!("cannot run etcd ({error}): install it, as from Debian's etcd-server")
        })?;
        let [client, peer] = ETCD_PORTS.map(|port| format!("http://{}:{port}", self.host));
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            r#"etcd "$@" </dev/null >/dev/null 2>&1 & read -r _; kill -9 $!; wait"#,
            "sh",
        ]);
        shell.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        shell.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        shell
            .args(["--initial-cluster", &format!("default={peer}"), "--data-dir"])
            .arg(self.folder.join("etcd"));
        Daemon::spawn(shell.process_group(0).stdin(Stdio::piped()))
    }
}
