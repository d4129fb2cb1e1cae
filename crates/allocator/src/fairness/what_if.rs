//! The fair shares that some change would bring, for advice that has been tried.

use std::collections::BTreeMap;

use offerd_model::{RoleName, Weight};
use slotmap::SecondaryMap;

use super::filling::{Filling, Sources};
use super::pools::Slots;
use super::upkeep::ContentUntil;
use crate::books::Books;
use crate::primitives::{Amounts, DemandKey, KindSet, RoleKey};
use crate::state::FairShare;

/// A change that nobody has made.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Supposed {
    pub(crate) weights: Vec<(RoleKey, Weight)>,
    pub(crate) limits: Vec<(RoleKey, Amounts)>,
    /// The kinds in `fair-resources`.
    pub(crate) counted: Option<KindSet>,
    /// A demand that takes revocable resources, whatever it has stated.
    pub(crate) revocable: Option<DemandKey>,
}

impl Supposed {
    pub(super) fn takes_revocable(&self, books: &Books, key: DemandKey) -> bool {
        books.demand(key).takes_revocable() || self.revocable == Some(key)
    }

    pub(super) fn weight_of(&self, role: RoleKey) -> Option<Weight> {
        self.weights.iter().find_map(|&(key, weight)| (key == role).then_some(weight))
    }

    pub(super) fn limit_of(&self, role: RoleKey) -> Option<&Amounts> {
        self.limits.iter().find_map(|(key, most)| (*key == role).then_some(most))
    }
}

pub(crate) struct WhatIfShares<'a> {
    pub(super) books: &'a Books,
    pub(super) content_until: ContentUntil<'a>,
    pub(super) past_use: &'a BTreeMap<RoleName, f64>,
    pub(super) slots: Slots,
    /// The nodes of the tree, which is a measure of the work that each answer takes.
    pub(super) nodes: usize,
}

impl WhatIfShares<'_> {
    pub(crate) fn work(&self) -> usize {
        self.nodes
    }

    /// Every role's fair share, if the change were made.
    pub(crate) fn if_changed(&mut self, supposed: &Supposed) -> SecondaryMap<RoleKey, FairShare> {
        let (books, scale) = (self.books, self.books.scale());
        let mut all = SecondaryMap::new();
        self.filling(supposed).add_to(&mut all);
        for (key, role) in books.roles().iter() {
            let fair = all.entry(key).expect("the role is live").or_default();
            fair.share =
                scale.share_in(supposed.counted.unwrap_or(scale.counted), |kind| fair.own[kind]);
            if role.is_borrower() {
                fair.clone_from(&role.fair);
            }
        }
        all
    }

    pub(super) fn filling(&mut self, supposed: &Supposed) -> Filling {
        let is_content = &mut |demand| (self.content_until)(demand).is_some();
        let (past_use, slots) = (self.past_use, &mut self.slots);
        let mut sources = Sources { supposed, past_use, is_content, slots, work: 0 };
        Filling::of_capacity(self.books, &mut sources)
    }
}
