//! Fair shares by name, for listings and explanations.

use std::collections::BTreeMap;

use offerd_model::RoleName;
use slotmap::SecondaryMap;

use super::filling::Filling;
use crate::books::Books;
use crate::primitives::{RoleKey, Scale, Vector};

/// All that fair shares depend on, as it stands now. The allocator's own fair shares can be a moment behind that in
/// a large cluster. This does not borrow the allocator, so the work can be done on another thread.
#[derive(Debug)]
pub struct FairShareInputs {
    filling: Filling,
    scale: Scale,
    /// Each role that has frameworks.
    roles: Vec<(RoleName, RoleKey)>,
    parents: BTreeMap<RoleName, RoleKey>,
}

/// The shares that there would be if resources could be divided at will, given the policy and all
/// that everyone holds and wants.
#[derive(Debug, Clone, Default)]
pub struct FairShares {
    /// For each role that has frameworks: their share.
    pub own: BTreeMap<RoleName, f64>,
    /// For those roles and all above them: the share of the role together with its children.
    pub with_children: BTreeMap<RoleName, f64>,
}

impl FairShareInputs {
    pub(super) fn new(books: &Books, filling: Filling) -> Self {
        let (mut roles, mut parents) = (Vec::new(), BTreeMap::new());
        for (name, key) in books.roles().named(None) {
            if books.role(key).members > 0 {
                roles.push((name.clone(), key));
                for above in books.roles().lineage(key).skip(1) {
                    parents.insert(books.role(above).name.clone(), above);
                }
            }
        }
        Self { filling, scale: books.scale().clone(), roles, parents }
    }

    /// Shares the cluster out.
    pub fn compute(self) -> FairShares {
        let (Self { filling, scale, roles, parents }, mut fair) = (self, SecondaryMap::new());
        filling.add_to(&mut fair);
        // The last digits are only the filling's rounding errors.
        let share =
            |of: &Vector| (scale.share_in(scale.counted, |kind| of[kind]) * 1e12).round() / 1e12;
        let (own, branch) = (|key| share(&fair[key].own), |key| share(&fair[key].branch));
        FairShares {
            own: roles.iter().map(|(name, key)| (name.clone(), own(*key))).collect(),
            with_children: roles
                .into_iter()
                .chain(parents)
                .map(|(name, key)| (name, branch(key)))
                .collect(),
        }
    }
}
