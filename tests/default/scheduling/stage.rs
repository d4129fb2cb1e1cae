//! Plays plans on real daemons, one after another, with a framework of the client library for each job.

use std::fmt::Write;
use std::time::{Duration, Instant};

use offerd_client::{
    Classes, Client, Demand, Event, Framework, Subscription, TaskFilter, TaskId, TaskSpec,
    TaskState, TaskView, Wait,
};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use super::reference::{Amounts, Job, Plan, Shortfall, fair_tasks};
use crate::harness::{Cluster, PATIENCE, until_eq, within};

pub(super) const REVOKE_AFTER: &str = "100ms";
/// The tasks must stay the same for this long to count as at rest. It is longer than `revoke-after`
/// and the master's next review of claims.
const QUIET: Duration = Duration::from_millis(250);

/// A cluster, and the frameworks that now run on it. Those end first, when the runtime is dropped.
pub(super) struct Stage {
    frameworks: Vec<JoinHandle<()>>,
    client: Client,
    runtime: Runtime,
    pub(super) cluster: Cluster,
}

impl Stage {
    /// Plans for this stage must have `count` agents of `capacity`.
    pub(super) fn new(count: usize, capacity: Amounts) -> Self {
        let cluster = Cluster::with_agents(count, &capacity.to_string());
        cluster.ok(&format!("config set revoke-after {REVOKE_AFTER}"));
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self {
            frameworks: Vec::new(),
            client: runtime.block_on(cluster.client()),
            runtime,
            cluster,
        }
    }

    /// Ends all work, and replaces the policy with that of `plan`.
    pub(super) fn set_up(&mut self, plan: &Plan) {
        for framework in self.frameworks.drain(..) {
            framework.abort();
            let end = self.runtime.block_on(framework);
            assert!(end.is_err_and(|error| error.is_cancelled()), "a framework failed");
        }
        self.runtime.block_on(async {
            for framework in self.client.frameworks().await.unwrap().all().await.unwrap() {
                self.client.teardown_framework(framework.id).await.unwrap();
            }
            // Otherwise the tasks would take their whole grace. Some have ended already.
            for task in self.tasks().await {
                _ = self.client.kill_task(task.record.id, Some(Duration::ZERO)).await;
            }
        });
        until_eq(0, || self.runtime.block_on(self.tasks()).len());
        let file = self.cluster.write("policy.toml", &policy_file(plan));
        self.cluster.ok(&format!("role apply --force {file}"));
    }

    /// Has the jobs arrive, each after its delay, and waits until the master knows of them all.
    pub(super) fn play(&mut self, jobs: &[Job]) {
        let subscribe = |job: &Job| self.client.subscribe(Subscription::new(job.role.as_str()));
        let frameworks: Vec<_> =
            jobs.iter().map(|job| self.runtime.block_on(subscribe(job)).unwrap()).collect();
        for (mut framework, job) in frameworks.into_iter().zip(jobs) {
            std::thread::sleep(job.delay);
            framework.set_demand(demand(job)).unwrap();
            self.frameworks.push(self.runtime.spawn(serve(framework, job.clone())));
        }
        until_eq(self.frameworks.len(), || {
            let all = self.runtime.block_on(async { self.client.frameworks().await?.all().await });
            all.unwrap().iter().filter(|framework| !framework.demands.is_empty()).count()
        });
    }

