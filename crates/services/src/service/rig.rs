//! A service on a real cluster, with a virtual clock and with agents that obey at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_cluster::{Cluster, Link, Output, Stored};
use offerd_model::agent::{AgentSpec, Order, Report};
use offerd_model::service_file::parse_service;
use offerd_model::{
    Attributes, Reason, Status, TaskHealth, TaskId, TaskRecord, TaskState, Term, Time,
};

use super::{Change, Head, Service};

const SERVICE: Link = Link(0);
const STEP: Duration = Duration::from_millis(100);

pub(super) struct Rig {
    pub(super) service: Service,
    pub(super) now: Time,
    /// The time and the agent of each start.
    pub(super) starts: Vec<(Time, String)>,
    /// The most copies that have run at once, and the fewest endpoints, since the last change.
    pub(super) most: usize,
    pub(super) fewest: usize,
    cluster: Cluster,
    agents: BTreeMap<String, Link>,
    running: BTreeMap<TaskId, Arc<TaskRecord>>,
}

/// The command `crash` exits at once, as does any on the agent `broken`. Any other is healthy at once.
fn spec(command: &str, keys: &str) -> offerd_model::service::ServiceSpec {
    parse_service(&format!("name = 'web'\ncommand = ['{command}']\nmem = 0\n{keys}")).unwrap().spec
}

impl Rig {
    /// Each agent has two cpus, and is in the rack that the first letter of its name names.
    pub(super) fn new(agents: &[&str], command: &str, keys: &str) -> Self {
        let now = Time::from_micros(1 << 40);
        let mut service = Service::new(Head::new(spec(command, keys), "owner", now), 0);
        let mut cluster = Cluster::recover(Term(1), Stored::default(), now);
        let agents =
            BTreeMap::from_iter(agents.iter().map(|&name| name.into()).zip((1..).map(Link)));
        for (name, &link) in &agents {
            let name: &String = name;
            let mut agent = AgentSpec::new(name.parse().unwrap(), "cpus=2".parse().unwrap());
            (agent.instance, agent.memory, agent.boot) = (link.0, link.0, link.0);
            agent.attributes = Attributes::new([("rack".into(), name[..1].into())]).unwrap();
            cluster.register(link, agent, Vec::new(), now).unwrap();
        }
        cluster.subscribe(SERVICE, service.subscription(), now).unwrap();
        let (starts, running, most, fewest) = Default::default();
        let mut rig = Self { service, now, starts, most, fewest, cluster, agents, running };
        rig.pass(5);
        rig
    }

    pub(super) fn apply(&mut self, command: &str, keys: &str) {
        self.change(Change::Apply(spec(command, keys).into()));
    }

    pub(super) fn change(&mut self, change: Change) {
        self.service.set_head(self.service.head().changed(change, "owner", self.now).unwrap().0);
        (self.most, self.fewest) = (0, usize::MAX);
    }

    /// The version and the agent of each endpoint, as `1@a1`, sorted.
    pub(super) fn endpoints(&self) -> Vec<String> {
        let all = self.service.endpoints().endpoints.into_iter();
        let mut all = Vec::from_iter(all.map(|copy| format!("{}@{}", copy.version, copy.agent)));
        all.sort();
        all
    }

    pub(super) fn crash_a_copy(&mut self) {
        let id = *self.running.keys().next().unwrap();
        self.report(
            id,
            Status::new(TaskState::Failed, self.now).because(Reason::Exited, "crashed"),
        );
    }

    pub(super) fn drain(&mut self, agent: &str) {
        let drain = self.cluster.plan_drain(&[agent.parse().unwrap()], Default::default());
        self.cluster.propose(drain.unwrap());
        (self.most, self.fewest) = (0, usize::MAX);
    }

    pub(super) fn cut_off(&mut self, agent: &str) {
        self.cluster.link_lost(self.agents.remove(agent).unwrap(), self.now);
    }

    pub(super) fn pass(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            self.now = self.now + STEP;
            for &link in self.agents.values() {
                self.cluster.handle_report(link, Report::Usage(Default::default()), self.now);
            }
            self.service.advance(self.now);
            self.fewest = self.fewest.min(self.endpoints().len());
            for call in self.service.take_calls(true, self.now) {
                self.cluster.handle_call(SERVICE, call, self.now);
            }
            self.cluster.advance(self.now);
            for output in self.cluster.take_outputs() {
                self.carry_out(output);
            }
        }
    }

    fn carry_out(&mut self, output: Output) {
        let now = self.now;
        match output {
            Output::Write(_) => self.cluster.written(Ok(()), now),
            Output::Event(_, event) => self.service.hear(event, true, now),
            Output::Order(_, Order::Start(start)) => {
                let (record, mut status) = (start.record, Status::new(TaskState::Running, now));
                status.health = record.health_check.as_ref().map(|_| TaskHealth::Healthy);
                if record.command == ["crash"] || record.agent.as_str() == "broken" {
                    status = Status::new(TaskState::Failed, now).because(Reason::Exited, "crashed");
                }
                self.starts.push((now, record.agent.to_string()));
                self.running.insert(record.id, record.clone());
                self.most = self.most.max(self.running.len());
                self.report(record.id, status);
            }
            Output::Order(_, Order::Stop(stop)) => {
                let state = stop.reason.state_when_stopped();
                self.report(stop.task, Status::new(state, now).because(stop.reason, ""));
            }
            _ => {}
        }
    }

    fn report(&mut self, id: TaskId, status: Status) {
        let Some(&link) =
            self.running.get(&id).and_then(|task| self.agents.get(task.agent.as_str()))
        else {
            return;
        };
        if status.state.is_terminal() {
            self.running.remove(&id);
        }
        self.cluster.handle_report(link, Report::Status(id, status), self.now);
    }
}
