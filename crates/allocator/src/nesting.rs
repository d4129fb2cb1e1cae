//! Nested roles, reduced to one effective weight for each role that has frameworks.
//!
//! Ranking a parent by the sum of its children starves some of them, and comparing ancestors in
//! pairs can revoke in circles. So the tree is worked out in `fluid.rs` from demand alone, and the
//! flat rules are applied to the result. A role's own frameworks stand beside its children, with
//! weight 1.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::{RoleName, Time};
use offerd_resources::UNIT;

use crate::amounts::{Amounts, LENT_CPUS, PLACES};
use crate::books::{Books, Stage};
use crate::borrowing::Loan;
use crate::fluid::{Fluid, Vector};
use crate::rank::Weighting;
use crate::{Allocator, RoleKey};

const SHORTEST_REST: Duration = Duration::from_millis(100);
/// About twenty times what one node of one step costs, so that a vast tree takes little of a core.
const REST_PER_NODE: Duration = Duration::from_micros(2);
/// Stands for the count of an open-ended demand.
const COUNTLESS: u64 = 1 << 40;

#[derive(Debug, Clone, Default)]
pub(crate) struct Nesting {
    /// The roles that have a parent.
    pub(crate) nested_roles: usize,
    /// Demand or policy has changed since the weights were worked out.
    pub(crate) stale: bool,
    rested_at: Time,
}

impl Nesting {
    pub(crate) fn due_at(&self) -> Option<Time> {
        (self.stale && self.nested_roles > 0).then_some(self.rested_at)
    }
}

impl Allocator {
    pub(crate) fn reweigh(&mut self, now: Time) {
        if self.nesting.due_at().is_none_or(|at| at > now) {
            return;
        }
        let mut work = 0;
        for borrowing in [false, true].into_iter().take(1 + usize::from(self.borrowing.roles > 0)) {
            let (mut fluid, leaves) = self.empty_fluid(borrowing);
            work += fluid.fill();
            for (role, leaf) in leaves {
                let top = &self.roles[self.lineage(role).last().unwrap_or(role)];
                let weighting =
                    Weighting::part_of(top.policy.weight, fluid.nodes[leaf].part_of_top);
                self.set_weighting(role, if borrowing { weighting.borrowing() } else { weighting });
            }
        }
        self.nesting.stale = false;
        self.nesting.rested_at = now
            + SHORTEST_REST.max(REST_PER_NODE.saturating_mul(work.try_into().unwrap_or(u32::MAX)));
    }

    /// For each role that has frameworks: the dominant share of their tasks.
    pub fn allocated_shares(&self) -> BTreeMap<RoleName, f64> {
        let share = |books: &Books| {
            self.scale.share_as_float(&(books.at(Stage::Running) + &books.at(Stage::Leaving)))
        };
        self.roles
            .values()
            .filter(|role| !role.members.is_empty() && !role.is_borrower())
            .map(|role| (role.name.clone(), share(&role.books)))
            .collect()
    }

    /// With `borrowing` it is the lent cpus that are shared out, and among the roles' borrowers.
    pub(crate) fn empty_fluid(&self, borrowing: bool) -> (Fluid, Vec<(RoleKey, usize)>) {
        let lent = self.borrowing.lendable.all_lent().only([LENT_CPUS].into_iter().collect());
        let (total, counted) =
            if borrowing { (lent, lent.kinds()) } else { (self.scale.total, self.scale.counted) };
        let mut fluid = Fluid::new(total.kinds(), counted);
        let (mut nodes, mut leaves) = (slotmap::SecondaryMap::new(), Vec::new());
        // By name, a parent comes before its children.
        for &key in self.role_keys.values() {
            let role = &self.roles[key];
            let parent = role.parent.map_or(Fluid::ROOT, |parent| nodes[parent]);
            let limit = role
                .limit
                .as_ref()
                .map_or([f64::INFINITY; PLACES], |limit| fractions(&limit.most, &total));
            let node = fluid.add_node(
                parent,
                role.policy.weight.thousandths() as f64 / UNIT as f64,
                limit,
            );
            nodes.insert(key, node);
            let own = if borrowing { role.borrower } else { Some(key) };
            if let Some(key) = own.filter(|&own| !self.roles[own].members.is_empty()) {
                let leaf =
                    if role.children.is_empty() { node } else { fluid.add_node(node, 1.0, limit) };
                let demand = self.fluid_demand(key, &total);
                fluid.set_demand(leaf, demand, self.guaranteed_part(key, &demand));
                leaves.push((key, leaf));
            }
        }
        (fluid, leaves)
    }

    /// Leaving tasks count, as they will be wanted again. Offers and holds are among what is wanted.
    fn fluid_demand(&self, key: RoleKey, total: &Amounts) -> Vector {
        let books = &self.roles[key].books;
        let mut sum = fractions(&(books.at(Stage::Running) + &books.at(Stage::Leaving)), total);
        for demand in self
            .own_demands(key)
            .filter(|&demand| !self.is_hopeless(demand))
            .map(|demand| &self.demands[demand])
            .filter(|demand| demand.loan != Loan::CpusAndMem)
        {
            // What takes only guaranteed resources can grow no further than its offers and holds.
            let most = if demand.takes_revocable() {
                COUNTLESS
            } else {
                demand.offered + demand.holds.len() as u64
            };
            let count = demand.wanted.unwrap_or(COUNTLESS).min(most) as f64;
            sum.iter_mut()
                .zip(fractions(&self.shapes[demand.shape].amounts, total))
                .for_each(|(sum, each)| *sum += count * each);
        }
        sum
    }

    /// The fraction of a role's demand that guarantees give it, whatever its rank.
    fn guaranteed_part(&self, key: RoleKey, demand: &Vector) -> f64 {
        let given = self.fractions(&self.roles[key].guaranteed);
        let asked = (0..PLACES).filter(|&kind| demand[kind] > 0.0);
        asked.map(|kind| given[kind] / demand[kind]).fold(1.0, f64::min)
    }

    pub(crate) fn fractions(&self, amounts: &Amounts) -> Vector {
        fractions(amounts, &self.scale.total)
    }
}

fn fractions(amounts: &Amounts, total: &Amounts) -> Vector {
    std::array::from_fn(|kind| match total[kind] {
        0 => 0.0,
        total => amounts[kind] as f64 / total as f64,
    })
}
