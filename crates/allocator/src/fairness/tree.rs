//! Builds the input of the fluid filling from the books: the tree of roles, and all that each wants.

use offerd_resources::UNIT;
use slotmap::SecondaryMap;

use super::fluid::Fluid;
use crate::books::Books;
use crate::placement::gang_fit;
use crate::primitives::{Amounts, DemandKey, LENT_CPUS, Loan, PLACES, RoleKey, Vector};
use crate::quota::limits;

/// Stands for the count of an open-ended demand.
const COUNTLESS: u64 = 1 << 40;

/// What is to be shared out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pool {
    /// The cluster, among the roles.
    Capacity,
    /// The cpus that agents lend, among the roles' borrowers.
    Lent,
}

/// A fluid cluster that is yet to be filled, and the leaf of each role that has frameworks. A role's own
/// frameworks stand beside its children, with weight 1.
pub(super) fn build(books: &Books, pool: Pool) -> (Fluid, Vec<(RoleKey, usize)>) {
    let (total, counted) = match pool {
        Pool::Capacity => (books.scale().total, books.scale().counted),
        Pool::Lent => {
            let lent = books.agents().lendable().all_lent().only([LENT_CPUS].into_iter().collect());
            (lent, lent.kinds())
        }
    };
    let mut fluid = Fluid::new(total.kinds(), counted);
    let (mut nodes, mut leaves) = (SecondaryMap::new(), Vec::new());
    for (_, key) in books.roles().named(None) {
        let role = books.role(key);
        let parent = role.parent.map_or(Fluid::ROOT, |parent| nodes[parent]);
        let limit =
            role.limit.as_ref().map_or([f64::INFINITY; PLACES], |most| most.fractions_of(&total));
        let weight = role.policy.weight.thousandths() as f64 / UNIT as f64;
        let node = fluid.add_node(parent, weight, limit);
        nodes.insert(key, node);
        let own = if pool == Pool::Lent { role.borrower } else { Some(key) };
        if let Some(key) = own.filter(|&own| books.role(own).members > 0) {
            let leaf =
                if role.children.is_empty() { node } else { fluid.add_node(node, 1.0, limit) };
            let wants = all_wanted(books, key, &total);
            fluid.set_demand(leaf, wants, guaranteed_part(books, key, &wants));
            leaves.push((key, leaf));
        }
    }
    (fluid, leaves)
}

/// Whether no amount of waiting can help a demand, but only a change of agents or of policy. Such a demand
/// adds nothing to what its role is owed.
pub(crate) fn is_hopeless(books: &Books, key: DemandKey) -> bool {
    let (demand, serving) = (books.demand(key), books.serving(key));
    let is_covered = |key| {
        let guarantee = books.guarantee(key);
        guarantee.covers(&guarantee.coverage.size, &serving)
    };
    !gang_fit::could_ever_fit(books, demand.loosest())
        || limits::over(books, demand.role).any(|(_, most, _)| !most.contains(&serving))
        || !(demand.takes_revocable() || books.roles().guarantees_of(demand.role).any(is_covered))
}

/// What a role's tasks have plus what its demands want, as fractions of `total`. Stopping tasks count, as they
/// will be wanted again. Offers and holds are part of what is wanted.
fn all_wanted(books: &Books, role: RoleKey, total: &Amounts) -> Vector {
    let mut sum = books.role(role).account.allocated().fractions_of(total);
    for key in books.demands_in(role) {
        let demand = books.demand(key);
        if demand.loan == Loan::CpusAndMem || is_hopeless(books, key) {
            continue;
        }
        // A demand that takes only guaranteed resources can grow no further than it has been promised.
        let most = if demand.takes_revocable() { COUNTLESS } else { demand.promised() };
        let count = demand.wanted.unwrap_or(COUNTLESS).min(most) as f64;
        for (sum, each) in sum.iter_mut().zip(books.shape_of(key).amounts.fractions_of(total)) {
            *sum += count * each;
        }
    }
    sum
}

/// The fraction of what a role wants that guarantees give it, whatever its rank.
fn guaranteed_part(books: &Books, role: RoleKey, wants: &Vector) -> f64 {
    let given = books.scale().fractions(&books.role(role).guaranteed);
    let asked = (0..PLACES).filter(|&kind| wants[kind] > 0.0);
    asked.map(|kind| given[kind] / wants[kind]).fold(1.0, f64::min)
}
