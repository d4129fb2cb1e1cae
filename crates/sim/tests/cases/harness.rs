use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use offerd_cluster::Drain;
use offerd_model::agent::{Measurements, Report};
use offerd_model::explanation::{Cause, Explanation, Wait};
use offerd_model::framework::{Accept, Call, Event, Launch};
use offerd_model::views::{RoleView, TaskFilter, TaskView};
use offerd_model::{
    Attributes, Class, Classes, LaunchId, Offer, Preemption, RoleChange, TaskSpec, TaskUpdate, Time,
};
use offerd_resources::Resources;
use offerd_sim::{AgentIndex, Answer, FrameworkIndex, Machine, Tally, Work, World};

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);
pub(crate) const HOUR: f64 = 3600.0;
pub(crate) const PROMPTLY: Answer = Answer::Launch(Duration::from_millis(1));

pub(crate) fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(crate) fn resources(text: &str) -> Resources {
    text.parse().unwrap()
}

/// No end of tasks that never end.
pub(crate) fn endless(shape: &str) -> Work {
    Work::new(resources(shape))
}

/// So many tasks that never end.
pub(crate) fn some(tasks: u64, shape: &str) -> Work {
    Work { tasks: Some(tasks), ..endless(shape) }
}

/// No end of tasks of about this many seconds.
pub(crate) fn stream(seconds: f64, shape: &str) -> Work {
    Work { duration: Some(secs(seconds)), jitter: 0.5, ..endless(shape) }
}

/// Adds to the placement of work. `phrases` are split by `;`: a strategy, `gang N`, `label L`,
/// `prefer CONSTRAINT` (for 10 s), or a constraint.
pub(crate) fn placed(mut work: Work, phrases: &str) -> Work {
    let placement = &mut work.placement;
    for phrase in phrases.split(';').map(str::trim).filter(|phrase| !phrase.is_empty()) {
        let constraint = |text: &str| text.parse::<offerd_model::Constraint>().unwrap();
        match (phrase.split_once(' '), phrase.parse()) {
            (Some(("gang", size)), _) => placement.gang = Some(size.parse().unwrap()),
            (Some(("label", label)), _) => placement.labels.push(label.parse().unwrap()),
            (Some(("prefer", rule)), _) => {
                placement.constraints.push(constraint(rule).preferred_for(secs(10.0)))
            }
            (_, Ok(strategy)) => placement.strategy = strategy,
            _ => placement.constraints.push(constraint(phrase)),
        }
    }
    work
}

/// Work whose tasks end after so many seconds.
pub(crate) fn lasting(seconds: f64, work: Work) -> Work {
    Work { duration: Some(secs(seconds)), ..work }
}

/// So many tasks that never end, and would lose their work if they were revoked. Those of `offerd run` are such.
pub(crate) fn batch(tasks: u64, shape: &str) -> Work {
    Work { preemption: Preemption::Pause, ..some(tasks, shape) }
}

pub(crate) fn no_pause(work: Work) -> Work {
    Work { preemption: Preemption::Wait, ..work }
}

/// Work whose tasks have a timeout of so many seconds.
pub(crate) fn timed(seconds: f64, work: Work) -> Work {
    Work { timeout: Some(secs(seconds)), ..work }
}

/// Work whose tasks end by themselves, just at their timeout.
pub(crate) fn punctual(seconds: f64, work: Work) -> Work {
    lasting(seconds, timed(seconds, work))
}

/// Work that also takes borrowed resources.
pub(crate) fn borrowing(work: Work) -> Work {
    Work { classes: work.classes.with(Class::Borrowed), ..work }
}

pub(crate) fn only_borrowing(work: Work) -> Work {
    Work { classes: Classes::BORROWED, ..work }
}

pub(crate) fn in_rack(rack: &str, capacity: &str) -> Machine {
    let attributes = Attributes::new([("rack".into(), rack.into())]).unwrap();
    Machine { attributes, ..resources(capacity).into() }
}

pub(crate) struct Case(pub(crate) World);

impl Case {
    pub(crate) fn with_agents(count: usize, capacity: &str) -> Self {
        Self::on(World::new(1).audited(), count, capacity)
    }

    /// An agent for each letter, in the rack of that name.
    pub(crate) fn in_racks(racks: &str, capacity: &str) -> Self {
        let mut case = Self::with_agents(0, capacity);
        for rack in racks.chars() {
            case.add_agent(in_rack(&rack.to_string(), capacity)).unwrap();
        }
        case
    }

