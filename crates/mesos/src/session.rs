//! One subscription. It outlasts a change of master, of which its framework notices only rescinded offers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offerd_client::{
    AgentName, Client, Error, Event, Framework, FrameworkId, Offer, Reason, Resources,
    Subscription, TaskFilter, TaskSpec,
};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::calls::{Call, DEFAULT_FILTER, Subscribe};
use crate::json::Id;
use crate::offers;
use crate::records::{HEARTBEAT_EVERY, event};
use crate::resolver::Resolver;
use crate::roles::{Roles, Verdict};
use crate::states::Dialect;
use crate::task_info::TaskInfo;
use crate::tasks::Tasks;

/// While this many events are unsent, no more are read from the master.
const BACKLOG: usize = 1024;
/// A framework is disconnected when this many are unsent, as when it reconciles and does not read.
const LONGEST_BACKLOG: usize = 1 << 18;
const RESEND_EVERY: Duration = Duration::from_secs(10);
const ASK_EVERY: Duration = Duration::from_millis(500);
/// How often agents that are ruled out are looked at again, in case one has restarted with other flags.
const SURVEY_EVERY: Duration = Duration::from_secs(60);
/// The least failover timeout. Mesos has none, so that a brief fault of the network kills every task
/// of a framework that has not set one.
const LEAST_FAILOVER_TIMEOUT: Duration = Duration::from_secs(10);
/// The filter with which an offer to a suppressed role is declined, until its demand is withdrawn.
const SUPPRESSED_FILTER: Duration = Duration::from_secs(60);
/// The filter with which an offer from an agent that is ruled out is declined.
const EXCLUDED_FILTER: Duration = Duration::from_secs(600);

pub(crate) struct Session {
    client: Client,
    framework: Framework,
    user: String,
    failover_timeout: Duration,
    roles: Roles,
    offers: BTreeMap<String, Offer>,
    /// When the filter on each agent lapses.
    filters: BTreeMap<AgentName, Instant>,
    resolver: Arc<Resolver>,
    tasks: Tasks,
    outbox: VecDeque<Value>,
}

enum End {
    Hangup,
    Teardown,
    Refused(Error),
}

