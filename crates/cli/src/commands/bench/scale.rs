//! A real master under many emulated agents: its throughput, latency and memory, and a restart.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use offerd_client::parse_duration;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::{Instant, timeout};

use super::fleet::{Fleet, MASTER, allow_connections};
use super::load::Load;
use super::rig::with_rig;
use super::{MIB, quantile};
use crate::render::{Column, Format, remark};

/// The cpus that each agent has beyond those of its long-running tasks.
const SPARE_CPUS: u32 = 22;
/// The baseline has this many times fewer agents.
const BASELINE_FACTOR: u32 = 10;

/// How long any step may take, apart from those that run for a set time.
const PATIENCE: Duration = Duration::from_secs(600);
/// The probe is a framework that asks for a task this often while an operator's command runs. After
/// each `CHECK_EVERY`, it checks whether the command has finished.
const PROBE_EVERY: Duration = Duration::from_millis(10);
const CHECK_EVERY: Duration = Duration::from_millis(200);
/// This many scrapes run one after another, so that some of the probe's requests coincide with one.
const SCRAPES: u32 = 10;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many agents
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(10..=100_000))]
    agents: u32,
    /// How many frameworks, each with a connection and a role
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    frameworks: u32,
    /// How many tasks stay on each agent for the listing, the dry run and the restart
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    tasks_per_agent: u32,
    /// How long to measure each case
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "10s")]
    time: Duration,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Default, Serialize)]
struct Outcome {
    lifecycles_per_second: f64,
    /// Lifecycles per second with a tenth of the agents.
    baseline_per_second: f64,
    ratio_to_baseline: f64,
    master_cpu_per_lifecycle: f64,
    median_wait: f64,
    p99_wait: f64,
    /// As a fraction of one core.
    idle_cpu_use: f64,
    idle_mem: u64,
    tasks: u64,
    full_cpu_use: f64,
    peak_mem: u64,
    /// The seconds from demand to offer at p99, while the cluster is full of long-running tasks.
    full_p99_wait: f64,
    listing: f64,
    listing_p99_wait: f64,
    dry_run: f64,
    dry_run_p99_wait: f64,
    dry_run_longest_wait: f64,
    scrape: f64,
    scrape_p99_wait: f64,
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
    ("Demand to offer when full", |it| format!("{:.1} ms at p99", it.full_p99_wait * 1e3)),
    ("Listing them", |it| {
        format!("{:.1} s, with offers in {:.1} ms at p99", it.listing, it.listing_p99_wait * 1e3)
    }),
    ("A dry run", |it| {
        format!(
            "{:.1} s, with offers in {:.1} ms at p99 and {:.1} ms at most",
            it.dry_run,
            it.dry_run_p99_wait * 1e3,
            it.dry_run_longest_wait * 1e3
        )
    }),
    ("A scrape of the metrics", |it| {
        format!("{:.2} s, with offers in {:.1} ms at p99", it.scrape, it.scrape_p99_wait * 1e3)
    }),
    ("Adopting them after kill -9", |it| {
        format!("{:.1} s, with {} agents marked unreachable", it.restart, it.most_unreachable)
    }),
];

pub(super) async fn execute(args: Args) -> Result<()> {
    allow_connections(args.agents + args.frameworks)?;
    let outcome = with_rig(1, 0, "", async |rig, client| {
        let measure = async {
            let (mut fleet, mut it) =
                (Fleet::with_frameworks(rig, client, args.frameworks).await?, Outcome::default());
            measure_churn(&mut fleet, &args, &mut it).await?;
            let each = (u64::from(args.agents) * u64::from(args.tasks_per_agent))
                .div_ceil(args.frameworks.into());
            it.tasks = each * u64::from(args.frameworks);
            remark!("Starting {} tasks that stay", it.tasks);
            let mut loads = std::mem::take(&mut fleet.loads);
            try_join_all(loads.iter_mut().map(|load| load.fill(each))).await?;
            tokio::select! {
            ended = try_join_all(loads.iter_mut().map(Load::hold)) => drop(ended?),
            measured = measure_full(&mut fleet, args.time, &mut it) => measured?,
            }
            Ok(it)
        };
        timeout(PATIENCE + args.time * 6, measure)
            .await
            .context("it has not ended in time: lower --agents")?
    });
    args.format.show(&outcome.await?, FIELDS)
}

