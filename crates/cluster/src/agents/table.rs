//! The table of agents. It keeps its indexes and counts, the agents' timers, their entries in the store, and their
//! capacity in the allocator in step with each agent.

use std::collections::BTreeMap;
use std::ops::Index;
use std::time::Duration;

use offerd_allocator::{Absence, AgentKey, Allocator};
use offerd_model::agent::{AgentSpec, Order};
use offerd_model::{AgentName, Invalid, Status, TaskId, Term, Time, limits};
use offerd_resources::Resources;
use rustc_hash::FxHashMap;

use super::{Agent, Continuity, HostReport, SetAside, reporting};
use crate::error::{Closed, Error};
use crate::outbox::{Link, Notice, Outbox};
use crate::page::entries_after;
use crate::policy::{AgentCapacities, Drain};
use crate::store::{Key, StoredAgent, WriteBehind};
use crate::timers::{Timer, Timers};

/// For this long after a registration, another with an earlier stamp is taken to be a delayed older one. After
/// that it is more likely that the agent's clock was set back.
const OVERTAKEN_WITHIN: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub(crate) struct Agents {
    term: Term,
    /// Every agent of this term, with those that were removed. Indexed by [`AgentKey::index`].
    all: Vec<Agent>,
    /// The agents that are in the cluster.
    by_name: BTreeMap<AgentName, AgentKey>,
    /// The keys of those removed in this term. An agent that rejoins takes its key again.
    removed: BTreeMap<AgentName, AgentKey>,
    by_link: FxHashMap<Link, AgentKey>,
    awaited: u64,
    unreachable: u64,
    /// The most entries of `by_name` and of `all`. Tests lower them.
    most_agents: usize,
    most_names: usize,
}

/// What [`Agents::admit`] found.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Admission {
    pub(crate) key: AgentKey,
    pub(crate) continuity: Continuity,
    /// Whether this is the agent's first registration with this master.
    pub(crate) is_first: bool,
    pub(crate) was_awaited: bool,
}

impl Index<AgentKey> for Agents {
    type Output = Agent;

    fn index(&self, key: AgentKey) -> &Agent {
        &self.all[key.index()]
    }
}

impl AgentCapacities for Agents {
    fn capacity_of(&self, name: &AgentName) -> Option<&Resources> {
        self.named(name).map(|agent| &agent.spec.capacity)
    }
}

/// Lookups and checks.
impl Agents {
    pub(crate) fn new(term: Term) -> Self {
        Self {
            term,
            all: Vec::new(),
            by_name: BTreeMap::new(),
            removed: BTreeMap::new(),
            by_link: FxHashMap::default(),
            awaited: 0,
            unreachable: 0,
            most_agents: limits::AGENTS,
            most_names: limits::AGENTS_PER_TERM,
        }
    }

    pub(crate) fn key_of(&self, name: &AgentName) -> Option<AgentKey> {
        self.by_name.get(name).copied()
    }

    /// As [`Self::key_of`], for a name that an operator gave.
    pub(crate) fn find(&self, name: &AgentName) -> Result<AgentKey, Error> {
        self.key_of(name).ok_or_else(|| Error::no_such("agent", name))
    }

    pub(crate) fn named(&self, name: &AgentName) -> Option<&Agent> {
        self.key_of(name).map(|key| &self[key])
    }

    pub(crate) fn on_link(&self, link: Link) -> Option<AgentKey> {
        self.by_link.get(&link).copied()
    }

    /// Whether an agent of this name was removed in this term, and has not rejoined.
    pub(crate) fn was_removed(&self, name: &AgentName) -> bool {
        self.removed.contains_key(name)
    }

    /// The agents whose names follow `after`, or all of them, by name.
    pub(crate) fn list(
        &self,
        after: Option<AgentName>,
    ) -> impl Iterator<Item = (&AgentName, AgentKey)> {
        entries_after(&self.by_name, after).map(|(name, &key)| (name, key))
    }

    pub(crate) fn count(&self) -> u64 {
        self.by_name.len() as u64
    }

