//! Measures whether a master's memory grows with the number of tasks that have ended.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::MIB;
use super::fleet::Fleet;
use super::rig::with_rig;
use crate::render::{Column, Format, remark};

const AGENTS: u32 = 50;
const FRAMEWORKS: u32 = 50;
const AGENT_CPUS: u32 = 32;
const SAMPLES: u64 = 10;
/// The load pauses this often, so that the tasks that have ended can be counted.
const COUNT_EVERY: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many tasks to run
    #[arg(long, value_name = "N", default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1..=1_000_000_000))]
    tasks: u64,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Default, Serialize)]
struct Outcome {
    tasks: u64,
    seconds: f64,
    /// The master's resident bytes after each tenth of the tasks.
    resident: Vec<u64>,
    ratio_of_last_to_first: f64,
}

const FIELDS: &[Column<Outcome>] = &[
    ("Tasks", |it| format!("{} in {:.0} s", it.tasks, it.seconds)),
    ("Master's MiB after each tenth", |it| {
        Vec::from_iter(it.resident.iter().map(|&bytes| format!("{:.1}", bytes as f64 / MIB)))
            .join(" ")
    }),
    ("Ratio of last to first", |it| format!("{:.2}", it.ratio_of_last_to_first)),
];

pub(super) async fn execute(Args { tasks, format }: Args) -> Result<()> {
    let outcome = with_rig(1, 0, "", async |rig, client| {
        let mut fleet = Fleet::with_frameworks(rig, client, FRAMEWORKS).await?;
        fleet.grow_to(AGENTS, AGENT_CPUS).await?;
        let (mut it, started) = (Outcome::default(), Instant::now());
        for sample in 1..=SAMPLES {
            while it.tasks * SAMPLES < tasks * sample {
                let ended = tokio::time::timeout(PATIENCE, fleet.saturate(COUNT_EVERY)).await;
                ensure!(ended.is_ok(), "no task has ended for a minute");
                it.tasks += ended??;
            }
            it.resident.push(fleet.resident()?);
            remark!("{} tasks have ended", it.tasks);
        }
        it.seconds = started.elapsed().as_secs_f64();
        it.ratio_of_last_to_first =
            it.resident[it.resident.len() - 1] as f64 / it.resident[0] as f64;
        Ok(it)
    });
    format.show(&outcome.await?, FIELDS)
}
