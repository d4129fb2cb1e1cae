//! What holds in any cluster. The world panics on an overbooked agent, on a task that starts or
//! ends twice, and on books that fail their audit, which it runs after every step. The audit also
//! fails if a limit is passed, or if room is free that a waiting demand could use.
//!
//! `OFFERD_TEST_SEEDS=N` tries more seeds, and `OFFERD_TEST_SEED=N` replays one.

use fastrand::Rng;
use offerd_model::{Classes, DemandId, SettingKey};
use offerd_resources::Resources;
use offerd_sim::{AgentIndex, Answer, FrameworkIndex, Work, World};

use crate::harness::{Case, endless, resources, secs, some};

const ROLES: [&str; 7] = ["a", "b", "c", "c/x", "c/y", "d/x/p", "d/y"];
const PARENTS: [&str; 2] = ["d", "d/x"];

fn for_each_seed(check: impl Fn(u64) + std::panic::RefUnwindSafe) {
    let variable = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let seeds = variable("OFFERD_TEST_SEED")
        .map_or(0..variable("OFFERD_TEST_SEEDS").unwrap_or(200), |seed| seed..seed + 1);
    for seed in seeds {
        assert!(
            std::panic::catch_unwind(|| check(seed)).is_ok(),
            "replay with OFFERD_TEST_SEED={seed}"
        );
    }
}

fn pick<T: Clone>(random: &mut Rng, from: &[T]) -> T {
    from[random.usize(..from.len())].clone()
}

fn shape(random: &mut Rng) -> Resources {
    let gpus = u8::from(random.u8(..6) == 0);
    resources(&format!(
        "cpus={}m,mem={}GiB,gpus={gpus}",
        random.u32(1..=10) * 500,
        random.u32(0..=7)
    ))
}

/// A cluster to which random things happen.
struct Storm {
    case: Case,
    random: Rng,
    agents: Vec<AgentIndex>,
    frameworks: Vec<FrameworkIndex>,
    demands: Vec<(FrameworkIndex, DemandId)>,
}

impl Storm {
    fn new(seed: u64) -> Self {
        let case = Case(World::new(seed).audited());
        let mut storm = Self {
            case,
            random: Rng::with_seed(seed),
            agents: vec![],
            frameworks: vec![],
            demands: vec![],
        };
        storm.add_agent();
        storm
    }

    fn add_agent(&mut self) {
        let (cpus, mem, gpus) =
            (self.random.u32(4..=16), self.random.u32(4..=24), self.random.u32(0..=2));
        self.agents.push(
            self.case
                .add_agent(resources(&format!("cpus={cpus},mem={mem}GiB,gpus={gpus}")))
                .unwrap(),
        );
    }

    fn add_framework(&mut self, answer: Answer) {
        let role = pick(&mut self.random, &ROLES).parse().unwrap();
        self.frameworks.push(self.case.add_framework(role, answer).unwrap());
    }

    fn add_work(&mut self, for_ever: bool) {
        let random = &mut self.random;
        let work = Work {
            tasks: (for_ever && random.bool())
                .then_some(())
                .map_or(Some(random.u64(1..12)), |()| None),
            open_ended: random.u8(..4) == 0,
            duration: (!for_ever).then(|| secs(pick(random, &[0.1, 3.0, 40.0]))),
            jitter: 0.5,
            priority: random.i32(-1..=1),
            classes: pick(
                random,
                &[Classes::default(), Classes::default(), Classes::GUARANTEED, Classes::REVOCABLE],
            ),
            stop_time: secs(pick(random, &[0.0, 2.0, 30.0])),
            ..Work::new(shape(random))
        };
        let framework = pick(random, &self.frameworks);
        self.demands.push((framework, self.case.add_work(framework, work)));
    }

