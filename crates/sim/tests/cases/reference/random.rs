//! Makes random plans.

use std::time::Duration;

use fastrand::Rng;

use super::plan::{Amounts, Job, Plan};

const WEIGHTS: [f64; 8] = [0.5, 1.0, 1.0, 1.0, 2.0, 3.0, 5.0, 12.0];

/// What a random plan may have. Its tree of roles is up to three deep.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Recipe<'a> {
    pub(crate) most_jobs: usize,
    /// Each job has one of these shapes.
    pub(crate) shapes: &'a [Amounts],
    /// Each job has one of these gang sizes.
    pub(crate) gangs: &'a [u64],
    /// Whether some jobs want only a few tasks.
    pub(crate) bounded_demand: bool,
    /// Whether some roles have guarantees, reservations and limits.
    pub(crate) quotas: bool,
    pub(crate) stop_times: &'a [Duration],
    /// The times from one arrival to the next.
    pub(crate) delays: &'a [Duration],
}

impl Recipe<'_> {
    pub(crate) fn plan(&self, agents: Vec<Amounts>, random: &mut Rng) -> Plan {
        let mut plan = Plan { agents, ..Plan::default() };
        // Small trees are as common as large ones, because a failure in one is easier to read.
        let most = if random.bool() { self.most_jobs } else { self.most_jobs.min(6) };
        let (count, depth, width) =
            (random.usize(2..=most), random.usize(1..=3), random.usize(2..=5));
        while plan.jobs.len() < count {
            let levels = random.usize(1..=depth);
            let mut names: Vec<_> =
                (1..levels).map(|_| format!("r{}", random.usize(..width))).collect();
            // A name from the parents' range may give a parent a job of its own.
            let last =
                if random.u8(..5) == 0 { random.usize(..width) } else { 5 + plan.jobs.len() };
            names.push(format!("r{last}"));
            let role = names.join("/");
            if plan.jobs.iter().all(|job| job.role != role) {
                let job = self.job(&plan, &role, count, random);
                for role in job.lineage() {
                    plan.roles.entry(role.into()).or_default().weight = pick(random, &WEIGHTS);
                }
                plan.jobs.push(job);
            }
        }
        if self.quotas {
            add_promises(&mut plan, random);
            add_limits(&mut plan, random);
        }
        plan
    }

    fn job(&self, plan: &Plan, role: &str, jobs: usize, random: &mut Rng) -> Job {
        let mut job = Job::new(role, pick(random, self.shapes));
        job.gang = pick(random, self.gangs);
        job.stop_time = pick(random, self.stop_times);
        job.delay = pick(random, self.delays);
        if self.bounded_demand && random.u8(..3) == 0 {
            let even_split = plan.slots(&job) / job.gang / jobs as u64;
            job.tasks = Some(job.gang * random.u64(1..=2 * even_split + 1));
        }
        job
    }
}

/// Gives some leaves a guarantee or a reservation of whole tasks, such that all can be kept at once.
fn add_promises(plan: &mut Plan, random: &mut Rng) {
    // Guaranteed tasks may land on any agent, and stay. So a reservation is sure of its room only if
    // its agent could hold them all besides.
    let reserved_on = random.bool().then(|| random.usize(..plan.agents.len()));
    let half = Amounts(plan.capacity().0.map(|amount| amount / 2));
    let mut left = reserved_on.map_or(half, |agent| plan.agents[agent]);
    for _ in 0..random.usize(1..=4) {
        let index = random.usize(..plan.jobs.len());
        let role = plan.jobs[index].role.clone();
        let is_leaf = plan.jobs.iter().filter(|job| job.is_within(&role)).count() == 1;
        let (job, policy) = (&mut plan.jobs[index], plan.roles.entry(role).or_default());
        let unit = job.shape.times(job.gang);
        let is_first = policy.guarantee.is_none() && policy.reservation.is_none();
        if !is_leaf || !is_first || unit.fits_in(left) == 0 {
            continue;
        }
        let promise = unit.times(random.u64(1..=unit.fits_in(left).div_ceil(2)));
        left = Amounts([0, 1].map(|kind| left.0[kind] - promise.0[kind]));
        match reserved_on.filter(|_| random.bool()) {
            Some(agent) => policy.reservation = Some((agent, promise)),
            None => policy.guarantee = Some(promise),
        }
        job.guaranteed_only = random.u8(..4) == 0;
    }
}

/// Limits some roles to what is promised beneath them plus some whole tasks. A limit that ended in part
/// of a task would leave a parent of two such roles a whole task short, whatever the allocator did.
fn add_limits(plan: &mut Plan, random: &mut Rng) {
    for _ in 0..random.usize(..=3) {
        let job = pick(random, &plan.jobs);
        let role = pick(random, &job.lineage().collect::<Vec<_>>());
        let promised = |job: &Job| {
            let policy = plan.policy(&job.role);
            let promise = policy.guarantee.or(policy.reservation.map(|(_, amounts)| amounts));
            promise.map_or(0, |amounts| amounts.0[0])
        };
        let promised: u64 = plan.jobs.iter().filter(|job| job.is_within(role)).map(promised).sum();
        let more = random.u64(1..=plan.slots(&job) / job.gang / 3 + 1);
        plan.roles.entry(role.into()).or_default().limit =
            Some(promised + more * job.gang * job.shape.0[0]);
    }
}

fn pick<T: Clone>(random: &mut Rng, from: &[T]) -> T {
    from[random.usize(..from.len())].clone()
}
