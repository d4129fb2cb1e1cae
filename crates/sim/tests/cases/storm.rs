//! A cluster to which random things happen, for the property tests.

use std::collections::BTreeMap;

use fastrand::Rng;
use offerd_model::constraint::Test;
use offerd_model::framework::{Call, Resize};
use offerd_model::views::TaskView;
use offerd_model::{Class, Classes, DemandId, Preemption, SettingKey, TaskState};
use offerd_resources::{Kind, Resources};
use offerd_sim::{AgentIndex, Answer, FrameworkIndex, Work, World};

use crate::harness::{Case, in_rack, placed, resources, secs};

const RULES: [&str; 14] = [
    "rack=0",
    "rack!=0",
    "max 1 per agent",
    "max 2 per agent",
    "max 3 per rack",
    "same rack",
    "same agent",
    "near x",
    "near x in rack",
    "away from x",
    "away from y in rack",
    "agent=agent-0,agent-2",
    "has rack",
    "rack=9",
];
const RACKS: usize = 2;
const ROLES: [&str; 7] = ["a", "b", "c", "c/x", "c/y", "d/x/p", "d/y"];
const PARENTS: [&str; 2] = ["d", "d/x"];

pub(crate) fn pick<T: Clone>(random: &mut Rng, from: &[T]) -> T {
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

pub(crate) struct Storm {
    pub(crate) case: Case,
    pub(crate) random: Rng,
    /// Whether demands have constraints, gangs and parts of gpus.
    with_placement: bool,
    /// Whether agents lend, demands borrow and tasks shrink.
    pub(crate) with_lending: bool,
    /// Whether there are jobs, tasks that would lose their work, timeouts and planned drains.
    pub(crate) with_jobs: bool,
    /// All the work, each with a label of its own: `work-N`.
    works: Vec<Work>,
    killed: bool,
    agents: Vec<AgentIndex>,
    frameworks: Vec<FrameworkIndex>,
    pub(crate) demands: Vec<(FrameworkIndex, DemandId)>,
    /// The demands whose tasks end by themselves.
    ending: Vec<(FrameworkIndex, DemandId)>,
}

impl Storm {
    pub(crate) fn new(seed: u64, with_placement: bool) -> Self {
        let case = Case(World::new(seed).audited());
        let mut storm = Self {
            case,
            random: Rng::with_seed(seed),
            with_placement,
            with_lending: false,
            with_jobs: false,
            works: vec![],
            killed: false,
            agents: vec![],
            frameworks: vec![],
            demands: vec![],
            ending: vec![],
        };
        (0..=2 * usize::from(with_placement)).for_each(|_| storm.add_agent());
        storm
    }

    fn add_agent(&mut self) {
        let (cpus, mem, gpus) =
            (self.random.u32(4..=16), self.random.u32(4..=24), self.random.u32(0..=2));
        let rack = (self.agents.len() % RACKS).to_string();
        let machine = in_rack(&rack, &format!("cpus={cpus},mem={mem}GiB,gpus={gpus}"));
        self.agents.push(self.case.add_agent(machine).unwrap());
    }

    pub(crate) fn add_framework(&mut self, answer: Answer) {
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
        let work = if self.with_placement { place_at_random(work, random) } else { work };
        let mut work = placed(work, &format!("label work-{}", self.works.len()));
        if self.with_lending {
            work.classes = pick(
                random,
                &[work.classes, work.classes.with(Class::Borrowed), Classes::BORROWED],
            );
        }
        let mut framework = pick(random, &self.frameworks);
        if self.with_jobs {
            work.preemption = pick(
                random,
                &[Preemption::Restart, Preemption::Pause, Preemption::Pause, Preemption::Wait],
            );
            work.timeout = work.duration.filter(|_| random.bool()).map(|length| length * 2);
            if random.u8(..3) > 0 {
                let (role, person) = (pick(random, &ROLES[..3]), pick(random, &["ann", "bob"]));
                let answer = Answer::Launch(secs(pick(random, &[0.001, 0.4])));
                framework = self.case.add_job(role.parse().unwrap(), person, answer).unwrap();
                self.frameworks.push(framework);
            }
        }
        self.works.push(work.clone());
        let demand = (framework, self.case.add_work(framework, work));
        self.ending.extend((!for_ever).then(|| demand.clone()));
        self.demands.push(demand);
    }

    /// One thing happens, and some time passes.
    pub(crate) fn step(&mut self, endless_tasks: bool) {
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
                self.killed = true;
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
        if self.with_lending {
            self.lend_and_shrink();
        }
        if self.with_jobs {
            self.plan_and_ask();
        }
        if self.random.u8(..3) > 0 {
            self.case.run_for(secs(pick(&mut self.random, &[0.0, 0.05, 1.0, 7.0])));
            self.check_placement();
        }
    }

    fn plan_and_ask(&mut self) {
        let (random, case) = (&mut self.random, &mut self.case);
        let agent = format!("agent-{}", random.usize(..self.agents.len()));
        match random.u8(..10) {
            0 | 1 => case.set(SettingKey::RevokeUnder, pick(random, &["0s", "0s", "5s"])).unwrap(),
            2 => case.set(SettingKey::MaxWait, pick(random, &["0s", "10s", "10m"])).unwrap(),
            3 => {
                let at = case.operate(|_, now| now + secs(pick(random, &[1.0, 20.0, 600.0])));
                let deadline = random.bool().then_some(at);
                case.drain(&agent, |drain| {
                    (drain.at, drain.deadline, drain.until) =
                        (Some(at), deadline, Some(at + secs(10.0)))
                });
            }
            _ => {
                let role = pick(random, &ROLES);
                // A role that has had no work yet is not known.
                _ = case.operate(|cluster, now| cluster.explain(role, now));
            }
        }
    }

    fn lend_and_shrink(&mut self) {
        let random = &mut self.random;
        let lendable = format!("cpus={},mem={}GiB", random.u8(..12), pick(random, &[0, 0, 8]));
        self.case.lend(pick(random, &self.agents), &lendable);
        if let Some(task) = random.choice(self.case.tasks()).filter(|_| random.u8(..4) == 0) {
            let resize =
                Resize { task: task.record.id, resources: resources("cpus=0.5"), offer: None };
            // Only its own framework is heeded.
            self.frameworks
                .iter()
                .for_each(|&framework| self.case.call(framework, Call::Resize(resize.clone())));
        }
    }

    /// Checks the tasks that run against what was asked for, without the allocator's help.
    pub(crate) fn check_placement(&self) {
        let tasks = self.case.tasks();
        for (number, work) in self.works.iter().enumerate() {
            let label = format!("work-{number}").parse().unwrap();
            let own: Vec<_> =
                tasks.iter().filter(|task| task.record.labels.contains(&label)).collect();
            for rule in work
                .placement
                .constraints
                .iter()
                .filter(|each| each.wait().is_none())
                .map(|each| each.rule())
            {
                let counts = count_by(&own, |task| {
                    let agent = task.record.agent.to_string();
                    let rack = agent["agent-".len()..].parse::<usize>().unwrap() % RACKS;
                    if rule.attribute.is_agent() { agent } else { rack.to_string() }
                });
                let holds = counts.iter().all(|(value, &count)| match rule.test {
                    Test::AtMost(most) => count <= most,
                    Test::Same => counts.len() == 1,
                    _ => rule.admits(Some(value)),
                });
                assert!(holds, "{label} breaks {rule}: {counts:?}");
            }
            // Only where no task ends by itself. An operator's kill takes just the one.
            if let Some(size) =
                work.placement.gang.filter(|_| work.duration.is_none() && !self.killed)
            {
                let staying: Vec<_> = own
                    .into_iter()
                    .filter(|task| task.status.state != TaskState::Stopping)
                    .collect();
                let gangs = count_by(&staying, |task| task.record.gang.unwrap());
                assert!(
                    gangs.values().all(|&count| count == size),
                    "{label} is in part: {gangs:?}"
                );
                let paused: Vec<_> =
                    staying.into_iter().filter(|task| task.record.pauses.is_paused()).collect();
                let gangs = count_by(&paused, |task| task.record.gang.unwrap());
                assert!(gangs.values().all(|&count| count == size), "{label} is paused in part");
            }
        }
    }

    pub(crate) fn withdraw_work_that_ends(&mut self) {
        for (framework, demand) in std::mem::take(&mut self.ending) {
            self.case.withdraw(framework, &demand);
        }
    }

    /// The revocations and pauses so far.
    pub(crate) fn interruptions(&self) -> u64 {
        self.case.revocations() + ROLES.iter().map(|role| self.case.of(role).pauses).sum::<u64>()
    }

    pub(crate) fn connect_all(&mut self) {
        for &agent in &self.agents {
            self.case.connect_agent(agent).unwrap();
        }
    }
}

fn count_by<K: Ord>(tasks: &[&TaskView], key: impl Fn(&TaskView) -> K) -> BTreeMap<K, u32> {
    let mut counts = BTreeMap::new();
    tasks.iter().for_each(|task| *counts.entry(key(task)).or_default() += 1);
    counts
}

fn place_at_random(mut work: Work, random: &mut Rng) -> Work {
    let mut phrases = vec![
        pick(random, &["", "", "pack", "spread", "spread=rack"]).to_owned(),
        pick(random, &["", "label x", "label y"]).to_owned(),
    ];
    for _ in 0..random.u8(..3) {
        phrases.push(format!("{}{}", pick(random, &["", "", "prefer "]), pick(random, &RULES)));
    }
    if !work.open_ended && random.u8(..3) == 0 {
        let size = random.u64(1..=4);
        work.tasks = work.tasks.map(|tasks| tasks.next_multiple_of(size));
        phrases.push(format!("gang {size}"));
    }
    if work.shape.get(&Kind::GPUS) == 0 {
        work.shape = work
            .shape
            .saturating_add(&resources(pick(random, &["", "", "", "gpus=0.3", "gpus=0.6"])));
    }
    placed(work, &phrases.join(";"))
}
