//! Agents, and how much room each has.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use offerd_model::{AgentName, RescindReason, Time};
use offerd_resources::{Kind, MAX_KINDS, Resources};

use crate::agent_set::AgentSet;
use crate::amounts::{Amounts, GPUS, KindSet};
use crate::books::{Books, Stage};
use crate::gpus::Gpus;
use crate::{Allocator, FrameworkKey, GrantKey, Holdings};

/// No total passes this, so a sum of a few totals and a shape cannot overflow.
pub(crate) const MAX_TOTAL: u64 = 1 << 62;

/// Names an agent to the allocator. Keys count up from zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AgentKey(u32);

impl AgentKey {
    /// The number of agents that were added before this one.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn from_index(index: usize) -> Self {
        Self(index as u32)
    }
}

/// Resources that the books cannot take in.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum CapacityError {
    /// The cluster has as many kinds as it can.
    #[error("the cluster already has {MAX_KINDS} kinds of resource, so it cannot add {0}")]
    TooManyKinds(Kind),
    /// A total would overflow.
    #[error("the cluster's total of one resource would pass 4 EiB")]
    TooMuch,
}

/// Why an agent that is offline is so. It matters only to a diagnosis.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Absence {
    /// It has no connection.
    #[default]
    Disconnected,
    /// It is to get no new tasks.
    Draining,
    /// It keeps failing to start tasks.
    SetAside,
    /// It is no longer in the cluster.
    Removed,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Agent {
    /// With what it lends now.
    pub(crate) capacity: Amounts,
    /// Those of `capacity`.
    kinds: KindSet,
    pub(crate) online: bool,
    pub(crate) absence: Absence,
    pub(crate) books: Books,
    /// The part of what is held here that borrowers hold.
    pub(crate) borrowers: Amounts,
    /// Its grants that are leaving or borrowed.
    pub(crate) yielding: u32,
    pub(crate) gpus: Gpus,
    /// What was free when the shapes last looked.
    pub(crate) room: Amounts,
    /// Whether anything has been given up here since then.
    pub(crate) released: bool,
    pub(crate) grants: Vec<GrantKey>,
    /// Oldest first.
    pub(crate) holds: Vec<GrantKey>,
    /// The frameworks whose `passed` set has this agent.
    pub(crate) passed_by: Vec<FrameworkKey>,
    /// Whether its capacity or attributes have changed since then.
    pub(crate) requalified: bool,
    /// When the last hold began that gathered here in vain.
    pub(crate) gathered_in_vain: Option<Time>,
    /// Whether it was yielding when the shapes last looked.
    pub(crate) was_yielding: bool,
    touched: bool,
}

impl Agent {
    /// Returns the old one.
    pub(crate) fn replace_capacity(&mut self, capacity: Amounts) -> Amounts {
        self.kinds = capacity.kinds();
        std::mem::replace(&mut self.capacity, capacity)
    }

    /// Brings `room` up to date, and returns the kinds that have changed.
    pub(crate) fn measure_room(&mut self) -> KindSet {
        let kinds = if self.requalified { KindSet::ALL } else { self.kinds };
        let mut changes = |&kind: &usize| {
            let free = self.free_of(kind);
            std::mem::replace(&mut self.room[kind], free) != free
        };
        kinds.iter().filter(&mut changes).collect()
    }

    /// The share of its fullest kind that is taken, in 1/65536ths.
    pub(crate) fn load(&self) -> u32 {
        let taken = |kind: usize| {
            (u128::from(self.capacity[kind] - self.room[kind]) << 16)
                / u128::from(self.capacity[kind])
        };
        self.kinds.iter().filter(|&kind| kind < MAX_KINDS).map(taken).max().unwrap_or(0) as u32
    }

    /// Its capacity, if it lent all that it has.
    pub(crate) fn most(&self) -> Amounts {
        self.capacity.all_lent()
    }

    /// Whether it has a leaving task, or a borrower.
    pub(crate) fn is_yielding(&self) -> bool {
        self.yielding > 0
    }

    /// What nothing occupies now.
    pub(crate) fn vacant(&self) -> Amounts {
        self.capacity.saturating_sub(&self.books.occupied())
    }

    /// What can be offered now. Holds come first, so a victim's role cannot refill the gaps.
    pub(crate) fn free(&self) -> Amounts {
        let mut free = Amounts::ZERO;
        self.kinds.iter().for_each(|kind| free[kind] = self.free_of(kind));
        free
    }

    fn free_of(&self, kind: usize) -> u64 {
        if self.online { self.capacity[kind].saturating_sub(self.books.all_of(kind)) } else { 0 }
    }

