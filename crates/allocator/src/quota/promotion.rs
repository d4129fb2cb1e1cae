//! Moving tasks into a guarantee that has room, and out of one that has been lowered or removed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use offerd_model::Class;

use super::guarantees;
use crate::books::{Action, Books, Plan};
use crate::primitives::{Amounts, GrantKey, GuaranteeKey, KindSet, RoleKey, Stage};
use crate::state::{Change, Grounds, Posting, Status};

/// How many of each framework's tasks may prove too large before the search for one to promote ends.
const MISFITS: usize = 64;

#[derive(Debug, Clone, Default)]
pub(super) struct Promotion {
    /// The guarantees that may have room which they did not have before.
    loosened: BTreeSet<GuaranteeKey>,
    /// The guarantees that may be over their size, each with the kinds in which to bring it back.
    overfull: BTreeMap<GuaranteeKey, KindSet>,
    retired: VecDeque<GuaranteeKey>,
    /// Tasks that their agents have just reported, each with the class that it had.
    adopted: VecDeque<(GrantKey, Class)>,
    /// The loosened guarantee that is being worked on.
    current: Option<(GuaranteeKey, Phase)>,
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    /// Grants lose their place until it is within its size in these kinds.
    Trimming(KindSet),
    Promoting,
}

impl Promotion {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books, follow_ups: &mut Plan) {
        match *change {
            Change::Released(Posting { guarantee: Some(key), .. })
            | Change::GuaranteeSized(key) => {
                self.loosened.insert(key);
            }
            // The guarantee was kept for that demand, and the task that shrank may now fit in it.
            Change::StatusChanged { from: Status::GuaranteeOnly, role, .. }
            | Change::TaskResized { role } => {
                self.loosened.extend(books.roles().guarantees_of(role));
            }
            Change::GuaranteeRestated(key) => {
                self.overfull.insert(key, KindSet::ALL);
            }
            Change::GuaranteeRetired(key) => {
                self.overfull.remove(&key);
                self.retired.push_back(key);
            }
            Change::TaskAdopted { task, class, .. } => self.adopted.push_back((task, class)),
            Change::TierChosen(demand) | Change::SteppedForward(demand) => {
                guarantees::entitle(books, demand, follow_ups)
            }
            _ => {}
        }
    }

    pub(super) fn next_retirement(&mut self, books: &Books) -> Option<Action> {
        let &key = self.retired.front()?;
        if let Some(grant) = books.victims().of_guarantee(key, books.grants()).next() {
            return Some(self.release(books, grant, key));
        }
        self.retired.pop_front();
        Some(Action::RemoveGuarantee(key))
    }

    /// A task that was guaranteed is charged again even if that puts another out. The cluster may be only
    /// partly back, so the kinds that a guarantee does not name, whose size follows the cluster's, are ignored.
    pub(super) fn next_adoption(&mut self, books: &Books) -> Option<Action> {
        while let Some((task, class)) = self.adopted.pop_front() {
            let Some(grant) = books.grants().get(task).filter(|grant| grant.is_promotable()) else {
                continue;
            };
            let there: Vec<_> = books
                .roles()
                .guarantees_of(books.role_of(grant))
                .filter(|&key| books.guarantee(key).holds_on(grant.agent))
                .collect();
            self.loosened.extend(&there);
            let has_room = |&&key: &&GuaranteeKey| {
                let (guarantee, unused) = (books.guarantee(key), books.guarantee(key).unused());
                guarantee.coverage.named.iter().all(|kind| grant.amounts[kind] <= unused[kind])
            };
            if class == Class::Guaranteed
                && let Some(&key) = there.iter().find(has_room).or(there.first())
            {
                let kinds = self.overfull.entry(key).or_default();
                *kinds = kinds.or(books.guarantee(key).coverage.named);
                return Some(Action::ChargeAdopted(task, key));
            }
        }
        None
    }

    /// Takes each loosened guarantee in turn. It is trimmed to its size, its room goes to running tasks,
    /// and what is left goes to waiting demands.
    pub(super) fn next(&mut self, books: &Books) -> Option<Plan> {
        loop {
            match self.current {
                None => {
                    let key = self.loosened.pop_first()?;
                    if books.guarantees().get(key).is_some() {
                        let kinds = self.overfull.remove(&key).unwrap_or_default();
                        self.current = Some((key, Phase::Trimming(kinds)));
                    }
                }
                Some((key, Phase::Trimming(kinds))) => {
                    if let Some(grant) = first_in_excess(books, key, kinds) {
                        return Some(vec![self.release(books, grant, key)]);
                    }
                    let guarantee = books.guarantee(key);
                    let has_room =
                        !guarantee.unused().kinds().and(guarantee.coverage.named).is_empty();
                    self.current = has_room.then_some((key, Phase::Promoting));
                }
                Some((key, Phase::Promoting)) => {
                    if let Some(task) = best_to_promote(books, key) {
                        return Some(vec![Action::Promote(task, key)]);
                    }
                    self.current = None;
                    return Some(entitle_demands(books, books.guarantee(key).role));
                }
            }
        }
    }

    /// A running task runs on without its guarantee. A hold or an offer is taken back.
    fn release(&mut self, books: &Books, key: GrantKey, from: GuaranteeKey) -> Action {
        let grant = books.grant(key);
        let role = books.role_of(grant);
        if grant.stage != Stage::Running {
            return Action::TakeBack(key, Grounds::Guarantee(books.role(role).name.clone()));
        }
        // Another of the role's guarantees may have room for it.
        self.loosened.extend(books.roles().guarantees_of(role).filter(|&other| other != from));
        Action::Demote(key)
    }
}

