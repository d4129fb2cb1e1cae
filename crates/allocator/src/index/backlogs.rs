//! Each person's jobs, summed, so that fair shares cost no more for a long queue than for a short one.
//!
//! Most of a person's jobs are *quiet*: they have been promised nothing, and either want nothing more or are behind the
//! front of a line. Quiet jobs that ask for the same differ only in their counts, so they are added up. The few others
//! are listed.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use crate::primitives::{DemandKey, Loan, MemberKey, ShapeKey};
use crate::state::{Change, Posting, State, Status};

#[derive(Debug, Clone, Default)]
pub(crate) struct Backlogs {
    people: FxHashMap<MemberKey, Backlog>,
    filings: SecondaryMap<DemandKey, Filing>,
}

#[derive(Debug, Clone, Default)]
struct Backlog {
    active: BTreeSet<DemandKey>,
    quiet: Vec<Cohort>,
}

/// Quiet jobs that ask for the same.
#[derive(Debug, Clone)]
pub(crate) struct Cohort {
    asks: Asks,
    demands: BTreeSet<DemandKey>,
    tasks: u64,
    wanted: u128,
}

/// A shape and a loan, and whether guaranteed and revocable resources are taken.
type Asks = (ShapeKey, Loan, bool, bool);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Filing {
    member: MemberKey,
    /// If it is quiet: what it asks for, its tasks, and the launches that it wants.
    quiet: Option<(Asks, u64, u64)>,
}

impl Cohort {
    /// Any one of its demands.
    pub(crate) fn example(&self) -> DemandKey {
        *self.demands.first().expect("an empty cohort is removed")
    }

    pub(crate) fn tasks(&self) -> u64 {
        self.tasks
    }

    pub(crate) fn wanted(&self) -> u64 {
        self.wanted.try_into().unwrap_or(u64::MAX)
    }
}

impl Backlogs {
    /// A person's demands that are not quiet.
    pub(crate) fn active(&self, member: MemberKey) -> impl Iterator<Item = DemandKey> {
        self.people.get(&member).into_iter().flat_map(|backlog| &backlog.active).copied()
    }

    pub(crate) fn quiet(&self, member: MemberKey) -> &[Cohort] {
        self.people.get(&member).map_or(&[], |backlog| &backlog.quiet)
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, state: &State) {
        match *change {
            Change::DemandAdded(key) => self.refile(key, state),
            Change::WantedSet(key)
            | Change::Launched(key)
            | Change::DemandRemoved(key)
            | Change::StatusChanged { demand: key, .. }
            | Change::Booked(Posting { demand: key, is_trial: false, .. })
            | Change::Released(Posting { demand: key, is_trial: false, .. })
                if self.filings.contains_key(key) =>
            {
                self.refile(key, state);
            }
            Change::MemberRemoved(member) => drop(self.people.remove(&member)),
            _ => {}
        }
    }

    fn refile(&mut self, key: DemandKey, state: &State) {
        let new =
            state.demands().get(key).filter(|demand| demand.job_order.is_some()).map(|demand| {
                let is_quiet = (demand.status == Status::Behind || demand.wanted == Some(0))
                    && demand.promised() == 0
                    && demand.resumes.is_none();
                let asks = (
                    demand.loosest(),
                    demand.loan,
                    demand.takes_guarantee(),
                    demand.takes_revocable(),
                );
                let quiet =
                    is_quiet.then_some((asks, demand.tasks, demand.wanted.unwrap_or(u64::MAX)));
                Filing { member: demand.member, quiet }
            });
        if self.filings.get(key) == new.as_ref() {
            return;
        }
        if let Some(old) = self.filings.remove(key) {
            self.people.entry(old.member).or_default().remove(key, old);
        }
        if let Some(new) = new {
            self.people.entry(new.member).or_default().add(key, new);
            self.filings.insert(key, new);
        }
    }
}

impl Backlog {
    fn add(&mut self, key: DemandKey, filing: Filing) {
        let Some((asks, tasks, wanted)) = filing.quiet else {
            self.active.insert(key);
            return;
        };
        let place = self.quiet.iter().position(|cohort| cohort.asks == asks).unwrap_or_else(|| {
            self.quiet.push(Cohort { asks, demands: BTreeSet::new(), tasks: 0, wanted: 0 });
            self.quiet.len() - 1
        });
        let cohort = &mut self.quiet[place];
        cohort.demands.insert(key);
        (cohort.tasks, cohort.wanted) = (cohort.tasks + tasks, cohort.wanted + u128::from(wanted));
    }

    fn remove(&mut self, key: DemandKey, filing: Filing) {
        let Some((asks, tasks, wanted)) = filing.quiet else {
            self.active.remove(&key);
            return;
        };
        self.quiet.retain_mut(|cohort| {
            if cohort.asks == asks {
                cohort.demands.remove(&key);
                (cohort.tasks, cohort.wanted) =
                    (cohort.tasks - tasks, cohort.wanted - u128::from(wanted));
            }
            !cohort.demands.is_empty()
        });
    }
}
