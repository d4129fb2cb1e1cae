//! The agents that have room for a shape, in groups by priority. `spread` and `pack` choose from it.

use std::collections::BTreeSet;
use std::ops::RangeBounds;

use rustc_hash::FxHashMap;

use crate::primitives::AgentKey;

/// Where an agent belongs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Filing {
    pub(super) bucket: u32,
    /// The priority of the whole bucket, and so of every agent in it.
    pub(super) priority: u32,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Buckets {
    /// For each agent, its bucket and its place there.
    places: Vec<Option<(u32, u32)>>,
    /// The buckets that are not empty, each with its priority.
    all: FxHashMap<u32, (u32, Vec<AgentKey>)>,
    order: BTreeSet<(u32, u32)>,
}

impl Buckets {
    /// Moves an agent to its bucket. An agent without room is taken out, but it still sets the bucket's
    /// priority: the task that filled it counts for the other agents of its domain.
    pub(super) fn file(&mut self, agent: AgentKey, filing: Option<Filing>, has_room: bool) {
        self.places.resize(self.places.len().max(agent.index() + 1), None);
        let to = filing.filter(|_| has_room);
        if self.places[agent.index()].map(|(bucket, _)| bucket) != to.map(|to| to.bucket) {
            self.remove(agent);
            if let Some(to) = to {
                self.insert(agent, to);
            }
        }
        if let Some(Filing { bucket, priority }) = filing
            && let Some((old, _)) = self.all.get_mut(&bucket).filter(|(old, _)| *old != priority)
        {
            self.order.remove(&(std::mem::replace(old, priority), bucket));
            self.order.insert((priority, bucket));
        }
    }

    /// The buckets within a range of (priority, bucket), in that order.
    pub(crate) fn range(
        &self,
        range: impl RangeBounds<(u32, u32)>,
    ) -> impl DoubleEndedIterator<Item = &[AgentKey]> {
        self.order.range(range).map(|(_, bucket)| self.all[bucket].1.as_slice())
    }

    fn insert(&mut self, agent: AgentKey, Filing { bucket, priority }: Filing) {
        let (_, agents) = self.all.entry(bucket).or_insert_with(|| {
            self.order.insert((priority, bucket));
            (priority, Vec::new())
        });
        self.places[agent.index()] = Some((bucket, agents.len() as u32));
        agents.push(agent);
    }

    fn remove(&mut self, agent: AgentKey) {
        let Some((bucket, place)) = self.places[agent.index()].take() else { return };
        let (priority, agents) =
            self.all.get_mut(&bucket).expect("a bucket lasts while it has an agent");
        agents.swap_remove(place as usize);
        if let Some(moved) = agents.get(place as usize) {
            self.places[moved.index()] = Some((bucket, place));
        } else if agents.is_empty() {
            self.order.remove(&(*priority, bucket));
            self.all.remove(&bucket);
        }
    }
}
