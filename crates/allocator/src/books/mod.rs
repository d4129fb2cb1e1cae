//! The books: the state together with its indexes.
//!
//! This is all that a policy sees of the cluster. It gets a `&Books`, reads it, and returns a [`Plan`].
//! Only the allocator has a `&mut Books`, with which it applies plans and passes on the caller's input.

mod action;
#[cfg(test)]
pub(crate) mod fixture;
mod trial;

use std::ops::Deref;

use crate::index::{
    Backlogs, Debts, DrfQueue, Fit, Index, Lines, Opening, QueuePosition, Ranking, Rooms,
    VictimOrder,
};
use crate::primitives::{
    AgentKey, Amounts, DemandKey, GrantKey, LineKey, MemberKey, RoleKey, ShapeKey,
};
use crate::state::{Change, Shape, State, StateCopy};

pub(crate) use action::{Action, Offering, Plan, Replaces};
pub(crate) use trial::{Trial, WhatIf};

#[derive(Debug, Clone, Default)]
pub(crate) struct Books {
    state: State,
    index: Index,
    /// How many of the state's pending changes the index has followed.
    indexed: usize,
}

impl Deref for Books {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

/// Reading.
impl Books {
    /// Where a shape fits.
    pub(crate) fn fit(&self, shape: ShapeKey) -> &Fit {
        &self.index.feasibility()[shape]
    }

    pub(crate) fn rooms(&self) -> &Rooms {
        self.index.rooms()
    }

    pub(crate) fn ranking(&self) -> &Ranking {
        self.index.ranking()
    }

    pub(crate) fn debts(&self) -> &Debts {
        self.index.debts()
    }

    pub(crate) fn queue(&self) -> &DrfQueue {
        self.index.queue()
    }

    pub(crate) fn backlogs(&self) -> &Backlogs {
        self.index.backlogs()
    }

    pub(crate) fn lines(&self) -> &Lines {
        self.index.lines()
    }

    pub(crate) fn victims(&self) -> &VictimOrder {
        self.index.victims()
    }

    /// The shapes that some demand is waiting for, and perhaps a few others.
    pub(crate) fn active_shapes(&self) -> impl Iterator<Item = (ShapeKey, &Shape)> + Clone {
        self.index.feasibility().active().map(|key| (key, self.shape(key)))
    }

    /// An agent's free room, as it was last measured.
    pub(crate) fn room(&self, agent: AgentKey) -> &Amounts {
        self.rooms().free(agent)
    }

    /// How many tasks of a shape fit in that room.
    pub(crate) fn slots_on(&self, shape: &Shape, agent: AgentKey) -> u64 {
        shape.slots_on(self.room(agent), &self.agent(agent).gpus)
    }

    pub(crate) fn fits_on(&self, shape: &Shape, agent: AgentKey) -> bool {
        shape.fits_on(self.room(agent), &self.agent(agent).gpus)
    }

    pub(crate) fn position(&self, demand: DemandKey) -> QueuePosition {
        QueuePosition::of(demand, self, self.ranking())
    }

    /// A role's own members, the one with the lowest share first.
    pub(crate) fn members_of(&self, role: RoleKey) -> impl DoubleEndedIterator<Item = MemberKey> {
        self.ranking().members(role).map(|(_, member)| member)
    }

    /// The demands of a role's own members, with every variant.
    pub(crate) fn demands_in(&self, role: RoleKey) -> impl Iterator<Item = DemandKey> {
        self.members_of(role).flat_map(|member| self.member(member).demands.iter().copied())
    }

    /// The same without the quiet jobs, which `index/backlogs.rs` sums up.
    pub(crate) fn active_demands_in(&self, role: RoleKey) -> impl Iterator<Item = DemandKey> {
        self.members_of(role).flat_map(|key| {
            let member = self.member(key);
            let (of_framework, of_person) = match member.is_person() {
                true => (&[][..], Some(self.backlogs().active(key))),
                false => (&member.demands[..], None),
            };
            of_framework.iter().copied().chain(of_person.into_iter().flatten())
        })
    }

