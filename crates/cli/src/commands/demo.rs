//! Two roles on a private cluster. Every figure shown is read back from the master.

use std::time::Duration;

use anyhow::{Result, bail};
use offerd_client::{ChangeOptions, Client, RoleChange, TaskFilter, TaskSpec, TaskState};
use offerd_jobs::Job;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::local_cluster::{run_unseen, with_throwaway};
use crate::render::say;

const AGENTS: u8 = 5;
const CPUS: u64 = 4 * AGENTS as u64;
const ROLES: [&str; 2] = ["prod", "batch"];
const STEP_TIMEOUT: Duration = Duration::from_secs(20);
/// Time to read a step, and to see that it holds.
const PAUSE: Duration = Duration::from_millis(1200);

pub(crate) async fn execute() -> Result<()> {
    say!("Starting a master and {AGENTS} agents with 4 cpus each, as processes on this machine.")?;
    let play = async |client, _| {
        Demo { client, jobs: JoinSet::new(), started: Instant::now() }.play().await
    };
    with_throwaway(AGENTS, Some("cpus=4,mem=4GiB"), None, play).await?;
    Ok(say!("\nAll stopped and removed. To try it yourself, run `offerd dev`.")?)
}

struct Demo {
    client: Client,
    jobs: JoinSet<Result<offerd_jobs::Progress, offerd_client::Error>>,
    started: Instant,
}

impl Demo {
    async fn play(&mut self) -> Result<()> {
        self.client.set_setting("revoke-after", "1s").await?;
        self.weigh([4, 1]).await?;

        say!("\n1. Role batch (weight 1) is alone, and takes the whole cluster.")?;
        say!("   $ offerd run --role batch -n {CPUS} -- sleep 600")?;
        self.submit("batch")?;
        self.watch_until([0, CPUS]).await?;

        say!(
            "\n2. Role prod (weight 4) arrives. It waits for a second, and then its share is taken back for it."
        )?;
        say!("   $ offerd run --role prod -n {CPUS} -- sleep 600")?;
        self.submit("prod")?;
        self.watch_until([16, 4]).await?;

        say!("\n3. The weights change from 4:1 to 1:4, with nothing restarted.")?;
        say!("   $ offerd role set prod --weight 1; offerd role set batch --weight 4")?;
        self.weigh([1, 4]).await?;
        self.watch_until([4, 16]).await
    }

    async fn weigh(&self, weights: [u32; 2]) -> Result<()> {
        for (role, weight) in ROLES.into_iter().zip(weights) {
            let mut change = RoleChange::default();
            change.weight = Some(weight.to_string().parse()?);
            self.client.set_role(&role.parse()?, &change, ChangeOptions::default()).await?;
        }
        Ok(())
    }

    fn submit(&mut self, role: &str) -> Result<()> {
        let mut job =
            Job::new(TaskSpec::new(["sleep", "600"]).named(role), "cpus=1,mem=1GiB".parse()?, CPUS);
        job.role = Some(role.parse()?);
        self.jobs.spawn(run_unseen(self.client.clone(), job, mpsc::channel(1).1));
        Ok(())
    }

    /// Prints each change, until the roles have had these numbers of running tasks for a while.
    async fn watch_until(&mut self, goal: [u64; 2]) -> Result<()> {
        let (deadline, mut shown, mut since) =
            (Instant::now() + STEP_TIMEOUT, None, Instant::now());
        while shown != Some(goal) || since.elapsed() < PAUSE {
            if let Some(ended) = self.jobs.try_join_next() {
                bail!(
                    "a job of the demo has ended: {:?}",
                    ended??.last_failure.map(|status| status.to_string())
                );
            }
            let tasks = self.client.tasks(&TaskFilter::default()).await?.all().await?;
            let running = tasks.iter().filter(|task| task.status.state == TaskState::Running);
            let now @ [prod, batch] = ROLES.map(|role| {
                running.clone().filter(|task| task.record.role.as_str() == role).count() as u64
            });
            if shown.replace(now) != Some(now) {
                since = Instant::now();
                let bar = "P".repeat(prod as usize) + &"b".repeat(batch as usize);
                let (seconds, revoked) =
                    (self.started.elapsed().as_secs_f32(), self.client.status().await?.revocations);
                say!(
                    "   {seconds:4.1}s  [{bar:.<width$}]  prod {prod:2}  batch {batch:2}  revoked {revoked:2}",
                    width = CPUS as usize
                )?;
            }
            if Instant::now() > deadline {
                bail!(
                    "the roles have {prod} and {batch} tasks, and should have {goal:?}: run again with OFFERD_LOG=info"
                );
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}
