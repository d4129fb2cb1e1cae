//! The cluster, its model peers and the clock. Messages take no time; only answers and tasks do.

use std::time::Duration;

use offerd_cluster::{Baseline, Change, Cluster, Error, Link, Output, Policy};
use offerd_lending::Lender;
use offerd_model::agent::{Order, Report};
use offerd_model::framework::{Call, Event, Subscription};
use offerd_model::{
    Class, DemandId, Reason, RoleChange, RoleName, SettingKey, TaskUpdate, Term, Time, limits,
};

use crate::action_queue::{Action, ActionQueue};
use crate::agent::{Agent, SAMPLE_EVERY};
use crate::framework::{Framework, Launches};
use crate::meter::{Meter, Slowdowns, WaitTimes};
use crate::work::Batch;
use crate::{Answer, LendingConfig, Machine, Tally, Work};

/// Names a model agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AgentIndex(usize);

/// Names a model framework.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameworkIndex(usize);

/// A simulated cluster. It panics if the cluster overbooks an agent or a gpu, starts or ends a task twice,
/// or revokes or pauses a guaranteed one.
#[derive(Debug, Clone)]
pub struct World {
    cluster: Cluster,
    now: Time,
    queue: ActionQueue,
    /// Decides races, and the noise in what tasks use.
    random: fastrand::Rng,
    /// Gives each work its own generator.
    seeds: fastrand::Rng,
    agents: Vec<Agent>,
    frameworks: Vec<Framework>,
    /// For each link, the index of its agent or framework.
    links: Vec<usize>,
    launches: Launches,
    meter: Meter,
    audited: bool,
    baseline: Baseline,
    /// `None` if agents do not measure.
    lending: Option<LendingConfig>,
}

impl World {
    /// An empty cluster at time zero.
    pub fn new(seed: u64) -> Self {
        let mut policy = Policy::default();
        // Model agents send no heartbeats.
        policy.settings.agent_timeout = limits::DURATION;
        Self {
            cluster: Cluster::new(Term(1), policy, Time::default()),
            now: Time::default(),
            queue: ActionQueue::default(),
            random: fastrand::Rng::with_seed(seed),
            seeds: fastrand::Rng::with_seed(!seed),
            agents: Vec::new(),
            frameworks: Vec::new(),
            links: Vec::new(),
            launches: Launches::default(),
            meter: Meter::default(),
            audited: false,
            baseline: Baseline::None,
            lending: None,
        }
    }

    /// Runs [`Cluster::audit`] after every step, and panics if it fails.
    #[must_use]
    pub fn audited(mut self) -> Self {
        self.audited = true;
        self
    }

    /// Puts a simpler policy in place of offerd's.
    #[must_use]
    pub fn under(mut self, baseline: Baseline) -> Self {
        self.cluster.set_baseline(baseline);
        self.baseline = baseline;
        self
    }

    /// Has agents measure what their tasks use each second, and lend. Call it before adding any
    /// agent. Such a world is at rest only when it has no tasks.
    #[must_use]
    pub fn measuring(mut self, lending: LendingConfig) -> Self {
        self.lending = Some(lending);
        self
    }

    /// The thousandths of a cpu that all tasks use, if agents measure.
    pub fn used_cpus(&self) -> Option<u64> {
        self.lending.map(|_| self.agents.iter().map(|agent| agent.used_cpus).sum())
    }

    /// The cluster, for its listings.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Does something to the cluster now, as an operator would.
    pub fn operate<T>(&mut self, operation: impl FnOnce(&mut Cluster, Time) -> T) -> T {
        operation(&mut self.cluster, self.now)
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        self.now - Time::default()
    }

    /// One role's figures since the start.
    pub fn tally(&self, role: &RoleName) -> Tally {
        self.meter.tally(role, self.now)
    }

    /// How many of a role's tasks are wanted and not running. Endless supplies do not count.
    pub fn waiting(&self, role: &RoleName) -> u64 {
        self.frameworks
            .iter()
            .filter(|framework| framework.role == *role)
            .map(Framework::waiting)
            .sum()
    }

