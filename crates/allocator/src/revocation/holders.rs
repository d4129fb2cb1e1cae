//! Who has what a claimant could take on one agent, and which grant is next. `victims.rs` states the rule.

use std::cmp::Reverse;
use std::ops::Range;

use offerd_model::Time;
use rustc_hash::FxHashSet;

use super::claimant::{Claimant, Contest};
use super::needs::Needs;
use super::schedule::earlier;
use crate::books::Books;
use crate::primitives::{
    Account, AgentKey, Amounts, GrantKey, MemberKey, Rank, RoleKey, Stage, Weighting,
};
use crate::state::Grant;

/// The possible victims on one agent, grouped by who holds them.
pub(super) struct Holders<'a> {
    claimant: &'a Claimant<'a>,
    /// Whether the claim is by a guarantee, which needs no rank and ignores `min-run`.
    is_guaranteed: bool,
    all: Vec<Holder<'a>>,
    /// Each holder's grants, the first to go first. One grant stands for its whole gang.
    grants: Vec<GrantKey>,
    /// The earliest end of a `min-run` that has kept a task from being picked.
    min_run_ends: Option<Time>,
}

/// Another role, or one framework of the claimant's own role.
struct Holder<'a> {
    is_own_role: bool,
    contest: Contest,
    account: &'a Account,
    /// The grants that have been picked from it.
    lost: Vec<GrantKey>,
    /// Its rank without those, counting only the kinds that the claimant asks for.
    rank: Rank,
    /// Its grants that have not been looked at yet.
    left: Range<usize>,
}

/// A holder's role, and its member if that role is the claimant's own.
type HolderKey = (RoleKey, Option<MemberKey>);

impl<'a> Holders<'a> {
    pub(super) fn on(claimant: &'a Claimant<'a>, agent: AgentKey, is_guaranteed: bool) -> Self {
        let (books, candidates) = (claimant.books, candidates(claimant, agent, is_guaranteed));
        let (mut all, mut start) = (Vec::with_capacity(candidates.len()), 0);
        for grants in candidates.chunk_by(|a, b| a.0 == b.0) {
            let (role, member) = grants[0].0;
            let (contest, account, rank) = match member {
                Some(member) => {
                    let (account, borrows) =
                        (&books.member(member).account, books.role(role).is_borrower());
                    let kinds = claimant.shape.kinds;
                    let share =
                        books.scale().rank_by(kinds, account, borrows, Weighting::default());
                    (claimant.against_member(member), account, share)
                }
                None => {
                    (claimant.against_role(role), &books.role(role).account, claimant.rank_of(role))
                }
            };
            let (is_own_role, left) = (member.is_some(), start..start + grants.len());
            all.push(Holder { is_own_role, contest, account, lost: Vec::new(), rank, left });
            start += grants.len();
        }
        let grants = candidates.into_iter().map(|(.., key)| key).collect();
        Self { claimant, is_guaranteed, all, grants, min_run_ends: None }
    }

    pub(super) fn into_grants(self) -> Vec<GrantKey> {
        self.grants
    }

    pub(super) fn min_run_ends(&self) -> Option<Time> {
        self.min_run_ends
    }

    /// The next victim. If it is of another role, it comes with the rank that this role had before losing it.
    pub(super) fn pick(&mut self, needs: &Needs) -> Option<(GrantKey, Option<Rank>)> {
        let Claimant { books, shape, now, .. } = *self.claimant;
        // What is lacking only shrinks and the holders' ranks only fall, so a grant that fails now always will.
        loop {
            let exposed = self.all.iter_mut().filter(|holder| {
                !holder.left.is_empty()
                    && (self.is_guaranteed || holder.rank > holder.contest.claimant_after)
            });
            let holder = exposed.min_by_key(|holder| {
                let grant = books.grant(self.grants[holder.left.start]);
                (grant.stage, holder.is_own_role, Reverse(holder.rank), Reverse(grant.since))
            })?;
            let key = self.grants[holder.left.next()?];
            if !needs.are_helped_by(books, key) {
                continue;
            }
            let (grant, held_without) = (books.grant(key), holder.held_without(books, key));
            if !self.is_guaranteed {
                if holder.won_fairly(books, grant, &held_without) {
                    continue;
                }
                if let Some(until) = safe_until(books, grant).filter(|&until| until > now) {
                    if grant.stage == Stage::Running {
                        self.min_run_ends = earlier(self.min_run_ends, until);
                    }
                    continue;
                }
            }
            holder.lost.push(key);
            let rank = books.scale().rank_in(shape.kinds, &held_without, holder.contest.weighting);
            let rank_before = std::mem::replace(&mut holder.rank, rank);
            return Some((key, (!holder.is_own_role).then_some(rank_before)));
        }
    }
}

