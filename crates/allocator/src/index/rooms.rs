//! The free room of each agent, as it was when the agent was last measured.

use crate::primitives::{AgentKey, Amounts, CPUS, KindSet, MEM, PLACES};
use crate::state::{Agent, Change};
use offerd_resources::MAX_KINDS;

#[derive(Debug, Clone, Default)]
pub(crate) struct Rooms {
    all: Vec<Room>,
    /// The agents that have changed since they were measured, in the order of their first change.
    stale: Vec<AgentKey>,
    /// The room again, by kind and then by agent. Placement compares a few neighbouring agents at a time,
    /// and reading each from `all` would cost a cache miss. A column ends with the last agent that has had any.
    columns: [Vec<f64>; PLACES],
    loads: Vec<u32>,
}

/// The flags come first so that they share a cache line with the cpus and the memory.
#[derive(Debug, Clone, Default)]
#[repr(C)]
struct Room {
    is_stale: bool,
    /// Whether anything has been given up on the agent since it was measured.
    released: bool,
    /// Whether its capacity or its attributes have changed since then.
    redescribed: bool,
    was_yielding: bool,
    free: Amounts,
}

/// What changed on an agent between two measurements.
#[derive(Debug)]
pub(super) struct Measured {
    pub(super) cpus_before: u64,
    pub(super) mem_before: u64,
    /// The kinds of which another amount is free.
    pub(super) kinds: KindSet,
    pub(super) released: bool,
    pub(super) redescribed: bool,
    /// Whether it has stopping tasks or borrowers, or had any before.
    pub(super) yielding: bool,
}

impl Rooms {
    pub(crate) fn free(&self, agent: AgentKey) -> &Amounts {
        &self.all[agent.index()].free
    }

    /// One kind of [`Rooms::free`], for comparing neighbouring agents.
    pub(crate) fn free_as_float(&self, agent: AgentKey, kind: usize) -> f64 {
        self.columns[kind].get(agent.index()).copied().unwrap_or(0.0)
    }

    /// The fraction of the agent's fullest kind that is taken, in 1/65536ths.
    pub(crate) fn load(&self, agent: AgentKey) -> u32 {
        self.loads.get(agent.index()).copied().unwrap_or(0)
    }

    pub(super) fn was_yielding(&self, agent: AgentKey) -> bool {
        self.all[agent.index()].was_yielding
    }

    pub(super) fn was_released(&self, agent: AgentKey) -> bool {
        self.all[agent.index()].released
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change) {
        match *change {
            Change::AgentAdded => self.all.push(Room::default()),
            Change::Booked(ref posting) | Change::Grown(ref posting) => {
                self.mark_stale(posting.agent);
            }
            Change::HoldsUnblocked(agent) => {
                self.mark_stale(agent);
            }
            Change::Released(ref posting) => self.mark_stale(posting.agent).released = true,
            Change::OnlineChanged(agent) | Change::KeptChanged(agent) => {
                self.mark_stale(agent).released = true
            }
            Change::CapacityChanged(agent) | Change::AttributesChanged(agent) => {
                self.mark_stale(agent).redescribed = true;
            }
            Change::LendableChanged(agent) => {
                let room = self.mark_stale(agent);
                (room.released, room.redescribed) = (true, true);
            }
            _ => {}
        }
    }

    pub(super) fn pop_stale(&mut self) -> Option<AgentKey> {
        let agent = self.stale.pop()?;
        self.all[agent.index()].is_stale = false;
        Some(agent)
    }

    pub(super) fn measure(&mut self, key: AgentKey, agent: &Agent) -> Measured {
        let room = &mut self.all[key.index()];
        let (cpus_before, mem_before) = (room.free[CPUS], room.free[MEM]);
        let redescribed = std::mem::take(&mut room.redescribed);
        let has_changed = |&kind: &usize| {
            let free = agent.free_of(kind);
            std::mem::replace(&mut room.free[kind], free) != free
        };
        let kinds = if redescribed { KindSet::ALL } else { agent.kinds };
        let kinds: KindSet = kinds.iter().filter(has_changed).collect();
        for kind in kinds.iter() {
            put(&mut self.columns[kind], key, room.free[kind] as f64);
        }
        if redescribed || !kinds.is_empty() {
            put(&mut self.loads, key, load(agent, &room.free));
        }
        let was_yielding = std::mem::replace(&mut room.was_yielding, agent.is_yielding());
        Measured {
            cpus_before,
            mem_before,
            kinds,
            released: std::mem::take(&mut room.released),
            redescribed,
            yielding: was_yielding || agent.is_yielding(),
        }
    }

    fn mark_stale(&mut self, agent: AgentKey) -> &mut Room {
        let room = &mut self.all[agent.index()];
        if !std::mem::replace(&mut room.is_stale, true) {
            self.stale.push(agent);
        }
        room
    }
}

fn load(agent: &Agent, free: &Amounts) -> u32 {
    let taken = |kind: usize| {
        let (taken, all) = (agent.capacity[kind] - free[kind], agent.capacity[kind]);
        // A division of 128 bits is several times slower, and is needed only from 256 TiB.
        match taken.checked_mul(1 << 16) {
            Some(scaled) => scaled / all,
            None => ((u128::from(taken) << 16) / u128::from(all)) as u64,
        }
    };
    agent.kinds.iter().filter(|&kind| kind < MAX_KINDS).map(taken).max().unwrap_or(0) as u32
}

fn put<T: Clone + Default>(column: &mut Vec<T>, key: AgentKey, value: T) {
    if column.len() <= key.index() {
        column.resize(key.index() + 1, T::default());
    }
    column[key.index()] = value;
}
