//! Keeps one resumption for each paused task or gang, and resumes those that have been offered their cpus.
//! `state/pauses.rs` says what a resumption is.

use std::collections::BTreeSet;

use offerd_model::Time;
use rustc_hash::FxHashMap;

use super::stranded::Stranded;
use crate::books::{Action, Books, Plan};
use crate::primitives::{Account, DemandKey};
use crate::quota::limits;
use crate::state::{Absence, Change, PauseUnit};

#[derive(Debug, Clone, Default)]
pub(crate) struct Resumptions {
    demands: FxHashMap<PauseUnit, DemandKey>,
    /// The units whose resumptions are missing, or are for other tasks than are paused now.
    stale: BTreeSet<PauseUnit>,
    offered: BTreeSet<DemandKey>,
    /// Those that may have a task on an agent which gets no offers.
    out_of_service: BTreeSet<DemandKey>,
    stranded: Stranded,
}

impl Resumptions {
    #[inline(always)]
    pub(crate) fn observe(&mut self, change: &Change, books: &Books) {
        self.stranded.observe(change);
        match *change {
            Change::PauseChanged(unit) => drop(self.stale.insert(unit)),
            Change::DemandAdded(key) => {
                if let Some(task) = books.demand(key).resumes {
                    self.demands.insert(PauseUnit::of(task, books.grant(task)), key);
                    self.out_of_service.insert(key);
                }
            }
            Change::Offered(key)
                if !self.demands.is_empty() && books.demand(key).resumes.is_some() =>
            {
                self.offered.insert(key);
            }
            Change::OnlineChanged(agent)
                if !self.demands.is_empty() && !books.agent(agent).online =>
            {
                let grants = books
                    .agent(agent)
                    .grants
                    .iter()
                    .map(|&key| PauseUnit::of(key, books.grant(key)));
                self.out_of_service.extend(grants.filter_map(|unit| self.demands.get(&unit)));
            }
            _ => {}
        }
    }

    pub(crate) fn next_look_for_stranded(&self) -> Option<Time> {
        self.stranded.due_at().filter(|_| !self.demands.is_empty())
    }

    pub(crate) fn revoke_stranded(&mut self, books: &Books) -> Plan {
        self.stranded.plan(books, self.demands.values().copied())
    }

    pub(crate) fn any_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// The next step in replacing the stale resumptions. What follows from one must be done before the next.
    pub(crate) fn next_renewal(&mut self, books: &Books) -> Option<Action> {
        let &unit = self.stale.first()?;
        if let Some(&key) = self.demands.get(&unit) {
            if books.demand(key).wanted != Some(0) {
                return Some(Action::SetWanted(key, Some(0)));
            }
            self.demands.remove(&unit);
            return Some(Action::RemoveResumption(key));
        }
        self.stale.remove(&unit);
        books.paused_in(unit).next().map(|_| Action::AddResumption(unit))
    }

    /// The next resumption that has its cpus.
    pub(crate) fn next_resume(&mut self, books: &Books) -> Option<Action> {
        while let Some(key) = self.offered.pop_first() {
            if books.demands().get(key).is_some_and(|demand| demand.offered == demand.size()) {
                return Some(Action::Resume(key));
            }
        }
        let pins = |key| &books.shape_of(key).constraints.pins;
        self.out_of_service.retain(|&key| {
            books.demands().get(key).is_some()
                && pins(key).iter().any(|&(agent, _)| !books.agent(agent).online)
        });
        self.out_of_service
            .iter()
            .copied()
            .find(|&key| may_resume_unasked(books, key))
            .map(Action::Resume)
    }
}

/// An agent that is draining or set aside gets no offers, and would never empty if its paused tasks waited for one.
/// They resume as soon as their cpus are idle.
fn may_resume_unasked(books: &Books, key: DemandKey) -> bool {
    let shape = books.shape_of(key);
    let has_room = |&(agent, tasks)| {
        let agent = books.agent(agent);
        let is_idling =
            !agent.online && matches!(agent.absence, Absence::Draining | Absence::SetAside);
        shape.count_in(&if is_idling { agent.unbooked() } else { agent.free() }) >= tasks
    };
    shape.constraints.pins.iter().all(has_room)
        && limits::short_for(books, key, Account::all).is_none()
}
