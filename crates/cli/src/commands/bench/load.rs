//! A framework that loads a master, in a role of its own.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, bail};
use offerd_client::{
    Client, Demand, DemandId, Event, Framework, Reason, Subscription, TaskSpec, TaskState,
};
use tokio::time::{Instant, sleep_until};

pub(super) struct Load {
    framework: Framework,
    demand: DemandId,
    task: TaskSpec,
    /// When each task that has had no offer was wanted.
    wanted: VecDeque<Instant>,
    starting: u64,
    open: u64,
    /// The seconds from demand to offer of each task since the present spell began.
    waits: Vec<f64>,
}

impl Load {
    pub(super) async fn subscribe(client: &Client, number: u32) -> Result<Self> {
        let (name, demand) = (format!("load-{number}"), "tasks".parse::<DemandId>()?);
        let mut framework = client.subscribe(Subscription::new(&name)).await?;
        framework.set_demand(
            Demand::counted(demand.clone(), "cpus=1,mem=1GiB".parse()?, 0).in_role(name.parse()?),
        )?;
        Ok(Self {
            framework,
            demand,
            task: TaskSpec::new(["true"]),
            wanted: VecDeque::new(),
            starting: 0,
            open: 0,
            waits: Vec::new(),
        })
    }

    /// Keeps so many tasks under way, and returns how many have ended in time.
    pub(super) async fn saturate(&mut self, under_way: u64, until: Instant) -> Result<u64> {
        let mut ended = 0;
        self.waits.clear();
        self.want(under_way, Instant::now());
        while self.open > 0 {
            if self.hear().await? && Instant::now() < until {
                ended += 1;
                self.want(1, Instant::now());
            }
        }
        Ok(ended)
    }

    /// Wants a task at each beat, and returns the waits. One that it is late for counts from the beat.
    pub(super) async fn pace(&mut self, every: Duration, until: Instant) -> Result<Vec<f64>> {
        let mut beat = Instant::now() + every.mul_f64(fastrand::f64());
        self.waits.clear();
        while beat < until || self.open > 0 {
            tokio::select! {
                heard = self.hear() => heard.map(drop)?,
                () = sleep_until(beat), if beat < until => {
                    self.want(1, beat);
                    beat += every;
                }
            }
        }
        Ok(std::mem::take(&mut self.waits))
    }

    pub(super) async fn leave(self) -> Result<()> {
        Ok(self.framework.teardown().await?)
    }

    /// Until so many tasks that do not end are running.
    pub(super) async fn fill(&mut self, tasks: u64) -> Result<()> {
        self.task = TaskSpec::new(["sleep", "86400"]);
        self.want(tasks, Instant::now());
        while self.starting > 0 {
            self.hear().await?;
        }
        Ok(())
    }

    /// It returns only if a task ends.
    pub(super) async fn hold(&mut self) -> Result<()> {
        while !self.hear().await? {}
        bail!("a task has ended too soon")
    }

    fn want(&mut self, tasks: u64, since: Instant) {
        self.framework.demand_more(&self.demand, tasks);
        self.wanted.extend((0..tasks).map(|_| since));
        (self.starting, self.open) = (self.starting + tasks, self.open + tasks);
    }

    /// Returns whether a task has ended. Safe to cancel.
    async fn hear(&mut self) -> Result<bool> {
        match self.framework.next().await? {
            Event::Offers(offers) => {
                for offer in offers {
                    let served = self.wanted.drain(..self.wanted.len().min(offer.slots as usize));
                    let tasks = vec![self.task.clone(); served.len()];
                    self.waits.extend(served.map(|since| since.elapsed().as_secs_f64()));
                    self.framework.accept(&offer, tasks)?;
                }
            }
            Event::TaskUpdated(task) if task.status.state == TaskState::Running => {
                self.starting = self.starting.saturating_sub(1)
            }
            Event::TaskEnded(task) if task.status.state == TaskState::Finished => {
                self.open -= 1;
                return Ok(true);
            }
            // The load has fallen behind, as it does when it starts a million tasks at once.
            Event::TaskEnded(task) if task.status.reason == Some(Reason::OfferGone) => {
                self.framework.demand_more(&self.demand, 1);
                self.wanted.push_back(Instant::now());
            }
            Event::TaskEnded(task) => bail!("a task has not succeeded, but is {}", task.status),
            _ => {}
        }
        Ok(false)
    }
}
