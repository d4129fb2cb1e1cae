//! What placement compares of agents, in columns. It reads a few neighbours at a time, and each would
//! otherwise cost several misses of the cache.

use crate::AgentKey;
use crate::agents::Agent;
use crate::amounts::{KindSet, PLACES};

#[derive(Debug, Clone, Default)]
pub(crate) struct Rooms {
    /// By kind and then by agent. A column ends with the last agent that has had any.
    free: [Vec<f64>; PLACES],
    loads: Vec<u32>,
}

impl Rooms {
    pub(crate) fn note(&mut self, key: AgentKey, agent: &Agent, changed: KindSet) {
        changed.iter().for_each(|kind| put(&mut self.free[kind], key, agent.room[kind] as f64));
        put(&mut self.loads, key, agent.load());
    }

    pub(crate) fn free(&self, key: AgentKey, kind: usize) -> f64 {
        self.free[kind].get(key.index()).copied().unwrap_or(0.0)
    }

    /// See [`Agent::load`].
    pub(crate) fn load(&self, key: AgentKey) -> u32 {
        self.loads.get(key.index()).copied().unwrap_or(0)
    }
}

fn put<T: Clone + Default>(column: &mut Vec<T>, key: AgentKey, value: T) {
    if column.len() <= key.index() {
        column.resize(key.index() + 1, T::default());
    }
    column[key.index()] = value;
}
