//! The agents where one shape fits.

use offerd_model::Strategy;

use super::Rooms;
use super::buckets::{Buckets, Filing};
use crate::primitives::{AgentKey, AgentSet, Amounts};
use crate::state::{Shape, State};

#[derive(Debug, Clone, Default)]
pub(crate) struct Fit {
    /// The agents that would do if the cluster were empty.
    pub(crate) capable: AgentSet,
    /// Those of them that meet the shape's constraints, given where tasks are now.
    pub(crate) allowed: AgentSet,
    /// Those of them that have room for it now.
    pub(crate) now: AgentSet,
    /// The same agents in order of preference, if the strategy is `spread` or `pack`.
    pub(crate) buckets: Buckets,
    /// The allowed agents that would have room with their stopping tasks and their borrowers gone.
    pub(crate) soon: AgentSet,
}

impl Fit {
    /// Brings `capable` up to date with an agent's capacity and attributes.
    pub(super) fn qualify(&mut self, shape: &Shape, agent: AgentKey, state: &State) {
        let capable = shape.fits_in(&state.agent(agent).most())
            && shape.constraints.pinned_on(agent) > 0
            && shape.constraints.unmeetable(agent, state.domains()).is_none();
        self.capable.set(agent, capable);
        self.allowed.set(agent, capable);
    }

    /// Brings `allowed`, `now` and `buckets` up to date with one agent, and returns whether waiting demands
    /// should look at it again. `released` is whether anything has been given up there.
    pub(super) fn refit(
        &mut self,
        shape: &Shape,
        agent: AgentKey,
        released: bool,
        state: &State,
        rooms: &Rooms,
    ) -> bool {
        let constraints = &shape.constraints;
        if !constraints.checks.is_empty() {
            let allowed = self.capable.contains(agent)
                && constraints.failed(agent, state.domains(), state.labels()).is_none();
            self.allowed.set(agent, allowed);
        }
        let fits = shape.fits_on(rooms.free(agent), &state.agent(agent).gpus)
            && self.allowed.contains(agent);
        if constraints.own.is_some() {
            self.buckets.file(agent, filing(shape, agent, state, rooms), fits);
        }
        // More room on an agent that already had some can be what a gang was missing.
        let is_news = self.now.set(agent, fits) || (constraints.gang.is_some() && released);
        is_news && fits
    }

    pub(super) fn refit_soon(&mut self, shape: &Shape, agent: AgentKey, free_soon: &Amounts) {
        self.soon.set(agent, shape.fits_in(free_soon) && self.allowed.contains(agent));
    }

    /// Drops the sets that follow the agents' room, for a shape that is no longer kept up to date.
    pub(super) fn forget_room(&mut self) {
        (self.now, self.soon, self.buckets) = Default::default();
    }
}

/// Where an agent belongs in the buckets of a shape. The lowest priority is the best.
///
/// `spread` files an agent by how many of the demand's tasks are on it, or in its domain. `pack` files the
/// agents that have any of them under zero, and the others by how many tasks they have room for.
fn filing(shape: &Shape, agent: AgentKey, state: &State, rooms: &Rooms) -> Option<Filing> {
    let own = &state.labels()[shape.constraints.own?];
    let priority = match &shape.constraints.strategy {
        Strategy::SpreadOver(attribute) => {
            let domain = state.domains().of(agent, attribute)?;
            let priority = own.within(attribute, domain).all as u32;
            return Some(Filing { bucket: domain.0, priority });
        }
        Strategy::Pack if own.on(agent).all > 0 => 0,
        Strategy::Pack => shape.slots_on(rooms.free(agent), &state.agent(agent).gpus),
        _ => own.on(agent).all as u64,
    };
    let priority = priority.try_into().unwrap_or(u32::MAX);
    Some(Filing { bucket: priority, priority })
}