/// The grant that should lose its place, if a guarantee is over its size in any of `kinds`. Holds and offers
/// go first, then the lowest priority and the newest.
fn first_in_excess(books: &Books, key: GuaranteeKey, kinds: KindSet) -> Option<GrantKey> {
    let guarantee = books.guarantee(key);
    let excess = guarantee.used.saturating_sub(&guarantee.coverage.size).kinds().and(kinds);
    if excess.is_empty() {
        return None;
    }
    let helps = |&grant: &GrantKey| !books.grant(grant).amounts.kinds().and(excess).is_empty();
    books.victims().of_guarantee(key, books.grants()).find(helps)
}

/// Of the running tasks that fit in a guarantee's room: the highest priority, and then the oldest.
fn best_to_promote(books: &Books, key: GuaranteeKey) -> Option<GrantKey> {
    let guarantee = books.guarantee(key);
    let has_tasks = books.role(guarantee.role).subtree.at(Stage::Running) != Amounts::ZERO;
    if !has_tasks {
        return None;
    }
    // A demand that the guarantee is kept for may have tasks that lost their place. It would otherwise revoke those.
    let members: BTreeSet<_> = if guarantees::is_spoken_for(books, key) {
        let demands = books.queue().guarantee_only(guarantee.role).map(|key| books.demand(key));
        demands.filter(|demand| demand.tasks > 0).map(|demand| demand.member).collect()
    } else {
        let subtree = books.roles().subtree(guarantee.role);
        subtree.into_iter().flat_map(|role| books.members_of(role)).collect()
    };
    let unused = guarantee.unused();
    // A gang must fit whole, because part of it in a guarantee would shield all of it.
    let fits = |&task: &GrantKey| {
        let mut sum = Amounts::ZERO;
        let gang = books.with_gang(task).map(|task| books.grant(task));
        books.grant(task).is_promotable()
            && gang.filter(|task| task.guarantee.is_none()).all(|task| {
                sum += &task.amounts;
                guarantee.holds_on(task.agent) && guarantee.covers(&unused, &sum)
            })
    };
    let order = |&task: &GrantKey| books.grant(task).victim_key(task);
    match guarantee.coverage.agent {
        Some(agent) => {
            let is_own = |&task: &GrantKey| members.contains(&books.grant(task).member);
            books.agent(agent).grants.iter().copied().filter(fits).filter(is_own).max_by_key(order)
        }
        None => members
            .into_iter()
            .filter_map(|member| books.victims_of(member).rev().take(MISFITS).find(fits))
            .max_by_key(order),
    }
}

fn entitle_demands(books: &Books, role: RoleKey) -> Plan {
    let mut plan = Plan::new();
    for role in books.roles().subtree(role) {
        for demand in books.active_demands_in(role) {
            guarantees::entitle(books, demand, &mut plan);
        }
    }
    plan
}
