//! The order in which the grants of one framework, or of one guarantee, are taken back.
//!
//! Keeping every lineup sorted would be the dearest part of a launch and an end, and few are ever
//! read. So one is sorted when it is, and kept so until that has cost as much as sorting it again.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::OnceLock;

use offerd_model::Time;
use slotmap::SecondaryMap;

use crate::books::{Grant, Stage};
use crate::{Allocator, GrantKey};

/// A longer one always stays sorted, as sorting it would hold up allocation.
const LONGEST_UNSORTED: usize = 10_000;
/// Changes for each grant, after which a lineup is left unsorted until it is next read.
const CHANGES: usize = 4;

/// Holds and offers, then the lowest priority, then the newest.
pub(crate) type VictimOrder = (Stage, i32, Reverse<Time>, Reverse<GrantKey>);

#[derive(Debug, Clone, Default)]
pub(crate) struct Lineup {
    grants: Vec<GrantKey>,
    sorted: OnceLock<BTreeSet<VictimOrder>>,
    /// Since it was sorted.
    changes: usize,
}

impl Lineup {
    pub(crate) fn is_empty(&self) -> bool {
        self.grants.is_empty()
    }

    /// The first to go is first.
    pub(crate) fn in_order(
        &self,
        grants: &SecondaryMap<GrantKey, Grant>,
    ) -> impl DoubleEndedIterator<Item = GrantKey> + use<'_> {
        let sort = || self.grants.iter().map(|&key| grants[key].victim_order(key)).collect();
        self.sorted.get_or_init(sort).iter().map(|&(.., Reverse(key))| key)
    }

    fn set(&mut self, grants: &mut SecondaryMap<GrantKey, Grant>, key: GrantKey, present: bool) {
        let Grant { place_in_lineup: place, .. } = grants[key];
        if present {
            grants[key].place_in_lineup = self.grants.len() as u32;
            self.grants.push(key);
        } else {
            self.grants.swap_remove(place as usize);
            self.grants
                .get(place as usize)
                .into_iter()
                .for_each(|&moved| grants[moved].place_in_lineup = place);
        }
        let is_long = self.grants.len() > LONGEST_UNSORTED;
        match self.sorted.get_mut() {
            None if is_long => drop(self.in_order(grants)),
            None => {}
            Some(_) if !is_long && self.changes > CHANGES * self.grants.len() => {
                (self.sorted, self.changes) = Default::default()
            }
            Some(sorted) => {
                let order = grants[key].victim_order(key);
                if present {
                    sorted.insert(order)
                } else {
                    sorted.remove(&order)
                };
                self.changes = if is_long { 0 } else { self.changes + 1 };
            }
        }
    }
}

impl Allocator {
    /// Puts a grant in its lineup, or takes it out. One that is leaving has none.
    pub(crate) fn line_grant_up(&mut self, key: GrantKey, present: bool) {
        let grant = &self.grants[key];
        let lineup = match grant.guarantee {
            _ if grant.stage == Stage::Leaving => return,
            Some(guarantee) => &mut self.guarantees[guarantee].grants,
            None => &mut self.members[grant.member].victims,
        };
        lineup.set(&mut self.grants, key, present);
    }

    pub(crate) fn audit_lineups(&self) -> bool {
        let members = self.members.values().map(|member| &member.victims);
        let lineups =
            members.chain(self.guarantees.all.values().map(|guarantee| &guarantee.grants));
        let is_right = |lineup: &Lineup| {
            let orders = lineup.grants.iter().map(|&key| self.grants[key].victim_order(key));
            (0..).zip(&lineup.grants).all(|(place, &key)| self.grants[key].place_in_lineup == place)
                && lineup.sorted.get().is_none_or(|sorted| *sorted == orders.collect())
        };
        let staying = self.grants.values().filter(|grant| grant.stage != Stage::Leaving);
        lineups.clone().all(is_right)
            && lineups.map(|lineup| lineup.grants.len()).sum::<usize>() == staying.count()
    }
}
