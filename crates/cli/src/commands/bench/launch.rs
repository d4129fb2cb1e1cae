//! Measures how fast tasks start on one machine, and the daemons' memory, with real processes.

use std::time::Duration;

use anyhow::Result;
use procfs::process::all_processes;
use rustix::process::Pid;
use serde::Serialize;
use tokio::process::Command;
use tokio::time::sleep;

use super::rig::{Node, with_rig};
use super::{MIB, quantile, seconds};
use crate::render::{Column, Format, remark};

const SINGLE_RUNS: usize = 101;
/// How long the daemons idle before their memory is read, so that their periodic work has all run.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many tasks a job has
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..))]
    tasks: u32,
    /// How many times to measure the job and xargs. They alternate
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Serialize)]
struct Outcome {
    tasks_per_second: f64,
    xargs_per_second: f64,
    ratio_to_xargs: f64,
    one_run: f64,
    one_true: f64,
    master: Memory,
    agent: Memory,
}

#[derive(Debug, Default, Serialize)]
struct Memory {
    resident: u64,
    /// The resident bytes that are not code. All offerd's processes on a machine share the code.
    private: u64,
}

const FIELDS: &[Column<Outcome>] = &[
    ("Tasks a second", |it| format!("{:.0}", it.tasks_per_second)),
    ("xargs -P2", |it| format!("{:.0}", it.xargs_per_second)),
    ("Ratio to xargs", |it| format!("{:.2}", it.ratio_to_xargs)),
    ("One whole run", |it| {
        format!("{:.1} ms, and {:.1} ms for /bin/true alone", it.one_run * 1e3, it.one_true * 1e3)
    }),
    ("Idle master", |it| it.master.to_string()),
    ("Idle agent and keeper", |it| it.agent.to_string()),
];

pub(super) async fn execute(Args { tasks, rounds, format }: Args) -> Result<()> {
    let outcome = with_rig(1, 1, "cpus=16,mem=64GiB", async |rig, _| {
        sleep(SETTLE).await;
        let (master, agent) =
            (Memory::of(rig.pid(Node::Master(0))?)?, Memory::of(rig.pid(Node::Agent(0))?)?);
        let run = |flags: &[&str]| {
            let mut run = Command::new("/proc/self/exe");
            run.arg("run")
                .arg("--access")
                .arg(rig.access("operator"))
                .args(flags)
                .args(["--", "/bin/true"]);
            run
        };
        let [mut singles, mut trues, mut jobs, mut xargs, mut ratios] = [const { Vec::new() }; 5];
        for _ in 0..SINGLE_RUNS {
            singles.push(seconds(&mut run(&[])).await?);
            trues.push(seconds(&mut Command::new("/bin/true")).await?);
        }
        for round in 1..=rounds {
            remark!("Round {round} of {rounds}");
            let theirs = seconds(
                Command::new("sh").args(["-c", &format!("seq {tasks} | xargs -P2 -n1 /bin/true")]),
            )
            .await?;
            let own = seconds(&mut run(&["-n", &tasks.to_string(), "--discard-output"])).await?;
            jobs.push(f64::from(tasks) / own);
            xargs.push(f64::from(tasks) / theirs);
            ratios.push(theirs / own);
        }
        let [one_run, one_true, tasks_per_second, xargs_per_second, ratio_to_xargs] =
            [singles, trues, jobs, xargs, ratios].map(|mut values| quantile(&mut values, 0.5));
        Ok(Outcome {
            tasks_per_second,
            xargs_per_second,
            ratio_to_xargs,
            one_run,
            one_true,
            master,
            agent,
        })
    });
    format.show(&outcome.await?, FIELDS)
}

impl Memory {
    /// Sums the memory of a daemon and of its children, such as an agent's keeper.
    fn of(daemon: Pid) -> Result<Self> {
        let statuses = all_processes()?.filter_map(|process| process.ok()?.status().ok());
        let family =
            statuses.filter(|status| [status.pid, status.ppid].contains(&daemon.as_raw_pid()));
        Ok(family.fold(Self::default(), |sum, status| Self {
            resident: sum.resident + (status.vmrss.unwrap_or(0) << 10),
            private: sum.private + (status.rssanon.unwrap_or(0) << 10),
        }))
    }
}

impl std::fmt::Display for Memory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:.1} MiB resident, of which {:.1} MiB is private",
            self.resident as f64 / MIB,
            self.private as f64 / MIB
        )
    }
}