impl Holder<'_> {
    /// What it would hold without the grants that it has lost, and without this one too.
    fn held_without(&self, books: &Books, key: GrantKey) -> Amounts {
        let gone = self.lost.iter().chain([&key]).flat_map(|&key| books.with_gang(key));
        gone.fold(self.account.held(), |held, key| held.saturating_sub(&books.grant(key).amounts))
    }

    /// Whether it was served while the claimant waited, and would be ahead of the claimant for this room again.
    fn won_fairly(&self, books: &Books, grant: &Grant, held_without: &Amounts) -> bool {
        let Contest { served_since, weighting, claimant_before, .. } = self.contest;
        served_since
            && !grant.is_gathered()
            && books.scale().rank(held_without, weighting) <= claimant_before
    }
}

/// The grants on an agent whose holders stand above the claimant, sorted by holder and then in the order of
/// taking them: holds and offers first, then from the richest framework, and of one priority what has run least.
fn candidates(
    claimant: &Claimant<'_>,
    agent: AgentKey,
    is_guaranteed: bool,
) -> Vec<(HolderKey, impl Ord + use<>, GrantKey)> {
    let (books, keys) = (claimant.books, &claimant.books.agent(agent).grants);
    // Each is read in a loop of its own, so that the processor can fetch many from memory at once.
    let grants: Vec<_> = keys.iter().map(|&key| books.grant(key)).collect();
    let members: Vec<_> =
        grants.iter().map(|grant| books.ranking().of_member(grant.member)).collect();

    let (mut candidates, mut in_gangs) = (Vec::with_capacity(keys.len()), FxHashSet::default());
    for ((&key, grant), (role, share)) in keys.iter().zip(grants).zip(members) {
        let own = (role == claimant.demand.role && !is_guaranteed).then_some(grant.member);
        let is_above = match own {
            Some(own) => own != claimant.demand.member && share > claimant.share_with_task,
            None => is_guaranteed || books.ranking().rank(role) > claimant.rank_with_task,
        };
        if !is_above
            || grant.stage == Stage::Stopping
            || claimant.shape.constraints.must_be_near(&grant.tags)
            || in_gangs.contains(&key)
        {
            continue;
        }
        let (mut size, mut any_guaranteed) = (0, false);
        for other in books.with_gang(key) {
            size += 1;
            any_guaranteed |= books.grant(other).guarantee.is_some();
            if other != key {
                in_gangs.insert(other);
            }
        }
        if !any_guaranteed {
            let work = (claimant.now - grant.since).as_micros() * size;
            let order = (grant.stage, Reverse(share), grant.priority, work, size, Reverse(key));
            candidates.push(((role, own), order, key));
        }
    }
    candidates.sort_unstable();
    candidates
}

/// Until when a grant yields only to guarantees. Gathered room always does, until a task is launched in it.
pub(super) fn safe_until(books: &Books, grant: &Grant) -> Option<Time> {
    if grant.stage != Stage::Running {
        return grant.is_gathered().then_some(Time::from_micros(u64::MAX));
    }
    if grant.is_borrowed() {
        return None;
    }
    let mut lineage = books.roles().lineage(books.role_of(grant));
    let stated = lineage.find_map(|role| books.role(role).policy.min_run);
    Some(grant.since + stated.unwrap_or_default().max(grant.min_run))
}