    pub(crate) fn awaited(&self) -> u64 {
        self.awaited
    }

    pub(crate) fn unreachable(&self) -> u64 {
        self.unreachable
    }

    /// Checks that the agent whose work folder has this `instance` number may use this name.
    pub(crate) fn check_name(&self, name: &AgentName, instance: u64) -> Result<(), Error> {
        let conflict = match self.named(name) {
            Some(old) if old.link.is_some() && old.spec.instance != instance => format!(
                "another agent named {name} is connected, from {}: give this one its own --name",
                old.spec.host
            ),
            None if self.by_name.len() >= self.most_agents => {
                format!(
                    "the cluster has {} agents, which is the most: remove some",
                    self.most_agents
                )
            }
            None if self.all.len() >= self.most_names && !self.was_removed(name) => format!(
                "the master has seen {} names of agents, which is the most: restart it, or use names again",
                self.most_names
            ),
            _ => return Ok(()),
        };
        Err(Error::Conflict(conflict))
    }

    pub(crate) fn check_registration(
        &self,
        spec: &AgentSpec,
        store: &WriteBehind,
        now: Time,
    ) -> Result<(), Error> {
        self.check_name(&spec.name, spec.instance)?;
        let Some(old) = self.named(&spec.name) else { return Ok(()) };
        // A delayed registration would not list the tasks that were launched since it was sent, and the master
        // would report that those never started.
        let is_overtaken = old.spec.instance == spec.instance
            && (Time::from_micros(1)..old.spec.stamp).contains(&spec.stamp)
            && now < old.registered_at + OVERTAKEN_WITHIN;
        if is_overtaken {
            return Err(Error::Unavailable(
                "the master has a later registration of this agent".into(),
            ));
        }
        if store.is_removing(&spec.name) {
            return Err(Error::Unavailable("an operator is removing this agent".into()));
        }
        Ok(())
    }

    /// Recounts the absent agents.
    pub(crate) fn audit(&self) -> Result<(), String> {
        let count = |test: fn(&Agent) -> bool| {
            self.list(None).filter(|&(_, key)| test(&self[key])).count() as u64
        };
        if (count(Agent::is_awaited), count(Agent::is_unreachable))
            != (self.awaited, self.unreachable)
        {
            return Err("the absent agents are miscounted".into());
        }
        Ok(())
    }
}

/// Joining and leaving.
impl Agents {
    /// Adds an agent that an earlier master stored. If it was reachable then, it is awaited until `deadline`.
    pub(crate) fn restore(
        &mut self,
        stored: StoredAgent,
        deadline: Time,
        allocator: &mut Allocator,
        timers: &mut Timers,
        now: Time,
    ) -> AgentKey {
        let StoredAgent { spec, joined, remembers_since, silent_since } = stored;
        let key = allocator
            .add_agent(&spec.name, &Resources::default())
            .expect("an empty capacity always fits");
        self.by_name.insert(spec.name.clone(), key);
        // If the allocator refuses the capacity, the agent hears why when it registers.
        let is_awaited =
            silent_since.is_none() && allocator.set_capacity(key, &spec.capacity).is_ok();
        self.all.push(Agent {
            joined,
            remembers_since,
            ..Agent::new(spec, silent_since.unwrap_or(now))
        });
        if is_awaited {
            allocator.describe_agent(key, self[key].spec.facts());
            self.awaited += 1;
            self.check_silence_at(key, deadline, timers);
        } else {
            self.unreachable += 1;
        }
        key
    }

