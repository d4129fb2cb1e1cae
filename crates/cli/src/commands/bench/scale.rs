//! A real master under emulated agents, each with a TLS connection of its own. This process is all the
//! agents and frameworks, on one thread.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::try_join_all;
use offerd_client::{Access, Client, ClusterView, TaskFilter, parse_duration};
use procfs::process::Process;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::load::Load;
use super::quantile;
use super::rig::{Node, Rig, with_rig};
use crate::render::{Column, Format, remark};

const AGENT_CPUS: u32 = 32;
const TASKS_PER_AGENT: u32 = 10;
/// What each framework keeps under way to saturate the master.
const UNDER_WAY: u64 = 16;
/// The baseline has this many times fewer agents.
const BASELINE_FACTOR: u32 = 10;
const SPARE_FILES: u64 = 200;
/// For all but the measured times.
const PATIENCE: Duration = Duration::from_secs(600);
const MASTER: Node = Node::Master(0);
const MIB: f64 = (1 << 20) as f64;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many agents. The restart has ten tasks on each
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(10..=100_000))]
    agents: u32,
    /// How many frameworks, each with a connection and a role
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    frameworks: u32,
    /// How long to measure each case
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "10s")]
    time: Duration,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Default, Serialize)]
struct Outcome {
    lifecycles_per_second: f64,
    /// With a tenth of the agents.
    baseline_per_second: f64,
    ratio_to_baseline: f64,
    master_cpu_per_lifecycle: f64,
    median_wait: f64,
    p99_wait: f64,
    /// The part of one core.
    idle_cpu_use: f64,
    idle_mem: u64,
    tasks: u64,
    full_cpu_use: f64,
    peak_mem: u64,
    listing: f64,
    restart: f64,
    most_unreachable: u64,
}

const FIELDS: &[Column<Outcome>] = &[
    ("Task lifecycles", |it| {
        format!(
            "{:.0} a second, at {:.0} us of the master's CPU each",
            it.lifecycles_per_second,
            it.master_cpu_per_lifecycle * 1e6
        )
    }),
    ("With a tenth of the agents", |it| format!("{:.0} a second", it.baseline_per_second)),
    ("Ratio to that", |it| format!("{:.2}", it.ratio_to_baseline)),
    ("Demand to offer at half load", |it| {
        format!("{:.1} ms at the median, {:.1} ms at p99", it.median_wait * 1e3, it.p99_wait * 1e3)
    }),
    ("Master with no tasks", |it| {
        format!("{:.0}% of a core, {:.0} MiB", it.idle_cpu_use * 100.0, it.idle_mem as f64 / MIB)
    }),
    ("Master when full", |it| {
        format!(
            "{} tasks, {:.0}% of a core, {:.0} MiB at its peak",
            it.tasks,
            it.full_cpu_use * 100.0,
            it.peak_mem as f64 / MIB
        )
    }),
    ("Listing them", |it| format!("{:.1} s", it.listing)),
    ("Adopting them after kill -9", |it| {
        format!("{:.1} s, with {} agents marked unreachable", it.restart, it.most_unreachable)
    }),
];

pub(super) async fn execute(args: Args) -> Result<()> {
    let (most, needed) = (
        getrlimit(Resource::Nofile).maximum,
        u64::from(args.agents + args.frameworks) + SPARE_FILES,
    );
    ensure!(
        most.is_none_or(|most| most >= needed),
        "it needs {needed} open files: raise `ulimit -Hn`, or lower --agents"
    );
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let outcome = with_rig(1, 0, "", async |rig, client| {
        let mut bench =
            Bench { rig, client, agents: JoinSet::new(), loads: Vec::new(), time: args.time };
        timeout(PATIENCE + args.time * 5, bench.measure(&args))
            .await
            .context("it has not ended in time: lower --agents")?
    });
    args.format.show(&outcome.await?, FIELDS)
}

struct Bench<'a> {
    rig: &'a mut Rig,
    client: Client,
    agents: JoinSet<offerd_agent::Error>,
    loads: Vec<Load>,
    time: Duration,
}

