//! One subscription. It outlasts a change of master, of which its framework notices only rescinded offers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use offerd_client::{
    AgentName, Client, Demand, DemandId, Error, Event, Framework, FrameworkId, Invalid, Offer,
    Reason, Resources, Subscription, TaskFilter, TaskSpec,
};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::calls::{Call, Id, Subscribe};
use crate::offers;
use crate::records::{HEARTBEAT_EVERY, event};
use crate::states::Dialect;
use crate::task_info::TaskInfo;
use crate::tasks::Tasks;

/// While this many events are unsent, no more are read from the master.
const BACKLOG: usize = 1024;
/// A framework is disconnected when this many are unsent, as when it reconciles and does not read.
const LONGEST_BACKLOG: usize = 1 << 18;
const RESEND_EVERY: Duration = Duration::from_secs(10);
const ASK_EVERY: Duration = Duration::from_millis(500);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
const LOOKUP_LIFETIME: Duration = Duration::from_secs(600);
/// The filter with which an offer to a suppressed role is declined, until its demand is withdrawn.
const SUPPRESSED_FILTER: Duration = Duration::from_secs(60);
/// The role of a framework that has none.
const NO_ROLE: &str = "*";

#[derive(Debug)]
pub(crate) struct Session {
    client: Client,
    framework: Framework,
    user: String,
    failover_timeout: Duration,
    roles: Vec<Role>,
    offers: BTreeMap<String, Offer>,
    /// When the filter on each agent lapses.
    filters: BTreeMap<AgentName, Instant>,
    /// A cache of each host's IP address, and when the cache was last emptied.
    ips: (BTreeMap<String, String>, Instant),
    tasks: Tasks,
    outbox: VecDeque<Value>,
}

#[derive(Debug)]
struct Role {
    name: String,
    demand: Demand,
    suppressed: bool,
}

enum End {
    Hangup,
    Teardown,
    Refused(Error),
}

fn read_roles(subscribe: &Subscribe, shape: &Resources) -> Result<Vec<Role>, Invalid> {
    let info = &subscribe.framework_info;
    let mut names = BTreeSet::from_iter(info.roles.iter().chain(&info.role).map(String::as_str));
    names.remove("");
    if names.is_empty() {
        names.insert(NO_ROLE);
    }
    let role = |(number, name): (usize, &str)| {
        let mut demand =
            Demand::open_ended(format!("role-{number}").parse()?, shape.clone()).naming_ports();
        demand.role = (name != NO_ROLE).then(|| name.parse()).transpose()?;
        let suppressed = subscribe.suppressed_roles.iter().any(|other| other == name);
        Ok(Role { name: name.into(), demand, suppressed })
    };
    names.into_iter().enumerate().map(role).collect()
}

impl Session {
    pub(crate) async fn start(
        client: Client,
        subscribe: Subscribe,
        resume: Option<FrameworkId>,
        shape: &Resources,
    ) -> Result<Self, Error> {
        let roles = read_roles(&subscribe, shape)?;
        let info = subscribe.framework_info;
        let (mut subscription, failover_timeout) =
            (Subscription::new(&info.name), info.failover_timeout.seconds());
        // The master cannot tell a framework's absence from the gateway's, or from its own.
        subscription.failover_timeout = subscription.failover_timeout.max(failover_timeout);
        subscription.resume = resume;
        let framework = client.subscribe(subscription).await?;
        let subscribed = json!({"framework_id": {"value": framework.id()}, "heartbeat_interval_seconds": HEARTBEAT_EVERY.as_secs()});
        let mut session = Self {
            client,
            framework,
            tasks: Tasks::new(Dialect::of(&info)),
            user: info.user,
            failover_timeout,
            roles,
            offers: BTreeMap::new(),
            filters: BTreeMap::new(),
            ips: (BTreeMap::new(), Instant::now()),
            outbox: [event("SUBSCRIBED", subscribed)].into(),
        };
        session.state_demands()?;
        Ok(session)
    }

    pub(crate) async fn run(
        mut self,
        mut calls: mpsc::Receiver<Call>,
        events: mpsc::Sender<Value>,
    ) {
        let id = self.framework.id();
        tracing::info!(framework = %id, "subscribed");
        let end = self.relay(&mut calls, &events).await.unwrap_or_else(End::Refused);
        drop(calls);
        match end {
            End::Refused(error) => {
                tracing::info!(framework = %id, %error, "ended");
                _ = events.send(event("ERROR", json!({"message": error.to_string()}))).await;
            }
            End::Teardown => self.teardown().await,
            End::Hangup => {
                tracing::info!(framework = %id, "disconnected");
                drop(events);
                self.await_failover().await;
            }
        }
    }

