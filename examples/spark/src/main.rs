//! Runs one `spark-submit` job on an offerd cluster, in a standalone Spark cluster of its own.
//!
//! Spark's master and the driver run on this machine, where nothing can revoke them. The workers are
//! tasks, each with one executor, and there are as many as Spark's dynamic allocation asks for.

mod args;
mod probe;
mod spark;
mod workers;

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Parser;
use offerd_client::{Access, Client};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::args::Args;
use crate::probe::Probe;
use crate::spark::Spark;
use crate::workers::Workers;

const LOOK_EVERY: Duration = Duration::from_millis(500);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Args::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(args: Args) -> Result<ExitCode> {
    let client =
        Client::connect(args.access.as_ref().map_or_else(Access::find, Access::load)?).await?;
    let spark = Spark::prepare(&args).await?;
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut workers = Workers::subscribe(client, &args, &spark).await?;
    let code = tokio::select! {
        status = run_job(&args, &spark, &mut workers) => {
            status.map(|status| status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
        }
        _ = interrupt.recv() => Ok(128 + SignalKind::interrupt().as_raw_value()),
        _ = terminate.recv() => Ok(128 + SignalKind::terminate().as_raw_value()),
    };
    workers.leave().await;
    Ok((code? as u8).into())
}

async fn run_job(args: &Args, spark: &Spark, workers: &mut Workers<'_>) -> Result<ExitStatus> {
    let (probe, mut master) = (Probe::new(spark), spark.start_master()?);
    let job = async {
        while probe.look().await.is_none() {
            sleep(LOOK_EVERY).await;
        }
        let mut driver = spark.start_driver(args)?;
        tokio::select! {
            status = driver.wait() => status,
            failure = workers.follow(&probe, LOOK_EVERY) => failure.map(|never| match never {}),
        }
    };
    tokio::select! {
        status = job => status,
        status = master.wait() => bail!("Spark's master has ended ({}):\n{}", status?, spark.master_log()),
    }
}
