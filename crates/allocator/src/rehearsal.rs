//! Tries a remedy on a copy of a small cluster.
//!
//! A remedy is found by the checks that one claimant faces. A change of policy can give others a claim too, and where
//! room is scarce they may take what was meant for it. Only playing the cluster forward shows that.

use offerd_model::{RoleName, RolePolicy, Time};

use crate::allocator::Allocator;
use crate::dry_run::Playback;
use crate::explain::Remedy;
use crate::primitives::{DemandKey, Stage};

/// What it may take to try one remedy for each of a cluster's demands. A copy, a round and a launch each count as
/// much as the cluster has agents, roles, demands and grants. In all it is some tens of milliseconds.
const WORK: usize = 500_000;
/// A copy that may not take this many rounds and launches is unlikely to come to rest, and is not made.
const FEWEST_STEPS: usize = 32;

/// Whether a copy of the cluster comes to rest after a remedy with no more tasks for the demand than it has now.
/// It is false where that cannot be found out quickly.
pub fn fails_in_rehearsal(
    allocator: &Allocator,
    demand: DemandKey,
    remedy: &Remedy,
    now: Time,
) -> bool {
    let books = allocator.books();
    let steps = WORK / books.size_of_a_copy() / books.demands().len();
    if steps < FEWEST_STEPS || matches!(remedy, Remedy::TakeRevocable | Remedy::Borrow) {
        return false;
    }
    let mut copy = allocator.clone();
    copy.take_decisions();
    apply(&mut copy, demand, remedy);
    Playback::of(&mut copy, now, steps).is_at_rest
        && tasks_of(&copy, demand) <= tasks_of(allocator, demand)
}

fn apply(allocator: &mut Allocator, demand: DemandKey, remedy: &Remedy) {
    match remedy {
        Remedy::BringBack(agents) => {
            agents.iter().for_each(|&(agent, _)| allocator.set_online(agent, true));
        }
        Remedy::Limits(limits) => limits.iter().for_each(|(role, most)| {
            change_role(allocator, role, |policy| policy.limit = most.clone());
        }),
        Remedy::Weights(weights) => weights.iter().for_each(|(role, weight)| {
            change_role(allocator, role, |policy| policy.weight = *weight);
        }),
        Remedy::NoMinRun(roles) => roles.iter().for_each(|role| {
            change_role(allocator, role, |policy| policy.min_run = Some(Default::default()));
        }),
        Remedy::Guarantee(guarantee) => {
            let books = allocator.books();
            let role = books.role(books.demand(demand).role).name.clone();
            change_role(allocator, &role, |policy| policy.guarantee = guarantee.clone());
        }
        Remedy::FairResources { only, .. } => {
            let mut settings = allocator.books().settings().clone();
            settings.fair_resources = Some(vec![only.clone()]);
            allocator.configure(settings);
        }
        // These change the demand, and give nobody else a claim.
        Remedy::TakeRevocable | Remedy::Borrow => {}
    }
}

fn change_role(allocator: &mut Allocator, name: &RoleName, change: impl FnOnce(&mut RolePolicy)) {
    let books = allocator.books();
    let role = books.roles().by_name(name).expect("a remedy names only roles that exist");
    let mut policy = books.role(role).policy.clone();
    change(&mut policy);
    allocator.set_role(name, Some(policy));
}

fn tasks_of(allocator: &Allocator, demand: DemandKey) -> usize {
    let books = allocator.books();
    let variants: Vec<_> = books.demands().variants(demand).collect();
    let grants = books.grants().iter().map(|(_, grant)| grant);
    grants.filter(|grant| grant.stage == Stage::Running && variants.contains(&grant.demand)).count()
}