    async fn relay(
        &mut self,
        calls: &mut mpsc::Receiver<Call>,
        events: &mpsc::Sender<Value>,
    ) -> Result<End, Error> {
        let [mut resend, mut ask] = [RESEND_EVERY, ASK_EVERY].map(interval);
        ask.set_missed_tick_behavior(MissedTickBehavior::Delay);
        resend.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.outbox.len() < LONGEST_BACKLOG {
            // Calls come first, so that none which was accepted is lost to a hangup.
            tokio::select! {
                biased;
                Some(call) = calls.recv() => match call {
                    Call::Teardown => return Ok(End::Teardown),
                    call => self.obey(call)?,
                },
                () = events.closed() => break,
                Ok(room) = events.reserve(), if !self.outbox.is_empty() => {
                    room.send(self.outbox.pop_front().expect("it is not empty"));
                }
                event = self.framework.next(), if self.outbox.len() < BACKLOG => self.hear(event?).await?,
                _ = ask.tick(), if self.tasks.has_requests() => { _ = self.answer_requests().await; }
                _ = resend.tick(), if self.outbox.is_empty() => {
                    self.tasks.resend_ends_before((SystemTime::now() - RESEND_EVERY).into());
                }
            }
            self.outbox.extend(self.tasks.take_events());
        }
        Ok(End::Hangup)
    }

    /// Tears the framework down after its failover timeout, unless another subscription takes it over.
    /// The gateway does this only for a short timeout, since the master enforces a long one.
    async fn await_failover(mut self) {
        if self.failover_timeout >= Subscription::DEFAULT_FAILOVER_TIMEOUT {
            return;
        }
        for role in &self.roles {
            self.framework.withdraw_demand(&role.demand.id);
        }
        let taken_over = async {
            while self.framework.next().await.is_ok() {
                self.framework.keep_end();
            }
        };
        if timeout(self.failover_timeout, taken_over).await.is_err() {
            self.teardown().await;
        }
    }

    async fn teardown(self) {
        let id = self.framework.id();
        match self.framework.teardown().await {
            Ok(()) => tracing::info!(framework = %id, "torn down"),
            Err(error) => tracing::warn!(framework = %id, %error, "not torn down"),
        }
    }

    fn obey(&mut self, call: Call) -> Result<(), Error> {
        match call {
            Call::Accept { offers, tasks, filter } => self.answer(&offers, tasks, filter),
            Call::Acknowledge(call) => {
                self.tasks.acknowledge(&call.task_id.value, &call.uuid, &mut self.framework)
            }
            Call::Kill(call) => {
                let grace = call.kill_policy.grace_period.map(Into::into);
                self.tasks.kill(call.task_id.value, grace, &mut self.framework);
            }
            Call::Reconcile(call) if call.tasks.is_empty() => self.tasks.reconcile_all(),
            Call::Reconcile(call) => {
                for task in call.tasks {
                    self.tasks.reconcile(task.task_id.value);
                }
            }
            Call::Suppress(call) => self.suppress(&call.roles, true)?,
            Call::Revive(call) => self.suppress(&call.roles, false)?,
            Call::Teardown | Call::Ignored => {}
        }
        Ok(())
    }

    fn suppress(&mut self, names: &[String], suppressed: bool) -> Result<(), Error> {
        for role in &mut self.roles {
            if names.is_empty() || names.contains(&role.name) {
                role.suppressed = suppressed;
            }
        }
        self.state_demands()
    }

    /// States the demands again, which clears all filters. In Mesos an offer outlives a SUPPRESS, so
    /// a suppressed role's demand is withdrawn only once it has no offers.
    fn state_demands(&mut self) -> Result<(), Error> {
        self.filters.clear();
        self.withdraw_suppressed();
        let mut wanted = self.roles.iter().filter(|role| !role.suppressed);
        wanted.try_for_each(|role| self.framework.set_demand(role.demand.clone()))
    }

    fn withdraw_suppressed(&mut self) {
        for Role { demand, .. } in self.roles.iter().filter(|role| role.suppressed) {
            if !self.offers.values().any(|offer| offer.demand == demand.id) {
                self.framework.withdraw_demand(&demand.id);
            }
        }
    }

    fn answer(&mut self, ids: &[Id], tasks: Vec<TaskInfo>, filter: Duration) {
        let offers = Vec::from_iter(ids.iter().filter_map(|id| self.offers.remove(&id.value)));
        let is_whole = !offers.is_empty() && offers.len() == ids.len();
        let filter = if is_whole { filter } else { Duration::ZERO };
        let specs = self.check(tasks, is_whole);
        if specs.is_empty() || !self.launch(&offers, specs) {
            for offer in offers {
                self.framework.decline(&offer, filter);
                self.filters.insert(offer.agent, Instant::now() + filter);
            }
        }
        self.withdraw_suppressed();
    }