    /// Whether a framework has no task, and wants none.
    pub fn is_done(&self, framework: FrameworkIndex) -> bool {
        self.frameworks[framework.0].is_done()
    }

    pub(crate) fn waits(&self, role: &RoleName) -> Option<&WaitTimes> {
        self.meter.waits(role)
    }

    pub(crate) fn slowdowns(&self, role: &RoleName) -> Slowdowns {
        self.meter.slowdowns(role)
    }

    /// Changes a role's policy, as with `--force`.
    pub fn set_role(&mut self, name: &RoleName, change: &RoleChange) -> Result<(), Error> {
        let diffs = self.cluster.plan_set_role(name, change, true)?;
        self.cluster.apply(Change::Roles(diffs), self.now);
        Ok(())
    }

    /// Changes a setting.
    pub fn set(&mut self, key: SettingKey, value: &str) -> Result<(), Error> {
        self.cluster.plan_set_setting(key, value).map(|change| self.cluster.apply(change, self.now))
    }

    /// Adds an agent named `agent-N`, with N counted from zero.
    pub fn add_agent(&mut self, machine: impl Into<Machine>) -> Result<AgentIndex, Error> {
        let (index, machine): (_, Machine) = (AgentIndex(self.agents.len()), machine.into());
        let mut agent =
            Agent::new(index, crate::agent::spec(index.0, machine.clone()), machine.disk_speed);
        let guard = self.baseline != Baseline::NoGuard;
        let lending = self.lending.filter(|_| self.baseline != Baseline::NoLending);
        agent.lender =
            lending.map(|config| Lender::new(LendingConfig { guard, ..config }, &machine.capacity));
        self.agents.push(agent);
        self.connect_agent(index).map(|()| index)
    }

    /// Breaks an agent's connection. Its tasks run on, and what is on its way to it is lost.
    pub fn cut_agent(&mut self, index: AgentIndex) {
        if let Some(link) = self.agents[index.0].link.take() {
            self.cluster.link_lost(link, self.now);
        }
    }

    /// Has an agent connect, or connect again.
    pub fn connect_agent(&mut self, index: AgentIndex) -> Result<(), Error> {
        let link = self.new_link(index.0);
        let agent = &mut self.agents[index.0];
        agent.link = Some(link);
        self.cluster.register(link, agent.spec.clone(), agent.known_tasks(), self.now)
    }

    /// Makes a report in an agent's name, if it is connected.
    pub fn report(&mut self, agent: AgentIndex, report: Report) {
        if let Some(link) = self.agents[agent.0].link {
            self.cluster.handle_report(link, report, self.now);
        }
    }

    /// Adds a framework, with no work yet.
    pub fn add_framework(
        &mut self,
        role: RoleName,
        answer: Answer,
    ) -> Result<FrameworkIndex, Error> {
        self.subscribe(Subscription::new(role.as_str()), role, answer)
    }

    /// Adds a framework that is a job of `offerd run`, with no work yet.
    pub fn add_job(
        &mut self,
        role: RoleName,
        person: &str,
        answer: Answer,
    ) -> Result<FrameworkIndex, Error> {
        let mut subscription = Subscription::of_job(format!("job-{}", self.frameworks.len()));
        subscription.person = Some(person.into());
        self.subscribe(subscription, role, answer)
    }

    /// Adds a job that has this work, and leaves when it is done.
    pub fn run_job(
        &mut self,
        role: RoleName,
        person: &str,
        answer: Answer,
        work: Work,
    ) -> Result<FrameworkIndex, Error> {
        let job = self.add_job(role, person, answer)?;
        self.frameworks[job.0].leave_when_done();
        self.add_work(job, work);
        Ok(job)
    }

    fn subscribe(
        &mut self,
        subscription: Subscription,
        role: RoleName,
        answer: Answer,
    ) -> Result<FrameworkIndex, Error> {
        let index = self.frameworks.len();
        let link = self.new_link(index);
        self.cluster.subscribe(link, subscription, self.now)?;
        self.frameworks.push(Framework::new(link, role, answer));
        Ok(FrameworkIndex(index))
    }

