//! Measures the CPU time that an agent spends on watching its tasks, over all its threads and its
//! keeper's.

use std::time::Duration;

use anyhow::Result;
use offerd_client::{TaskSpec, parse_duration};
use offerd_jobs::Job;
use procfs::process::all_processes;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::Background;
use crate::local_cluster::with_throwaway;
use crate::render::{self, Column, Format};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many tasks sleep
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    tasks: u64,
    /// How long to measure each case
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "30s")]
    time: Duration,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Serialize)]
struct Outcome {
    tasks: u64,
    /// As a fraction of one core.
    cpu_use: f64,
}

const COLUMNS: &[Column<Outcome>] = &[
    ("SLEEPING TASKS", |outcome| outcome.tasks.to_string()),
    ("AGENT'S PART OF A CORE", |outcome| format!("{:.2}%", outcome.cpu_use * 100.0)),
];

pub(super) async fn execute(args: Args) -> Result<()> {
    let measure = async |client, agents: Vec<u32>| {
        let agent = agents[0] as i32;
        let idle = Outcome { tasks: 0, cpu_use: cpu_use(agent, args.time).await? };
        let mut job = Job::new(
            TaskSpec::new(["sleep", "86400"]).named("sleeping"),
            "cpus=0.001,mem=16MiB".parse()?,
            args.tasks,
        );
        job.task.discard_output = true;
        let _sleepers = Background::start(&client, job).await?;
        Ok([idle, Outcome { tasks: args.tasks, cpu_use: cpu_use(agent, args.time).await? }])
    };
    let outcomes = with_throwaway(1, Some("cpus=10,mem=1TiB"), None, measure).await?;
    if args.format.json { render::json(&outcomes) } else { render::table(&outcomes, COLUMNS) }
}

async fn cpu_use(agent: i32, time: Duration) -> Result<f64> {
    let ticks = || -> Result<u64> {
        let stats = all_processes()?.filter_map(|process| process.ok()?.stat().ok());
        Ok(stats
            .filter(|stat| stat.pid == agent || stat.ppid == agent)
            .map(|stat| stat.utime + stat.stime)
            .sum())
    };
    let (started, before) = (Instant::now(), ticks()?);
    sleep(time).await;
    Ok((ticks()? - before) as f64
        / procfs::ticks_per_second() as f64
        / started.elapsed().as_secs_f64())
}
