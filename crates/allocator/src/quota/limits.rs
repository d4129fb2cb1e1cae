//! Limits: a cap on all that a role and the roles beneath it hold.
//!
//! A limit is treated like an agent's capacity. A stopping task still takes up room under it, so the limit
//! is never passed, but counts as gone when room is being made.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::books::{Action, Books, Plan};
use crate::primitives::{Account, Amounts, DemandKey, GrantKey, RoleKey, Stage};
use crate::state::{Change, Grounds};

#[derive(Debug, Clone, Default)]
pub(super) struct Limits {
    /// For each limit, the demands to look at again when there is more room under it.
    blocked: BTreeMap<RoleKey, BTreeSet<DemandKey>>,
    /// Those of these limits under which something has been released.
    loosened: BTreeSet<RoleKey>,
    /// The roles that may hold more than their limits.
    suspects: BTreeSet<RoleKey>,
    /// Those that are being brought within their limits now, in order.
    enforcing: VecDeque<RoleKey>,
}

impl Limits {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books, follow_ups: &mut Plan) {
        match *change {
            Change::BlockedByLimit { demand, role } => {
                self.blocked.entry(role).or_default().insert(demand);
            }
            Change::RoomUnderLimit(role) if self.blocked.contains_key(&role) => {
                self.loosened.insert(role);
            }
            Change::LimitRestated(key) => {
                follow_ups.extend(self.unblock(books, key));
                if books.roles().get(key).is_some_and(|role| role.limit.is_some()) {
                    self.suspects.insert(key);
                }
            }
            // An adopted task is booked whatever the limit, and a guaranteed one was safe from it.
            Change::TaskAdopted { role, .. } | Change::TaskDemoted { role } => {
                self.suspects.extend(over(books, role).map(|(role, ..)| role));
            }
            _ => {}
        }
    }

    pub(super) fn next_unblocking(&mut self, books: &Books) -> Option<Plan> {
        let role = self.loosened.pop_first()?;
        Some(self.unblock(books, role))
    }

    pub(super) fn next_excess(&mut self, books: &Books) -> Option<Action> {
        if self.enforcing.is_empty() && !self.suspects.is_empty() {
            let suspects = std::mem::take(&mut self.suspects).into_iter();
            let mut roles: Vec<_> =
                suspects.filter(|&key| books.roles().get(key).is_some()).collect();
            // The deepest first, since what a child gives up counts for its parent too.
            roles.sort_by_key(|&key| Reverse(books.roles().lineage(key).count()));
            self.enforcing = roles.into();
        }
        while let Some(&role) = self.enforcing.front() {
            if let Some(grant) = first_in_excess(books, role) {
                return Some(Action::TakeBack(
                    grant,
                    Grounds::Limit(books.role(role).name.clone()),
                ));
            }
            self.enforcing.pop_front();
        }
        None
    }

    fn unblock(&mut self, books: &Books, role: RoleKey) -> Plan {
        let mut plan = Plan::new();
        for key in self.blocked.remove(&role).unwrap_or_default() {
            let Some(demand) = books.demands().get(key) else { continue };
            let agents = demand.holds.iter().map(|(_, hold)| books.grant(hold).agent);
            let gathering =
                books.gathering_of(key).and_then(|gathering| gathering.tasks.keys().next());
            plan.extend(agents.chain(gathering.copied()).map(Action::RetryHolds));
            plan.push(Action::Wake(key));
        }
        plan
    }
}

/// Each limit at or above a role: whose it is, the most that it allows, and the account that it caps.
pub(crate) fn over(
    books: &Books,
    key: RoleKey,
) -> impl Iterator<Item = (RoleKey, &Amounts, &Account)> {
    books.roles().lineage(key).filter_map(|key| {
        let role = books.role(key);
        Some((key, role.limit.as_deref()?, &role.subtree))
    })
}

