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
    /// For each task that has had no offer yet, the time at which it was asked for.
    wanted: VecDeque<Instant>,
    starting: u64,
    open: u64,
    /// The seconds from demand to offer, for each task since the current measurement began.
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

    /// Keeps `under_way` tasks going, and returns how many ended before `until`.
    pub(super) async fn saturate(&mut self, under_way: u64, until: Instant) -> Result<u64> {
        let mut ended = 0;
        self.waits.clear();
        self.want(under_way, Instant::now());
        while self.open > 0 {
            if self.handle_event().await? && Instant::now() < until {
                ended += 1;
                self.want(1, Instant::now());
            }
        }
        Ok(ended)
    }

    /// Asks for a task at a fixed rate, and returns the seconds that each waited for its offer. A
    /// wait counts from when the task was due, so a stall of this process cannot hide one of the
    /// master's.
    pub(super) async fn pace(&mut self, every: Duration, until: Instant) -> Result<Vec<f64>> {
        let mut due = Instant::now() + every.mul_f64(fastrand::f64());
        self.waits.clear();
        while due < until || self.open > 0 {
            tokio::select! {
                handled = self.handle_event() => handled.map(drop)?,
                () = sleep_until(due), if due < until => {
                    self.want(1, due);
                    due += every;
                }
            }
        }
        Ok(std::mem::take(&mut self.waits))
    }

    pub(super) async fn leave(self) -> Result<()> {
        Ok(self.framework.teardown().await?)
    }

    /// Launches this many tasks that never end, and returns once they are all running.
    pub(super) async fn fill(&mut self, tasks: u64) -> Result<()> {
        self.task = TaskSpec::new(["sleep", "86400"]);
        self.want(tasks, Instant::now());
        while self.starting > 0 {
            self.handle_event().await?;
        }
        Ok(())
    }

    /// Keeps answering the master while those tasks run. It returns only with an error.
    pub(super) async fn hold(&mut self) -> Result<()> {
        while !self.handle_event().await? {}
        bail!("a task has ended too soon")
    }

    fn want(&mut self, tasks: u64, since: Instant) {
        self.framework.demand_more(&self.demand, tasks);
        self.wanted.extend((0..tasks).map(|_| since));
        (self.starting, self.open) = (self.starting + tasks, self.open + tasks);
    }

    /// Handles the next event, and returns whether it was the end of a task. It is safe to cancel.
    async fn handle_event(&mut self) -> Result<bool> {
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
            // The offer expired before it was accepted. That happens when a million tasks start at
            // once.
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
