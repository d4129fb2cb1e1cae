//! Unlike agents are filled with twenty tasks each. Then random tasks end, a hundred in each millisecond
//! of the cluster's time, and are wanted again. With revocation, more is wanted than fits, no task ends
//! by itself, and half the roles' weights are doubled.

use std::time::{Duration, Instant};

use offerd_allocator::{Allocator, Decision, DemandKey, GrantKey, NewTask};
use offerd_model::{Demand, RoleName, RolePolicy, Time};
use offerd_resources::{Kind, Resources};
use rustc_hash::FxHashMap;

use crate::scan::{self, Amounts};
use crate::{median, parse};

const AGENTS: usize = 50_000;
const AGENTS_PER_ROLE: usize = 50;
const TASKS_PER_ROLE: u64 = 1000;
const BURST: usize = 100;
const BURSTS_PER_TURN: usize = 200;
const TURNS: usize = 9;
const TICK: Duration = Duration::from_millis(1);
/// The most of the machine's time that revocation is measured for.
const REVOKING_TIME: Duration = Duration::from_secs(4);

/// Its name, whether roles nest, and whether tasks are revoked.
const CASES: [(&str, bool, bool); 3] =
    [("flat", false, false), ("nested", true, false), ("nested, with revocation", true, true)];

struct Role {
    name: RoleName,
    shape: Resources,
    wanted: u64,
}

#[derive(Default)]
struct Bench {
    allocator: Allocator,
    roles: FxHashMap<DemandKey, Role>,
    running: Vec<(DemandKey, GrantKey)>,
    now: Time,
    placed: u64,
}

pub(crate) fn run(only: &str) {
    println!(
        "\n{:26}{:>12}{:>12}{:>12}{:>14}{:>14}",
        "PLACEMENTS A SECOND", "FILLING", "CHURNING", "A TENTH", "COST / TENTH", "RATE / SCAN"
    );
    for (name, nests, revokes) in CASES.into_iter().filter(|(name, ..)| name.contains(only)) {
        let [(filling, full), (_, tenth)] = [AGENTS, AGENTS / 10].map(|agents| {
            let mut bench = Bench::new(agents, nests, if revokes { 10 } else { 1 });
            let filling = bench.rate(Bench::fill);
            assert!(bench.placed >= (agents / AGENTS_PER_ROLE) as u64 * TASKS_PER_ROLE);
            (filling, if revokes { bench.reweigh() } else { bench.churn() })
        });
        let scan = scan::rate(capacities(AGENTS), AGENTS / AGENTS_PER_ROLE, &shapes());
        println!(
            "{name:26}{filling:>12.0}{full:>12.0}{tenth:>12.0}{:>14.2}{:>14.1}",
            tenth / full,
            full / scan
        );
    }
}

fn capacities(agents: usize) -> Vec<Amounts> {
    let mut random = fastrand::Rng::with_seed(1);
    let capacity = |_| {
        let cpus = random.u32(16..=96);
        [cpus.into(), random.u32(cpus * 2..=cpus * 8).into()]
    };
    (0..agents).map(capacity).collect()
}

fn shapes() -> Vec<Amounts> {
    [0.5, 1.0, 2.0, 3.0, 4.0]
        .into_iter()
        .flat_map(|cpus| [1.0, 2.0, 4.0, 6.0].map(|each| [cpus, cpus * each]))
        .collect()
}

fn resources([cpus, mem]: Amounts) -> Resources {
    parse(&format!("cpus={cpus},mem={mem}GiB"))
}

impl Bench {
    fn new(agents: usize, nests: bool, appetite: u64) -> Self {
        let mut bench = Self::default();
        for (index, capacity) in capacities(agents).into_iter().enumerate() {
            let agent =
                bench.allocator.add_agent(&parse(&format!("n{index}")), &resources(capacity));
            bench.allocator.set_online(agent.expect("there is room in the books"), true);
        }
        for (index, shape) in
            shapes().into_iter().cycle().take(agents / AGENTS_PER_ROLE).enumerate()
        {
            let parents =
                if nests { format!("d{}/t{}/", index / 100, index / 10) } else { String::new() };
            let role = Role {
                name: parse(&format!("{parents}r{index}")),
                shape: resources(shape),
                wanted: TASKS_PER_ROLE * appetite,
            };
            let demand = Demand::counted(parse("d"), role.shape.clone(), role.wanted)
                .in_role(role.name.clone());
            let framework = bench.allocator.add_framework();
            bench.roles.insert(
                bench.allocator.add_demand(framework, &demand, Some(role.wanted), bench.now),
                role,
            );
        }
        bench
    }

    fn rate(&mut self, work: impl FnOnce(&mut Self)) -> f64 {
        let (started, before) = (Instant::now(), self.placed);
        work(self);
        (self.placed - before) as f64 / started.elapsed().as_secs_f64()
    }

    fn fill(&mut self) {
        while self.round() {}
    }

    fn churn(&mut self) -> f64 {
        let mut random = fastrand::Rng::with_seed(2);
        let mut burst = |this: &mut Self| {
            for _ in 0..BURST {
                let (demand, task) = this.running.swap_remove(random.usize(..this.running.len()));
                this.allocator.end_task(task);
                let role = this.roles.get_mut(&demand).expect("it is a role's");
                role.wanted += 1;
                this.allocator.restate_demand(demand, Some(role.wanted), this.now);
            }
            this.round();
        };
        median(
            (0..TURNS)
                .map(|_| self.rate(|this| (0..BURSTS_PER_TURN).for_each(|_| burst(this))))
                .collect(),
        )
    }

    fn reweigh(&mut self) -> f64 {
        let mut names: Vec<_> = self.roles.values().map(|role| role.name.clone()).collect();
        names.sort();
        for name in names.iter().step_by(2) {
            let mut policy = RolePolicy::default();
            policy.weight = parse("2");
            self.allocator.set_role(name, Some(policy));
        }
        self.rate(|this| {
            let started = Instant::now();
            while started.elapsed() < REVOKING_TIME {
                match (this.round(), this.allocator.next_deadline()) {
                    (true, _) => {}
                    (false, Some(next)) => this.now = this.now.max(next),
                    (false, None) => return,
                }
            }
        })
    }

    /// Takes all that is offered, and ends what is revoked. Returns whether there was any.
    fn round(&mut self) -> bool {
        self.now = self.now + TICK;
        self.allocator.allocate(self.now);
        let decisions = self.allocator.take_decisions();
        for decision in &decisions {
            match *decision {
                Decision::Offer { offer, demand, ref resources, .. } => {
                    let role = self.roles.get_mut(&demand).expect("it is a role's");
                    let slots = resources.get(&Kind::CPUS) / role.shape.get(&Kind::CPUS);
                    let tasks = vec![
                        NewTask { demand, resources: &role.shape, priority: 0 };
                        slots as usize
                    ];
                    let tasks = self
                        .allocator
                        .answer(&[offer], &tasks, Duration::ZERO, self.now)
                        .expect("it was offered");
                    self.running.extend(tasks.into_iter().map(|task| (demand, task)));
                    (role.wanted, self.placed) = (role.wanted - slots, self.placed + slots);
                }
                Decision::Revoke { task, .. } => self.allocator.end_task(task),
                _ => {}
            }
        }
        !decisions.is_empty()
    }
}
