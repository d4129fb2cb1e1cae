//! Copies the state in short steps, between which it goes on changing.
//!
//! A plain clone of a million tasks would stop allocation for a good part of a second. So the agents are
//! copied a few at a time, each with its grants, and an agent that changes afterwards is copied again. The step
//! that finds none left clones everything else, except for what can be computed from the grants. That is
//! computed when the copy is finished, which can be on another thread.

use std::mem::take;

use slotmap::SecondaryMap;

use super::{Agent, Grant, State};
use crate::primitives::AgentKey;

/// The agents and grants of one step. It doubles on each lap over the agents, so that changes cannot
/// outrun the copy.
const FIRST_STEP: usize = 2000;

/// A copy that is being made. There can be one at a time.
#[derive(Debug)]
pub(crate) struct StateCopy {
    /// The grants are in the order of the agent's list.
    agents: Vec<(Agent, Vec<Grant>)>,
    next: usize,
    step: usize,
    rest: Option<Box<State>>,
}

impl StateCopy {
    /// Abandons any earlier copy.
    pub(crate) fn begin(state: &mut State) -> Self {
        state.agents.forget_copy();
        Self {
            agents: Vec::with_capacity(state.agents.len()),
            next: 0,
            step: FIRST_STEP,
            rest: None,
        }
    }

    /// Takes one step, and returns whether that was the last.
    pub(crate) fn step(&mut self, state: &mut State) -> bool {
        let mut left = self.step;
        while !state.agents.are_all_copied() {
            if left == 0 {
                return false;
            }
            if self.next == state.agents.len() {
                (self.next, self.step) = (0, self.step.saturating_mul(2));
            }
            let key = AgentKey::from_index(self.next);
            if state.agents.mark_copied(key) {
                let grants: Vec<_> = state.grants_on(key).cloned().collect();
                left = left.saturating_sub(1 + grants.len());
                self.agents.resize_with(self.agents.len().max(self.next + 1), Default::default);
                self.agents[self.next] = (state.agent(key).clone(), grants);
            }
            self.next += 1;
        }
        state.agents.forget_copy();
        self.rest = Some(clone_without_grants(state).into());
        true
    }

    /// The state as it was at the last step, which must have been taken.
    pub(crate) fn finish(self) -> State {
        let mut copy = *self.rest.expect("the last step has been taken");
        let (mut agents, mut records) =
            (Vec::with_capacity(self.agents.len()), SecondaryMap::new());
        for (agent, grants) in self.agents {
            for (&key, grant) in agent.grants.iter().zip(grants) {
                copy.labels.restore_count_by_agent(&grant);
                records.insert(key, grant);
            }
            agents.push(agent);
        }
        copy.agents.replace_records(agents);
        copy.grants.replace_records(records);
        copy
    }
}

/// Takes the large parts out, clones the rest, and puts them back.
fn clone_without_grants(state: &mut State) -> State {
    let agents = state.agents.replace_records(Vec::new());
    let grants = state.grants.replace_records(SecondaryMap::new());
    let counts: Vec<_> = state.labels.counts_by_agent().map(take).collect();
    let rest = state.clone();
    state.agents.replace_records(agents);
    state.grants.replace_records(grants);
    for (place, counts) in state.labels.counts_by_agent().zip(counts) {
        *place = counts;
    }
    rest
}
