//! Trying a plan out on the books, and undoing it.
//!
//! Each task of a gang changes where the next may go, and each victim lowers its role's rank. Modelling that
//! beside the books would repeat all their logic, so a policy books the gang for a moment instead.

use std::ops::Deref;
use std::time::Duration;

use super::Books;
use crate::primitives::gpus::Portion;
use crate::primitives::{AgentKey, DemandKey, GrantKey, GuaranteeKey, Stage};

/// The books, with leave to hold trials on them and to change nothing else.
#[derive(Debug)]
pub(crate) struct WhatIf<'a>(&'a mut Books);

impl<'a> WhatIf<'a> {
    pub(super) fn new(books: &'a mut Books) -> Self {
        Self(books)
    }

    /// Begins a trial for a demand that has no holds.
    pub(crate) fn trial(&mut self, demand: DemandKey) -> Trial<'_> {
        assert!(self.demand(demand).holds.is_empty(), "the end of the trial would remove them");
        self.0.edit(|state| state.set_in_trial(true));
        Trial { books: self.0, demand, stopped: Vec::new(), paused: Vec::new() }
    }
}

impl Deref for WhatIf<'_> {
    type Target = Books;

    fn deref(&self) -> &Books {
        self.0
    }
}

/// Changes to the books that are undone when this is dropped.
#[derive(Debug)]
pub(crate) struct Trial<'a> {
    books: &'a mut Books,
    demand: DemandKey,
    /// The grants that are treated as stopping, each with its real stage.
    stopped: Vec<(GrantKey, Stage)>,
    /// The tasks that are treated as paused.
    paused: Vec<GrantKey>,
}

impl Trial<'_> {
    /// Keeps room for one more task of the demand.
    pub(crate) fn hold(
        &mut self,
        agent: AgentKey,
        guarantee: Option<GuaranteeKey>,
        gpus: Vec<Portion>,
    ) {
        let demand = self.demand;
        self.books.edit(|state| state.add_hold(demand, agent, guarantee, gpus, Duration::ZERO));
    }

    /// Treats grants that are not guaranteed, and their gangs, as stopping.
    pub(crate) fn stop(&mut self, victims: &[GrantKey]) {
        let grants: Vec<_> = victims.iter().flat_map(|&victim| self.with_gang(victim)).collect();
        for grant in grants {
            let stage = self.books.edit(|state| state.restage(grant, Stage::Stopping));
            self.stopped.push((grant, stage));
        }
    }

    /// Treats a task and its gang as paused.
    pub(crate) fn pause(&mut self, victim: GrantKey) {
        let running = self.with_gang(victim).filter(|&task| !self.grant(task).is_paused());
        for task in running.collect::<Vec<_>>() {
            self.books.edit(|state| state.set_paused(task, true));
            self.paused.push(task);
        }
    }

    /// Brings the feasibility index up to date with the trial's holds on one agent.
    pub(crate) fn refit_agent(&mut self, agent: AgentKey) {
        self.books.refit_agent(agent);
    }

    /// The same for the constraints that those holds have tipped.
    pub(crate) fn refit_constraints(&mut self) {
        self.books.refit_constraints();
    }
}

impl Deref for Trial<'_> {
    type Target = Books;

    fn deref(&self) -> &Books {
        self.books
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.books.edit(|state| {
            state.end_holds_of(self.demand);
            for (grant, stage) in self.stopped.drain(..).rev() {
                state.restage(grant, stage);
            }
            for task in self.paused.drain(..) {
                state.set_paused(task, false);
            }
            state.set_in_trial(false);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::books::fixture::demand;
    use crate::primitives::CPUS;

    #[test]
    fn a_trial_is_seen_while_it_lasts_and_leaves_nothing_behind() {
        let (mut books, agents) = Books::with_agents(1, "cpus=4");
        let (old, new) = (demand("a", "cpus=3", 1), demand("b", "cpus=2", 1));
        let (old, new) = (books.add_demand(&old), books.add_demand(&new));
        let task = books.start(old, agents[0], 0);
        let before = books.agent(agents[0]).account.clone();

        let mut what_if = books.what_if();
        let mut trial = what_if.trial(new);
        trial.stop(&[task]);
        trial.hold(agents[0], None, Vec::new());
        assert_eq!(trial.agent(agents[0]).account.held()[CPUS], 2000);
        drop(trial);

        assert_eq!(books.agent(agents[0]).account, before);
        assert_eq!(books.victims_of(books.demand(old).member).collect::<Vec<_>>(), [task]);
    }
}
