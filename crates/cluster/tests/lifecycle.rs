//! Agents, frameworks and masters come and go. The test plays every peer, message by message.

use std::time::Duration;

use offerd_cluster::{Closed, Cluster, Link, Output, Policy};
use offerd_model::agent::{AgentSpec, KnownTask, Order, Report};
use offerd_model::framework::{Accept, Call, Event, Launch, Reconcile, Subscription};
use offerd_model::{
    Attributes, Demand, FrameworkId, LaunchId, Reason, Status, TaskId, TaskSpec, TaskState, Term,
    Time,
};

const AGENT: Link = Link(1);
const FRAMEWORK: Link = Link(2);
/// For whichever of them connects again.
const AGAIN: Link = Link(3);

struct Stage {
    cluster: Cluster,
    now: Time,
    framework: Option<FrameworkId>,
}

fn agent(memory: u64, cpus: u32) -> AgentSpec {
    AgentSpec {
        name: "a".parse().unwrap(),
        instance: 1,
        memory,
        host: "h".into(),
        version: String::new(),
        capacity: format!("cpus={cpus},gpus=2,ports=3").parse().unwrap(),
        ports: "[80,90-91]".parse().unwrap(),
        attributes: Attributes::default(),
        cpu_speed: Default::default(),
        isolation: Default::default(),
        isolation_reason: String::new(),
    }
}

fn running(task: &KnownTask) -> KnownTask {
    in_state(task, TaskState::Running)
}

fn in_state(task: &KnownTask, state: TaskState) -> KnownTask {
    KnownTask { record: task.record.clone(), status: Status::new(state, Time::default()) }
}

impl Stage {
    /// An agent and a framework are connected.
    fn new() -> Self {
        let mut stage = Self {
            cluster: Cluster::new(Term(1), Policy::default(), Time::default()),
            now: Time::default(),
            framework: None,
        };
        stage.register(AGENT, agent(1, 8), vec![]);
        stage.subscribe(FRAMEWORK);
        stage.outputs();
        stage
    }

    fn restart_master(&mut self) {
        self.cluster = Cluster::new(Term(2), Policy::default(), self.now);
        self.cluster.expect_earlier_tasks();
    }

    fn register(&mut self, link: Link, spec: AgentSpec, known: Vec<KnownTask>) {
        self.cluster.register(link, spec, known, self.now).unwrap();
    }

    fn subscribe(&mut self, link: Link) {
        let mut subscription = Subscription::new("f");
        subscription.resume = self.framework;
        self.framework = Some(self.cluster.subscribe(link, subscription, self.now).unwrap());
    }

    fn call(&mut self, link: Link, call: Call) {
        self.cluster.handle_call(link, call, self.now);
    }

    fn report(&mut self, task: &KnownTask) {
        self.cluster.handle_report(
            AGENT,
            Report::Status(task.record.id, task.status.clone()),
            self.now,
        );
    }

    /// The tasks as the agent is told to start them.
    fn launch<const N: usize>(&mut self, shape: &str) -> [KnownTask; N] {
        let demand = Demand::counted("d".parse().unwrap(), shape.parse().unwrap(), N as u64);
        self.call(FRAMEWORK, Call::SetDemand(demand.clone()));
        let [Output::Event(_, Event::Offers(offers))] = &self.outputs()[..] else {
            panic!("there should be one offer")
        };
        let launch =
            |id| Launch { id: LaunchId(id), demand: demand.id.clone(), spec: TaskSpec::new(["x"]) };
        let accept = Accept {
            offers: vec![offers[0].id],
            launches: (0..N as u64).map(launch).collect(),
            filter: Duration::ZERO,
        };
        self.call(FRAMEWORK, Call::Accept(accept));
        let started = self.outputs().into_iter().filter_map(|output| match output {
            Output::Order(_, Order::Start(start)) => Some(KnownTask {
                record: start.record,
                status: Status::new(TaskState::Starting, self.now),
            }),
            _ => None,
        });
        started.collect::<Vec<_>>().try_into().unwrap()
    }

    fn outputs(&mut self) -> Vec<Output> {
        self.cluster.advance(self.now);
        assert_eq!(self.cluster.audit(), Ok(()));
        self.cluster
            .take_outputs()
            .into_iter()
            .filter(|output| !matches!(output, Output::Notice(_)))
            .collect()
    }

    /// What was said about tasks, in short.
    fn heard(&mut self) -> Vec<String> {
        let short = |output| match output {
            Output::Event(_, Event::Update(update)) => {
                Some(format!("{} is {}", update.launch.0, update.status.state))
            }
            Output::Order(_, Order::Stop(stop)) => {
                Some(format!("stop {}: {}", stop.task, stop.reason))
            }
            Output::Order(_, Order::Forget(task)) => Some(format!("forget {task}")),
            _ => None,
        };
        self.outputs().into_iter().filter_map(short).collect()
    }