    /// Takes in the spec of an agent that registers and has no link. [`Self::connect`] must follow. `next_task` is
    /// the id that the next launch will have.
    pub(crate) fn admit(
        &mut self,
        spec: AgentSpec,
        next_task: TaskId,
        allocator: &mut Allocator,
        store: &mut WriteBehind,
        now: Time,
    ) -> Result<Admission, Error> {
        let too_much = |error| Invalid::new(format!("{error}: leave it out with --resources"));
        let listed = self.key_of(&spec.name);
        let key = match listed.or(self.removed.get(&spec.name).copied()) {
            Some(key) => {
                allocator.set_capacity(key, &spec.capacity).map_err(too_much)?;
                key
            }
            None => {
                let key = allocator.add_agent(&spec.name, &spec.capacity).map_err(too_much)?;
                self.all.push(Agent::new(spec.clone(), now));
                key
            }
        };
        let (name, agent) = (spec.name.clone(), &mut self.all[key.index()]);
        let continuity =
            listed.map_or(Continuity::NewAgent, |_| Continuity::between(&agent.spec, &spec));
        let (before, was_awaited) = (agent.to_store(), agent.is_awaited());
        let was_unreachable = listed.is_some() && agent.is_unreachable();
        let is_first = !std::mem::replace(&mut agent.has_registered, true);
        agent.spec = spec;
        if continuity != Continuity::Unbroken {
            // If it has registered in this term before, it may have forgotten launches of this term too.
            agent.remembers_since = Term(self.term.0 + u64::from(!is_first));
        }
        if continuity == Continuity::NewAgent {
            agent.joined = next_task;
            agent.joined_ticket = store.mark(Key::Agent(name.clone()));
            self.removed.remove(&name);
            self.by_name.insert(name, key);
        } else if was_unreachable || agent.to_store() != before {
            store.mark(Key::Agent(name));
        }
        self.unreachable -= u64::from(was_unreachable);
        self.awaited -= u64::from(was_awaited);
        Ok(Admission { key, continuity, is_first, was_awaited })
    }

    /// Gives an admitted agent its link. It has listed `tasks` tasks.
    pub(crate) fn connect(
        &mut self,
        key: AgentKey,
        link: Link,
        tasks: usize,
        store: &mut WriteBehind,
        outbox: &mut Outbox,
        now: Time,
    ) {
        let agent = &mut self.all[key.index()];
        (agent.link, agent.last_heard, agent.registered_at) = (Some(link), now, now);
        self.by_link.insert(link, key);
        if !store.is_stored(agent.joined_ticket) {
            outbox.hold(link, store);
        }
        let AgentSpec { name, capacity, .. } = &agent.spec;
        outbox.notify(Notice::AgentRegistered {
            agent: name.clone(),
            capacity: capacity.clone(),
            tasks,
        });
    }

    /// Ends an agent's link, and returns whether it had one. `closed` is the reason, unless the link broke.
    pub(crate) fn disconnect(
        &mut self,
        key: AgentKey,
        closed: Option<Closed>,
        outbox: &mut Outbox,
    ) -> bool {
        let agent = &mut self.all[key.index()];
        let Some(link) = agent.link.take() else { return false };
        (agent.host.lending.lendable, agent.reporting) = Default::default();
        self.by_link.remove(&link);
        if let Some(why) = closed {
            outbox.close(link, why);
        }
        outbox.notify(Notice::AgentDisconnected { agent: agent.spec.name.clone() });
        true
    }

    /// Takes the capacity of a disconnected agent out of the allocator, unless it is unreachable already.
    pub(crate) fn mark_unreachable(
        &mut self,
        key: AgentKey,
        allocator: &mut Allocator,
        timers: &mut Timers,
        store: &mut WriteBehind,
    ) {
        let agent = &mut self.all[key.index()];
        let was_awaited = agent.is_awaited();
        let Some(at) = agent.check_at.take() else { return };
        (agent.host.used, agent.host.load) = Default::default();
        timers.cancel(at, Timer::AgentSilence(key));
        allocator.set_capacity(key, &Resources::default()).expect("an empty capacity always fits");
        store.mark(Key::Agent(agent.spec.name.clone()));
        self.unreachable += 1;
        self.awaited -= u64::from(was_awaited);
    }

    /// Removes an agent that has been marked unreachable.
    pub(crate) fn remove(
        &mut self,
        key: AgentKey,
        allocator: &mut Allocator,
        store: &mut WriteBehind,
    ) {
        let name = self[key].spec.name.clone();
        self.unreachable -= 1;
        allocator.set_absence(key, Absence::Removed);
        self.by_name.remove(&name);
        self.removed.insert(name.clone(), key);
        store.mark(Key::Agent(name));
    }
}

