//! Agents, with what each has and what is booked on it.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use offerd_model::{AgentName, Time};
use offerd_resources::{Kind, MAX_KINDS};

use super::Kept;
use crate::primitives::gpus::Gpus;
use crate::primitives::{Account, AgentKey, AgentSet, Amounts, DemandKey, GPUS, GrantKey, KindSet};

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

/// Why an agent is offline. Only a diagnosis reads it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Absence {
    /// It has no connection.
    #[default]
    Disconnected,
    /// It is to get no new tasks.
    Draining,
    /// Its machine has a fault.
    SetAside,
    /// It is no longer in the cluster.
    Removed,
}

/// Every launch and every end reads an agent from main memory. The fields are in an order that puts the small
/// ones in one cache line, just before the cpus and memory of the capacity.
#[derive(Debug, Clone, Default)]
#[repr(C)]
pub(crate) struct Agent {
    pub(crate) grants: Vec<GrantKey>,
    /// Oldest first.
    pub(crate) holds: Vec<GrantKey>,
    /// What a gathering hold keeps here.
    pub(crate) kept: Option<Box<Kept>>,
    /// The kinds in `capacity`.
    pub(crate) kinds: KindSet,
    /// The number of its grants that are stopping or borrowed.
    pub(super) yielding: u32,
    pub(crate) online: bool,
    pub(crate) absence: Absence,
    /// What it has for tasks, including what it lends now.
    pub(crate) capacity: Amounts,
    /// The part of what is held here that borrowers hold.
    pub(super) borrowers: Amounts,
    pub(crate) gpus: Gpus,
    pub(crate) account: Account,
    /// When a planned drain begins.
    pub(crate) drains_at: Option<Time>,
}

impl Agent {
    /// Its capacity, if it lent all that it has.
    pub(crate) fn most(&self) -> Amounts {
        self.capacity.all_lent()
    }

    /// Whether it has a stopping task or a borrower, whose room can be had without revoking anything.
    pub(crate) fn is_yielding(&self) -> bool {
        self.yielding > 0
    }

    /// What nothing occupies now, though a hold may be waiting for it.
    pub(crate) fn vacant(&self) -> Amounts {
        self.capacity.saturating_sub(&self.account.occupied())
    }

    pub(crate) fn gathers_for(&self) -> Option<DemandKey> {
        self.kept.as_ref().map(|kept| kept.demand)
    }

    /// What no grant has. It is free, except for what a gathering hold keeps.
    pub(crate) fn unbooked(&self) -> Amounts {
        self.capacity.saturating_sub(&self.account.all())
    }

    /// What can be offered now. Holds are subtracted, so a victim's role cannot refill the room that it left.
    pub(crate) fn free(&self) -> Amounts {
        let mut free = Amounts::ZERO;
        for kind in self.kinds.iter() {
            free[kind] = self.free_of(kind);
        }
        free
    }

    pub(crate) fn free_of(&self, kind: usize) -> u64 {
        let taken =
            self.account.all_of(kind) + self.kept.as_ref().map_or(0, |kept| kept.amounts[kind]);
        if self.online { self.capacity[kind].saturating_sub(taken) } else { 0 }
    }

    /// What would be free with the stopping tasks and the borrowers gone. It is zero if there are none.
    pub(crate) fn free_soon(&self) -> Amounts {
        if self.online && self.is_yielding() {
            let kept = self.kept.as_ref().map_or(Amounts::ZERO, |kept| kept.amounts);
            self.capacity.saturating_sub(&(self.account.held() + &kept - &self.borrowers.unlent()))
        } else {
            Amounts::ZERO
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Agents {
    all: Vec<Agent>,
    keys: BTreeMap<AgentName, AgentKey>,
    /// The sum of what all agents lend, as ordinary cpus and memory.
    lendable: Amounts,
    offline: AgentSet,
    /// Those that have not changed since the copy that is being made took them.
    copied: AgentSet,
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

    pub(crate) fn lendable(&self) -> &Amounts {
        &self.lendable
    }

    pub(crate) fn offline(&self) -> &AgentSet {
        &self.offline
    }

    pub(super) fn set_online(&mut self, key: AgentKey, online: bool) {
        self[key].online = online;
        self.offline.set(key, !online);
    }

    /// Adds an agent that is offline and has nothing.
    pub(super) fn add(&mut self, name: &AgentName) -> AgentKey {
        let key = AgentKey::from_index(self.all.len());
        self.all.push(Agent::default());
        self.keys.insert(name.clone(), key);
        self.offline.set(key, true);
        key
    }

    /// Returns the capacity that it had.
    pub(super) fn replace_capacity(&mut self, key: AgentKey, capacity: Amounts) -> Amounts {
        let agent = &mut self[key];
        agent.kinds = capacity.kinds();
        agent.gpus.set_capacity(capacity[GPUS]);
        let old = std::mem::replace(&mut agent.capacity, capacity);
        self.lendable = self.lendable - &old.lent() + &capacity.lent();
        old
    }

    /// Notes that a copy has taken an agent, and returns false if the copy had it already.
    pub(super) fn mark_copied(&mut self, key: AgentKey) -> bool {
        self.copied.set(key, true)
    }

    pub(super) fn are_all_copied(&self) -> bool {
        self.copied.len() == self.all.len()
    }

    pub(super) fn forget_copy(&mut self) {
        self.copied = AgentSet::default();
    }

    /// Replaces the records, and leaves their names and totals. A copy is made in these two parts.
    pub(super) fn replace_records(&mut self, records: Vec<Agent>) -> Vec<Agent> {
        std::mem::replace(&mut self.all, records)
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