impl Bench<'_> {
    async fn measure(&mut self, args: &Args) -> Result<Outcome> {
        let mut it = Outcome::default();
        for number in 0..args.frameworks {
            let client = Client::connect(Access::load(self.rig.access("operator"))?).await?;
            self.loads.push(Load::subscribe(&client, number).await?);
        }
        self.grow_to(args.agents / BASELINE_FACTOR).await?;
        it.baseline_per_second = self.saturate().await?;

        self.grow_to(args.agents).await?;
        it.idle_cpu_use = self.cpu_use_at_rest().await?;
        it.idle_mem = self.master()?.status()?.vmrss.unwrap_or(0) << 10;
        let before = self.cpu_seconds()?;
        it.lifecycles_per_second = self.saturate().await?;
        it.master_cpu_per_lifecycle = ((self.cpu_seconds()? - before) / self.time.as_secs_f64()
            - it.idle_cpu_use)
            / it.lifecycles_per_second;
        it.ratio_to_baseline = it.lifecycles_per_second / it.baseline_per_second;

        remark!("Running at half that load");
        let every =
            Duration::try_from_secs_f64(2.0 * self.loads.len() as f64 / it.lifecycles_per_second)
                .context("no task has ended in time: raise --time")?;
        let until = Instant::now() + self.time;
        try_join_all(self.loads.iter_mut().map(|load| load.pace(every, until))).await?;
        let mut waits: Vec<_> = self.loads.iter().flat_map(|load| &load.waits).copied().collect();
        [it.median_wait, it.p99_wait] = [0.5, 0.99].map(|part| quantile(&mut waits, part));

        let each = u64::from(args.agents * TASKS_PER_AGENT / args.frameworks);
        it.tasks = each * u64::from(args.frameworks);
        remark!("Starting {} tasks that stay", it.tasks);
        try_join_all(self.loads.iter_mut().map(|load| load.fill(each))).await?;
        let mut loads = std::mem::take(&mut self.loads);
        tokio::select! {
            ended = try_join_all(loads.iter_mut().map(Load::hold)) => drop(ended?),
            measured = self.measure_full(&mut it) => measured?,
        }
        Ok(it)
    }

    async fn measure_full(&mut self, it: &mut Outcome) -> Result<()> {
        it.full_cpu_use = self.cpu_use_at_rest().await?;
        let started = Instant::now();
        let listed = self.client.tasks(&TaskFilter::default()).await?.all().await?.len() as u64;
        it.listing = started.elapsed().as_secs_f64();
        ensure!(listed == it.tasks, "{listed} of {} tasks were listed", it.tasks);
        let peak_before = self.master()?.status()?.vmhwm;

        remark!("Killing the master");
        self.rig.kill(MASTER).await?;
        let started = Instant::now();
        self.rig.revive(MASTER)?;
        self.until(|status| {
            it.most_unreachable =
                it.most_unreachable.max(status.unreachable_agents - status.awaited_agents);
            status.tasks == it.tasks && status.awaited_agents == 0
        })
        .await?;
        it.restart = started.elapsed().as_secs_f64();
        it.peak_mem = self.master()?.status()?.vmhwm.max(peak_before).unwrap_or(0) << 10;
        Ok(())
    }

    async fn grow_to(&mut self, agents: u32) -> Result<()> {
        remark!("Connecting {agents} agents");
        let access = Access::load(self.rig.access("agent"))?;
        for number in self.agents.len()..agents as usize {
            let capacity = format!("cpus={AGENT_CPUS},mem=128GiB").parse()?;
            self.agents.spawn(offerd_agent::emulate(
                access.clone(),
                format!("emulated-{number}").parse()?,
                capacity,
            ));
        }
        self.until(|status| status.agents == u64::from(agents)).await
    }

    /// Lifecycles a second.
    async fn saturate(&mut self) -> Result<f64> {
        remark!("Running as many tasks as it can");
        let until = Instant::now() + self.time;
        let ended =
            try_join_all(self.loads.iter_mut().map(|load| load.saturate(UNDER_WAY, until))).await?;
        Ok(ended.iter().sum::<u64>() as f64 / self.time.as_secs_f64())
    }

    async fn until(&mut self, mut holds: impl FnMut(ClusterView) -> bool) -> Result<()> {
        while !self.client.status().await.is_ok_and(&mut holds) {
            if let Some(ended) = self.agents.try_join_next() {
                return Err(anyhow!(ended?));
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    async fn cpu_use_at_rest(&mut self) -> Result<f64> {
        let (started, before) = (Instant::now(), self.cpu_seconds()?);
        sleep(self.time / 2).await;
        Ok((self.cpu_seconds()? - before) / started.elapsed().as_secs_f64())
    }

    fn cpu_seconds(&mut self) -> Result<f64> {
        let stat = self.master()?.stat()?;
        Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
    }

    fn master(&mut self) -> Result<Process> {
        Ok(Process::new(self.rig.pid(MASTER)?.as_raw_pid())?)
    }
}