    fn after(&mut self, seconds: u64) -> Vec<String> {
        self.now = self.now + Duration::from_secs(seconds);
        self.heard()
    }

    fn allocated(&self) -> String {
        self.cluster.status("").allocated.to_string()
    }

    fn ask_after(&mut self, launch: u64, task: Option<TaskId>) {
        let (agent, demand) = ("a".parse().unwrap(), "d".parse().unwrap());
        self.call(
            AGAIN,
            Call::Reconcile(Reconcile {
                launch: LaunchId(launch),
                term: Term(1),
                agent,
                task,
                demand,
                name: String::new(),
                index: 0,
            }),
        );
    }
}

#[test]
fn tasks_get_distinct_ports_and_gpus() {
    let [a, b] = Stage::new().launch("cpus=1,gpus=1,ports=1").map(|task| task.record);
    assert_eq!([&a.gpus[..], &b.gpus], [[0], [1]]);
    assert_eq!([&a.ports[..], &b.ports], [[90], [91]]);
}

#[test]
fn an_end_is_kept_by_master_and_agent_until_the_framework_acknowledges_it() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=1");
    stage.report(&in_state(&task, TaskState::Finished));
    stage.report(&in_state(&task, TaskState::Failed));
    assert_eq!((stage.heard(), stage.allocated()), (vec!["0 is finished".into()], String::new()));

    stage.subscribe(AGAIN);
    assert_eq!(stage.heard(), ["0 is finished"]);
    stage.call(AGAIN, Call::Acknowledge(task.record.id));
    assert_eq!(stage.heard(), ["forget t1-1"]);
}

#[test]
fn a_launch_that_the_agent_does_not_list_never_started_unless_the_agent_may_have_forgotten() {
    for (memory, state) in [(1, "never_started"), (2, "lost")] {
        let mut stage = Stage::new();
        let [_, seen] = stage.launch("cpus=1");
        stage.report(&running(&seen));
        stage.cluster.link_lost(AGENT, stage.now);
        assert_eq!(stage.heard(), ["1 is running"]);
        stage.register(AGAIN, agent(memory, 8), vec![]);
        assert_eq!(stage.heard(), [format!("0 is {state}"), "1 is lost".into()]);
    }
}

#[test]
fn a_silent_agent_leaves_the_books_and_its_tasks_are_adopted_when_it_returns() {
    let mut stage = Stage::new();
    let [kept, killed] = stage.launch("cpus=1");
    assert_eq!(stage.after(59), [""; 0]);
    assert_eq!(stage.after(1), ["0 is unknown", "1 is unknown"]);
    assert!(stage.cluster.status("").capacity.is_zero() && stage.allocated().is_empty());

    stage.call(FRAMEWORK, Call::Kill { task: killed.record.id, grace: None });
    stage.register(AGAIN, agent(1, 8), vec![running(&kept), running(&killed)]);
    assert_eq!(stage.heard(), ["0 is running", "stop t1-2: killed_by_framework", "1 is stopping"]);
    assert_eq!(stage.allocated(), "cpus=2");
}

#[test]
fn an_agent_that_has_shrunk_keeps_its_tasks_and_gets_no_more() {
    let mut stage = Stage::new();
    let tasks: [_; 6] = stage.launch("cpus=1");
    stage.register(AGAIN, agent(1, 4), tasks.iter().map(running).collect());
    stage.call(
        FRAMEWORK,
        Call::SetDemand(Demand::open_ended("more".parse().unwrap(), "cpus=1".parse().unwrap())),
    );
    stage.outputs();
    assert_eq!((stage.allocated(), stage.cluster.offers(None).items.len()), ("cpus=6".into(), 0));
}

#[test]
fn a_framework_that_stays_away_has_its_tasks_killed_and_cannot_return() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=1");
    stage.restart_master();
    stage.register(AGENT, agent(1, 8), vec![running(&task)]);
    stage.cluster.apply(
        stage.cluster.plan_set_setting("agent-timeout".parse().unwrap(), "1h").unwrap(),
        stage.now,
    );
    assert_eq!((stage.after(599), stage.allocated()), (vec![], "cpus=1".into()));
    assert_eq!(stage.after(1), ["stop t1-1: framework_removed"]);

    let mut subscription = Subscription::new("f");
    subscription.resume = stage.framework;
    assert!(stage.cluster.subscribe(AGAIN, subscription, stage.now).is_err());
    stage.report(&in_state(&task, TaskState::Killed));
    assert_eq!(stage.heard(), ["forget t1-1"]);
}

