//! What a role has, and why.

use std::collections::BTreeMap;

use offerd_model::explanation::{RivalParts, RoleExplanation, RoleExplanationParts};
use offerd_model::{RoleName, RolePolicy};
use offerd_resources::{Kind, UNIT};

use super::Holdings;
use crate::books::Books;
use crate::fairness::{Precedence, is_hopeless};
use crate::primitives::{Amounts, DemandKey, RoleKey};
use crate::state::Node;

/// How many of the roles that are ahead in line an explanation names.
const RIVALS: usize = 8;

/// A role's figures, which include its children's.
#[derive(Debug, Clone, PartialEq)]
pub struct RoleSummary {
    /// Its policy, or the default.
    pub policy: RolePolicy,
    /// Its dominant share, from 0 to 1.
    pub share: f64,
    /// What it has.
    pub holdings: Holdings,
    /// The number of its tasks.
    pub tasks: u64,
    /// The launches that it wants and has no offer for. An open-ended demand counts as one.
    pub waiting: u64,
    /// The number of its tasks that have been revoked.
    pub revocations: u64,
}

pub(crate) fn summary(books: &Books, name: &RoleName) -> Option<RoleSummary> {
    let key = books.roles().by_name(name)?;
    let subtree = books.roles().subtree(key);
    let roles = subtree.iter().map(|&role| books.role(role));
    let owners = roles.clone().filter(|role| !role.is_borrower());
    let held = owners.fold(Amounts::ZERO, |sum, role| sum + &role.account.held());
    let launches =
        primaries(books, subtree.clone()).filter(|&key| books.demand(key).resumes.is_none());
    let unmet = launches.map(|demand| books.demands().unmet(demand).unwrap_or(1));
    Some(RoleSummary {
        policy: books.role(key).policy.clone(),
        share: books.scale().share(&held),
        holdings: Holdings::sum(books, [&books.role(key).subtree]),
        tasks: roles.clone().map(|role| role.tasks).sum(),
        waiting: unmet.fold(0, u64::saturating_add),
        revocations: roles.map(|role| role.revocations).sum(),
    })
}

/// The names of a role and of all roles beneath it.
pub(crate) fn subtree_names<'a>(
    books: &'a Books,
    name: &RoleName,
) -> impl Iterator<Item = &'a RoleName> + use<'a> {
    let roles = subtree(books, name).into_iter().map(|key| books.role(key));
    roles.filter(|role| !role.is_borrower()).map(|role| &role.name)
}

/// What a role's own frameworks have, borrowed or not, and the number of their tasks.
pub(crate) fn own_holdings(books: &Books, name: &RoleName) -> (Holdings, u64) {
    let key = books.roles().by_name(name);
    let borrower = key.and_then(|key| books.role(key).borrower);
    let both = key.into_iter().chain(borrower).map(|key| books.role(key));
    (
        Holdings::sum(books, both.clone().map(|role| &role.account)),
        both.map(|role| role.tasks).sum(),
    )
}

/// For each role that has frameworks: the dominant share of their tasks.
pub(crate) fn allocated_shares(books: &Books) -> BTreeMap<RoleName, f64> {
    let roles = books.roles().iter().map(|(_, role)| role);
    roles
        .filter(|role| role.members > 0 && !role.is_borrower())
        .map(|role| (role.name.clone(), books.scale().share(&role.account.allocated())))
        .collect()
}

/// The waiting demands of a role and of the roles beneath it.
pub(crate) fn waiting_in(books: &Books, role: RoleKey) -> impl Iterator<Item = DemandKey> {
    primaries(books, books.roles().subtree(role))
        .filter(|&key| books.demands().unmet(key) != Some(0))
}

/// Where a role's own frameworks stand.
pub(crate) fn explain(books: &Books, name: &RoleName, fair_share: f64) -> Option<RoleExplanation> {
    let key = books.roles().by_name(name)?;
    let role = books.role(key);
    let place = |role| {
        let waits =
            |&key: &DemandKey| books.demand(key).unmet() != Some(0) && !is_hopeless(books, key);
        let first =
            books.active_demands_in(role).filter(waits).map(|key| books.position(key)).min()?;
        Some(((!first.is_owed()).then(|| Precedence::from_the_top(books, first.demand())), first))
    };
    let (own, mut ahead) = (place(key), Vec::new());
    for (_, other) in books.roles().named(None) {
        let is_lower = books.ranking().rank(other) < books.ranking().rank(key);
        let place = place(other).filter(|place| own.as_ref().map_or(is_lower, |own| place < own));
        ahead.extend(place.map(|place| (place, other)));
    }
    ahead.sort_unstable();
    let rival = |&(_, other): &(_, RoleKey)| {
        let (share, rank) = share_and_rank(books, other);
        RivalParts { name: books.role(other).name.clone(), share, rank }.into()
    };
    let (share, rank) = share_and_rank(books, key);
    let (counted, fractions) =
        (books.scale().counted, books.scale().fractions(&role.account.held()));
    let explanation = RoleExplanationParts {
        name: name.clone(),
        policy: role.policy.clone(),
        effective_weight: effective_weight(books, key),
        share,
        deciding_resource: dominant_resource(books, key).map(|(kind, _)| kind),
        shares: counted.iter().map(|kind| (books.kinds().name(kind), fractions[kind])).collect(),
        fair_share,
        rank,
        debt: books.debts().of(Node::Own(key), books.now()),
        past_use: None,
        guaranteed: books.kinds().resources(&role.guaranteed),
        ahead: ahead.iter().take(RIVALS).map(rival).collect(),
        roles_ahead: ahead.len() as u64,
        paused: role.paused,
    };
    Some(explanation.into())
}

/// The kind that decides a role's share, and that share.
pub(super) fn dominant_resource(books: &Books, role: RoleKey) -> Option<(Kind, f64)> {
    let fractions = books.scale().fractions(&books.role(role).account.held());
    let held = books.scale().counted.iter().filter(|&kind| fractions[kind] > 0.0);
    let kind =
        held.reduce(|best, next| if fractions[next] > fractions[best] { next } else { best })?;
    Some((books.kinds().name(kind), fractions[kind]))
}

fn share_and_rank(books: &Books, role: RoleKey) -> (f64, f64) {
    let share = books.scale().share(&books.role(role).account.held());
    let weight = effective_weight(books, role);
    (share, if weight > 0.0 { share / weight } else { 0.0 })
}

/// The weight of a role's top-level ancestor, times the role's part of that ancestor's fair share.
fn effective_weight(books: &Books, key: RoleKey) -> f64 {
    let top = books.roles().lineage(key).last().unwrap_or(key);
    let (whole, _) = books.fair_and_used(Node::Branch(top));
    let part = if whole > 0.0 { books.role(key).fair.share / whole } else { 1.0 };
    books.role(top).policy.weight.thousandths() as f64 / UNIT as f64 * part
}

fn subtree(books: &Books, name: &RoleName) -> Vec<RoleKey> {
    books.roles().by_name(name).map_or(Vec::new(), |key| books.roles().subtree(key))
}

/// The demands of some roles as their frameworks know them, which is once each and not once for each variant.
fn primaries(books: &Books, roles: Vec<RoleKey>) -> impl Iterator<Item = DemandKey> {
    let demands = roles.into_iter().flat_map(|role| books.demands_in(role));
    demands.filter(|&key| books.demand(key).primary == key)
}
