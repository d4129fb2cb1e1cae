//! Plays a [`Plan`] in the simulator.

use std::time::Duration;

use fastrand::Rng;
use offerd_model::{Classes, TaskState};
use offerd_sim::{Work, World};

use crate::harness::{Case, DAY, endless, placed, resources};
use crate::reference::{Amounts, Job, Plan, Recipe, fair_tasks};
use crate::storm::pick;

/// The default of the setting.
pub(crate) const REVOKE_AFTER: Duration = Duration::from_secs(5);
/// Time for the master's review of claims, which comes every 100 ms, and for answers to offers.
pub(crate) const ALLOWANCE: Duration = Duration::from_millis(500);

const MILLISECONDS: [Duration; 4] = millis([0, 1, 7, 40]);
const SECONDS: [Duration; 4] = millis([500, 1000, 3000, 8000]);
const EITHER: [Duration; 6] = millis([0, 3, 50, 1000, 4000, 20_000]);
const STOP_TIMES: [Duration; 4] = millis([0, 2000, 10_000, 30_000]);

const fn millis<const N: usize>(counts: [u64; N]) -> [Duration; N] {
    let (mut times, mut index) = ([Duration::ZERO; N], 0);
    while index < N {
        times[index] = Duration::from_millis(counts[index]);
        index += 1;
    }
    times
}

/// Up to 60 jobs with a random pace of arrivals and of stops, and no gangs or quotas.
pub(crate) fn recipe<'a>(shapes: &'a [Amounts], random: &mut Rng) -> Recipe<'a> {
    Recipe {
        most_jobs: 60,
        shapes,
        gangs: &[1],
        bounded_demand: true,
        quotas: false,
        stop_times: &STOP_TIMES[..random.usize(1..=STOP_TIMES.len())],
        delays: pick(random, &[&MILLISECONDS[..], &SECONDS, &EITHER]),
    }
}

/// Two to six agents of different sizes.
pub(crate) fn agents(random: &mut Rng) -> Vec<Amounts> {
    let agent = |random: &mut Rng| Amounts([random.u64(8..=32), random.u64(16..=64)]);
    (0..random.usize(2..=6)).map(|_| agent(random)).collect()
}

pub(crate) fn shape(random: &mut Rng) -> Amounts {
    Amounts([pick(random, &[1, 1, 2, 3, 5]), pick(random, &[0, 1, 2, 4])])
}

/// A job's tasks, which never end.
pub(crate) fn work(job: &Job) -> Work {
    let mut phrases = Vec::new();
    if job.gang > 1 {
        phrases.push(format!("gang {}", job.gang));
    }
    if let Some(agents) = &job.agents {
        let names: Vec<_> = agents.iter().map(|agent| format!("agent-{agent}")).collect();
        phrases.push(format!("agent={}", names.join(",")));
    }
    let work = Work {
        // A demand must be for whole gangs.
        tasks: job.tasks.or((job.gang > 1).then_some(job.gang << 40)),
        classes: if job.guaranteed_only { Classes::GUARANTEED } else { Classes::default() },
        grace: job.stop_time,
        stop_time: job.stop_time,
        ..endless(&job.shape.to_string())
    };
    placed(work, &phrases.join(";"))
}

impl Case {
    /// A plan's agents and policy, with no work yet. An audit is slow, so only some seeds have one.
    pub(crate) fn planned(plan: &Plan, seed: u64) -> Self {
        let world = World::new(seed);
        Self::planned_on(if seed.is_multiple_of(8) { world.audited() } else { world }, plan)
    }

    pub(crate) fn planned_on(world: World, plan: &Plan) -> Self {
        let mut case = Self(world);
        for agent in &plan.agents {
            case.add_agent(resources(&agent.to_string())).unwrap();
        }
        for (role, policy) in &plan.roles {
            case.change_role(role, |change| {
                change.weight = Some(policy.weight.to_string().parse().unwrap());
                change.guarantee = policy.guarantee.map(|amounts| resources(&amounts.to_string()));
                change.limit = policy.limit.map(|cpus| resources(&format!("cpus={cpus}")));
                if let Some((agent, amounts)) = policy.reservation {
                    let agent = format!("agent-{agent}").parse().unwrap();
                    change.reservations.insert(agent, resources(&amounts.to_string()));
                }
            });
        }
        case
    }

    /// Lets time pass until the last of the jobs has arrived.
    pub(crate) fn play(&mut self, jobs: &[Job], work: impl Fn(&Job) -> Work) {
        for job in jobs {
            if !job.delay.is_zero() {
                self.run_for(job.delay);
            }
            self.arrive(&job.role, work(job));
        }
    }

    /// How many tasks each job has that are not stopping.
    pub(crate) fn held(&self, plan: &Plan) -> Vec<f64> {
        let mut tasks = self.tasks();
        tasks.retain(|task| task.status.state == TaskState::Running);
        let count = |job: &Job| {
            tasks.iter().filter(|task| task.record.role.as_str() == job.role).count() as f64
        };
        plan.jobs.iter().map(count).collect()
    }

    /// Runs until nothing more will ever happen. It fails after a day, or once there have been enough
    /// revocations to empty the cluster twenty times.
    #[track_caller]
    pub(crate) fn rest_from(&mut self, plan: &Plan) {
        let (before, end) = (self.revocations(), self.elapsed() + DAY);
        while !self.run_until(DAY / 100, World::is_at_rest) {
            // The next event may be further off than the time that was just allowed.
            self.run_for(DAY / 100);
            let revoked = self.revocations() - before;
            assert!(
                self.elapsed() < end && revoked < 20 * plan.capacity().0[0],
                "not at rest at {:?}, after {revoked} revocations\n{}",
                self.elapsed(),
                plan.describe(&self.held(plan), &fair_tasks(plan))
            );
        }
    }
}
