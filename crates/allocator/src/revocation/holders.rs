//! Who has what a claimant could take on one agent, and which grant is next. `victims.rs` states the rule.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use offerd_model::Time;
use rustc_hash::FxHashSet;

use super::claimant::{Claimant, Waived};
use super::cost::{Costs, Victim, Way};
use super::needs::Needs;
use super::schedule::earlier;
use crate::books::Books;
use crate::primitives::{AgentKey, Amounts, GrantKey, KindSet, MemberKey, Rank, RoleKey, Stage};
use crate::state::Grant;

/// The possible victims on one agent, grouped by who holds them.
pub(super) struct Holders<'a> {
    claimant: &'a Claimant<'a>,
    /// Whether the claim is by a guarantee, which needs no fair share and ignores `min-run`.
    is_guaranteed: bool,
    all: Vec<Holder>,
    /// Each holder's grants, the first to go first. One grant stands for its whole gang.
    grants: Vec<GrantKey>,
    /// The tasks that were backfilled into the claimant's gathering hold, the first to go last.
    fillers: Vec<GrantKey>,
    picked: Vec<GrantKey>,
    /// Tasks of jobs that their holders could not afford to lose. A job of higher priority would take such a task's room
    /// if it lost its own, and then be owed the claimant's. So a claimant that has lost room before leaves it alone.
    too_large: Vec<GrantKey>,
    costs: Costs<'a>,
    /// The earliest end of a `min-run` that has kept a task from being picked.
    min_run_ends: Option<Time>,
}

/// Another role, or one member of the claimant's own role.
struct Holder {
    key: HolderKey,
    /// Its rank or share without what has been picked from it, counting only the kinds that the claimant asks for.
    rank: Rank,
    /// Whether it is another role, and has no more than its fair share.
    is_within_share: bool,
    /// Its grants that have not been looked at yet.
    left: Range<usize>,
}

/// A holder's role, and its member if that role is the claimant's own.
type HolderKey = (RoleKey, Option<MemberKey>);

impl<'a> Holders<'a> {
    pub(super) fn on(claimant: &'a Claimant<'a>, agent: AgentKey, is_guaranteed: bool) -> Self {
        let candidates = candidates(claimant, agent, is_guaranteed);
        let (mut all, mut start) = (Vec::with_capacity(candidates.len()), 0);
        for grants in candidates.chunk_by(|a, b| a.0 == b.0) {
            let (key, left) = (grants[0].0, start..start + grants.len());
            let rank = match key {
                (role, None) => claimant.present_rank_of(role),
                _ => rank_without(claimant, key, claimant.shape.kinds, &Amounts::ZERO),
            };
            let is_within_share = key.1.is_none() && !claimant.owed.is_over(key.0);
            all.push(Holder { key, rank, is_within_share, left });
            start += grants.len();
        }
        let grants = candidates.into_iter().map(|(.., key)| key).collect();
        let (fillers, costs) = (fillers(claimant, agent), Costs::new(claimant, is_guaranteed));
        Self {
            claimant,
            is_guaranteed,
            all,
            grants,
            fillers,
            picked: Vec::new(),
            too_large: Vec::new(),
            costs,
            min_run_ends: None,
        }
    }

    pub(super) fn into_grants(mut self) -> Vec<GrantKey> {
        self.fillers.retain(|filler| !self.grants.contains(filler));
        [self.fillers, self.grants].concat()
    }

    pub(super) fn min_run_ends(&self) -> Option<Time> {
        self.min_run_ends
    }

    /// The earliest time at which a task that was spared for its work could be revoked.
    pub(super) fn spared_until(&self) -> Option<Time> {
        self.costs.spared_until()
    }

    pub(super) fn pick(&mut self, needs: &Needs) -> Option<Victim> {
        self.pick_filler(needs).or_else(|| self.pick_by_share(needs))
    }

    fn pick_filler(&mut self, needs: &Needs) -> Option<Victim> {
        let (claimant, books) = (self.claimant, self.claimant.books);
        while let Some(key) = self.fillers.pop() {
            let grant = books.grant(key);
            if !needs.are_helped_by(books, key, Way::Revoke) {
                continue;
            }
            let until = grant.run().gives_way_at.max(safe_until(claimant, grant));
            if let Some(until) = until.filter(|&until| until > claimant.now) {
                self.min_run_ends = earlier(self.min_run_ends, until);
            } else if let Some(way) = self.costs.way(key, true, needs) {
                self.picked.push(key);
                return Some(Victim { grant: key, way, is_filler: true });
            }
        }
        None
    }

