//! Benchmarks, each on a private cluster on this machine, and beside a baseline from the same run.

mod arithmetic;
mod artifacts;
mod containers;
mod dashboard;
mod endurance;
mod failover;
mod fleet;
mod launch;
mod lending;
mod load;
mod overhead;
mod rig;
mod scale;
mod service;
mod soak;
mod tls_copy;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use offerd_client::{AgentName, Client, TaskFilter, TaskState, TaskView};
use offerd_jobs::Job;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::local_cluster::run_unseen;

const START_TIMEOUT: Duration = Duration::from_secs(90);
const MIB: f64 = (1 << 20) as f64;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// How fast tasks start beside xargs, how long one `offerd run` takes, and what the idle daemons take of memory
    Launch(launch::Args),
    /// A cold pull beside skopeo and umoci, and a cached start beside a bare crun. It needs those three, and root
    Containers(containers::Args),
    /// How fast a large output is stored and fetched beside a plain TLS copy, and what that costs the master and offers
    Artifacts(artifacts::Args),
    /// One master under many emulated agents and frameworks: throughput, latency, memory and a restart
    Scale(scale::Args),
    /// How soon each page of the dashboard loads in a large cluster, and what open pages cost the master
    Dashboard(dashboard::Args),
    /// A master's memory over millions of tasks, on emulated agents
    Endurance(endurance::Args),
    /// The machine's CPU use and the owners' throughput, with and without borrowers. It needs an idle machine
    Lending(lending::Args),
    /// A service's p99 under load, with and without borrowers. It needs an idle machine
    Service(service::Args),
    /// The CPU time that an agent takes with sleeping tasks, and with none
    Overhead(overhead::Args),
    /// The time until offers flow again when the leader of three masters stops, dies or freezes. It needs etcd in PATH
    Failover(failover::Args),
    /// Run many tasks while masters and agents get kill -9, and check that each ran once
    Soak(soak::Args),
    /// A task of `bench lending`
    #[command(hide = true)]
    Work(lending::Work),
    /// A copy of the service of `bench service`
    #[command(hide = true)]
    Serve(service::Serve),
}

pub(crate) async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Launch(args) => launch::execute(args).await,
        Command::Containers(args) => containers::execute(args).await,
        Command::Artifacts(args) => artifacts::execute(args).await,
        Command::Scale(args) => scale::execute(args).await,
        Command::Dashboard(args) => dashboard::execute(args).await,
        Command::Endurance(args) => endurance::execute(args).await,
        Command::Lending(args) => lending::execute(args).await,
        Command::Service(args) => service::execute(args).await,
        Command::Overhead(args) => overhead::execute(args).await,
        Command::Failover(args) => failover::execute(args).await,
        Command::Soak(args) => soak::execute(args).await,
        Command::Work(work) => work.run(),
        Command::Serve(serve) => serve.run(),
    }
}

/// The value that the fraction `part` of the values lie below.
fn quantile(values: &mut [f64], part: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * part) as usize).copied().unwrap_or(f64::NAN)
}

/// The fraction of an agent's cpus that was busy at its last sample.
async fn cpu_use(client: &Client, agent: &AgentName) -> Result<f64> {
    let agent = client.agent(agent).await?;
    let (busy, load) = (agent.host_used.cpus, agent.host_load);
    Ok(busy as f64 / (busy + load.idle + load.iowait + load.steal) as f64)
}

/// How long a command takes. It must succeed.
async fn seconds(command: &mut tokio::process::Command) -> Result<f64> {
    let (started, program) = (Instant::now(), command.as_std().get_program().to_owned());
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("cannot run {program:?}"))?;
    ensure!(
        output.status.success(),
        "a command has failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(started.elapsed().as_secs_f64())
}

/// A job whose tasks run until they are stopped.
struct Background {
    tasks: Vec<TaskView>,
    stop: mpsc::Sender<()>,
    running: JoinHandle<Result<offerd_jobs::Progress, offerd_client::Error>>,
}

impl Background {
    /// Returns once all the job's tasks are running. It finds them by the job's name.
    async fn start(client: &Client, job: Job) -> Result<Self> {
        let ((stop, interrupts), deadline) = (mpsc::channel(1), Instant::now() + START_TIMEOUT);
        let (name, count) = (job.task.name.clone(), job.count as usize);
        let running = tokio::spawn(run_unseen(client.clone(), job, interrupts));
        loop {
            let mut tasks = client.tasks(&TaskFilter::default()).await?.all().await?;
            tasks
                .retain(|task| task.record.name == name && task.status.state == TaskState::Running);
            if tasks.len() == count {
                return Ok(Self { tasks, stop, running });
            }
            if running.is_finished() || Instant::now() > deadline {
                bail!(
                    "only {} of {count} {name} tasks have started: run this on an idle machine",
                    tasks.len()
                );
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn stop(self) -> Result<offerd_jobs::Progress> {
        self.stop.send(()).await?;
        Ok(self.running.await??)
    }
}
