//! Owners hold every cpu, and each works and sleeps in turn. One that has to wait for its cpu on
//! waking, or runs slower beside a borrower, gets less done. Borrowers never sleep.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use offerd_client::{Classes, Client, Kind, OutputPosition, Resources, TaskSpec, parse_duration};
use offerd_jobs::Job;
use serde::Serialize;

use super::arithmetic::{compute, steps_in};
use super::{Background, cpu_use};
use crate::local_cluster::with_throwaway;
use crate::render::{self, Column, Format, percent, remark, say};

/// In each turn, an owner works for this long and then sleeps.
const WORK: Duration = Duration::from_millis(6);
const SLEEP: Duration = Duration::from_millis(4);
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// The shape of a borrower. It fits in what one owner can spare, which is about 0.35 of a cpu.
const BORROWER: &str = "cpus=0.25";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many times to measure each case. They alternate
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long to measure each time
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "10s")]
    time: Duration,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Work {
    /// The arithmetic of one turn
    steps: u64,
    /// Whether to sleep after each
    #[arg(long)]
    sleeps: bool,
}

impl Work {
    /// Prints the turns and the microseconds so far, until it is killed.
    pub(super) fn run(self) -> Result<()> {
        let (started, mut report_at) = (Instant::now(), Duration::ZERO);
        for turns in 1_u64.. {
            compute(self.steps);
            std::thread::sleep(if self.sleeps { SLEEP } else { Duration::ZERO });
            if started.elapsed() >= report_at {
                say!("{turns} {}", started.elapsed().as_micros())?;
                report_at += REPORT_EVERY;
            }
        }
        Ok(())
    }
}

#[derive(Debug, Default, Serialize)]
struct Outcome {
    case: &'static str,
    /// The fraction of the machine's cpus that was busy.
    cpu_use: f64,
    /// Summed over all the owners.
    turns_per_second: f64,
    /// The owners' turns per second, as a ratio to the case without borrowers.
    throughput: f64,
    evictions: u64,
}

const COLUMNS: &[Column<Outcome>] = &[
    ("CASE", |outcome| outcome.case.into()),
    ("CPU USE", |outcome| percent(outcome.cpu_use)),
    ("OWNERS' TURNS PER SECOND", |outcome| format!("{:.1}", outcome.turns_per_second)),
    ("OWNERS' THROUGHPUT", |outcome| percent(outcome.throughput)),
    ("EVICTIONS", |outcome| outcome.evictions.to_string()),
];

pub(super) async fn execute(args: Args) -> Result<()> {
    let outcomes = with_throwaway(1, None, Some(Duration::from_secs(2)), async |client, _| {
        compare(&client, &args).await
    })
    .await?;
    if args.format.json { render::json(&outcomes) } else { render::table(&outcomes, COLUMNS) }
}

async fn compare(client: &Client, args: &Args) -> Result<[Outcome; 2]> {
    let cpus = (client.status().await?.capacity.get(&Kind::CPUS) / 1000).max(1);
    let (program, steps) =
        (std::env::current_exe()?.display().to_string(), steps_in(WORK).to_string());
    let job = |name: &str, flags: &[&str], shape: Resources| {
        let command = [&program, "bench", "work", &steps].into_iter().chain(flags.iter().copied());
        Job::new(TaskSpec::new(command).named(name), shape, cpus)
    };
    let owners = Background::start(client, job("owner", &["--sleeps"], "cpus=1".parse()?)).await?;
    let mut borrowers = job("borrower", &[], BORROWER.parse()?);
    borrowers.classes = Classes::BORROWED;

    let [mut alone, mut beside] =
        ["owners alone", "with borrowers"].map(|case| Outcome { case, ..Outcome::default() });
    for round in 1..=args.rounds {
        remark!("Round {round} of {}, with {cpus} owners", args.rounds);
        measure(client, &owners, args, &mut alone).await?;
        let borrowers = Background::start(client, borrowers.clone()).await?;
        measure(client, &owners, args, &mut beside).await?;
        beside.evictions += borrowers.stop().await?.revoked;
    }
    (alone.throughput, beside.throughput) = (1.0, beside.turns_per_second / alone.turns_per_second);
    Ok([alone, beside])
}

/// Measures one round, and adds its share to the means of the case.
async fn measure(
    client: &Client,
    owners: &Background,
    args: &Args,
    sums: &mut Outcome,
) -> Result<()> {
    let (rounds, seconds) = (f64::from(args.rounds), args.time.as_secs().max(1));
    // The agent samples once a second, so wait until its latest sample is from this case.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let before = progress(client, owners).await?;
    for _ in 0..seconds {
        tokio::time::sleep(Duration::from_secs(1)).await;
        sums.cpu_use +=
            cpu_use(client, &owners.tasks[0].record.agent).await? / seconds as f64 / rounds;
    }
    for ([turns, micros], [old_turns, old_micros]) in
        progress(client, owners).await?.into_iter().zip(before)
    {
        sums.turns_per_second += (turns - old_turns) / (micros - old_micros) * 1e6 / rounds;
    }
    Ok(())
}

/// Reads each owner's turns and microseconds so far, from the last line of its output.
async fn progress(client: &Client, owners: &Background) -> Result<Vec<[f64; 2]>> {
    let mut all = Vec::new();
    for task in &owners.tasks {
        let (mut output, mut position, mut caught_up) =
            (Vec::new(), OutputPosition::default(), false);
        while !caught_up {
            let chunk = client.read_output(task.record.id, None, position, Duration::ZERO).await?;
            output.extend(chunk.stdout);
            (position, caught_up) = (chunk.next, chunk.caught_up);
        }
        let output = String::from_utf8(output)?;
        let (turns, micros) = output
            .lines()
            .last()
            .and_then(|line| line.split_once(' '))
            .context("an owner has printed nothing")?;
        all.push([turns.parse()?, micros.parse()?]);
    }
    Ok(all)
}
