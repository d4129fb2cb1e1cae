//! What one placement costs among 50,000 agents, as a ratio to its cost among 5,000.
//!
//! Each cluster is filled to about 70% by four shapes under the policy. Then, again and again, a
//! random task ends and another is asked for, offered and launched. The two sizes take turns, and
//! each keeps its median turn.
//!
//!     cargo bench -p offerd-allocator --bench placement [-- POLICY]

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use offerd_allocator::{Allocator, Decision, DemandKey, GrantKey, NewTask, TaskTerms};
use offerd_model::{Demand, Placement, TaskId, Term, Time};
use offerd_resources::Resources;

const SIZES: [usize; 2] = [5_000, 50_000];
const TURNS: usize = 11;
const TASKS_PER_TURN: usize = 8_000;
const AGENTS_PER_RACK: usize = 40;
const TASKS_PER_AGENT: usize = 8;

const SHAPES: [&str; 4] =
    ["cpus=2,mem=16GiB", "cpus=4,mem=8GiB", "cpus=8,mem=16GiB", "cpus=2,mem=24GiB"];
const GPU_SHAPES: [&str; 4] = [
    "cpus=2,mem=16GiB,gpus=0.25",
    "cpus=4,mem=8GiB,gpus=0.4",
    "cpus=8,mem=16GiB,gpus=1",
    "cpus=2,mem=24GiB,gpus=1",
];

struct Policy {
    name: &'static str,
    shapes: [&'static str; 4],
    strategy: &'static str,
    constraints: &'static [&'static str],
    gang: Option<u32>,
}

const BALANCE: Policy =
    Policy { name: "balance", shapes: SHAPES, strategy: "balance", constraints: &[], gang: None };

const POLICIES: [Policy; 9] = [
    BALANCE,
    Policy { name: "balance, gpus", shapes: GPU_SHAPES, ..BALANCE },
    Policy { name: "spread", strategy: "spread", ..BALANCE },
    Policy { name: "spread=rack", strategy: "spread=rack", ..BALANCE },
    Policy { name: "pack", strategy: "pack", ..BALANCE },
    Policy { name: "attribute and cap", constraints: &["zone!=0", "max 3 per agent"], ..BALANCE },
    Policy { name: "cap per rack", constraints: &["max 81 per rack"], ..BALANCE },
    Policy { name: "gang of 8", gang: Some(8), ..BALANCE },
    Policy {
        name: "gang of 8, capped",
        gang: Some(8),
        constraints: &["max 3 per agent"],
        ..BALANCE
    },
];

struct Bench {
    allocator: Allocator,
    demands: Vec<(DemandKey, Resources)>,
    gang: Option<u32>,
    /// Each task or gang, with the index of its demand.
    running: Vec<(usize, Vec<GrantKey>)>,
    launches: u64,
    random: fastrand::Rng,
}

impl Bench {
    fn new(policy: &Policy, agents: usize) -> Self {
        let mut allocator = Allocator::default();
        let capacity = parse("cpus=48,mem=192GiB,gpus=8");
        for index in 0..agents {
            let (name, rack) = (format!("n{index}"), index / AGENTS_PER_RACK);
            let agent =
                allocator.add_agent(&parse(&name), &capacity).expect("there is room in the books");
            let facts =
                [("agent", name), ("rack", rack.to_string()), ("zone", (rack % 10).to_string())];
            allocator.describe_agent(
                agent,
                BTreeMap::from(facts.map(|(key, value)| (parse(key), value))),
            );
            allocator.set_online(agent, true);
        }
        let mut placement = Placement::default();
        (placement.strategy, placement.gang) = (parse(policy.strategy), policy.gang);
        placement.constraints = policy.constraints.iter().copied().map(parse).collect();
        let demands = policy.shapes.iter().enumerate().map(|(index, shape)| {
            let mut demand =
                Demand::counted(parse("d"), parse(shape), 0).in_role(parse(&format!("r{index}")));
            demand.placement = placement.clone();
            let framework = allocator.add_framework();
            (allocator.add_demand(framework, &demand, Some(0), Time::default()), demand.shape)
        });
        let (demands, random) = (demands.collect(), fastrand::Rng::with_seed(1));
        let mut bench = Self {
            allocator,
            demands,
            gang: policy.gang,
            running: Vec::new(),
            launches: 0,
            random,
        };
        (0..agents * TASKS_PER_AGENT / bench.size())
            .for_each(|index| bench.place(index % SHAPES.len()));
        bench
    }

    fn size(&self) -> usize {
        self.gang.unwrap_or(1) as usize
    }

    fn place(&mut self, index: usize) {
        self.launches += 1;
        let (now, size) = (Time::from_micros(self.launches), self.size());
        let (demand, ref resources) = self.demands[index];
        self.allocator.restate_demand(demand, Some(size as u64), now);
        self.allocator.allocate(now);
        let offer = |decision| {
            if let Decision::Offer { offer, .. } = decision { Some(offer) } else { None }
        };
        let offers: Vec<_> =
            self.allocator.take_decisions().into_iter().filter_map(offer).collect();
        assert!(!offers.is_empty(), "no room for {resources}");
        let tasks = if self.gang.is_some() {
            self.allocator.launch_gang(
                &offers,
                &vec![TaskTerms::default(); size],
                TaskId::new(Term(1), self.launches),
                now,
            )
        } else {
            let task = NewTask { demand, resources, terms: TaskTerms::default() };
            self.allocator.answer(&offers, &[task], Duration::ZERO, now).expect("it was offered")
        };
        self.running.push((index, tasks));
    }

    /// Microseconds for each task.
    fn turn(&mut self) -> f64 {
        let start = Instant::now();
        for _ in 0..TASKS_PER_TURN / self.size() {
            let (index, tasks) = self.running.swap_remove(self.random.usize(..self.running.len()));
            tasks.into_iter().for_each(|task| self.allocator.end_task(task, Time::default()));
            self.place(index);
        }
        start.elapsed().as_secs_f64() * 1e6 / TASKS_PER_TURN as f64
    }
}

fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().expect("the benchmark's own text is valid")
}

fn median(mut times: [f64; TURNS]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[TURNS / 2]
}

#[expect(clippy::print_stdout, reason = "the table is the result")]
fn main() {
    let only =
        std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    println!("{:20}{:>14}{:>14}{:>8}", "POLICY", "5,000 AGENTS", "50,000 AGENTS", "RATIO");
    for policy in POLICIES.iter().filter(|policy| policy.name.contains(&only)) {
        let mut benches = SIZES.map(|agents| Bench::new(policy, agents));
        let turns: [_; TURNS] = std::array::from_fn(|_| benches.each_mut().map(Bench::turn));
        let [small, large] = [0, 1].map(|size| median(turns.map(|turn| turn[size])));
        println!("{:20}{small:>11.1} us{large:>11.1} us{:>8.2}", policy.name, large / small);
    }
}
