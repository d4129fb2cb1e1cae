//! Unlike agents are filled with twenty tasks each. Then random tasks end, a hundred in each millisecond
//! of the cluster's time, and are wanted again.
//!
//! With revocation, more is wanted than fits, and the weights of half the roles are doubled as the churn
//! begins. Last, the other half's are, and no task ends by itself, so that every placement takes a claim.

use std::time::{Duration, Instant};

use offerd_allocator::{Allocator, Decision, DemandKey, GrantKey, NewTask, TaskTerms};
use offerd_model::{Demand, RoleName, RolePolicy, Settings, Time};
use offerd_resources::{Kind, Resources};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::parse;
use crate::scan::{self, Amounts};

const AGENTS: usize = 50_000;
const AGENTS_PER_ROLE: usize = 50;
const TASKS_PER_ROLE: u64 = 1000;
const BURST: usize = 100;
const BURSTS: usize = 2000;
const TICK: Duration = Duration::from_millis(1);
/// Short, or the churn alone would bring the roles to their new shares.
const REVOKE_AFTER: Duration = Duration::from_millis(100);
const CLAIMS: u64 = 20_000;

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
    revoked: FxHashSet<GrantKey>,
    revocations: u64,
}

pub(crate) fn run(only: &str) {
    let headings = ["FILLING", "CHURNING", "A TENTH", "COST/TENTH", "RATE/SCAN", "REVOKED"];
    println!(
        "\n{:26}{}",
        "PLACEMENTS A SECOND",
        headings.map(|heading| format!("{heading:>12}")).concat()
    );
    for (name, nests, revokes) in CASES.into_iter().filter(|(name, ..)| name.contains(only)) {
        let [(filling, full), (_, tenth)] = [AGENTS, AGENTS / 10].map(|agents| {
            let mut bench = Bench::new(agents, nests, if revokes { 10 } else { 1 });
            let filling = bench.measure(Bench::fill).0;
            assert!(bench.placed >= (agents / AGENTS_PER_ROLE) as u64 * TASKS_PER_ROLE);
            if revokes {
                bench.reweigh(0);
            }
            let churning = bench.churn();
            (filling, [Some(churning), revokes.then(|| bench.claim())])
        });
        let scan = scan::rate(capacities(AGENTS), AGENTS / AGENTS_PER_ROLE, &shapes());
        let rows = [(name, format!("{filling:.0}")), ("  by claims alone", String::new())];
        for ((name, filling), (full, tenth)) in
            rows.into_iter().zip(full.into_iter().flatten().zip(tenth.into_iter().flatten()))
        {
            let ((full, revoked), (tenth, _)) = (full, tenth);
            println!(
                "{name:26}{filling:>12}{full:>12.0}{tenth:>12.0}{:>12.2}{:>12.1}{revoked:>12.3}",
                tenth / full,
                full / scan
            );
        }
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
        let (mut bench, mut settings) = (Self::default(), Settings::default());
        settings.revoke_after = REVOKE_AFTER;
        bench.allocator.configure(settings);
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

    /// Placements a second, and revocations for each.
    fn measure(&mut self, work: impl FnOnce(&mut Self)) -> (f64, f64) {
        let (started, placed, revocations) = (Instant::now(), self.placed, self.revocations);
        work(self);
        let placed = (self.placed - placed) as f64;
        (placed / started.elapsed().as_secs_f64(), (self.revocations - revocations) as f64 / placed)
    }

    fn fill(&mut self) {
        while self.round() {}
    }

    fn churn(&mut self) -> (f64, f64) {
        let mut random = fastrand::Rng::with_seed(2);
        self.measure(|this| {
            for _ in 0..BURSTS {
                for _ in 0..BURST {
                    let (demand, task) =
                        this.running.swap_remove(random.usize(..this.running.len()));
                    if !this.revoked.remove(&task) {
                        this.end(demand, task);
                    }
                }
                this.round();
            }
        })
    }

    fn end(&mut self, demand: DemandKey, task: GrantKey) {
        self.allocator.end_task(task, self.now);
        let role = self.roles.get_mut(&demand).expect("it is a role's");
        role.wanted += 1;
        self.allocator.restate_demand(demand, Some(role.wanted), self.now);
    }

    /// Doubles the weights of the even roles or of the odd ones, and puts the others' back.
    fn reweigh(&mut self, parity: usize) {
        let mut names: Vec<_> = self.roles.values().map(|role| role.name.clone()).collect();
        names.sort();
        for (index, name) in names.iter().enumerate() {
            let mut policy = RolePolicy::default();
            policy.weight = parse("2");
            self.allocator.set_role(name, (index % 2 == parity).then_some(policy));
        }
    }

    fn claim(&mut self) -> (f64, f64) {
        self.reweigh(1);
        let enough = self.placed + CLAIMS;
        self.measure(|this| {
            while this.placed < enough {
                if !this.round() {
                    this.now = this
                        .now
                        .max(this.allocator.next_deadline().expect("there is more to claim"));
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
                    let tasks =
                        vec![
                            NewTask { demand, resources: &role.shape, terms: TaskTerms::default() };
                            slots as usize
                        ];
                    let tasks = self
                        .allocator
                        .answer(&[offer], &tasks, Duration::ZERO, self.now)
                        .expect("it was offered");
                    self.running.extend(tasks.into_iter().map(|task| (demand, task)));
                    (role.wanted, self.placed) = (role.wanted - slots, self.placed + slots);
                }
                Decision::Revoke { task, .. } => {
                    self.allocator.end_task(task, self.now);
                    self.revoked.insert(task);
                    self.revocations += 1;
                }
                _ => {}
            }
        }
        !decisions.is_empty()
    }
}
