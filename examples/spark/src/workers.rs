//! The framework: it keeps as many workers as the job wants, and lets them go in good order.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use offerd_client::{
    Class, Client, DemandId, Event, Framework, LaunchId, Offer, OutputPosition, Subscription,
    TaskState, TaskUpdate,
};
use tokio::time::{Instant, sleep};

use crate::args::Args;
use crate::probe::{Probe, SparkState};
use crate::spark::{Spark, last_lines};

/// Workers are of no use without this process, so they do not wait long for it.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(120);
/// The job ends if this many workers fail before any has joined Spark.
const FAILURES: u32 = 3;
const EXPLAIN_AFTER: Duration = Duration::from_secs(15);
/// Spark wants few executors for a moment between two stages. Room given up then would have to be revoked again.
const SHRINK_AFTER: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(crate) struct Workers<'a> {
    client: Client,
    framework: Framework,
    demand: DemandId,
    args: &'a Args,
    spark: &'a Spark,
    workers: BTreeMap<LaunchId, Worker>,
    wanted: usize,
    /// When Spark last wanted at least `wanted` workers.
    wanted_at: Instant,
    /// How many workers have failed. It is `None` once a worker has joined.
    failures: Option<u32>,
    explain_at: Option<Instant>,
}

#[derive(Debug, Default)]
struct Worker {
    task: Option<TaskUpdate>,
    is_leaving: bool,
}

impl<'a> Workers<'a> {
    pub(crate) async fn subscribe(
        client: Client,
        args: &'a Args,
        spark: &'a Spark,
    ) -> Result<Self> {
        // A worker has the same needs on any host.
        let demand = args.demand()?.for_tasks_like(&spark.worker("", args));
        let mut subscription = Subscription::new(&args.name);
        demand.validate()?;
        subscription.failover_timeout = FAILOVER_TIMEOUT;
        let mut framework = client.subscribe(subscription).await?;
        framework.set_demand(demand.clone())?;
        Ok(Self {
            client,
            framework,
            demand: demand.id,
            args,
            spark,
            workers: BTreeMap::new(),
            wanted: args.min_workers as usize,
            wanted_at: Instant::now(),
            failures: Some(0),
            explain_at: Some(Instant::now() + EXPLAIN_AFTER),
        })
    }

    /// Offers are answered while Spark is being asked, which can take seconds.
    pub(crate) async fn follow(&mut self, probe: &Probe, every: Duration) -> Result<Infallible> {
        loop {
            let mut look = pin!(async {
                sleep(every).await;
                probe.look().await
            });
            loop {
                self.framework.demand_exactly(&self.demand, self.missing() as u64);
                tokio::select! {
                    event = self.framework.next() => self.hear(event?).await?,
                    state = &mut look => {
                        if let Some(state) = state {
                            self.adjust(&state);
                        }
                        break;
                    }
                }
            }
        }
    }

    pub(crate) async fn leave(mut self) {
        for launch in self.framework.open_launches() {
            self.framework.kill(launch, Some(Duration::ZERO));
        }
        if let Err(error) = self.framework.teardown().await {
            eprintln!("offerd-spark: {error}");
        }
    }

    fn staying(&self) -> usize {
        self.workers.values().filter(|worker| !worker.is_leaving).count()
    }

    fn missing(&self) -> usize {
        self.wanted.saturating_sub(self.staying())
    }

    async fn hear(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Offers(offers) => offers.iter().try_for_each(|offer| self.launch(offer))?,
            Event::TaskUpdated(task) | Event::Revoking(task) => self.update(task),
            Event::TaskEnded(task) => {
                let was_leaving =
                    self.workers.remove(&task.launch).is_some_and(|worker| worker.is_leaving);
                if !was_leaving && !task.status.was_interrupted() {
                    self.count_failure(&task).await?;
                }
            }
            Event::ImageLookedUp(lookup) => _ = lookup.outcome.map_err(anyhow::Error::msg)?,
            Event::Waiting(why) => eprintln!("offerd-spark: {}", why.summary),
            _ => {}
        }
        Ok(())
    }

    fn launch(&mut self, offer: &Offer) -> Result<()> {
        let tasks = vec![
            self.spark.worker(&offer.host, self.args);
            self.missing().min(offer.slots as usize)
        ];
        for launch in self.framework.accept(offer, tasks)? {
            let borrowed = if offer.class == Class::Borrowed { ", on borrowed cpus" } else { "" };
            eprintln!("offerd-spark: starting a worker on {}{borrowed}", offer.agent);
            self.workers.insert(launch, Worker::default());
        }
        Ok(())
    }

    /// SIGTERM decommissions a worker. A revoked one has had it, and one on a draining or unreachable agent gets it here.
    fn update(&mut self, task: TaskUpdate) {
        let worker = self.workers.entry(task.launch).or_default();
        let stays = matches!(task.status.state, TaskState::Starting | TaskState::Running);
        if (!stays || task.draining) && !std::mem::replace(&mut worker.is_leaving, true) {
            let why = if stays { "its agent is draining" } else { &task.status.message };
            eprintln!("offerd-spark: decommissioning worker {}: {why}", task.id);
            if task.status.state != TaskState::Stopping {
                self.framework.kill(task.launch, None);
            }
        }
        worker.task = Some(task);
    }

    async fn count_failure(&mut self, task: &TaskUpdate) -> Result<()> {
        eprintln!("offerd-spark: worker {} {}", task.id, task.status);
        self.failures = self.failures.map(|failures| failures + 1);
        if self.failures < Some(FAILURES) {
            return Ok(());
        }
        let output =
            self.client.read_output(task.id, None, OutputPosition::default(), Duration::ZERO).await;
        let log = output.map(|output| last_lines(&output.stderr)).unwrap_or_default();
        let advice = match self.args.image {
            Some(_) => "the image has Java and Spark, and sets SPARK_HOME unless Spark is from pip",
            None => "the agents have Spark and Java where this machine has them, or give --image",
        };
        bail!("no worker can start: check that {advice}\n{log}")
    }

    /// Ends the workers that have no executor and are leaving or not wanted. Spark gives up an
    /// executor only when its shuffle data has moved or is no longer needed.
    fn adjust(&mut self, state: &SparkState) {
        if let Some(wanted) = state.wanted_executors {
            let wanted =
                wanted.clamp(self.args.min_workers.into(), self.args.max_workers.into()) as usize;
            if wanted >= self.wanted || self.wanted_at.elapsed() >= SHRINK_AFTER {
                (self.wanted, self.wanted_at) = (wanted, Instant::now());
            }
        }
        self.failures = self.failures.filter(|_| state.workers.is_empty());
        let busy =
            state.workers.iter().filter(|worker| worker.cores_used > 0 && worker.state != "DEAD");
        let busy = BTreeSet::from_iter(busy.map(|worker| (&worker.host, Some(&worker.port))));

        let mut surplus = self.staying().saturating_sub(self.wanted);
        for (&launch, Worker { task, is_leaving }) in &mut self.workers {
            let is_idle =
                task.as_ref().is_some_and(|task| !busy.contains(&(&task.host, task.ports.first())));
            if is_idle && (*is_leaving || surplus > 0) {
                surplus -= usize::from(!*is_leaving);
                (*task, *is_leaving) = (None, true);
                self.framework.kill(launch, Some(Duration::ZERO));
            }
        }
        if self.explain_at.take_if(|at| *at <= Instant::now()).is_some() && self.workers.is_empty()
        {
            self.framework.explain(&self.demand);
        }
    }
}