    /// Returns the tasks that can be launched, and tells the framework why the others cannot.
    fn check(&mut self, tasks: Vec<TaskInfo>, has_offers: bool) -> Vec<TaskSpec> {
        let (mut specs, mut seen) = (Vec::new(), BTreeSet::new());
        for task in tasks {
            let id = task.task_id.value.clone();
            let (reason, why) = match task.into_spec(&self.user) {
                _ if !has_offers => (Reason::OfferGone, "the offer was no longer open".into()),
                _ if self.tasks.is_live(&id) || !seen.insert(id.clone()) => {
                    (Reason::InvalidLaunch, "another task has this id".into())
                }
                Err(why) => (Reason::InvalidLaunch, why),
                Ok(spec) => {
                    specs.push(spec);
                    continue;
                }
            };
            self.tasks.refuse(&id, reason, &why);
        }
        specs
    }

    /// Returns whether the offers are used up.
    fn launch(&mut self, offers: &[Offer], specs: Vec<TaskSpec>) -> bool {
        let (Offer { demand, agent, .. }, ids) =
            (&offers[0], Vec::from_iter(specs.iter().map(|spec| spec.name.clone())));
        let launches = self
            .framework
            .accept_together(offers, specs.into_iter().map(|spec| (demand.clone(), spec)));
        for (place, id) in ids.into_iter().enumerate() {
            match &launches {
                Ok(launches) => {
                    self.tasks.launched(id, launches[place], agent, &mut self.framework)
                }
                Err(error) => self.tasks.refuse(&id, Reason::InvalidLaunch, &error.to_string()),
            }
        }
        launches.is_ok()
    }

    async fn hear(&mut self, heard: Event) -> Result<(), Error> {
        match heard {
            Event::Offers(offers) => self.pass_on(offers).await,
            Event::Rescinded { offer, .. } if self.offers.remove(&offer.to_string()).is_some() => {
                self.outbox.push_back(event("RESCIND", json!({"offer_id": {"value": offer}})));
                self.withdraw_suppressed();
            }
            Event::TaskUpdated(task) | Event::Revoking(task) => {
                self.tasks.hear(task, &mut self.framework)
            }
            Event::TaskEnded(task) => {
                let filter = task.agent.as_ref().and_then(|agent| self.filters.get(agent)).copied();
                self.tasks.hear(task, &mut self.framework);
                // The agent has more to offer than was declined.
                if filter.is_some_and(|until| until > Instant::now()) {
                    self.state_demands()?;
                }
            }
            Event::Disconnected(error) => {
                tracing::warn!(framework = %self.framework.id(), %error, "lost the master")
            }
            _ => {}
        }
        Ok(())
    }

    async fn pass_on(&mut self, batch: Vec<Offer>) {
        let mut described = Vec::new();
        for offer in batch {
            let Some(role) = self.unsuppressed(&offer.demand) else {
                self.framework.decline(&offer, SUPPRESSED_FILTER);
                continue;
            };
            described.push(offers::describe(&offer, &role, self.ip_of(&offer.host).await));
            self.offers.insert(offer.id.to_string(), offer);
        }
        self.outbox
            .extend((!described.is_empty()).then(|| event("OFFERS", json!({"offers": described}))));
    }

    fn unsuppressed(&self, demand: &DemandId) -> Option<String> {
        let role = self.roles.iter().find(|role| role.demand.id == *demand && !role.suppressed)?;
        Some(role.name.clone())
    }

    /// A host's IP address, or its name if that does not resolve.
    async fn ip_of(&mut self, host: &str) -> &str {
        if self.ips.1.elapsed() > LOOKUP_LIFETIME {
            self.ips = (BTreeMap::new(), Instant::now());
        }
        if !self.ips.0.contains_key(host) {
            let found = timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((host, 0))).await;
            let ip = found.into_iter().flatten().flatten().map(|address| address.ip()).min();
            self.ips.0.insert(host.into(), ip.map_or_else(|| host.into(), |ip| ip.to_string()));
        }
        &self.ips.0[host]
    }

    /// Answers the framework's requests about unknown tasks, once the master's agents are back. Until
    /// then a new master may not know a task that is running. After an error the caller tries again.
    async fn answer_requests(&mut self) -> Result<(), Error> {
        let before = self.client.status().await?;
        if before.awaited_agents == 0 {
            let mut filter = TaskFilter::default();
            (filter.framework, filter.include_ended) = (Some(self.framework.id()), true);
            let listed = self.client.tasks(&filter).await?.all().await?;
            if self.client.status().await?.term == before.term {
                self.tasks.answer_requests(&listed);
            }
        }
        Ok(())
    }
}
