//! A service holds every cpu, and its requests come at random times. Batch work that never sleeps runs beside it.
//!
//! Every case of a round has the same times. A request's latency counts from when it was due, so one that is held up by
//! the one before is not left out.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use offerd_client::{
    Classes, Client, Endpoint, HealthCheck, Kind, Probe, ServiceSpec, ServiceState, TaskSpec,
    parse_duration,
};
use offerd_jobs::Job;
use serde::Serialize;
use tokio::task::spawn_blocking;

use super::arithmetic::{compute, steps_in};
use super::{Background, START_TIMEOUT, cpu_use, quantile};
use crate::local_cluster::with_throwaway;
use crate::render::{self, Column, Format, percent, remark};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many times to measure each case. They alternate
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long to measure each time
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "10s")]
    time: Duration,
    /// The CPU time of one request, in microseconds
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(10..=100_000))]
    work: u32,
    /// How much of its cpus the requests keep busy, in percent
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u8).range(1..=60))]
    load: u8,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Serve {
    /// The arithmetic of one request
    steps: u64,
}

impl Serve {
    /// Answers each byte with a byte, until it is killed.
    pub(super) fn run(self) -> Result<()> {
        let port: u16 = std::env::var("OFFERD_PORTS")?.parse()?;
        for client in TcpListener::bind(("127.0.0.1", port))?.incoming() {
            let (mut client, mut byte) = (client?, [0]);
            std::thread::spawn(move || {
                while client.read_exact(&mut byte).is_ok() {
                    compute(self.steps);
                    _ = client.write_all(&byte);
                }
            });
        }
        Ok(())
    }
}

/// Latencies are in seconds.
#[derive(Debug, Default, Serialize)]
struct Outcome {
    case: &'static str,
    /// The fraction of the machine's cpus that was busy.
    cpu_use: f64,
    requests: usize,
    median: f64,
    p99: f64,
    /// To the case without batch work.
    p99_ratio: f64,
    evictions: u64,
    #[serde(skip)]
    latencies: Vec<f64>,
}

const COLUMNS: &[Column<Outcome>] = &[
    ("CASE", |outcome| outcome.case.into()),
    ("CPU USE", |outcome| percent(outcome.cpu_use)),
    ("REQUESTS", |outcome| outcome.requests.to_string()),
    ("MEDIAN", |outcome| format!("{:.2} ms", outcome.median * 1e3)),
    ("P99", |outcome| format!("{:.2} ms", outcome.p99 * 1e3)),
    ("P99 TO ALONE", |outcome| format!("{:.2}", outcome.p99_ratio)),
    ("EVICTIONS", |outcome| outcome.evictions.to_string()),
];

pub(super) async fn execute(args: Args) -> Result<()> {
    let warmup = Some(Duration::from_secs(2));
    let outcomes =
        with_throwaway(1, None, warmup, async |client, _| compare(&client, &args).await).await?;
    if args.format.json { render::json(&outcomes) } else { render::table(&outcomes, COLUMNS) }
}

