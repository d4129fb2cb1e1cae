//! Each task appends its index to one file, while daemons are killed at random.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use offerd_client::{Client, TaskSpec, TaskState};
use offerd_jobs::{Controls, Job, Notice};
use serde::Serialize;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::rig::{Node, Rig, with_rig};
use crate::render::{Column, Format};

const AGENTS: usize = 4;
/// The sleep keeps tasks under way across the kills.
const SCRIPT: &str = r#"echo $OFFERD_TASK_INDEX >> "$0"; exec sleep 0.1"#;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many tasks to run
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    tasks: u32,
    /// How many masters to run. More than one need etcd in PATH
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=5))]
    masters: u8,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Default, Serialize)]
struct Outcome {
    tasks: u32,
    seconds: f64,
    master_kills: u32,
    agent_kills: u32,
    attempts_lost: u32,
    ran_once: u32,
    ran_again_after_a_loss: u32,
    /// The tasks that never ran, or that ran more often than their reported losses account for.
    wrong: u32,
}

const FIELDS: &[Column<Outcome>] = &[
    ("Tasks", |outcome| format!("{}, in {:.0} s", outcome.tasks, outcome.seconds)),
    ("Kills", |outcome| {
        format!("{} of masters, {} of agents", outcome.master_kills, outcome.agent_kills)
    }),
    ("Attempts reported lost", |outcome| outcome.attempts_lost.to_string()),
    ("Ran once", |outcome| outcome.ran_once.to_string()),
    ("Ran again after a loss", |outcome| outcome.ran_again_after_a_loss.to_string()),
    ("Missing or repeated", |outcome| outcome.wrong.to_string()),
];

pub(super) async fn execute(args: Args) -> Result<()> {
    let outcome = with_rig(args.masters.into(), AGENTS, "cpus=16", async |rig, client| {
        soak(rig, &client, &args).await
    })
    .await?;
    args.format.show(&outcome, FIELDS)?;
    if outcome.wrong > 0 {
        bail!("tasks were missed or repeated: this is a bug in offerd, please report it");
    }
    Ok(())
}

async fn soak(rig: &mut Rig, client: &Client, args: &Args) -> Result<Outcome> {
    let (marks, started) = (rig.folder.join("marks"), Instant::now());
    let task = TaskSpec::new(["sh", "-c", SCRIPT, &marks.to_string_lossy()]).named("soak");
    let job = Job::new(task, "cpus=1".parse()?, args.tasks.into());
    let ((notices, mut heard), (_never, interrupts)) = (mpsc::channel(64), mpsc::channel(1));
    let mut losses = vec![0; args.tasks as usize];
    let count_losses = async {
        while let Some(notice) = heard.recv().await {
            if let Notice::Setback { task, .. } = notice
                && task.status.state == TaskState::Lost
            {
                losses[task.index as usize] += 1;
            }
        }
    };
    let run = offerd_jobs::run(
        client,
        job,
        Controls { notices, progress: watch::Sender::default(), interrupts },
    );
    let mut outcome = Outcome { tasks: args.tasks, ..Outcome::default() };
    let progress = tokio::select! {
        (progress, ()) = async { tokio::join!(run, count_losses) } => progress?,
        Err(error) = kill_at_random(rig, args.masters.into(), &mut outcome) => return Err(error),
    };
    if let Some(status) = progress.last_failure {
        bail!("{} tasks failed, the last as {status}", progress.failed);
    }

    let mut runs = vec![0; args.tasks as usize];
    for mark in std::fs::read_to_string(marks)?.lines() {
        runs[mark.parse::<usize>()?] += 1;
    }
    for (runs, losses) in runs.into_iter().zip(losses) {
        outcome.attempts_lost += losses;
        match runs {
            1 => outcome.ran_once += 1,
            2.. if runs <= 1 + losses => outcome.ran_again_after_a_loss += 1,
            _ => outcome.wrong += 1,
        }
    }
    Ok(Outcome { seconds: started.elapsed().as_secs_f64(), ..outcome })
}

/// Kills a master and an agent by turns, and now and then both at once.
async fn kill_at_random(
    rig: &mut Rig,
    masters: usize,
    outcome: &mut Outcome,
) -> Result<std::convert::Infallible> {
    loop {
        sleep(Duration::from_millis(fastrand::u64(100..1500))).await;
        let is_masters_turn = outcome.master_kills < outcome.agent_kills / 2;
        let master = is_masters_turn.then(|| Node::Master(fastrand::usize(..masters)));
        let agent =
            (!is_masters_turn || fastrand::bool()).then(|| Node::Agent(fastrand::usize(..AGENTS)));
        for node in master.into_iter().chain(agent) {
            rig.kill(node).await?;
        }
        outcome.master_kills += u32::from(master.is_some());
        outcome.agent_kills += u32::from(agent.is_some());
        sleep(Duration::from_millis(fastrand::u64(..300))).await;
        master.into_iter().chain(agent).try_for_each(|node| rig.revive(node))?;
    }
}
