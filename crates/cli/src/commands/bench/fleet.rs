//! Emulated agents and frameworks around a real master, each with a TLS connection of its own. They all run
//! on this process's one thread.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::try_join_all;
use offerd_client::{Access, Client, ClusterView};
use procfs::process::Process;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::load::Load;
use super::rig::{Node, Rig};
use crate::render::remark;

pub(super) const MASTER: Node = Node::Master(0);
/// How many tasks each framework keeps under way to saturate the master.
const UNDER_WAY: u64 = 16;
const SPARE_FILES: u64 = 200;

pub(super) struct Fleet<'a> {
    pub(super) rig: &'a mut Rig,
    client: Client,
    agents: JoinSet<offerd_agent::Error>,
    pub(super) loads: Vec<Load>,
}

pub(super) fn allow_connections(peers: u32) -> Result<()> {
    let (most, needed) = (getrlimit(Resource::Nofile).maximum, u64::from(peers) + SPARE_FILES);
    ensure!(
        most.is_none_or(|most| most >= needed),
        "it needs {needed} open files: raise `ulimit -Hn`, or lower --agents"
    );
    Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
}

impl<'a> Fleet<'a> {
    pub(super) async fn with_frameworks(
        rig: &'a mut Rig,
        client: Client,
        frameworks: u32,
    ) -> Result<Self> {
        let mut loads = Vec::new();
        for number in 0..frameworks {
            let client = Client::connect(Access::load(rig.access("operator"))?).await?;
            loads.push(Load::subscribe(&client, number).await?);
        }
        Ok(Self { rig, client, agents: JoinSet::new(), loads })
    }

    /// Subscribes one more framework, to measure the wait for an offer while the others load the
    /// master.
    pub(super) async fn probe(&self) -> Result<Load> {
        Load::subscribe(&self.client, u32::MAX).await
    }

    pub(super) async fn grow_to(&mut self, agents: u32, cpus: u32) -> Result<()> {
        remark!("Connecting {agents} agents");
        let access = Access::load(self.rig.access("agent"))?;
        for number in self.agents.len()..agents as usize {
            let capacity = format!("cpus={cpus},mem={}GiB", cpus * 4).parse()?;
            self.agents.spawn(offerd_agent::emulate(
                access.clone(),
                format!("emulated-{number}").parse()?,
                capacity,
            ));
        }
        let all = u64::from(agents) + self.rig.real_agents();
        self.until(|status| status.agents == all).await
    }

    /// Runs as many tasks as the master can take, and returns how many ended within `time`.
    pub(super) async fn saturate(&mut self, time: Duration) -> Result<u64> {
        let until = Instant::now() + time;
        let ended =
            try_join_all(self.loads.iter_mut().map(|load| load.saturate(UNDER_WAY, until))).await?;
        Ok(ended.iter().sum())
    }

    pub(super) async fn until(&mut self, mut holds: impl FnMut(ClusterView) -> bool) -> Result<()> {
        while !self.client.status().await.is_ok_and(&mut holds) {
            if let Some(ended) = self.agents.try_join_next() {
                return Err(anyhow!(ended?));
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// Waits for `time`, and returns the fraction of one core that the master used meanwhile.
    pub(super) async fn cpu_use_over(&mut self, time: Duration) -> Result<f64> {
        let (started, before) = (Instant::now(), self.cpu_seconds()?);
        sleep(time).await;
        Ok((self.cpu_seconds()? - before) / started.elapsed().as_secs_f64())
    }

    pub(super) fn cpu_seconds(&mut self) -> Result<f64> {
        let stat = self.master()?.stat()?;
        Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
    }

    pub(super) fn resident(&mut self) -> Result<u64> {
        Ok(self.master()?.status()?.vmrss.unwrap_or(0) << 10)
    }

    pub(super) fn most_resident(&mut self) -> Result<u64> {
        Ok(self.master()?.status()?.vmhwm.unwrap_or(0) << 10)
    }

    fn master(&mut self) -> Result<Process> {
        Ok(Process::new(self.rig.pid(MASTER)?.as_raw_pid())?)
    }
}
