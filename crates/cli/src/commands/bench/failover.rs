//! Measures the time from the leader's failure until a framework has an offer from the next leader.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use offerd_client::{Client, Demand, Event, Framework, Subscription};
use rustix::process::Signal;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::rig::{Node, Rig, with_rig};
use crate::render::{self, Column, Format, remark};

const MASTERS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(60);
/// The first case is the baseline, since a leader that resigns leaves no lease to wait for.
const CASES: [(&str, Signal); 3] =
    [("stopped", Signal::TERM), ("killed", Signal::KILL), ("frozen", Signal::STOP)];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many times to measure each case. They alternate
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Serialize)]
struct Case {
    leader: &'static str,
    median: f64,
    worst: f64,
    ratio_to_stopped: f64,
}

const COLUMNS: &[Column<Case>] = &[
    ("LEADER", |case| case.leader.into()),
    ("MEDIAN", |case| format!("{:.2} s", case.median)),
    ("WORST", |case| format!("{:.2} s", case.worst)),
    ("MEDIAN / STOPPED", |case| format!("{:.1}", case.ratio_to_stopped)),
];

pub(super) async fn execute(Args { rounds, format }: Args) -> Result<()> {
    let mut times = with_rig(MASTERS, 3, "cpus=1", async |rig, client| {
        let mut framework = client.subscribe(Subscription::new("failover")).await?;
        framework.set_demand(Demand::counted("one".parse()?, "cpus=1".parse()?, 1))?;
        let mut times = CASES.map(|_| Vec::new());
        for round in 1..=rounds {
            remark!("Round {round} of {rounds}");
            for ((_, signal), times) in CASES.into_iter().zip(&mut times) {
                times.push(
                    timeout(PATIENCE, measure(rig, &client, &mut framework, signal))
                        .await
                        .context("no master took over")??,
                );
            }
        }
        Ok(times)
    })
    .await?;
    for own in &mut times {
        own.sort_by(f64::total_cmp);
    }
    let median = |times: &[f64]| times[times.len() / 2];
    let case = |((leader, _), own): ((_, _), &Vec<f64>)| Case {
        leader,
        median: median(own),
        worst: own[own.len() - 1],
        ratio_to_stopped: median(own) / median(&times[0]),
    };
    let cases: Vec<_> = CASES.into_iter().zip(&times).map(case).collect();
    if format.json { render::json(&cases) } else { render::table(&cases, COLUMNS) }
}

async fn measure(
    rig: &mut Rig,
    client: &Client,
    framework: &mut Framework,
    signal: Signal,
) -> Result<f64> {
    rig.until_whole(client).await;
    let status = client.status().await?;
    let leader = Node::Master(
        (0..MASTERS)
            .find(|&master| rig.address(master) == status.leader)
            .context("the leader is a stranger")?,
    );
    // A random pause lets the fault fall anywhere between two renewals of the lease, or two
    // heartbeats.
    sleep(Duration::from_millis(fastrand::u64(500..1500))).await;

    let struck = Instant::now();
    rig.signal(leader, signal)?;
    while !matches!(framework.next().await?, Event::Reconnected) {}
    while !matches!(framework.next().await?, Event::Offers(_)) {}
    let seconds = struck.elapsed().as_secs_f64();
    rig.kill(leader).await?;
    rig.revive(leader).map(|()| seconds)
}
