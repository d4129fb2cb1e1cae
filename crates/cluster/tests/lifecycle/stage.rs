use std::time::Duration;

use offerd_cluster::{Change, Cluster, Error, Link, Output, Record, Stored};
use offerd_model::agent::{AgentSpec, KnownTask, Order, Report};
use offerd_model::framework::{Accept, Call, Event, Launch, Reconcile, Subscription};
use offerd_model::history::Entry;
use offerd_model::{
    Attributes, Demand, FrameworkId, LaunchId, Status, TaskId, TaskSpec, TaskState, Term, Time,
};

pub(crate) const AGENT: Link = Link(1);
pub(crate) const FRAMEWORK: Link = Link(2);
/// For whichever of them connects again.
pub(crate) const AGAIN: Link = Link(3);

pub(crate) struct Stage {
    pub(crate) cluster: Cluster,
    pub(crate) now: Time,
    pub(crate) framework: Option<FrameworkId>,
    pub(crate) stored: Stored,
    pub(crate) history: Vec<Entry>,
    /// While it is set, no write succeeds.
    pub(crate) disk_is_full: bool,
    term: Term,
}

pub(crate) fn agent(memory: u64, cpus: u32) -> AgentSpec {
    AgentSpec {
        instance: 1,
        memory,
        ports: "[80,90-91]".parse().unwrap(),
        ..AgentSpec::new(
            "a".parse().unwrap(),
            format!("cpus={cpus},gpus=2,ports=3").parse().unwrap(),
        )
    }
}

pub(crate) fn running(task: &KnownTask) -> KnownTask {
    in_state(task, TaskState::Running)
}

pub(crate) fn in_state(task: &KnownTask, state: TaskState) -> KnownTask {
    KnownTask { record: task.record.clone(), status: Status::new(state, Time::default()) }
}

impl Stage {
    /// An agent and a framework are connected.
    pub(crate) fn new() -> Self {
        let mut stage = Self {
            cluster: Cluster::recover(Term(1), Stored::default(), Time::default()),
            stored: Stored::default(),
            history: Vec::new(),
            disk_is_full: false,
            term: Term(1),
            now: Time::default(),
            framework: None,
        };
        stage.register(AGENT, agent(1, 8), vec![]);
        stage.subscribe(FRAMEWORK);
        stage.outputs();
        stage
    }

    pub(crate) fn restart_master(&mut self) {
        self.term.0 += 1;
        self.cluster = Cluster::recover(self.term, self.stored.clone(), self.now);
    }

    /// As from a backup that was made before any agent or framework came.
    pub(crate) fn restore(&mut self) {
        self.stored = Stored { whole_since: Term(self.term.0 + 1), ..Stored::default() };
        self.restart_master();
    }

    /// Returns what was said about tasks.
    pub(crate) fn change(
        &mut self,
        plan: impl FnOnce(&Cluster) -> Result<Change, Error>,
    ) -> Vec<String> {
        self.cluster.propose(plan(&self.cluster).unwrap());
        self.heard()
    }

    /// For tasks of one cpu. Returns how many offers are then open.
    pub(crate) fn want(&mut self, link: Link, role: &str, count: u64) -> usize {
        let demand = Demand::counted(role.parse().unwrap(), "cpus=1".parse().unwrap(), count);
        self.call(link, Call::SetDemand(demand.in_role(role.parse().unwrap())));
        self.outputs();
        self.cluster.offers(None).items.len()
    }

    fn store(&mut self, record: Record) {
        fn put<K: Ord, V>(map: &mut std::collections::BTreeMap<K, V>, key: K, value: Option<V>) {
            map.remove(&key);
            map.extend(value.map(|value| (key, value)));
        }
        let Stored { policy, agents, frameworks, stops, volumes, past, .. } = &mut self.stored;
        match record {
            Record::Role(name, role) => put(&mut policy.roles, name, role),
            Record::Setting(_, settings) => policy.settings = settings,
            Record::Drain(name, drain) => put(&mut policy.drains, name, drain),
            Record::Agent(name, agent) => put(agents, name, agent.map(|agent| *agent)),
            Record::Framework(id, framework) => put(frameworks, id, framework),
            Record::Stop(name, task, stop) => put(stops, (name, task), stop),
            Record::Volume(id, volume) => put(volumes, id, volume),
            Record::PastUse(role, value) => put(&mut past.past_use, role, value),
            Record::Shares(role, shares) => put(&mut past.shares, role, shares),
        }
    }

    pub(crate) fn register(&mut self, link: Link, spec: AgentSpec, known: Vec<KnownTask>) {
        self.cluster.register(link, spec, known, self.now).unwrap();
    }

    pub(crate) fn subscribe(&mut self, link: Link) {
        let mut subscription = Subscription::new("f");
        subscription.resume = self.framework;
        self.framework = Some(self.cluster.subscribe(link, subscription, self.now).unwrap());
    }

    pub(crate) fn call(&mut self, link: Link, call: Call) {
        self.cluster.handle_call(link, call, self.now);
    }

    pub(crate) fn report(&mut self, task: &KnownTask) {
        self.cluster.handle_report(
            AGENT,
            Report::Status(task.record.id, task.status.clone()),
            self.now,
        );
    }

    /// The tasks as the agent is told to start them.
    pub(crate) fn launch<const N: usize>(&mut self, shape: &str) -> [KnownTask; N] {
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

    pub(crate) fn outputs(&mut self) -> Vec<Output> {
        let mut sent = Vec::new();
        loop {
            self.cluster.advance(self.now);
            assert_eq!(self.cluster.audit(), Ok(()));
            let outputs = self.cluster.take_outputs();
            if outputs.is_empty() {
                return sent;
            }
            for output in outputs {
                match output {
                    Output::Write(_) if self.disk_is_full => {
                        self.cluster.written(Err("full".into()), self.now)
                    }
                    Output::Write(records) => {
                        records.into_iter().for_each(|record| self.store(record));
                        self.cluster.written(Ok(()), self.now);
                    }
                    Output::History(entry) => self.history.push(entry),
                    Output::Notice(_) | Output::Written(..) => {}
                    output => sent.push(output),
                }
            }
        }
    }

    /// What was said about tasks, in short.
    pub(crate) fn heard(&mut self) -> Vec<String> {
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

    pub(crate) fn after(&mut self, seconds: u64) -> Vec<String> {
        self.now = self.now + Duration::from_secs(seconds);
        self.heard()
    }

    pub(crate) fn allocated(&self) -> String {
        self.cluster.status("").allocated.to_string()
    }

    pub(crate) fn ask_after(&mut self, launch: u64, task: Option<TaskId>) {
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

pub(crate) fn in_rack(name: &str) -> AgentSpec {
    let attributes = Attributes::new([("rack".into(), "r".into())]).unwrap();
    AgentSpec { name: name.parse().unwrap(), attributes, ..agent(1, 8) }
}