/// Reports and silence.
impl Agents {
    /// Notes that something arrived on a link, and returns its agent.
    pub(crate) fn hear(&mut self, link: Link, now: Time) -> Option<AgentKey> {
        let key = self.on_link(link)?;
        self.all[key.index()].last_heard = now;
        Some(key)
    }

    pub(crate) fn set_host_report(
        &mut self,
        key: AgentKey,
        report: HostReport,
        allocator: &mut Allocator,
    ) {
        allocator.set_lendable(key, &report.lending.lendable);
        self.all[key.index()].host = report;
    }

    /// Tells an agent how often to report, and gives it a whole `timeout` to do so.
    pub(crate) fn watch(
        &mut self,
        key: AgentKey,
        timeout: Duration,
        timers: &mut Timers,
        outbox: &mut Outbox,
        now: Time,
    ) {
        self.send_interval(key, reporting::interval(self.by_name.len(), timeout), outbox);
        self.check_silence_at(key, now + timeout, timers);
    }

    /// Starts anew to watch all the agents that are reachable, after `agent-timeout` has changed.
    pub(crate) fn watch_all(
        &mut self,
        timeout: Duration,
        timers: &mut Timers,
        outbox: &mut Outbox,
        now: Time,
    ) {
        let reachable = self.by_name.values().filter(|&&key| !self[key].is_unreachable());
        for key in reachable.copied().collect::<Vec<_>>() {
            self.watch(key, timeout, timers, outbox, now);
        }
    }

    /// Handles [`Timer::AgentSilence`], and returns whether the agent has timed out. If it has been heard
    /// meanwhile, the timer is set again. Moving the timer only here keeps that work out of every report.
    pub(crate) fn has_timed_out(
        &mut self,
        key: AgentKey,
        timeout: Duration,
        timers: &mut Timers,
        now: Time,
    ) -> bool {
        let deadline = self[key].last_heard + timeout;
        if deadline > now {
            self.check_silence_at(key, deadline, timers);
        }
        deadline <= now
    }

    /// Answers a report of usage. Agents hear of a new interval here, and so not all at once.
    pub(crate) fn answer_report(&mut self, key: AgentKey, timeout: Duration, outbox: &mut Outbox) {
        let interval = reporting::interval(self.by_name.len(), timeout);
        if self[key].reporting.interval != interval {
            self.send_interval(key, interval, outbox);
        }
        self.send_forgets(key, outbox);
    }

    /// Lets an agent forget a task whose end has been acknowledged. In a large cluster the order may wait.
    pub(crate) fn forget_task(&mut self, key: AgentKey, task: TaskId, outbox: &mut Outbox) {
        let reporting = &mut self.all[key.index()].reporting;
        reporting.to_forget.push(task);
        if !reporting.batches_forgets() {
            self.send_forgets(key, outbox);
        }
    }

    pub(crate) fn send_forgets(&mut self, key: AgentKey, outbox: &mut Outbox) {
        let agent = &mut self.all[key.index()];
        for task in std::mem::take(&mut agent.reporting.to_forget) {
            outbox.order(agent.link, Order::Forget(task));
        }
    }

    fn send_interval(&mut self, key: AgentKey, report_every: Duration, outbox: &mut Outbox) {
        let agent = &mut self.all[key.index()];
        agent.reporting.interval = report_every;
        outbox.order(agent.link, Order::Registered { term: self.term, report_every });
    }

    fn check_silence_at(&mut self, key: AgentKey, at: Time, timers: &mut Timers) {
        if let Some(old) = self.all[key.index()].check_at.replace(at) {
            timers.cancel(old, Timer::AgentSilence(key));
        }
        timers.set(at, Timer::AgentSilence(key));
    }
}

