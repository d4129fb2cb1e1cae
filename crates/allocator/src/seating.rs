//! Whether a whole gang fits, worked out without booking anything.
//!
//! A shape's sets say where *one* more task may go. The tasks of a gang also count against its own
//! caps, and may have to be together, so the first agent with room can be the wrong one to start on.

use rustc_hash::FxHashMap;

use crate::domains::Domain;
use crate::shapes::Shape;
use crate::{AgentKey, Allocator};

/// An agent for each task, or else the most tasks that could be seated.
pub(crate) type Seats = Result<Vec<AgentKey>, u64>;

/// Whether the tasks that are in the cluster now count against a gang's constraints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cluster {
    AsItStands,
    Empty,
}

/// One way of seating a gang. There is one for each domain in which it could be together.
#[derive(Default)]
struct Party {
    seats: Vec<AgentKey>,
    /// By check and domain.
    counts: FxHashMap<(usize, Domain), u64>,
}

impl Allocator {
    /// Seats `tasks` in `rooms`, which are agents with a number of slots, the first ones first.
    pub(crate) fn seat(
        &self,
        shape: &Shape,
        tasks: u64,
        rooms: impl Iterator<Item = (AgentKey, u64)>,
        cluster: Cluster,
    ) -> Seats {
        let caps =
            shape.terms.checks.iter().filter(|check| check.counts_itself && check.below.is_some());
        let mut parties = FxHashMap::<_, Party>::default();
        for (agent, slots) in rooms.take_while(|_| tasks > 0) {
            let party = parties.entry(self.binding_domains(shape, agent)).or_default();
            let places = caps.clone().enumerate().filter_map(|(index, cap)| {
                Some((cap, (index, self.domains.of(agent, &cap.rule.attribute)?)))
            });
            let left = places.clone().map(|(cap, place)| {
                let there = if cluster == Cluster::Empty {
                    0
                } else {
                    self.labels[cap.label].within(&cap.rule.attribute, place.1).all
                };
                u64::from(cap.below.unwrap_or(0))
                    .saturating_sub(there as u64 + party.counts.get(&place).unwrap_or(&0))
            });
            let taken = left.fold(slots.min(tasks - party.seats.len() as u64), u64::min);
            places.for_each(|(_, place)| *party.counts.entry(place).or_default() += taken);
            party.seats.extend(std::iter::repeat_n(agent, taken as usize));
            if party.seats.len() as u64 == tasks {
                return Ok(std::mem::take(&mut party.seats));
            }
        }
        let most = parties.values().map(|party| party.seats.len() as u64).max();
        if tasks == 0 { Ok(Vec::new()) } else { Err(most.unwrap_or(0)) }
    }

    /// The domains of an agent that a demand's tasks must share.
    pub(crate) fn binding_domains(&self, shape: &Shape, agent: AgentKey) -> Vec<Domain> {
        let binding = shape.terms.checks.iter().filter(|check| check.binds());
        binding.filter_map(|check| self.domains.of(agent, &check.rule.attribute)).collect()
    }

    /// Seats in the free room of those of `agents` that have any for the shape.
    pub(crate) fn seat_in_free_room(
        &self,
        shape: &Shape,
        tasks: u64,
        agents: impl Iterator<Item = AgentKey>,
    ) -> Seats {
        let rooms = agents
            .filter(|&agent| shape.fits.contains(agent))
            .map(|agent| (agent, shape.slots_on(&self.agents[agent])));
        self.seat(shape, tasks, rooms, Cluster::AsItStands)
    }

    /// Whether a task, or a whole gang, would fit if nothing else ran.
    pub(crate) fn could_ever_fit(&self, shape: &Shape) -> bool {
        let rooms = shape
            .capable
            .iter()
            .map(|agent| (agent, shape.slots_in_whole_devices(&self.agents[agent].most())));
        shape.terms.gang.map_or(!shape.capable.is_empty(), |size| {
            self.seat(shape, size.into(), rooms, Cluster::Empty).is_ok()
        })
    }
}
