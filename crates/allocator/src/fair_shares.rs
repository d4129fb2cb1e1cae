//! What each role is owed, for people. No decision reads it.

use std::collections::BTreeMap;

use offerd_model::RoleName;

use crate::Allocator;
use crate::amounts::KindSet;
use crate::fluid::{self, Fluid};

/// All that fair shares depend on. Working them out can take time in the square of the roles, so it
/// needs no allocator, and can be done on another thread.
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
    /// Of each role's own frameworks, if it has any.
    pub own: BTreeMap<RoleName, f64>,
    /// Of those roles and all above them, each with its children.
    pub with_children: BTreeMap<RoleName, f64>,
}

impl Allocator {
    /// As they stand.
    pub fn fair_share_inputs(&self) -> FairShareInputs {
        let (fluid, leaves) = self.empty_fluid(false);
        let named = leaves.into_iter().map(|(role, leaf)| (self.roles[role].name.clone(), leaf));
        FairShareInputs { fluid, counted: self.scale.counted, leaves: named.collect() }
    }
}

impl FairShareInputs {
    /// Shares the cluster out.
    pub fn settle(mut self) -> FairShares {
        self.fluid.fill();
        let (mut own, mut sums) = (BTreeMap::new(), BTreeMap::<_, fluid::Vector>::new());
        for (role, leaf) in self.leaves {
            let has = &self.fluid.nodes[leaf].has;
            for above in role.lineage() {
                sums.entry(above)
                    .or_default()
                    .iter_mut()
                    .zip(has)
                    .for_each(|(sum, part)| *sum += part);
            }
            own.insert(role, fluid::share(has, self.counted));
        }
        let shares = sums.into_iter().map(|(role, sum)| (role, fluid::share(&sum, self.counted)));
        FairShares { own, with_children: shares.collect() }
    }
}
