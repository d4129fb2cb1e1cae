//! A demand that takes borrowed resources too is several here: one for each way of being served.
//!
//! These *siblings* have their own shapes and their own places in line, and one count between them.
//! What one is promised, the others no longer want. The caller knows only the first, their *lead*.

use std::collections::BTreeSet;

use offerd_model::{Class, Classes, Time};
use offerd_resources::Kind;
use slotmap::SecondaryMap;

use crate::borrowing::Loan;
use crate::{Allocator, DemandKey, FrameworkKey};

#[derive(Debug, Clone, Default)]
pub(crate) struct Siblings {
    /// By lead. A demand that is alone is not here.
    groups: SecondaryMap<DemandKey, Group>,
    /// The leads whose count is to be shared out again.
    stale: BTreeSet<DemandKey>,
}

#[derive(Debug, Clone)]
struct Group {
    keys: Vec<DemandKey>,
    wanted: Option<u64>,
}

impl Siblings {
    pub(crate) fn note_change(&mut self, lead: DemandKey) {
        self.stale.extend(self.groups.contains_key(lead).then_some(lead));
    }

    pub(crate) fn count_launch(&mut self, lead: DemandKey) {
        let wanted = self.groups.get_mut(lead).and_then(|group| group.wanted.as_mut());
        wanted.into_iter().for_each(|wanted| *wanted = wanted.saturating_sub(1));
        self.note_change(lead);
    }
}

impl Allocator {
    /// Adds a demand for `wanted` more launches, in place of the count that is stated.
    pub fn add_demand(
        &mut self,
        framework: FrameworkKey,
        stated: &offerd_model::Demand,
        wanted: Option<u64>,
        now: Time,
    ) -> DemandKey {
        self.now = now;
        let borrows = stated.classes.contains(Class::Borrowed);
        let loans = [
            (Loan::None, stated.classes != Classes::BORROWED),
            (Loan::Cpus, borrows),
            (Loan::CpusAndMem, borrows && stated.shape.get(&Kind::MEM) > 0),
        ];
        let mut keys = Vec::new();
        for (loan, _) in loans.into_iter().filter(|&(_, taken)| taken) {
            keys.push(self.add_sibling(framework, stated, loan, keys.first().copied(), wanted));
        }
        let lead = keys[0];
        if keys.len() > 1 {
            self.siblings.groups.insert(lead, Group { keys, wanted });
        }
        lead
    }

    /// Changes how many more launches a counted demand wants, and clears a demand's filters.
    pub fn restate_demand(&mut self, lead: DemandKey, wanted: Option<u64>, now: Time) {
        self.now = now;
        assert_eq!(self.demands[lead].wanted.is_some(), wanted.is_some(), "that is another demand");
        self.siblings.groups.get_mut(lead).into_iter().for_each(|group| group.wanted = wanted);
        let keys: Vec<_> = self.siblings_of(lead).collect();
        let had_holds = keys.iter().any(|&key| !self.demands[key].holds.is_empty());
        // Borrowed offers are the first to be given up.
        for &key in keys.iter().rev() {
            self.restate_sibling(key, self.part_of_count(key, wanted));
        }
        if had_holds && wanted == Some(0) {
            self.note_wasted_hold(self.demands[lead].framework, now);
        }
    }

    /// Ends a demand, with its offers and holds. Its tasks run on.
    pub fn withdraw_demand(&mut self, lead: DemandKey, now: Time) {
        let keys = self.siblings.groups.remove(lead).map_or(vec![lead], |group| group.keys);
        keys.into_iter().rev().for_each(|key| self.withdraw_sibling(key, now));
    }

    /// Launches that a demand wants and has no offer for. `None` if it is open-ended.
    pub fn unmet(&self, lead: DemandKey) -> Option<u64> {
        let Some(group) = self.siblings.groups.get(lead) else { return self.demands[lead].unmet() };
        let (offered, size) =
            (group.keys.iter().map(|&key| self.demands[key].offered), self.demands[lead].size());
        group.wanted.map(|wanted| wanted.saturating_sub(offered.sum()) / size * size)
    }

    /// A demand and its siblings, the lead first.
    pub(crate) fn siblings_of(&self, key: DemandKey) -> impl Iterator<Item = DemandKey> {
        let group = self.siblings.groups.get(self.demands[key].lead);
        group
            .map(|group| group.keys.iter().copied())
            .into_iter()
            .flatten()
            .chain(group.is_none().then_some(key))
    }

    pub(crate) fn has_siblings(&self, key: DemandKey) -> bool {
        self.siblings.groups.contains_key(self.demands[key].lead)
    }

    pub(crate) fn sibling_with(&self, key: DemandKey, loan: Loan) -> Option<DemandKey> {
        if self.demands[key].loan == loan {
            return Some(key);
        }
        self.siblings_of(key).find(|&sibling| self.demands[sibling].loan == loan)
    }

    /// Brings one group's counts up to date with its offers and holds, and says whether there was one.
    pub(crate) fn share_out_a_count(&mut self) -> bool {
        let Some(lead) = self.siblings.stale.pop_first() else { return false };
        let Some(Group { keys, wanted }) = self.siblings.groups.get(lead).cloned() else {
            return true;
        };
        for key in keys.into_iter().rev() {
            self.demands[key].wanted = self.part_of_count(key, wanted);
            self.settle(key);
        }
        true
    }

    /// What is left of `wanted` beside the offers and holds of the others. One gang at a time has any.
    fn part_of_count(&self, key: DemandKey, wanted: Option<u64>) -> Option<u64> {
        let others = self.siblings_of(key).filter(|&other| other != key);
        let promised: u64 = others
            .map(|other| &self.demands[other])
            .map(|other| other.offered + other.holds.len() as u64)
            .sum();
        let gang_elsewhere = promised > 0 && self.demands[key].gang.is_some();
        wanted.map(|wanted| if gang_elsewhere { 0 } else { wanted.saturating_sub(promised) })
    }

    pub(crate) fn audit_siblings(&self) -> bool {
        self.siblings.groups.values().all(|group| {
            let right = |&key: &DemandKey| {
                self.demands[key].wanted == self.part_of_count(key, group.wanted)
            };
            group.keys.iter().all(right)
        })
    }
}