    /// One thing happens, and some time passes.
    fn step(&mut self, endless_tasks: bool) {
        let random = &mut self.random;
        let task = random.choice(self.case.tasks()).map(|task| task.record.id);
        let offer = random.choice(self.case.cluster().offers(None).items).map(|offer| offer.id);
        let any_role = pick(random, &[&ROLES[..], &PARENTS].concat());
        match (random.u8(..22), task, offer) {
            (0, ..) if self.agents.len() < 5 => self.add_agent(),
            (1, ..) => self.case.cut_agent(pick(random, &self.agents)),
            (2 | 3, ..) => self.case.connect_agent(pick(random, &self.agents)).unwrap(),
            (4 | 5, ..) => self.case.weigh(any_role, pick(random, &["0.5", "1", "3.2", "100"])),
            (6, ..) if !self.demands.is_empty() => {
                let (framework, demand) =
                    self.demands.swap_remove(random.usize(..self.demands.len()));
                self.case.withdraw(framework, &demand);
            }
            (7, Some(task), _) => {
                self.case.operate(|cluster, now| cluster.kill(task, None, now)).unwrap()
            }
            (8, Some(task), _) => {
                self.case.operate(|cluster, now| cluster.revoke(task, None, now)).unwrap()
            }
            (9, _, Some(offer)) => {
                self.case.operate(|cluster, now| cluster.rescind(offer, now)).unwrap()
            }
            (10, ..) => {
                self.case.set(SettingKey::RevokeAfter, pick(random, &["0s", "1s", "5s"])).unwrap()
            }
            (11, ..) => self
                .case
                .set(SettingKey::FairResources, pick(random, &["all", "cpus", "cpus,mem"]))
                .unwrap(),
            (12 | 13, ..) => self
                .case
                .guarantee(any_role, pick(random, &["", "cpus=2", "cpus=5,mem=6GiB", "gpus=1"])),
            (14, ..) => {
                self.case.limit(any_role, pick(random, &["", "cpus=6", "cpus=12,mem=9GiB"]))
            }
            (15, ..) => {
                let agent = format!("agent-{}", random.u8(..3)).parse().unwrap();
                self.case.change_role(any_role, |change| {
                    change.reservations = [(agent, resources("cpus=3"))].into()
                });
            }
            (16, ..) => self.case.change_role(any_role, |change| {
                change.min_run = Some(secs(pick(random, &[0.0, 20.0])))
            }),
            _ => {
                let for_ever = endless_tasks && random.bool();
                self.add_work(for_ever);
            }
        }
        if self.random.u8(..3) > 0 {
            self.case.run_for(secs(pick(&mut self.random, &[0.0, 0.05, 1.0, 7.0])));
        }
    }

    fn connect_all(&mut self) {
        for &agent in &self.agents {
            self.case.connect_agent(agent).unwrap();
        }
    }
}

#[test]
fn no_agent_is_overbooked_and_the_books_return_to_zero() {
    for_each_seed(|seed| {
        let mut storm = Storm::new(seed);
        for answer in [
            Answer::Launch(secs(0.001)),
            Answer::Launch(secs(0.4)),
            Answer::Launch(secs(6.0)),
            Answer::Decline(secs(0.3)),
            Answer::Never,
        ] {
            storm.add_framework(answer);
        }
        (0..40).for_each(|_| storm.step(false));

        storm.connect_all();
        for (framework, demand) in storm.demands {
            storm.case.withdraw(framework, &demand);
        }
        storm.case.rest();
        let status = storm.case.cluster().status("");
        assert!(
            status.tasks == 0 && status.allocated.is_zero() && status.offered.is_zero(),
            "{status:?}"
        );
    });
}

#[test]
fn revocation_always_comes_to_rest() {
    let revocations = std::sync::atomic::AtomicU64::new(0);
    for_each_seed(|seed| {
        let mut storm = Storm::new(seed);
        for _ in 0..6 {
            let delay = pick(&mut storm.random, &[0.001, 0.4]);
            storm.add_framework(Answer::Launch(secs(delay)));
        }
        (0..40).for_each(|_| storm.step(true));

        storm.connect_all();
        let before = storm.case.revocations();
        storm.case.rest();
        revocations
            .fetch_add(storm.case.revocations() - before, std::sync::atomic::Ordering::Relaxed);
    });
    assert!(revocations.into_inner() > 0, "no seed had anything to bring to rest");
}