    /// How many tasks a role has on each agent.
    pub(crate) fn layout(&self, role: &str) -> Vec<usize> {
        let mut counts = BTreeMap::<_, usize>::new();
        for task in self.tasks().iter().filter(|task| task.record.role.as_str() == role) {
            *counts.entry(task.record.agent.to_string()).or_default() += 1;
        }
        let agents = 0..self.cluster().status("").agents;
        agents.map(|index| counts.remove(&format!("agent-{index}")).unwrap_or(0)).collect()
    }

    pub(crate) fn on(mut world: World, count: usize, capacity: &str) -> Self {
        for _ in 0..count {
            world.add_agent(resources(capacity)).unwrap();
        }
        Self(world)
    }

    /// Runs `check` on the outcome of each order in which the roles can arrive, each once the
    /// cluster is at rest, and of their arriving together.
    pub(crate) fn in_any_order(
        set_up: impl Fn() -> Self,
        arrivals: &[(&str, Work)],
        check: impl Fn(&Self),
    ) {
        for order in permutations(arrivals.len()) {
            for together in [false, true] {
                let mut case = set_up();
                for (role, work) in order.iter().map(|&index| &arrivals[index]) {
                    case.arrive(role, work.clone());
                    if !together {
                        case.rest();
                    }
                }
                case.rest();
                println!("order {order:?}, together: {together}");
                check(&case);
            }
        }
    }

    /// Has an agent say that it lends this, whatever its tasks use.
    pub(crate) fn lend(&mut self, agent: AgentIndex, lendable: &str) {
        let mut sample = Measurements::default();
        sample.lending.lendable = resources(lendable);
        self.report(agent, Report::Usage(sample.into()));
    }

    pub(crate) fn change_role(&mut self, role: &str, edit: impl FnOnce(&mut RoleChange)) {
        let mut change = RoleChange::default();
        edit(&mut change);
        self.set_role(&role.parse().unwrap(), &change).unwrap();
    }

    pub(crate) fn weigh(&mut self, role: &str, weight: &str) {
        self.change_role(role, |change| change.weight = Some(weight.parse().unwrap()));
    }

    pub(crate) fn guarantee(&mut self, role: &str, guarantee: &str) {
        self.change_role(role, |change| change.guarantee = Some(resources(guarantee)));
    }

    pub(crate) fn limit(&mut self, role: &str, limit: &str) {
        self.change_role(role, |change| change.limit = Some(resources(limit)));
    }

    /// The tasks of a role that are guaranteed.
    pub(crate) fn guaranteed(&self, role: &str) -> Vec<TaskView> {
        let chosen = |task: &TaskView| {
            task.record.role.as_str() == role && task.record.class == Class::Guaranteed
        };
        self.tasks().into_iter().filter(chosen).collect()
    }

    pub(crate) fn explain(&mut self, subject: &str) -> Explanation {
        self.operate(|cluster, now| cluster.explain(subject, now)).unwrap()
    }

    /// What a role's first demand waits for, and the agents by cause.
    pub(crate) fn why(&mut self, role: &str) -> (Wait, Vec<(Cause, u64)>) {
        let demand = self.explain(role).demands.remove(0);
        (demand.wait, demand.agents.iter().map(|count| (count.cause, count.agents)).collect())
    }

    pub(crate) fn arrive(&mut self, role: &str, work: Work) -> FrameworkIndex {
        self.arrive_answering(role, PROMPTLY, work)
    }

    pub(crate) fn arrive_answering(
        &mut self,
        role: &str,
        answer: Answer,
        work: Work,
    ) -> FrameworkIndex {
        let framework = self.add_framework(role.parse().unwrap(), answer).unwrap();
        self.add_work(framework, work);
        framework
    }

    /// Submits a job, as `offerd run` does.
    pub(crate) fn job(&mut self, role: &str, person: &str, work: Work) -> FrameworkIndex {
        self.run_job(role.parse().unwrap(), person, PROMPTLY, work).unwrap()
    }

    pub(crate) fn drain(&mut self, agent: &str, edit: impl FnOnce(&mut Drain)) {
        let mut drain = Drain::default();
        edit(&mut drain);
        let change = self.cluster().plan_drain(&[agent.parse().unwrap()], drain).unwrap();
        self.operate(|cluster, now| cluster.apply(change, now));
    }