async fn compare(client: &Client, args: &Args) -> Result<[Outcome; 3]> {
    let cpus = (client.status().await?.capacity.get(&Kind::CPUS) / 1000).max(1);
    let program = std::env::current_exe()?.display().to_string();
    let steps = steps_in(Duration::from_micros(args.work.into())).to_string();
    let endpoints =
        deploy(client, TaskSpec::new([&program, "bench", "serve", &steps]), cpus).await?;

    let batch = TaskSpec::new([&program, "bench", "work", &steps]).named("batch");
    let mut borrowers = Job::new(batch.clone(), "cpus=0.25".parse()?, cpus);
    borrowers.classes = Classes::BORROWED;
    // These ask for no cpus and take them all the same, as on a machine that is simply overcommitted.
    let intruders = Job::new(batch, "mem=64MiB".parse()?, cpus);

    let mut outcomes = ["service alone", "with borrowers", "with the same work, not as borrowers"]
        .map(|case| Outcome { case, ..Outcome::default() });
    for round in 1..=args.rounds {
        remark!("Round {round} of {}, with {cpus} copies", args.rounds);
        for (outcome, job) in outcomes.iter_mut().zip([None, Some(&borrowers), Some(&intruders)]) {
            let Some(job) = job else {
                measure(client, &endpoints, args, round, outcome).await?;
                continue;
            };
            let batch = Background::start(client, job.clone()).await?;
            measure(client, &endpoints, args, round, outcome).await?;
            outcome.evictions += batch.stop().await?.revoked;
        }
    }
    let alone = quantile(&mut outcomes[0].latencies, 0.99);
    for outcome in &mut outcomes {
        [outcome.median, outcome.p99] =
            [0.5, 0.99].map(|part| quantile(&mut outcome.latencies, part));
        (outcome.requests, outcome.p99_ratio) = (outcome.latencies.len(), outcome.p99 / alone);
    }
    Ok(outcomes)
}

async fn deploy(client: &Client, mut task: TaskSpec, copies: u64) -> Result<Vec<Endpoint>> {
    task.health_check = Some(HealthCheck::new(Probe::Tcp));
    let spec =
        ServiceSpec::new("bench".parse()?, task, "cpus=1,ports=1".parse()?, copies.try_into()?);
    client.apply_service(&spec).await?;
    let mut watch = client.watch_service(&spec.name, None);
    let healthy = async {
        loop {
            let service = watch.next().await?;
            ensure!(
                service.state != ServiceState::Failing,
                "the service fails: {}",
                service.message
            );
            if service.state == ServiceState::Healthy {
                return Ok(());
            }
        }
    };
    tokio::time::timeout(START_TIMEOUT, healthy).await.context("the service has not started")??;
    let mut all = client.watch_endpoints(Some(&spec.name), None).next().await?;
    Ok(all.pop().context("the service has gone")?.endpoints)
}

/// Measures one round of one case, and adds it to the outcome.
async fn measure(
    client: &Client,
    endpoints: &[Endpoint],
    args: &Args,
    round: u8,
    sums: &mut Outcome,
) -> Result<()> {
    // The agent samples once a second, so wait until its latest sample is from this case.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let (time, mean_gap) = (args.time, f64::from(args.work) / 1e6 / (f64::from(args.load) / 100.0));
    let start = |(number, endpoint): (u64, &Endpoint)| {
        let (port, rng) =
            (endpoint.ports[0], fastrand::Rng::with_seed(number << 8 | u64::from(round)));
        spawn_blocking(move || send_requests(port, rng, mean_gap, time))
    };
    let senders = Vec::from_iter((0..).zip(endpoints).map(start));
    let seconds = time.as_secs().max(1);
    for _ in 0..seconds {
        tokio::time::sleep(Duration::from_secs(1)).await;
        sums.cpu_use +=
            cpu_use(client, &endpoints[0].agent).await? / seconds as f64 / f64::from(args.rounds);
    }
    for sender in senders {
        sums.latencies.extend(sender.await??);
    }
    Ok(())
}

/// Sends requests to one copy as a Poisson process, and returns their latencies.
fn send_requests(
    port: u16,
    mut rng: fastrand::Rng,
    mean_gap: f64,
    time: Duration,
) -> Result<Vec<f64>> {
    let (mut copy, mut latencies) = (TcpStream::connect(("127.0.0.1", port))?, Vec::new());
    let (started, mut due) = (Instant::now(), Duration::ZERO);
    while due < time {
        std::thread::sleep(due.saturating_sub(started.elapsed()));
        copy.write_all(&[0])?;
        copy.read_exact(&mut [0])?;
        latencies.push((started.elapsed() - due).as_secs_f64());
        due += Duration::from_secs_f64(-mean_gap * (1.0 - rng.f64()).ln());
    }
    Ok(latencies)
}
