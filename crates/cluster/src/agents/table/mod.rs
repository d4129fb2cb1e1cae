//! The table of agents. It keeps its indexes and counts, the agents' timers, their entries in the store, and their
//! capacity in the allocator in step with each agent.

mod membership;
mod reports;

use std::collections::BTreeMap;
use std::ops::Index;

use offerd_allocator::{Absence, AgentKey, Allocator};
use offerd_model::{AgentName, Status, Term, Time, limits};
use offerd_resources::Resources;
use rustc_hash::FxHashMap;

use super::{Agent, SetAside};
use crate::error::Error;
use crate::outbox::{Link, Notice, Outbox};
use crate::page::entries_after;
use crate::policy::{AgentCapacities, Drain};
use crate::timers::{Timer, Timers};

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

/// Lookups.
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
        outbox.notify(Notice::AgentSetAside {
            agent: agent.spec.name.clone(),
            why,
            until: Some(until),
        });
        timers.set(until, Timer::EndSetAside(key));
        true
    }

    /// Takes the disk of an agent's volumes out of its capacity. Returns whether that has changed anything.
    /// [`Self::update_service`] must then follow.
    pub(crate) fn set_volume_disk(
        &mut self,
        key: AgentKey,
        bytes: u64,
        allocator: &mut Allocator,
    ) -> bool {
        let agent = &mut self.all[key.index()];
        if std::mem::replace(&mut agent.volume_disk, bytes) == bytes || agent.is_unreachable() {
            return false;
        }
        allocator.set_online(key, false);
        // The allocator has taken the agent's whole capacity before, and can refuse only a total that overflows.
        _ = allocator.set_capacity(key, &agent.usable_capacity());
        true
    }

    /// Returns whether the agent was set aside.
    pub(crate) fn end_set_aside(&mut self, key: AgentKey, timers: &mut Timers) -> bool {
        let Some(set_aside) = self.all[key.index()].faults.end_set_aside() else { return false };
        timers.cancel(set_aside.until, Timer::EndSetAside(key));
        true
    }

    /// Tells the allocator whether it may offer an agent: it must be connected, and neither draining nor set
    /// aside. This also sets the timers of the drain, so an agent that was away at its deadline meets it on its return.
    pub(crate) fn update_service(
        &mut self,
        key: AgentKey,
        drain: Option<&Drain>,
        allocator: &mut Allocator,
        timers: &mut Timers,
        now: Time,
    ) {
        for date in drain.into_iter().flat_map(Drain::dates) {
            timers.set(date, Timer::Drain(key));
        }
        let agent = &mut self.all[key.index()];
        agent.is_draining = drain.is_some_and(|drain| drain.has_begun(now));
        let absence = match agent.fault() {
            _ if agent.is_draining => Some(Absence::Draining),
            Some(_) => Some(Absence::SetAside),
            None => None,
        };
        allocator.plan_drain(key, drain.and_then(|drain| drain.at).filter(|_| !agent.is_draining));
        allocator.set_absence(key, absence.unwrap_or(Absence::Disconnected));
        allocator.set_online(key, self[key].link.is_some() && absence.is_none());
    }
}