#[test]
fn a_launch_that_never_reached_the_master_never_started() {
    let mut stage = Stage::new();
    stage.subscribe(AGAIN);
    assert!(stage.outputs().contains(&Output::Close(FRAMEWORK, Closed::Replaced)));
    stage.ask_after(5, None);
    assert_eq!(stage.heard(), ["5 is never_started"]);
}

#[test]
fn after_a_restart_only_the_agent_can_say_what_became_of_a_launch() {
    let mut stage = Stage::new();
    let [there, gone] = stage.launch("cpus=1");
    stage.restart_master();
    stage.subscribe(AGAIN);
    stage.ask_after(0, None);
    stage.ask_after(1, Some(gone.record.id));
    assert_eq!(stage.heard(), [""; 0]);
    stage.register(AGENT, agent(1, 8), vec![running(&there)]);
    assert_eq!(stage.heard(), ["0 is running", "1 is lost"]);
}

#[test]
fn an_operators_kill_outranks_a_revocation_so_that_the_task_is_not_run_again() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=1");
    stage.cluster.revoke(task.record.id, None, stage.now).unwrap();
    stage.cluster.kill(task.record.id, None, stage.now).unwrap();
    stage.report(&in_state(&task, TaskState::Revoked));
    let status = stage.cluster.task(task.record.id).unwrap().status;
    assert_eq!((status.state, status.reason), (TaskState::Killed, Some(Reason::KilledByOperator)));
}

fn in_rack(name: &str) -> AgentSpec {
    let attributes = Attributes::new([("rack".into(), "r".into())]).unwrap();
    AgentSpec { name: name.parse().unwrap(), attributes, ..agent(1, 8) }
}

#[test]
fn after_a_restart_a_cap_per_rack_waits_for_the_tasks_of_agents_that_are_not_back() {
    for (cap, waits) in [("max 1 per rack", true), ("max 1 per agent", false)] {
        let mut stage = Stage::new();
        stage.restart_master();
        stage.register(AGENT, in_rack("a"), vec![]);
        stage.subscribe(FRAMEWORK);
        let demand = Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), 1);
        stage.call(FRAMEWORK, Call::SetDemand(demand.constrained(cap.parse().unwrap())));
        stage.outputs();
        assert_eq!(stage.cluster.offers(None).items.is_empty(), waits);
        if waits {
            let why = stage.cluster.explain("default", stage.now).unwrap().demands.remove(0);
            assert!(why.summary.contains("has restarted"), "{why:?}");
            stage.now = why.until.unwrap();
            stage.register(AGAIN, in_rack("a"), vec![]);
            stage.outputs();
            assert_eq!(stage.cluster.offers(None).items.len(), 1);
        }
    }
}

#[test]
fn a_task_that_a_new_master_finds_after_its_gang_has_broken_is_revoked() {
    let mut stage = Stage::new();
    let mut tasks = stage.launch::<2>("cpus=1").map(|task| running(&task));
    let first = tasks[0].record.id;
    for (task, agent) in tasks.iter_mut().zip(["a", "b"]) {
        let record = std::sync::Arc::make_mut(&mut task.record);
        (record.gang, record.agent) = (Some(first), agent.parse().unwrap());
    }
    stage.restart_master();
    stage.register(AGENT, in_rack("a"), vec![tasks[0].clone()]);
    stage.cluster.revoke(first, None, stage.now).unwrap();
    stage.outputs();
    stage.register(AGAIN, in_rack("b"), vec![tasks[1].clone()]);
    assert_eq!(stage.heard(), [format!("stop {}: {}", tasks[1].record.id, Reason::Gang)]);
}

#[test]
fn when_a_task_of_a_gang_is_lost_the_rest_is_revoked() {
    let mut stage = Stage::new();
    let mut tasks = stage.launch::<2>("cpus=1").map(|task| running(&task));
    let first = tasks[0].record.id;
    tasks.iter_mut().for_each(|task| std::sync::Arc::make_mut(&mut task.record).gang = Some(first));
    stage.restart_master();
    stage.register(AGENT, agent(1, 8), tasks.to_vec());
    stage.outputs();
    stage.report(&in_state(&tasks[0], TaskState::Lost));
    assert_eq!(stage.heard(), [format!("stop {}: {}", tasks[1].record.id, Reason::Gang)]);
}

#[test]
fn a_port_that_is_in_use_is_passed_over() {
    let mut stage = Stage::new();
    let [mut task] = stage.launch("cpus=1,ports=1").map(|task| running(&task));
    std::sync::Arc::make_mut(&mut task.record).ports = vec![90];
    stage.restart_master();
    stage.register(AGENT, agent(1, 8), vec![task]);
    stage.framework = None;
    stage.subscribe(FRAMEWORK);
    stage.outputs();
    let [next] = stage.launch("cpus=1,ports=2");
    assert_eq!(next.record.ports, [91, 80]);
}