pub(crate) fn any_over(books: &Books, role: RoleKey) -> bool {
    over(books, role).next().is_some()
}

/// How much more can be offered to a role.
pub(crate) fn headroom(books: &Books, role: RoleKey) -> Amounts {
    let left = over(books, role).map(|(_, most, account)| most.saturating_sub(&account.all()));
    left.fold(Amounts::MAX, |room, next| room.least(&next))
}

/// A role whose limit leaves no room to offer a demand one task, or one gang.
pub(crate) fn in_the_way(books: &Books, key: DemandKey) -> Option<RoleKey> {
    let demand = books.demand(key);
    if !any_over(books, demand.role) {
        return None;
    }
    // The holds that the offer would replace must not be counted twice.
    let is_last = demand.wanted.is_some_and(|wanted| demand.promised() >= wanted);
    let holds = demand.holds.len() as u64;
    let replaced = if demand.gang.is_some() || is_last { holds.min(demand.size()) } else { 0 };
    let replaced = books.shape_of(key).amounts.times(replaced);
    short_for(books, key, |account| account.all().saturating_sub(&replaced))
}

/// A role whose limit, less what is `taken` of it, is too small for what a demand is served at a time.
pub(crate) fn short_for(
    books: &Books,
    key: DemandKey,
    taken: impl Fn(&Account) -> Amounts,
) -> Option<RoleKey> {
    over(books, books.demand(key).role)
        .find(|(_, most, account)| {
            !most.saturating_sub(&taken(account)).contains(&books.serving(key))
        })
        .map(|(role, ..)| role)
}

/// The grant that a role over its limit gives up first: a hold or an offer, or else a task of the role of
/// highest rank and the framework of highest share.
fn first_in_excess(books: &Books, key: RoleKey) -> Option<GrantKey> {
    let role = books.roles().get(key)?;
    let excess = role.subtree.held().saturating_sub(role.limit.as_ref()?).kinds();
    if excess.is_empty() {
        return None;
    }
    let helps = |&grant: &GrantKey| !books.grant(grant).amounts.kinds().and(excess).is_empty();
    let first_of = |key| {
        let member = books.member(key);
        let demands = member.demands.iter().map(|&demand| books.demand(demand));
        let promised = demands.flat_map(|demand| demand.holds.iter().chain(demand.offers.iter()));
        let grant = promised.map(|(_, grant)| grant).chain(books.victims_of(key)).find(helps)?;
        let wealth =
            (books.rank_with(member.role, &Amounts::ZERO), books.share_with(key, &Amounts::ZERO));
        Some((books.grant(grant).stage == Stage::Running, Reverse(wealth), grant))
    };
    let members = books.roles().subtree(key).into_iter().flat_map(|role| books.members_of(role));
    members.filter_map(first_of).min().map(|(.., grant)| grant)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::books::fixture::{demand, parse};

    #[test]
    fn a_lowered_limit_takes_back_offers_and_then_the_richest_childs_tasks() {
        let (mut books, agents) = Books::with_agents(1, "cpus=8");
        let [rich, poor] =
            ["lab/a", "lab/b"].map(|role| books.add_demand(&demand(role, "cpus=1", 9)));
        let tasks = [rich, rich, rich, poor].map(|key| books.start(key, agents[0], 0));
        let offer = books.offer(poor, agents[0]);
        books.set_policy("lab", |policy| policy.limit = parse("cpus=3"));

        let (mut limits, mut taken) = (Limits::default(), Vec::new());
        books.replay(|change, books| limits.observe(change, books, &mut Plan::new()));
        while let Some(action) = limits.next_excess(&books) {
            let Action::TakeBack(grant, _) = action else { panic!("{action:?}") };
            taken.push(grant);
            books.carry_out([action]);
        }
        assert_eq!(taken, [offer, tasks[2]]);
        assert_eq!(in_the_way(&books, poor), books.roles().by_name(&parse("lab")));
    }
}