    /// A member's grants that are not guaranteed. The first to be taken back is first.
    pub(crate) fn victims_of(
        &self,
        member: MemberKey,
    ) -> impl DoubleEndedIterator<Item = GrantKey> {
        self.victims().of_member(member, self.grants())
    }

    /// Checks the sums and the indexes against the grants. The indexes must be up to date.
    pub(crate) fn audit(&self) -> Result<(), String> {
        self.state.audit()?;
        self.index.audit(&self.state)
    }
}

/// Changing.
impl Books {
    /// Changes the state, and has the indexes follow. The changes then wait for [`Books::take_changes`].
    #[inline]
    pub(crate) fn edit<T>(&mut self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state);
        self.update_index();
        result
    }

    pub(crate) fn apply(&mut self, action: Action) {
        self.edit(|state| action.apply_to(state));
    }

    /// For a policy that must try a plan out to know whether it works.
    pub(crate) fn what_if(&mut self) -> WhatIf<'_> {
        WhatIf::new(self)
    }

    /// Whether there are changes or openings to take.
    pub(crate) fn has_news(&self) -> bool {
        !self.state.changes().is_empty() || self.index.has_openings()
    }

    /// Exchanges the changes since the last call, oldest first, for an empty list.
    pub(crate) fn take_changes(&mut self, empty: &mut Vec<Change>) {
        self.state.swap_changes(empty);
        self.indexed = 0;
    }

    pub(crate) fn pop_opening(&mut self) -> Option<Opening> {
        self.index.pop_opening()
    }

    /// Takes a line that may have another front by now. The caller must settle it.
    pub(crate) fn pop_unsettled_line(&mut self) -> Option<LineKey> {
        self.index.pop_unsettled_line()
    }

    /// Takes an agent whose room has changed since it was measured. The caller must refit it.
    pub(crate) fn pop_stale_agent(&mut self) -> Option<AgentKey> {
        self.index.pop_stale_agent()
    }

    /// Measures an agent's room, and works out again which shapes fit there.
    pub(crate) fn refit_agent(&mut self, agent: AgentKey) {
        self.index.refit_agent(&self.state, agent);
    }

    /// Works out again where shapes are allowed, after grants with labels have come or gone.
    pub(crate) fn refit_constraints(&mut self) {
        self.index.refit_constraints(&self.state);
    }

    /// Brings the shares, the ranks and the DRF queue up to date.
    pub(crate) fn rerank(&mut self) {
        self.index.rerank(&self.state);
    }

    /// Brings the order of all roles up to date with their ranks. Revocation reads it, and offers do not.
    pub(crate) fn sort_roles(&mut self) {
        self.index.sort_roles();
    }

    /// Has each debt grow at its new rate from now on. The ranks must be up to date.
    pub(crate) fn settle_debts(&mut self) {
        self.index.settle_debts(&self.state);
    }

    /// The roles whose share or fair share has changed since the last call, and those that have gone.
    pub(crate) fn take_changed_roles(&mut self) -> Vec<RoleKey> {
        self.index.take_changed_roles()
    }

    #[inline]
    fn update_index(&mut self) {
        let changes = self.state.changes();
        if changes.len() > self.indexed {
            self.index.update(&self.state, &changes[self.indexed..]);
            self.indexed = changes.len();
        }
    }
}

/// A copy of the books that is made in short steps, between which they go on changing.
#[derive(Debug)]
pub(crate) struct BooksCopy {
    state: StateCopy,
    index: Option<Box<Index>>,
}

impl BooksCopy {
    /// Abandons any earlier copy.
    pub(crate) fn begin(books: &mut Books) -> Self {
        Self { state: StateCopy::begin(&mut books.state), index: None }
    }

    /// Takes one step, and returns whether that was the last.
    pub(crate) fn step(&mut self, books: &mut Books) -> bool {
        let is_done = self.state.step(&mut books.state);
        self.index = is_done.then(|| books.index.begin_copy().into());
        is_done
    }

    /// The books as they were at the last step, which must have been taken.
    pub(crate) fn finish(self) -> Books {
        let state = self.state.finish();
        let mut index = *self.index.expect("the last step has been taken");
        index.finish_copy(&state);
        Books { indexed: state.changes().len(), state, index }
    }
}
