//! Copies the allocator in short steps, between which it goes on working.
//!
//! A plain clone of a million tasks would stop allocation for a good part of a second. So the agents
//! are copied a few at a time, each with its grants, and one that changes is copied again. The step that
//! finds none left clones the rest, but for the indexes of grants. Those are worked out anew, on any thread.

use std::mem::take;

use crate::agent_set::AgentSet;
use crate::agents::Agent;
use crate::books::Grant;
use crate::lineup::Lineup;
use crate::{AgentKey, Allocator};

/// The agents and grants of one step. It doubles with each lap, so that changes cannot outrun the copy.
const FIRST_STEP: usize = 2000;

/// A copy that is being made. An allocator makes one at a time.
#[derive(Debug)]
pub struct Copying {
    /// The grants are in the order of the agent's list.
    agents: Vec<(Agent, Vec<Grant>)>,
    next: usize,
    step: usize,
    rest: Option<Box<Allocator>>,
}

impl Allocator {
    /// Abandons any earlier copy.
    pub fn begin_copy(&mut self) -> Copying {
        self.agents.copied = AgentSet::default();
        Copying {
            agents: Vec::with_capacity(self.agents.len()),
            next: 0,
            step: FIRST_STEP,
            rest: None,
        }
    }

    /// Takes one step, and returns whether that was the last.
    pub fn copy_more(&mut self, copy: &mut Copying) -> bool {
        let mut left = copy.step;
        while self.agents.copied.len() < self.agents.len() {
            if left == 0 {
                return false;
            }
            if copy.next == self.agents.len() {
                (copy.next, copy.step) = (0, copy.step.saturating_mul(2));
            }
            let key = AgentKey::from_index(copy.next);
            if self.agents.copied.set(key, true) {
                let agent = self.agents[key].clone();
                let grants: Vec<_> =
                    agent.grants.iter().map(|&key| self.grants[key].clone()).collect();
                left = left.saturating_sub(1 + grants.len());
                copy.agents.resize_with(copy.agents.len().max(copy.next + 1), Default::default);
                copy.agents[copy.next] = (agent, grants);
            }
            copy.next += 1;
        }
        self.agents.copied = AgentSet::default();
        copy.rest = Some(self.clone_without_grants().into());
        true
    }

    fn clone_without_grants(&mut self) -> Self {
        let large = (take(&mut self.agents.all), take(&mut self.grants));
        let lineups: Vec<_> = self.lineups().map(take).collect();
        let counts: Vec<_> = self.labels.counts_on_agents().map(take).collect();
        let rest = self.clone();
        (self.agents.all, self.grants) = large;
        self.lineups().zip(lineups).for_each(|(place, lineup)| *place = lineup);
        self.labels.counts_on_agents().zip(counts).for_each(|(place, counts)| *place = counts);
        rest
    }

    fn lineups(&mut self) -> impl Iterator<Item = &mut Lineup> {
        let members = self.members.values_mut().map(|member| &mut member.victims);
        members.chain(self.guarantees.all.values_mut().map(|guarantee| &mut guarantee.grants))
    }
}

impl Copying {
    /// The allocator as it was at the last step, which must have been taken.
    pub fn finish(self) -> Allocator {
        let mut copy = *self.rest.expect("the last step has been taken");
        for (agent, grants) in self.agents {
            for (&key, grant) in agent.grants.iter().zip(grants) {
                copy.labels.count_on_agent(&grant);
                copy.grants.insert(key, grant);
                copy.line_grant_up(key, true);
            }
            copy.agents.all.push(agent);
        }
        copy
    }
}