/// DRF as its paper defines it: one task at a time, to the lowest weighted share, until that has no
/// room. With `leftovers` it goes on with the roles that do have room. Returns the outcome of each
/// way of breaking ties.
fn fill_progressively(
    capacity: [f64; 2],
    roles: &[([f64; 2], f64, u64)],
    leftovers: bool,
) -> Vec<Vec<u64>> {
    let (mut open, mut outcomes) =
        (std::collections::BTreeSet::from([vec![0; roles.len()]]), Vec::new());
    while let Some(tasks) = open.pop_first() {
        let taken = |kind: usize| {
            roles
                .iter()
                .zip(&tasks)
                .map(|((shape, ..), &count)| shape[kind] * count as f64)
                .sum::<f64>()
        };
        let has_room =
            |role: usize| (0..2).all(|kind| taken(kind) + roles[role].0[kind] <= capacity[kind]);
        let rank = |role: usize| {
            let (shape, weight, _) = roles[role];
            tasks[role] as f64 * (shape[0] / capacity[0]).max(shape[1] / capacity[1]) / weight
        };
        let line = (0..roles.len())
            .filter(|&role| tasks[role] < roles[role].2 && (!leftovers || has_room(role)));
        let lowest = line.clone().map(rank).fold(f64::INFINITY, f64::min);
        let first: Vec<_> = line.filter(|&role| rank(role) < lowest + 1e-9).collect();
        for &role in first.iter().filter(|&&role| has_room(role)) {
            let mut next = tasks.clone();
            next[role] += 1;
            open.insert(next);
        }
        if first.is_empty() || !first.iter().all(|&role| has_room(role)) {
            outcomes.push(tasks);
        }
    }
    outcomes
}

#[test]
fn flat_shares_on_one_agent_are_within_a_task_of_progressive_filling() {
    for_each_seed(|seed| {
        let random = &mut Rng::with_seed(seed);
        let text = |[cpus, mem]: [f64; 2]| format!("cpus={cpus},mem={mem}GiB");
        let capacity = [random.u32(20..80), random.u32(20..80)].map(f64::from);
        let role = |_| {
            (
                [random.u32(1..4), random.u32(1..4)].map(f64::from),
                pick(random, &[0.5, 1.0, 2.0, 3.0]),
                pick(random, &[3, 1000, 1000]),
            )
        };
        let roles: Vec<_> = (0..seed % 3 + 2).map(role).collect();
        for together in [true, false] {
            let right = fill_progressively(capacity, &roles, together);
            let mut case = Case::with_agents(1, &text(capacity));
            for (number, &(shape, weight, wanted)) in roles.iter().enumerate() {
                case.weigh(&number.to_string(), &weight.to_string());
                case.arrive(
                    &number.to_string(),
                    if wanted < 1000 { some(wanted, &text(shape)) } else { endless(&text(shape)) },
                );
                if !together {
                    case.rest();
                }
            }
            case.rest();
            let tasks: Vec<_> =
                (0..roles.len()).map(|number| case.of(&number.to_string()).running).collect();
            // Nobody revokes for leftovers, so a role that came early keeps them. A latecomer claims
            // by its rank with the new task, and may end one task short of what it is owed.
            let near = right.iter().any(|right| {
                tasks
                    .iter()
                    .zip(right)
                    .all(|(&tasks, &right)| tasks + 1 >= right && (tasks <= right + 1 || !together))
            });
            assert!(
                near,
                "together: {together}: {tasks:?} and not {right:?}, of {capacity:?} for {roles:?}"
            );
        }
    });
}