    /// How many tasks of a shape are running, and not paused.
    pub(crate) fn count(world: &World, shape: &str) -> usize {
        let tasks = world.cluster().tasks(&TaskFilter::default(), None).items;
        let records = tasks.into_iter().map(|task| task.record);
        records
            .filter(|task| task.allocated == resources(shape) && !task.pauses.is_paused())
            .count()
    }

    pub(crate) fn seconds_until(&self, time: Time) -> u64 {
        (time - Time::default() - self.elapsed()).as_secs_f64().round() as u64
    }

    /// Runs until nothing more will ever happen.
    #[track_caller]
    pub(crate) fn rest(&mut self) {
        let rested = self.run_until(DAY, World::is_at_rest);
        assert!(rested, "the cluster is not at rest after a day: {:?}", self.cluster().status(""));
    }

    /// Runs until a role has so many tasks running, and returns how long that took.
    #[track_caller]
    pub(crate) fn time_until_running(&mut self, role: &str, tasks: u64) -> Duration {
        let (start, role) = (self.elapsed(), role.parse().unwrap());
        assert!(
            self.run_until(DAY, |world| world.tally(&role).running == tasks),
            "{role} never has {tasks} tasks"
        );
        self.elapsed() - start
    }

    pub(crate) fn of(&self, role: &str) -> Tally {
        self.tally(&role.parse().unwrap())
    }

    pub(crate) fn view(&self, role: &str) -> RoleView {
        self.cluster().role(&role.parse().unwrap()).unwrap()
    }

    pub(crate) fn running<const N: usize>(&self, roles: [&str; N]) -> [u64; N] {
        roles.map(|role| self.of(role).running)
    }

    pub(crate) fn revocations(&self) -> u64 {
        self.cluster().status("").revocations
    }

    pub(crate) fn tasks(&self) -> Vec<TaskView> {
        let page = |after| self.cluster().tasks(&TaskFilter::default(), after);
        let pages = std::iter::successors(Some(page(None)), |last| Some(page(Some(last.next?))));
        pages.flat_map(|page| page.items).collect()
    }

    /// The batches of offers that a framework played by the test has had since it last looked.
    pub(crate) fn batches(&mut self, framework: FrameworkIndex) -> Vec<Vec<Offer>> {
        self.run_for(Duration::ZERO);
        let offers = |event| if let Event::Offers(offers) = event { Some(offers) } else { None };
        self.take_heard(framework).into_iter().filter_map(offers).collect()
    }

    pub(crate) fn offers(&mut self, framework: FrameworkIndex) -> Vec<Offer> {
        self.batches(framework).concat()
    }

    pub(crate) fn updates(&mut self, framework: FrameworkIndex) -> Vec<TaskUpdate> {
        self.run_for(Duration::ZERO);
        let update = |event| if let Event::Update(update) = event { Some(update) } else { None };
        self.take_heard(framework).into_iter().filter_map(update).collect()
    }

    /// Accepts offers with one task of each of `shapes`.
    pub(crate) fn launch(&mut self, framework: FrameworkIndex, offers: &[Offer], shapes: &[&str]) {
        let launch = |shape: &&str| {
            let mut spec = TaskSpec::new(["test"]);
            spec.resources = Some(resources(shape));
            Launch { id: LaunchId(0), demand: offers[0].demand.clone(), spec }
        };
        let accept = Accept {
            offers: offers.iter().map(|offer| offer.id).collect(),
            launches: shapes.iter().map(launch).collect(),
            filter: Duration::ZERO,
        };
        self.call(framework, Call::Accept(accept));
    }

    pub(crate) fn decline(&mut self, framework: FrameworkIndex, offer: &Offer, filter: Duration) {
        self.call(framework, Call::Decline { offers: vec![offer.id], filter });
    }
}

impl Deref for Case {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl DerefMut for Case {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.0
    }
}

pub(crate) fn permutations(count: usize) -> Vec<Vec<usize>> {
    (0..count).fold(vec![Vec::new()], |orders, next| {
        let inserted = |order: Vec<usize>| {
            (0..=next).map(move |at| [&order[..at], &[next], &order[at..]].concat())
        };
        orders.into_iter().flat_map(inserted).collect()
    })
}
