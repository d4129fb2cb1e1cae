//! How agents join the cluster, connect, become unreachable and are removed.

use std::time::Duration;

use offerd_allocator::{Absence, AgentKey, Allocator};
use offerd_model::agent::AgentSpec;
use offerd_model::{AgentName, Invalid, TaskId, Term, Time};
use offerd_resources::{Ports, Resources};

use super::Agents;
use crate::agents::rivals::Rival;
use crate::agents::{Agent, Continuity};
use crate::error::{Closed, Error};
use crate::outbox::{Link, Notice, Outbox};
use crate::store::{Key, StoredAgent, WriteBehind};
use crate::timers::{Timer, Timers};

/// For this long after a registration, another with an earlier stamp is taken to be a delayed older one. After
/// that it is more likely that the agent's clock was set back.
const OVERTAKEN_WITHIN: Duration = Duration::from_secs(60);

/// What [`Agents::admit`] found.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Admission {
    pub(crate) key: AgentKey,
    pub(crate) continuity: Continuity,
    /// Whether this is the agent's first registration with this master.
    pub(crate) is_first: bool,
    pub(crate) was_awaited: bool,
}

impl Agents {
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

    /// Refuses a registration with another keeper while the agent of that name is connected. See [`Rival`].
    pub(crate) fn check_for_rival(
        &mut self,
        spec: &AgentSpec,
        outbox: &mut Outbox,
        now: Time,
    ) -> Result<(), Error> {
        let Some(key) = self.key_of(&spec.name) else { return Ok(()) };
        let old = &mut self.all[key.index()];
        if old.link.is_none() || old.spec.memory == spec.memory {
            return Ok(());
        }
        let refusal = Rival::refuse(&mut old.rival, &old.spec, old.last_heard, spec, now);
        // A machine that has rebooted answers this by resetting the old connection.
        let interval = old.reporting.interval;
        self.send_interval(key, interval, outbox);
        Err(refusal)
    }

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
        // Its capacity has all its ports and disk again, until it next reports and its volumes are counted.
        (agent.host.health.busy_ports, agent.volume_disk) = (Ports::default(), 0);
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
        (agent.host.lending.lendable, agent.reporting, agent.rival) = Default::default();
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