async fn measure_churn(fleet: &mut Fleet<'_>, args: &Args, it: &mut Outcome) -> Result<()> {
    let (cpus, seconds) = (args.tasks_per_agent + SPARE_CPUS, args.time.as_secs_f64());
    fleet.grow_to(args.agents / BASELINE_FACTOR, cpus).await?;
    remark!("Running as many tasks as it can");
    it.baseline_per_second = fleet.saturate(args.time).await? as f64 / seconds;

    fleet.grow_to(args.agents, cpus).await?;
    it.idle_cpu_use = fleet.cpu_use_over(args.time).await?;
    it.idle_mem = fleet.resident()?;
    remark!("Running as many tasks as it can");
    let before = fleet.cpu_seconds()?;
    it.lifecycles_per_second = fleet.saturate(args.time).await? as f64 / seconds;
    it.master_cpu_per_lifecycle =
        ((fleet.cpu_seconds()? - before) / seconds - it.idle_cpu_use) / it.lifecycles_per_second;
    it.ratio_to_baseline = it.lifecycles_per_second / it.baseline_per_second;

    remark!("Running at half that load");
    let every =
        Duration::try_from_secs_f64(2.0 * fleet.loads.len() as f64 / it.lifecycles_per_second)
            .context("no task has ended in time: raise --time")?;
    let until = Instant::now() + args.time;
    let mut waits =
        try_join_all(fleet.loads.iter_mut().map(|load| load.pace(every, until))).await?.concat();
    [it.median_wait, it.p99_wait] = [0.5, 0.99].map(|part| quantile(&mut waits, part));
    Ok(())
}

async fn measure_full(fleet: &mut Fleet<'_>, time: Duration, it: &mut Outcome) -> Result<()> {
    it.full_cpu_use = fleet.cpu_use_over(time).await?;
    let mut probe = fleet.probe().await?;
    it.full_p99_wait =
        quantile(&mut probe.pace(PROBE_EVERY, Instant::now() + time / 2).await?, 0.99);

    remark!("Listing them, and trying a weight");
    let mut listing = beside(fleet, &mut probe, "task list --json | wc -l").await?;
    let lines: u64 = listing.output.trim().parse()?;
    ensure!(lines > it.tasks, "{lines} lines list {} tasks", it.tasks);
    (it.listing, it.listing_p99_wait) = (listing.seconds, quantile(&mut listing.waits, 0.99));
    let mut dry_run = beside(fleet, &mut probe, "role set load-0 --weight 2 --dry-run").await?;
    (it.dry_run, it.dry_run_p99_wait) = (dry_run.seconds, quantile(&mut dry_run.waits, 0.99));
    it.dry_run_longest_wait = dry_run.waits.into_iter().fold(0.0, f64::max);
    let mut scrapes = during(&mut probe, scrape(fleet.rig.metrics_address(0))).await?;
    (it.scrape, it.scrape_p99_wait) =
        (scrapes.seconds / f64::from(SCRAPES), quantile(&mut scrapes.waits, 0.99));
    probe.leave().await?;

    let peak_before = fleet.most_resident()?;
    remark!("Killing the master");
    fleet.rig.kill(MASTER).await?;
    let started = Instant::now();
    fleet.rig.revive(MASTER)?;
    fleet
        .until(|status| {
            it.most_unreachable =
                it.most_unreachable.max(status.unreachable_agents - status.awaited_agents);
            status.tasks == it.tasks && status.awaited_agents == 0
        })
        .await?;
    it.restart = started.elapsed().as_secs_f64();
    it.peak_mem = fleet.most_resident()?.max(peak_before);
    Ok(())
}

struct Beside {
    output: String,
    seconds: f64,
    /// The seconds from demand to offer of each of the probe's tasks.
    waits: Vec<f64>,
}

/// Runs an operator's command in a process of its own.
async fn beside(fleet: &Fleet<'_>, probe: &mut Load, words: &str) -> Result<Beside> {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("/proc/{}/exe {words}", std::process::id())]);
    shell.env("OFFERD_ACCESS", fleet.rig.access("operator")).kill_on_drop(true);
    let words = words.to_owned();
    let run = async move {
        let output = shell.output().await?;
        ensure!(
            output.status.success(),
            "`{words}` has failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    };
    during(probe, run).await
}

async fn scrape(address: String) -> Result<String> {
    let mut text = String::new();
    for _ in 0..SCRAPES {
        let mut master = TcpStream::connect(&address).await?;
        master.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        text.clear();
        master.read_to_string(&mut text).await?;
        ensure!(
            text.contains("\nofferd_leader 1\n"),
            "the master's metrics have no figures: {text}"
        );
    }
    Ok(text)
}

async fn during(
    probe: &mut Load,
    work: impl Future<Output = Result<String>> + Send + 'static,
) -> Result<Beside> {
    let (started, mut waits, mut running) =
        (Instant::now(), Vec::new(), tokio::task::JoinSet::new());
    running.spawn(async move { (work.await, started.elapsed()) });
    loop {
        waits.extend(probe.pace(PROBE_EVERY, Instant::now() + CHECK_EVERY).await?);
        if let Some((output, took)) = running.try_join_next().transpose()? {
            return Ok(Beside { output: output?, seconds: took.as_secs_f64(), waits });
        }
    }
}