    fn pick_by_share(&mut self, needs: &Needs) -> Option<Victim> {
        let (claimant, books) = (self.claimant, self.claimant.books);
        // What is lacking only shrinks and the holders only get poorer, so a grant that fails now always will.
        loop {
            let exposed = self.all.iter_mut().filter(|holder| {
                !holder.left.is_empty() && (self.is_guaranteed || holder.is_above(claimant))
            });
            let holder = exposed.min_by_key(|holder| {
                let grant = books.grant(self.grants[holder.left.start]);
                let is_own_role = holder.key.1.map(|member| member == claimant.demand.member);
                (
                    holder.is_within_share,
                    grant.stage,
                    is_own_role,
                    Reverse(holder.rank),
                    Reverse(grant.since),
                )
            })?;
            let key = self.grants[holder.left.next()?];
            let is_picked = || books.with_gang(key).any(|key| self.picked.contains(&key));
            if !needs.are_helped_by(books, key, Way::Revoke)
                || (books.grant(key).is_filler() && is_picked())
            {
                continue;
            }
            let grant = books.grant(key);
            if !self.is_guaranteed {
                let outranks = |&spared: &GrantKey| {
                    let spared = books.grant(spared);
                    spared.member == grant.member && spared.priority < grant.priority
                };
                if self.too_large.iter().any(outranks) {
                    continue;
                }
                if !holder.may_lose(claimant, key, &self.picked) {
                    if books.member(grant.member).is_person()
                        && books.has_lost_room(claimant.demand)
                    {
                        self.too_large.push(key);
                    }
                    continue;
                }
                if let Some(until) =
                    safe_until(claimant, grant).filter(|&until| until > claimant.now)
                {
                    if grant.stage == Stage::Running {
                        self.min_run_ends = earlier(self.min_run_ends, until);
                    }
                    continue;
                }
            }
            let Some(way) = self.costs.way(key, false, needs) else { continue };
            let lost = holder.lost_with(books, key, &self.picked);
            holder.rank = rank_without(claimant, holder.key, claimant.shape.kinds, &lost);
            holder.is_within_share |=
                holder.key.1.is_none() && holder.rank <= Rank::of(1.0, 1.0, false);
            self.picked.push(key);
            return Some(Victim { grant: key, way, is_filler: false });
        }
    }
}

impl Holder {
    /// Whether it still stands above the claimant. The claimant's own person does, for each grant that is a candidate.
    fn is_above(&self, claimant: &Claimant<'_>) -> bool {
        match self.key.1 {
            Some(member) => {
                member == claimant.demand.member || self.rank > claimant.share_with_task
            }
            None => self.rank > claimant.owed.rank(),
        }
    }

    /// What it would have lost, with this grant and those of `picked` that are its own.
    fn lost_with(&self, books: &Books, key: GrantKey, picked: &[GrantKey]) -> Amounts {
        let is_own = |&&key: &&GrantKey| match (self.key, books.grant(key)) {
            ((_, Some(member)), grant) => grant.member == member,
            ((role, None), grant) => books.role_of(grant) == role,
        };
        let all = picked.iter().filter(is_own).chain([&key]).flat_map(|&key| books.with_gang(key));
        all.fold(Amounts::ZERO, |lost, key| lost + &books.grant(key).amounts)
    }

    fn may_lose(&self, claimant: &Claimant<'_>, key: GrantKey, picked: &[GrantKey]) -> bool {
        match self.key {
            (_, Some(member)) if member == claimant.demand.member => {
                claimant.outranks_own(key, picked)
            }
            // Left with less than the claimant has now, it would be the first in line for the room that it lost.
            (_, Some(_)) => {
                let left = rank_without(
                    claimant,
                    self.key,
                    KindSet::ALL,
                    &self.lost_with(claimant.books, key, picked),
                );
                let own = claimant.books.ranking().share(claimant.demand.member);
                // With just as much it could do the same in return, so a framework that has lost room needs more.
                left > own || (left == own && !claimant.books.has_lost_room(claimant.demand))
            }
            (role, None) => claimant.owed.may_take(role, key, picked),
        }
    }
}

