//! Limits: a cap on all that a role and its children hold.
//!
//! A limit is treated like an agent's capacity. A task that is leaving still takes up room under
//! it, so the limit is never passed, and counts as gone when room is being made.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use offerd_model::RescindReason;

use crate::amounts::Amounts;
use crate::books::{Books, Stage};
use crate::{Allocator, DemandKey, Grounds, RoleKey};

#[derive(Debug, Clone, Default)]
pub(crate) struct Limit {
    /// `u64::MAX` of a kind that it does not name. As much again may be borrowed.
    pub(crate) most: Amounts,
    /// The demands to look at again when the role gives something up.
    waiting: BTreeSet<DemandKey>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Limits {
    /// Roles that have given something up while demands waited on their limits.
    loosened: BTreeSet<RoleKey>,
    /// Roles that may hold more than their limits.
    pub(crate) suspect: BTreeSet<RoleKey>,
}

impl Limit {
    pub(crate) fn note_release(&self, role: RoleKey, limits: &mut Limits) {
        if !self.waiting.is_empty() {
            limits.loosened.insert(role);
        }
    }
}

impl Allocator {
    /// Brings a role's limit up to date with its policy and the kinds that are known.
    pub(crate) fn resolve_limit(&mut self, key: RoleKey) {
        self.wake_limited(key);
        let role = &mut self.roles[key];
        let stated = &role.policy.limit;
        role.limit = stated.iter().next().is_some().then(|| {
            let (amounts, named) = self.kinds.known_amounts(stated);
            let mut most = Amounts::MAX;
            named.iter().for_each(|kind| most[kind] = amounts[kind]);
            self.limits.suspect.insert(key);
            Box::new(Limit { most: most.all_lent(), waiting: BTreeSet::new() })
        });
    }

    /// Each limit at or above a role, with the books that it caps.
    pub(crate) fn limits_over(
        &self,
        key: RoleKey,
    ) -> impl Iterator<Item = (RoleKey, &Amounts, &Books)> {
        self.lineage(key).filter_map(|key| {
            Some((key, &self.roles[key].limit.as_ref()?.most, &self.roles[key].family))
        })
    }

    /// What more can be offered to a role.
    pub(crate) fn headroom(&self, key: RoleKey) -> Amounts {
        let left = self.limits_over(key).map(|(_, most, books)| most.saturating_sub(&books.all()));
        left.fold(Amounts::MAX, |room, next| room.least(&next))
    }

    /// A role whose limit leaves no room to offer a demand one task, or one gang.
    pub(crate) fn limit_in_the_way(&self, key: DemandKey) -> Option<RoleKey> {
        // The holds that the offer would replace are not counted twice.
        let demand = &self.demands[key];
        self.limits_over(demand.role).next()?;
        let holds = demand.holds.len() as u64;
        let is_last = demand.wanted.is_some_and(|wanted| demand.offered + holds >= wanted);
        let replaced = if demand.gang.is_some() || is_last { holds.min(demand.size()) } else { 0 };
        self.limit_short_for(key, |books| {
            books.all().saturating_sub(&self.shapes[demand.shape].amounts.times(replaced))
        })
    }

    /// A role whose limit, less what is `taken` of it, is short of what a demand is served at a time.
    pub(crate) fn limit_short_for(
        &self,
        key: DemandKey,
        taken: impl Fn(&Books) -> Amounts,
    ) -> Option<RoleKey> {
        let mut limits = self.limits_over(self.demands[key].role);
        limits
            .find(|(_, most, books)| {
                !most.saturating_sub(&taken(books)).contains(&self.serving(key))
            })
            .map(|(role, ..)| role)
    }

    /// A role has a task that is new to the books, or that is no longer guaranteed.
    pub(crate) fn suspect_limits_over(&mut self, key: RoleKey) {
        let limited: Vec<_> = self.limits_over(key).map(|(role, ..)| role).collect();
        self.limits.suspect.extend(limited);
    }

    pub(crate) fn wait_on_limit(&mut self, role: RoleKey, demand: DemandKey) {
        self.roles[role].limit.iter_mut().for_each(|limit| _ = limit.waiting.insert(demand));
    }

    pub(crate) fn wake_loosened_limits(&mut self) {
        while let Some(role) = self.limits.loosened.pop_first() {
            self.wake_limited(role);
        }
    }

    fn wake_limited(&mut self, role: RoleKey) {
        let Some(limit) = self.roles.get_mut(role).and_then(|role| role.limit.as_mut()) else {
            return;
        };
        for key in std::mem::take(&mut limit.waiting) {
            let Some(demand) = self.demands.get(key) else { continue };
            demand.holds.iter().for_each(|&(_, hold)| self.agents.touch(self.grants[hold].agent));
            self.unpark(key);
        }
    }

    /// Takes back what a role holds beyond a limit that has been lowered, or that adopted tasks pass.
    pub(crate) fn enforce_limits(&mut self) {
        // The deepest first, since what a child gives up counts for its parent too.
        let mut suspects: Vec<_> = std::mem::take(&mut self.limits.suspect)
            .into_iter()
            .filter(|&key| self.roles.contains_key(key))
            .collect();
        suspects.sort_by_key(|&key| Reverse(self.lineage(key).count()));
        for key in suspects {
            while let Some(victim) = self.over_limit(key) {
                let grounds = Grounds::Limit(self.roles[key].name.clone());
                self.take_back(victim, RescindReason::Policy, grounds);
            }
        }
    }

    /// The first grant to go: a hold or an offer, else from the highest rank and share.
    fn over_limit(&self, key: RoleKey) -> Option<crate::GrantKey> {
        let role = self.roles.get(key)?;
        let excess = role.family.held().saturating_sub(&role.limit.as_ref()?.most).kinds();
        if excess.is_empty() {
            return None;
        }
        let members = self
            .family(key)
            .into_iter()
            .flat_map(|role| &self.roles[role].members)
            .map(|&(_, member)| &self.members[member]);
        let first_of_each = members.filter_map(|member| {
            let helps = |&grant: &crate::GrantKey| {
                !self.grants[grant].amounts.kinds().and(excess).is_empty()
            };
            let promised = member.demands.iter().flat_map(|&demand| {
                self.demands[demand].holds.iter().chain(&self.demands[demand].offers)
            });
            let grant = promised
                .map(|&(_, grant)| grant)
                .chain(member.victims.in_order(&self.grants))
                .find(helps)?;
            let role = &self.roles[member.role];
            let standing = (
                self.scale.rank(&role.books.held(), role.weighting),
                self.scale.share(&member.books.held()),
            );
            Some((self.grants[grant].stage == Stage::Running, Reverse(standing), grant))
        });
        first_of_each.min().map(|(.., grant)| grant)
    }
}
