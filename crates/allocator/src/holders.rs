//! Who has what a claimant could take on one agent, and which grant is next. `victims.rs` has the rule.

use std::cmp::Reverse;
use std::ops::Range;

use offerd_model::Time;
use rustc_hash::FxHashSet;

use crate::amounts::Amounts;
use crate::books::{Books, Stage};
use crate::claimant::{Claimant, Contest};
use crate::needs::Need;
use crate::rank::Rank;
use crate::{AgentKey, Allocator, GrantKey};

pub(crate) struct Holders<'a> {
    all: Vec<Holder<'a>>,
    /// One grant stands for its whole gang.
    pub(crate) grants: Vec<GrantKey>,
}

/// Another role, or one framework of the claimant's own.
struct Holder<'a> {
    own_role: bool,
    contest: Contest,
    books: &'a Books,
    lost: Vec<GrantKey>,
    /// Without those, and in the kinds that the claimant asks for.
    rank: Rank,
    /// Its grants that are left. The first to go is first.
    left: Range<usize>,
}

impl Allocator {
    pub(crate) fn holders(
        &self,
        claimant: &Claimant<'_>,
        agent: AgentKey,
        guaranteed: bool,
        now: Time,
    ) -> Holders<'_> {
        let (mut in_gangs, keys) = (FxHashSet::default(), &self.agents[agent].grants);
        // In passes of their own, so that the processor fetches many at once.
        let grants: Vec<_> = keys.iter().map(|&key| &self.grants[key]).collect();
        let members: Vec<_> = grants.iter().map(|grant| &self.members[grant.member]).collect();
        let ranks: Vec<_> = members.iter().map(|member| self.roles[member.role].rank).collect();

        let mut candidates = Vec::with_capacity(keys.len());
        for (((&key, grant), member), rank) in keys.iter().zip(grants).zip(members).zip(ranks) {
            let own = (member.role == claimant.demand.role && !guaranteed).then_some(grant.member);
            let above = match own {
                Some(own) => {
                    own != claimant.demand.member && member.share > claimant.share_with_task
                }
                None => guaranteed || rank > claimant.rank_with_task,
            };
            if !above
                || grant.stage == Stage::Leaving
                || claimant.shape.terms.must_be_near(&grant.tags)
                || in_gangs.contains(&key)
            {
                continue;
            }
            let (mut size, mut is_guaranteed) = (0, false);
            for other in self.unit(key) {
                (size, is_guaranteed) =
                    (size + 1, is_guaranteed || self.grants[other].guarantee.is_some());
                in_gangs.extend((other != key).then_some(other));
            }
            // Holds and offers first, then from the role's richest framework, and of one priority what has run least.
            let work = (now - grant.since).as_micros() * size;
            let order =
                (grant.stage, Reverse(member.share), grant.priority, work, size, Reverse(key));
            candidates.extend((!is_guaranteed).then_some(((member.role, own), order, key)));
        }
        candidates.sort_unstable();

        let (mut all, mut start) = (Vec::with_capacity(candidates.len()), 0);
        for grants in candidates.chunk_by(|a, b| a.0 == b.0) {
            let (role, own) = grants[0].0;
            let (contest, books) = match own {
                Some(member) => {
                    (self.contest_in_role(claimant, member), &self.members[member].books)
                }
                None => (self.contest(claimant, role), &self.roles[role].books),
            };
            let rank = self.scale.rank_by(
                claimant.shape.kinds,
                books,
                self.roles[role].is_borrower(),
                contest.weighting,
            );
            all.push(Holder {
                own_role: own.is_some(),
                contest,
                books,
                lost: Vec::new(),
                rank,
                left: start..start + grants.len(),
            });
            start += grants.len();
        }
        Holders { all, grants: candidates.into_iter().map(|(.., key)| key).collect() }
    }

    /// `by_rank_at` is the time, or `None` for a claim by guarantee. A victim of another role comes
    /// with that role's rank.
    pub(crate) fn pick_victim(
        &self,
        claimant: &Claimant<'_>,
        Holders { all, grants }: &mut Holders<'_>,
        needs: &[Need],
        by_rank_at: Option<Time>,
        safe_until: &mut Option<Time>,
    ) -> Option<(GrantKey, Option<Rank>)> {
        // What is lacking and the holders' ranks only fall, so a grant that fails now always will.
        loop {
            let exposed = all.iter_mut().filter(|holder| {
                !holder.left.is_empty()
                    && (by_rank_at.is_none() || holder.rank > holder.contest.claimant_after)
            });
            let holder = exposed.min_by_key(|holder| {
                let grant = &self.grants[grants[holder.left.start]];
                (grant.stage, holder.own_role, Reverse(holder.rank), Reverse(grant.since))
            })?;
            let key = grants[holder.left.next()?];
            let helps = |need: &Need| {
                let relief = self.relief(key, need.scope);
                need.lacking().any(|kind| relief[kind] > 0)
            };
            if !needs.iter().any(helps) {
                continue;
            }
            let without = self.held_without(holder, key);
            if by_rank_at.is_none_or(|now| self.is_allowed(holder, key, &without, now, safe_until))
            {
                holder.lost.push(key);
                let rank =
                    self.scale.rank_in(claimant.shape.kinds, &without, holder.contest.weighting);
                return Some((
                    key,
                    Some(std::mem::replace(&mut holder.rank, rank)).filter(|_| !holder.own_role),
                ));
            }
        }
    }

    fn held_without(&self, holder: &Holder<'_>, key: GrantKey) -> Amounts {
        let gone = holder.lost.iter().chain([&key]);
        gone.fold(holder.books.held(), |held, &key| held.saturating_sub(&self.unit_amounts(key)))
    }

    /// For a claim by rank. It notes when a `min-run` that is in the way ends.
    fn is_allowed(
        &self,
        Holder { contest, .. }: &Holder<'_>,
        key: GrantKey,
        held_without: &Amounts,
        now: Time,
        safe_until: &mut Option<Time>,
    ) -> bool {
        let grant = &self.grants[key];
        let won_fairly = contest.served_since
            && grant.min_run.is_zero()
            && self.scale.rank(held_without, contest.weighting) <= contest.claimant_before;
        let safe = self.safe_until(grant).filter(|&until| !won_fairly && until > now);
        *safe_until =
            safe.into_iter().filter(|_| grant.stage == Stage::Running).chain(*safe_until).min();
        !won_fairly && safe.is_none()
    }
}