/// A role's rank or a framework's share, counting only `kinds`.
fn rank_without(
    claimant: &Claimant<'_>,
    (role, member): HolderKey,
    kinds: KindSet,
    lost: &Amounts,
) -> Rank {
    let (books, shares) = (claimant.books, claimant.shares);
    let account = member.map_or(&books.role(role).account, |member| &books.member(member).account);
    let held = |kind| account.held_of(kind).saturating_sub(lost[kind]);
    if member.is_none() {
        return shares.rank(role, kinds, held);
    }
    let kinds = shares.measured(books.role(role).is_borrower()).and(kinds);
    Rank::of_share(books.scale().share_in(kinds, |kind| held(kind) as f64))
}

/// The tasks and offers that were backfilled on an agent, if the room there is gathering for the claimant. The one that
/// has run least is last. One grant stands for its whole gang.
fn fillers(claimant: &Claimant<'_>, agent: AgentKey) -> Vec<GrantKey> {
    let (books, agent) = (claimant.books, claimant.books.agent(agent));
    let mut fillers = Vec::new();
    for &key in agent.grants.iter().take_while(|_| agent.gathers_for() == Some(claimant.key)) {
        let may_go = |key| books.grant(key).guarantee.is_none() && !fillers.contains(&key);
        if books.grant(key).is_filler()
            && books.grant(key).stage != Stage::Stopping
            && books.with_gang(key).all(may_go)
        {
            fillers.push(key);
        }
    }
    fillers.sort_by_key(|&key| (Reverse(books.grant(key).run_time(claimant.now)), key));
    fillers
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

    let spares_fillers = !is_guaranteed && claimant.would_break_a_promise(agent);
    let (mut candidates, mut in_gangs) = (Vec::with_capacity(keys.len()), FxHashSet::default());
    for ((&key, grant), (role, share)) in keys.iter().zip(grants).zip(members) {
        let own = (role == claimant.demand.role && !is_guaranteed).then_some(grant.member);
        let is_above = match own {
            Some(own) if own == claimant.demand.member => claimant.outranks_own(key, &[]),
            Some(_) => share > claimant.share_with_task,
            None => is_guaranteed || claimant.present_rank_of(role) > claimant.owed.rank(),
        };
        if !is_above
            || (spares_fillers && grant.is_filler())
            || grant.stage == Stage::Stopping
            || claimant.shape.constraints.must_be_near(&grant.tags)
            || in_gangs.contains(&key)
        {
            continue;
        }
        let (mut size, mut any_guaranteed) = (1, grant.guarantee.is_some());
        if !grant.is_lone_task() {
            for other in books.with_gang(key).skip(1) {
                size += 1;
                any_guaranteed |= books.grant(other).guarantee.is_some();
                in_gangs.insert(other);
            }
        }
        if !any_guaranteed {
            let work = grant.run_time(claimant.now).as_micros() * size;
            let order = (grant.stage, Reverse(share), grant.priority, work, size, Reverse(key));
            candidates.push(((role, own), order, key));
        }
    }
    candidates.sort_unstable();
    candidates
}

/// Until when a grant yields only to guarantees. Gathered room always does, until a task is launched in it.
pub(super) fn safe_until(claimant: &Claimant<'_>, grant: &Grant) -> Option<Time> {
    let books = claimant.books;
    if grant.stage != Stage::Running {
        return grant.is_gathered().then_some(Time::from_micros(u64::MAX));
    }
    if grant.is_borrowed() {
        return None;
    }
    let stated = states_min_run(books, books.role_of(grant));
    let stated = stated.filter(|_| claimant.waived != Some(Waived::MinRun));
    let stated = stated.map_or(Duration::ZERO, |(_, min_run)| min_run);
    Some((grant.since + stated).max(grant.served_at() + grant.min_run))
}

/// The nearest role at or above this one that states a `min-run`, with what it states.
pub(crate) fn states_min_run(books: &Books, role: RoleKey) -> Option<(RoleKey, Duration)> {
    books.roles().lineage(role).find_map(|role| Some((role, books.role(role).policy.min_run?)))
}