    /// Has a framework state a demand for more work.
    pub fn add_work(&mut self, framework: FrameworkIndex, work: Work) -> DemandId {
        let (id, call) = self.frameworks[framework.0].add_work(work, self.seeds.fork(), self.now);
        self.call(framework, call);
        id
    }

    /// Adds tasks to a demand. With a `duration` they run for just that long.
    pub fn submit(
        &mut self,
        framework: FrameworkIndex,
        demand: &DemandId,
        tasks: u64,
        duration: Option<Duration>,
    ) {
        let call = self.frameworks[framework.0]
            .submit(demand, Batch { tasks, submitted: Some(self.now), duration });
        self.call(framework, call);
    }

    /// Has a framework tear itself down, which kills its tasks.
    pub fn remove_framework(&mut self, framework: FrameworkIndex) {
        let call = self.frameworks[framework.0].leave();
        self.call(framework, call);
    }

    /// Has a framework withdraw a demand for good. Its tasks run on.
    pub fn withdraw(&mut self, framework: FrameworkIndex, demand: &DemandId) {
        let call = self.frameworks[framework.0].withdraw(demand);
        self.call(framework, call);
    }

    /// Makes a call in a framework's name.
    pub fn call(&mut self, framework: FrameworkIndex, call: Call) {
        if let Call::Accept(offerd_model::framework::Accept { offers, .. })
        | Call::Decline { offers, .. } = &call
        {
            for &offer in offers {
                self.meter.offer_closed(offer, self.now);
            }
        }
        self.cluster.handle_call(self.frameworks[framework.0].link, call, self.now);
    }

    /// What a framework that [never answers](Answer::Never) has heard since this was last called.
    pub fn take_heard(&mut self, framework: FrameworkIndex) -> Vec<Event> {
        std::mem::take(&mut self.frameworks[framework.0].heard)
    }