impl Session {
    pub(crate) async fn start(
        client: Client,
        mut subscribe: Subscribe,
        resume: Option<FrameworkId>,
        shape: &Resources,
        resolver: Arc<Resolver>,
    ) -> Result<Self, Error> {
        let mut roles = Roles::take_from(&mut subscribe, shape)?;
        if roles.is_choosy() {
            roles.survey(&client.agents().await?.all().await?);
            roles.update_demands()?;
        }
        let info = subscribe.framework_info;
        let mut subscription = Subscription::new(&info.name);
        let failover_timeout =
            info.failover_timeout.seconds().unwrap_or_default().max(LEAST_FAILOVER_TIMEOUT);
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
            resolver,
            outbox: [event("SUBSCRIBED", subscribed)].into(),
        };
        session.state_demands()?;
        Ok(session)
    }

    pub(crate) fn framework(&self) -> FrameworkId {
        self.framework.id()
    }

    pub(crate) async fn run(
        mut self,
        mut calls: mpsc::Receiver<Call>,
        events: mpsc::Sender<Value>,
    ) {
        let id = self.framework.id();
        tracing::info!(framework = %id, "subscribed");
        if self.roles.has_exclusions() {
            tracing::info!(framework = %id, "some agents are not offered to it, since they have GPUs and it lacks GPU_RESOURCES, or they fail its offer_constraints");
        }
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
        let [mut resend, mut ask, mut survey] =
            [RESEND_EVERY, ASK_EVERY, SURVEY_EVERY].map(|period| {
                let mut ticks = interval(period);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                ticks
            });
        survey.reset();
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
                _ = survey.tick(), if self.roles.has_exclusions() => { _ = self.survey().await; }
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
        for id in self.roles.wanted().map(|demand| &demand.id).chain(self.roles.suppressed()) {
            self.framework.withdraw_demand(id);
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
        self.roles.suppress(names, suppressed);
        self.state_demands()
    }

    /// States the demands again, which clears all filters. In Mesos an offer outlives a SUPPRESS, so
    /// a suppressed role's demand is withdrawn only once it has no offers.
    fn state_demands(&mut self) -> Result<(), Error> {
        self.filters.clear();
        self.withdraw_suppressed();
        self.roles.wanted().try_for_each(|demand| self.framework.set_demand(demand.clone()))
    }

    fn withdraw_suppressed(&mut self) {
        for id in self.roles.suppressed() {
            if !self.offers.values().any(|offer| offer.demand == *id) {
                self.framework.withdraw_demand(id);
            }
        }
    }

    async fn survey(&mut self) -> Result<(), Error> {
        self.roles.survey(&self.client.agents().await?.all().await?);
        self.state_exclusions()
    }

    fn state_exclusions(&mut self) -> Result<(), Error> {
        let changed = self.roles.update_demands()?;
        changed.into_iter().try_for_each(|demand| self.framework.set_demand(demand))
    }

    fn answer(&mut self, ids: &[Id], tasks: Vec<TaskInfo>, filter: Duration) {
        let offers = Vec::from_iter(ids.iter().filter_map(|id| self.offers.remove(&id.value)));
        let is_whole = !offers.is_empty() && offers.len() == ids.len();
        let filter = if is_whole { filter } else { Duration::ZERO };
        let specs =
            self.check(tasks, offers.first().filter(|_| is_whole).map(|offer| &offer.agent));
        if specs.is_empty() || !self.launch(&offers, specs) {
            for offer in offers {
                self.framework.decline(&offer, filter);
                self.filters.insert(offer.agent, Instant::now() + filter);
            }
        }
        self.withdraw_suppressed();
    }

    /// Returns the tasks that can be launched, and tells the framework why the others cannot.
    /// `agent` is that of the offers, if they are all still open.
    fn check(&mut self, tasks: Vec<TaskInfo>, agent: Option<&AgentName>) -> Vec<TaskSpec> {
        let (mut specs, mut seen) = (Vec::new(), BTreeSet::new());
        for task in tasks {
            let id = task.task_id.value.clone();
            let (reason, why) = match agent.map(|agent| task.into_spec(&self.user, agent)) {
                None => (Reason::OfferGone, "the offer was no longer open".into()),
                _ if self.tasks.is_live(&id) || !seen.insert(id.clone()) => {
                    (Reason::InvalidLaunch, "another task has this id".into())
                }
                Some(Err(why)) => (Reason::InvalidLaunch, why),
                Some(Ok(spec)) => {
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
            Event::Offers(offers) => self.pass_on(offers).await?,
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

    async fn pass_on(&mut self, batch: Vec<Offer>) -> Result<(), Error> {
        let (mut shown, mut has_excluded) = (Vec::new(), false);
        for offer in batch {
            if !self.roles.knows(&offer.agent) {
                let Ok(agent) = self.client.agent(&offer.agent).await else {
                    self.framework.decline(&offer, DEFAULT_FILTER);
                    continue;
                };
                self.roles.meet(&agent);
            }
            match self.roles.judge(&offer) {
                Verdict::Show(role) => shown.push((offer, role)),
                Verdict::Suppressed => self.framework.decline(&offer, SUPPRESSED_FILTER),
                Verdict::TooSmall => self.framework.decline(&offer, DEFAULT_FILTER),
                Verdict::Excluded => {
                    self.framework.decline(&offer, EXCLUDED_FILTER);
                    has_excluded = true;
                }
            }
        }
        if has_excluded {
            self.state_exclusions()?;
        }
        let hosts = Vec::from_iter(shown.iter().map(|(offer, _)| offer.host.as_str()));
        let ips = self.resolver.ips_of(&hosts).await;
        let mut described = Vec::new();
        for ((offer, role), ip) in shown.into_iter().zip(ips) {
            described.push(offers::describe(&offer, &role, &ip));
            self.offers.insert(offer.id.to_string(), offer);
        }
        if !described.is_empty() {
            self.outbox.push_back(event("OFFERS", json!({"offers": described})));
        }
        Ok(())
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