    /// Waits until no role or parent is a task short and the cluster is at rest, so that a state which
    /// it only passes through does not count. Returns the tasks of each job.
    #[track_caller]
    pub(super) fn until_fair(&self, plan: &Plan) -> Vec<f64> {
        let fair = fair_tasks(plan);
        let (mut has, mut last, mut since) = (Vec::new(), Vec::<TaskId>::new(), Instant::now());
        within(PATIENCE / 2, Verdict::Fair, || {
            let tasks = self.runtime.block_on(self.tasks());
            let mut running = tasks.clone();
            running.retain(|task| task.status.state == TaskState::Running);
            let count = |job: &Job| {
                running.iter().filter(|task| task.record.role.as_str() == job.role).count() as f64
            };
            has = plan.jobs.iter().map(count).collect();
            let ids: Vec<_> = running.iter().map(|task| task.record.id).collect();
            if ids != last || running.len() < tasks.len() {
                (last, since) = (ids, Instant::now());
            }
            let worst = Shortfall::worst(plan, &has, &fair);
            if !worst.is_under_a_task() {
                Verdict::Short(Text(format!("{worst}\n{}", plan.describe(&has, &fair))))
            } else if since.elapsed() < QUIET || !self.runtime.block_on(self.rests(plan, &last)) {
                Verdict::Moving
            } else {
                Verdict::Fair
            }
        });
        has
    }

    /// Whether no demand has a claim, victims or an offer, and the tasks are still `ids` after that.
    async fn rests(&self, plan: &Plan, ids: &[TaskId]) -> bool {
        for job in &plan.jobs {
            let demands = self.client.explain(&job.role).await.unwrap().demands;
            if demands.iter().any(|demand| matches!(demand.wait, Wait::Claim | Wait::Victims)) {
                return false;
            }
        }
        let offers = self.client.offers().await.unwrap().all().await.unwrap();
        let tasks = self.tasks().await;
        offers.is_empty()
            && tasks.iter().all(|task| task.status.state == TaskState::Running)
            && tasks.iter().map(|task| &task.record.id).eq(ids)
    }

    async fn tasks(&self) -> Vec<TaskView> {
        self.client.tasks(&TaskFilter::default()).await.unwrap().all().await.unwrap()
    }
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Short(Text),
    Moving,
    Fair,
}

/// Text that keeps its lines when a failed wait prints it.
#[derive(PartialEq)]
struct Text(String);

impl std::fmt::Debug for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

fn policy_file(plan: &Plan) -> String {
    let mut file = String::from("[roles]\n");
    for (role, policy) in &plan.roles {
        writeln!(file, "[roles.\"{role}\"]\nweight = {}", policy.weight).unwrap();
        if let Some(guarantee) = policy.guarantee {
            writeln!(file, "guarantee = \"{guarantee}\"").unwrap();
        }
        if let Some((agent, reserved)) = policy.reservation {
            writeln!(file, "reservations.agent-{agent} = \"{reserved}\"").unwrap();
        }
        if let Some(cpus) = policy.limit {
            writeln!(file, "limit = \"cpus={cpus}\"").unwrap();
        }
    }
    file
}

fn demand(job: &Job) -> Demand {
    let (shape, count) = (job.shape.to_string(), job.tasks.unwrap_or(1000 * job.gang));
    let demand = Demand::counted("all".parse().unwrap(), shape.parse().unwrap(), count)
        .in_role(job.role.parse().unwrap())
        .taking(if job.guaranteed_only { Classes::GUARANTEED } else { Classes::default() });
    if job.gang > 1 { demand.in_gangs_of(job.gang as u32) } else { demand }
}

/// Launches a task in every slot that is offered, and asks again for each one that ends.
async fn serve(mut framework: Framework, job: Job) {
    // It ignores SIGTERM, so it takes all of its grace to stop.
    let mut task = TaskSpec::new(["sh", "-c", "trap '' TERM; exec sleep 600"]);
    task.grace = job.stop_time;
    let tasks = |slots: u64| vec![task.clone(); slots as usize];
    loop {
        match framework.next().await.unwrap() {
            Event::Offers(offers) if job.gang > 1 => {
                let slots = offers.iter().map(|offer| offer.slots).sum();
                framework.accept_gang(&offers, tasks(slots)).unwrap();
            }
            Event::Offers(offers) => {
                for offer in offers {
                    framework.accept(&offer, tasks(offer.slots)).unwrap();
                }
            }
            Event::TaskEnded(ended) => framework.demand_more(&ended.demand, 1),
            _ => {}
        }
    }
}