    /// What would be free with the leaving tasks and the borrowers gone. Zero if there are none.
    pub(crate) fn free_soon(&self) -> Amounts {
        if self.online && self.is_yielding() {
            self.capacity.saturating_sub(&(self.books.held() - &self.borrowers.unlent()))
        } else {
            Amounts::ZERO
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Agents {
    pub(crate) all: Vec<Agent>,
    keys: BTreeMap<AgentName, AgentKey>,
    /// Those whose room has changed since the shapes last looked.
    touched: Vec<AgentKey>,
    /// Those that have not changed since `copying.rs` took them.
    pub(crate) copied: AgentSet,
}

impl Agents {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (AgentKey, &Agent)> {
        self.all.iter().enumerate().map(|(index, agent)| (AgentKey::from_index(index), agent))
    }

    pub(crate) fn by_name(&self, name: &AgentName) -> Option<AgentKey> {
        self.keys.get(name).copied()
    }

    pub(crate) fn touch(&mut self, key: AgentKey) {
        if !std::mem::replace(&mut self[key].touched, true) {
            self.touched.push(key);
        }
    }

    pub(crate) fn pop_touched(&mut self) -> Option<AgentKey> {
        self.touched.pop().inspect(|&key| self[key].touched = false)
    }
}

impl Index<AgentKey> for Agents {
    type Output = Agent;

    fn index(&self, key: AgentKey) -> &Agent {
        &self.all[key.index()]
    }
}

impl IndexMut<AgentKey> for Agents {
    fn index_mut(&mut self, key: AgentKey) -> &mut Agent {
        self.copied.set(key, false);
        &mut self.all[key.index()]
    }
}

impl Allocator {
    /// Adds an agent, which is offline.
    pub fn add_agent(
        &mut self,
        name: &AgentName,
        capacity: &Resources,
    ) -> Result<AgentKey, CapacityError> {
        let key = AgentKey::from_index(self.agents.len());
        self.agents.all.push(Agent::default());
        self.set_capacity(key, capacity).inspect_err(|_| drop(self.agents.all.pop()))?;
        self.agents.keys.insert(name.clone(), key);
        Ok(key)
    }

    /// Changes what an offline agent has. Its tasks stay, even if they now take more than that.
    pub fn set_capacity(
        &mut self,
        key: AgentKey,
        capacity: &Resources,
    ) -> Result<(), CapacityError> {
        assert!(!self.agents[key].online, "offers on the agent might no longer fit");
        let capacity = self.admit(capacity, self.scale.total - &self.agents[key].capacity)?;
        let old = self.agents[key].replace_capacity(capacity);
        if old != capacity {
            self.scale.total = self.scale.total - &old + &capacity;
            self.count_kinds();
            self.agents[key].gpus.set_capacity(capacity[GPUS]);
            self.requalify(key);
            (self.guarantees.resize, self.nesting.stale) = (true, true);
            self.claims.note_new_situation();
        }
        Ok(())
    }

    /// An offline agent counts toward the totals, but nothing on it is offered or revoked.
    pub fn set_online(&mut self, key: AgentKey, online: bool) {
        (self.agents[key].online, self.agents[key].released) = (online, true);
        self.agents.touch(key);
        self.claims.note_new_situation();
        if online {
            return;
        }
        while let Some(&hold) = self.agents[key].holds.last() {
            self.end_hold(hold);
        }
        for grant in self.agents[key].grants.clone() {
            if self.grants.get(grant).is_some_and(|grant| grant.stage == Stage::Offer) {
                self.take_back_offer(grant, RescindReason::AgentGone);
            }
        }
        self.set_lendable(key, &Resources::default());
    }

    /// Says why an agent is offline whenever it is.
    pub fn set_absence(&mut self, key: AgentKey, absence: Absence) {
        self.agents[key].absence = absence;
    }

    /// The capacity of all agents.
    pub fn capacity(&self) -> Resources {
        self.kinds.resources(&self.scale.total)
    }

    /// Whether a kind is built in, or some agent has reported it.
    pub fn knows(&self, kind: &Kind) -> bool {
        !self.kinds.matching(|known| known == kind).is_empty()
    }

    /// The holdings on one agent.
    pub fn agent_holdings(&self, key: AgentKey) -> Holdings {
        self.sum_holdings([&self.agents[key].books])
    }

    /// Learns the kinds of what an agent reports, unless it would overflow beside `others`.
    pub(crate) fn admit(
        &mut self,
        reported: &Resources,
        others: Amounts,
    ) -> Result<Amounts, CapacityError> {
        let kinds = self.kinds.including(reported).map_err(CapacityError::TooManyKinds)?;
        let amounts = kinds.amounts(reported).expect("its kinds were just included");
        if others.saturating_add(&amounts).largest() > MAX_TOTAL {
            return Err(CapacityError::TooMuch);
        }
        if kinds.len() > self.kinds.len() {
            self.kinds = kinds;
            self.resolve_shapes();
            self.roles
                .keys()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|role| self.resolve_limit(role));
        }
        Ok(amounts)
    }

    pub(crate) fn count_kinds(&mut self) {
        let fair = self.kinds.matching(|kind| match &self.settings.fair_resources {
            Some(listed) => listed.contains(kind),
            None => *kind != Kind::PORTS,
        });
        self.scale.counted = fair.and(self.scale.total.kinds());
        let valued = self.kinds.matching(|kind| *kind != Kind::PORTS).and(self.scale.total.kinds());
        self.scale.worth = std::array::from_fn(|kind| {
            if valued.contains(kind) { (self.scale.total[kind] as f64).recip() } else { 0.0 }
        });
        self.mix.note_rescaled();
        self.panel = None;
        self.rescaled = true;
    }
}
