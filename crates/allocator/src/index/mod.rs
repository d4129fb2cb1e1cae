//! Indexes over the state, which let a decision be made without scanning agents, roles or tasks.
//!
//! They follow the state's changes in one place, [`Index::update`]. What is cheap is done there at once.
//! What is dear, which is an agent's room and a role's rank, is only marked there, and is brought up to
//! date before the next decision that needs it. So a burst of changes to one agent or role is paid for once.

mod backlogs;
mod buckets;
mod debts;
mod drf_queue;
mod feasibility;
mod fit;
mod lines;
mod ranking;
mod rooms;
mod victim_order;

use crate::primitives::{AgentKey, LineKey, RoleKey, ShapeKey};
use crate::state::{Change, State};

pub(crate) use backlogs::Backlogs;
pub(crate) use debts::Debts;
pub(crate) use drf_queue::{DrfQueue, QueuePosition};
pub(crate) use feasibility::Feasibility;
pub(crate) use fit::Fit;
pub(crate) use lines::{Line, Lines};
pub(crate) use ranking::Ranking;
pub(crate) use rooms::Rooms;
pub(crate) use victim_order::VictimOrder;

/// An agent has come to have room for a shape that demands are waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Opening {
    pub(crate) shape: ShapeKey,
    pub(crate) agent: AgentKey,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Index {
    rooms: Rooms,
    feasibility: Feasibility,
    ranking: Ranking,
    debts: Debts,
    queue: DrfQueue,
    lines: Lines,
    backlogs: Backlogs,
    victims: VictimOrder,
    openings: Vec<Opening>,
}

impl Index {
    pub(crate) fn rooms(&self) -> &Rooms {
        &self.rooms
    }

    pub(crate) fn feasibility(&self) -> &Feasibility {
        &self.feasibility
    }

    pub(crate) fn ranking(&self) -> &Ranking {
        &self.ranking
    }

    pub(crate) fn debts(&self) -> &Debts {
        &self.debts
    }

    pub(crate) fn queue(&self) -> &DrfQueue {
        &self.queue
    }

    pub(crate) fn backlogs(&self) -> &Backlogs {
        &self.backlogs
    }

    pub(crate) fn lines(&self) -> &Lines {
        &self.lines
    }

    pub(crate) fn pop_unsettled_line(&mut self) -> Option<LineKey> {
        self.lines.pop_unsettled()
    }

    pub(crate) fn victims(&self) -> &VictimOrder {
        &self.victims
    }

    /// Follows `changes`, which have all been made to `state` already.
    pub(crate) fn update(&mut self, state: &State, changes: &[Change]) {
        for change in changes {
            change.dispatch(
                #[inline(always)]
                |change| {
                    self.rooms.observe(change);
                    self.feasibility.observe(change, state, &self.rooms);
                    self.ranking.observe(change, state);
                    self.debts.observe(change, state);
                    self.queue.observe(change, state, &self.ranking);
                    self.lines.observe(change, state);
                    self.backlogs.observe(change, state);
                    self.victims.observe(change);
                },
            );
        }
        self.victims.tidy(state.grants());
    }

    /// Takes the agent whose room changed last, of those that are not up to date. The caller must refit it.
    pub(crate) fn pop_stale_agent(&mut self) -> Option<AgentKey> {
        self.rooms.pop_stale()
    }

    /// Measures an agent's room, and works out again which shapes fit there.
    pub(crate) fn refit_agent(&mut self, state: &State, agent: AgentKey) {
        let measured = self.rooms.measure(agent, state.agent(agent));
        let mut note = openings_for_waiting(&mut self.openings, &self.queue);
        self.feasibility.refit_agent(agent, &measured, state, &self.rooms, &mut note);
    }

    /// Works out again where shapes are allowed, wherever a change of label counts has tipped a constraint.
    pub(crate) fn refit_constraints(&mut self, state: &State) {
        let mut note = openings_for_waiting(&mut self.openings, &self.queue);
        self.feasibility.refit_tipped(state, &self.rooms, &mut note);
    }

    /// Brings the shares and ranks up to date, and with them the DRF queue.
    pub(crate) fn rerank(&mut self, state: &State) {
        while let Some(member) = self.ranking.rerank_a_member(state) {
            if state.member(member).is_person() {
                let fronts = self.lines.of_member(member).flat_map(Line::fronts);
                self.queue.refile(fronts, state, &self.ranking);
            } else {
                self.queue.refile(&state.member(member).demands, state, &self.ranking);
            }
        }
        while let Some(role) = self.ranking.rerank_a_role(state) {
            self.queue.refile_role(role, state, &self.ranking);
            self.debts.mark(role);
        }
    }

    /// Has each debt grow at its new rate from now on. The ranks must be up to date.
    pub(crate) fn settle_debts(&mut self, state: &State) {
        self.debts.settle(state);
    }

    /// The roles whose share, fair share or waiting has changed since the last call, and those that have gone.
    pub(crate) fn take_changed_roles(&mut self) -> Vec<RoleKey> {
        self.debts.take_changed()
    }

    /// See [`Ranking::sort_roles`].
    pub(crate) fn sort_roles(&mut self) {
        self.ranking.sort_roles();
    }

    pub(crate) fn has_openings(&self) -> bool {
        !self.openings.is_empty()
    }

    pub(crate) fn pop_opening(&mut self) -> Option<Opening> {
        self.openings.pop()
    }

    /// A clone without the victim order, which is as large as the grants. [`Index::finish_copy`] adds it.
    pub(crate) fn begin_copy(&self) -> Self {
        Self {
            rooms: self.rooms.clone(),
            feasibility: self.feasibility.clone(),
            ranking: self.ranking.clone(),
            debts: self.debts.clone(),
            queue: self.queue.clone(),
            lines: self.lines.clone(),
            backlogs: self.backlogs.clone(),
            victims: VictimOrder::default(),
            openings: self.openings.clone(),
        }
    }

    pub(crate) fn finish_copy(&mut self, state: &State) {
        self.victims = VictimOrder::of(state);
    }

    /// Compares every index with the state. They must be up to date.
    pub(crate) fn audit(&self, state: &State) -> Result<(), String> {
        self.victims.audit(state)?;
        self.ranking.audit(state)?;
        self.queue.audit(state, &self.ranking)?;
        self.feasibility.audit(state, &self.rooms)
    }
}

fn openings_for_waiting(openings: &mut Vec<Opening>, queue: &DrfQueue) -> impl FnMut(Opening) {
    |opening| {
        if queue.is_awaited(opening.shape) {
            openings.push(opening);
        }
    }
}