/// Being in or out of service.
impl Agents {
    /// Takes in the first status of a launch, and returns whether that has set the agent aside.
    pub(crate) fn note_first_status(
        &mut self,
        key: AgentKey,
        status: &Status,
        timers: &mut Timers,
        outbox: &mut Outbox,
        now: Time,
    ) -> bool {
        let agent = &mut self.all[key.index()];
        let Some(SetAside { why, until }) = agent.faults.note(status, now).cloned() else {
            return false;
        };
        outbox.notify(Notice::AgentSetAside { agent: agent.spec.name.clone(), why, until });
        timers.set(until, Timer::EndSetAside(key));
        true
    }

    /// Returns whether the agent was set aside.
    pub(crate) fn end_set_aside(&mut self, key: AgentKey, timers: &mut Timers) -> bool {
        let Some(set_aside) = self.all[key.index()].faults.end_set_aside() else { return false };
        timers.cancel(set_aside.until, Timer::EndSetAside(key));
        true
    }

    /// Tells the allocator whether it may offer an agent: it must be connected, and neither draining nor set
    /// aside. This also sets the timer of the drain, so an agent that was away at its deadline meets it on its return.
    pub(crate) fn update_service(
        &self,
        key: AgentKey,
        drain: Option<Drain>,
        allocator: &mut Allocator,
        timers: &mut Timers,
    ) {
        if let Some(deadline) = drain.and_then(|drain| drain.deadline) {
            timers.set(deadline, Timer::DrainDeadline(key));
        }
        let absence = match (drain, self[key].set_aside()) {
            (Some(_), _) => Some(Absence::Draining),
            (None, Some(_)) => Some(Absence::SetAside),
            (None, None) => None,
        };
        allocator.set_absence(key, absence.unwrap_or(Absence::Disconnected));
        allocator.set_online(key, self[key].link.is_some() && absence.is_none());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A table for two agents at a time, and three names in all.
    struct Small {
        agents: Agents,
        allocator: Allocator,
        store: WriteBehind,
        timers: Timers,
    }

    impl Small {
        fn new() -> Self {
            let agents = Agents { most_agents: 2, most_names: 3, ..Agents::new(Term(1)) };
            Self {
                agents,
                allocator: Allocator::default(),
                store: WriteBehind::new(false),
                timers: Timers::default(),
            }
        }

        fn join(&mut self, name: &str) -> Result<(), String> {
            let (spec, now) =
                (AgentSpec::new(name.parse().unwrap(), "cpus=1".parse().unwrap()), Time::default());
            self.agents
                .check_registration(&spec, &self.store, now)
                .map_err(|error| error.to_string())?;
            let next_task = TaskId::new(Term(1), 1);
            let key = self
                .agents
                .admit(spec, next_task, &mut self.allocator, &mut self.store, now)
                .unwrap()
                .key;
            self.agents.check_silence_at(key, now, &mut self.timers);
            self.agents.audit()
        }

        fn remove(&mut self, name: &str) {
            let key = self.agents.find(&name.parse().unwrap()).unwrap();
            self.agents.mark_unreachable(
                key,
                &mut self.allocator,
                &mut self.timers,
                &mut self.store,
            );
            self.agents.remove(key, &mut self.allocator, &mut self.store);
        }
    }

    #[test]
    fn a_full_cluster_takes_back_its_own_agents_and_no_new_one() {
        let mut small = Small::new();
        assert_eq!(["a", "b", "a"].map(|name| small.join(name)), [Ok(()), Ok(()), Ok(())]);
        assert_eq!(
            small.join("c").unwrap_err(),
            "the cluster has 2 agents, which is the most: remove some"
        );
        small.remove("a");
        assert_eq!(small.join("c"), Ok(()));
    }

    #[test]
    fn names_that_come_and_go_cannot_grow_the_table_without_end() {
        let mut small = Small::new();
        for name in ["a", "b", "c"] {
            small.join(name).unwrap();
            small.remove(name);
        }
        assert!(small.join("d").unwrap_err().starts_with("the master has seen 3 names of agents"));
        assert_eq!(small.join("b"), Ok(()), "a name that is used again takes its old place");
        assert_eq!(small.agents.all.len(), 3);
    }
}