    /// Lets time pass.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.run_until(duration, |_| false);
        self.now = end;
    }

    /// Lets time pass until `elapsed`. If that is now, nothing runs, so that the cluster gets all the
    /// steps of one moment as one burst.
    pub(crate) fn run_to(&mut self, elapsed: Duration) {
        if Time::default() + elapsed > self.now {
            self.run_for(elapsed - self.elapsed());
        }
    }

    /// Lets time pass until `done` holds, or for `limit` at most, and says whether it held.
    pub fn run_until(&mut self, limit: Duration, mut done: impl FnMut(&Self) -> bool) -> bool {
        let end = self.now + limit;
        loop {
            self.run_due();
            if done(self) {
                return true;
            }
            match self.next_time().filter(|&next| next <= end) {
                Some(next) => self.now = self.now.max(next),
                None => return false,
            }
        }
    }

    /// Whether nothing will happen from now on, until the agents time out.
    pub fn is_at_rest(&self) -> bool {
        self.next_time().is_none_or(|next| next >= Time::default() + limits::DURATION)
    }

    fn next_time(&self) -> Option<Time> {
        self.queue.next_time().into_iter().chain(self.cluster.next_deadline()).min()
    }

    /// Runs every action that is due now, and all that follows from them at once.
    fn run_due(&mut self) {
        loop {
            while let Some(action) = self.queue.pop_due(self.now) {
                self.perform(action);
            }
            self.cluster.advance(self.now);
            if self.audited {
                assert_eq!(self.cluster.audit(), Ok(()), "at {:?}", self.elapsed());
            }
            let outputs = self.cluster.take_outputs();
            if outputs.is_empty() {
                return;
            }
            for output in outputs {
                self.deliver(output);
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Answer(framework, offers) => {
                for offers in self.frameworks[framework.0].group(offers) {
                    // Half the time, the framework answers a rescinded offer before it hears of that.
                    if !self.meter.is_open(offers[0].id) && self.random.bool() {
                        continue;
                    }
                    let calls = self.frameworks[framework.0].answer(&offers, &mut self.launches);
                    for call in calls {
                        self.call(framework, call);
                    }
                }
            }
            Action::Sample(agent) => self.sample(agent),
            Action::Exit(agent, task) => {
                let ended = self.agents[agent.0].exit(task, self.now).clone();
                let process = self.launches.open.get(&ended.record.launch);
                self.meter.task_ended(
                    &ended,
                    process.and_then(|process| process.submitted),
                    self.now,
                );
                self.report(agent, Report::Status(task, ended.status));
            }
        }
    }

    fn sample(&mut self, index: AgentIndex) {
        let agent = &mut self.agents[index.0];
        let (sample, evicted) =
            agent.sample(&mut self.queue, &mut self.meter, &mut self.random, self.now);
        if agent.is_sampling {
            self.queue.schedule(self.now + SAMPLE_EVERY, Action::Sample(index));
        }
        self.report(index, Report::Usage(sample.into()));
        for (task, status) in evicted {
            self.report(index, Report::Status(task, status));
        }
    }

    fn deliver(&mut self, output: Output) {
        match output {
            Output::Order(link, order) => self.deliver_order(link, order),
            Output::Event(link, event) => {
                self.deliver_event(FrameworkIndex(self.links[link.0 as usize]), event)
            }
            Output::Close(..)
            | Output::Notice(_)
            | Output::History(_)
            | Output::Write(_)
            | Output::Written(..) => {}
        }
    }

    fn deliver_order(&mut self, link: Link, order: Order) {
        let index = AgentIndex(self.links[link.0 as usize]);
        let agent = &mut self.agents[index.0];
        match order {
            _ if agent.link != Some(link) => {}
            Order::Registered { .. } | Order::LookUp(_) | Order::RemoveVolume(_) => {}
            Order::Start(start) => {
                let (id, launch) = (start.record.id, start.record.launch);
                let mut process = self.launches.open.get_mut(&launch);
                let submitted = process.as_mut().and_then(|process| {
                    process.submitted.filter(|_| !std::mem::replace(&mut process.has_started, true))
                });
                let process = process.cloned().unwrap_or_default();
                if self.lending.is_some() && !std::mem::replace(&mut agent.is_sampling, true) {
                    self.queue.schedule(self.now + SAMPLE_EVERY, Action::Sample(index));
                }
                self.meter.task_started(&start.record, submitted, self.now);
                let status = agent.start(start.record, process, &mut self.queue, self.now);
                self.cluster.handle_report(link, Report::Status(id, status), self.now);
            }
            Order::Amend(record) => agent.amend(record, &mut self.queue, &mut self.meter, self.now),
            Order::Stop(stop) => agent.stop(&stop, &mut self.queue, self.now),
            Order::Forget(task) => agent.forget(task),
        }
    }

    fn deliver_event(&mut self, index: FrameworkIndex, event: Event) {
        match &event {
            Event::Offers(offers) => {
                for offer in offers {
                    self.meter.offer_made(offer, self.now);
                }
            }
            Event::Rescinded { offer, .. } => self.meter.offer_closed(*offer, self.now),
            Event::Update(TaskUpdate { id, class: Class::Guaranteed, status, paused, .. }) => {
                assert!(!paused, "{id} is guaranteed, and is paused");
                let for_another = matches!(
                    status.reason,
                    Some(Reason::Fairness | Reason::Guarantee | Reason::Limit)
                );
                assert!(!for_another, "{id} was guaranteed, and is {status}");
            }
            _ => {}
        }
        let framework = &mut self.frameworks[index.0];
        match (framework.answer, event) {
            (Answer::Never, event) => framework.heard.push(event),
            (Answer::Launch(delay) | Answer::Decline(delay), Event::Offers(offers)) => {
                self.queue.schedule(self.now + delay, Action::Answer(index, offers));
            }
            (_, Event::Update(update)) if update.status.state.is_terminal() => {
                let calls = framework.task_ended(&update, &mut self.launches);
                for call in calls {
                    self.call(index, call);
                }
            }
            _ => {}
        }
    }

    fn new_link(&mut self, index: usize) -> Link {
        self.links.push(index);
        Link(self.links.len() as u64 - 1)
    }
}
