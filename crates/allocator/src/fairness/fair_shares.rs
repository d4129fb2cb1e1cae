//! Each role's fair share, for listings and explanations. No decision reads it.

use std::collections::BTreeMap;

use offerd_model::RoleName;

use super::fluid::{self, Fluid};
use super::tree::{self, Pool};
use crate::books::Books;
use crate::primitives::{KindSet, Vector};

/// All that fair shares depend on. Computing them can take time quadratic in the number of roles, so this
/// does not borrow the allocator, and the work can be done on another thread.
#[derive(Debug)]
pub struct FairShareInputs {
    fluid: Fluid,
    counted: KindSet,
    /// Each role that has frameworks, and their leaf.
    leaves: Vec<(RoleName, usize)>,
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
    pub(crate) fn of(books: &Books) -> Self {
        let (fluid, leaves) = tree::build(books, Pool::Capacity);
        let named = leaves.into_iter().map(|(role, leaf)| (books.role(role).name.clone(), leaf));
        Self { fluid, counted: books.scale().counted, leaves: named.collect() }
    }

    /// Shares the cluster out.
    pub fn compute(mut self) -> FairShares {
        self.fluid.fill();
        let (mut own, mut sums) = (BTreeMap::new(), BTreeMap::<_, Vector>::new());
        for (role, leaf) in self.leaves {
            let has = self.fluid.has(leaf);
            for above in role.lineage() {
                for (sum, part) in sums.entry(above).or_default().iter_mut().zip(has) {
                    *sum += part;
                }
            }
            own.insert(role, fluid::share(has, self.counted));
        }
        let shares = sums.into_iter().map(|(role, sum)| (role, fluid::share(&sum, self.counted)));
        FairShares { own, with_children: shares.collect() }
    }
}
