//! Why a role has what it has, and why a demand waits. The verdict on each agent comes from the
//! code that makes room, in `victims.rs`, and the verdict on the demand from `claims.rs`.

use std::collections::BTreeMap;

use offerd_model::explanation::{
    AgentCount, AgentCountParts, Cause, RivalParts, RoleExplanation, RoleExplanationParts, Wait,
};
use offerd_model::{RoleName, Time};
use offerd_resources::Kind;

use crate::books::Books;
use crate::claimant::Claimant;
use crate::claims::Standing;
use crate::victims::Obstacle;
use crate::{AgentKey, Allocator, DemandKey, RoleKey};

/// The full agents on which making room is tried.
const EXAMINED: usize = 1000;
const RIVALS: usize = 8;

/// Why a demand waits, for the caller to put into words.
#[derive(Debug, Clone, PartialEq)]
pub struct Diagnosis {
    /// What it waits for.
    pub wait: Wait,
    /// When that ends by itself, if it does.
    pub until: Option<Time>,
    /// Every agent, counted under one cause, the most numerous first.
    pub agents: Vec<AgentCount>,
    /// The role whose limit is in the way.
    pub limited_by: Option<RoleName>,
    /// The resource that decides its role's share, and that share.
    pub deciding: Option<(Kind, f64)>,
    /// The factor by which its role's weight would have to pass today's, to claim one more task.
    pub weight_factor: Option<f64>,
}

impl Allocator {
    /// Whether no amount of waiting can help a demand: only a change of agents or policy.
    pub fn is_hopeless(&self, key: DemandKey) -> bool {
        let demand = &self.demands[key];
        let shape = &self.shapes[demand.shape];
        let covered = |guarantee| {
            self.guarantees[guarantee].covers(&self.guarantees[guarantee].size, &shape.amounts)
        };
        shape.capable.is_empty()
            || self.limits_over(demand.role).any(|(_, most, _)| !most.contains(&shape.amounts))
            || !(demand.takes_revocable() || self.guarantees_of(demand.role).any(covered))
    }

    /// The waiting demands of a role and of those beneath it, the first in line ahead.
    pub fn waiting_in(&self, name: &RoleName) -> Vec<DemandKey> {
        let family = self.role_keys.get(name).into_iter().flat_map(|&key| self.family(key));
        let mut waiting: Vec<_> = family
            .flat_map(|role| self.own_demands(role))
            .filter(|&key| self.demands[key].unmet() != Some(0))
            .collect();
        waiting.sort_by_cached_key(|&key| self.standing(key));
        waiting
    }

    /// Where a role's own frameworks stand. `fair_share` is from [`Allocator::fair_shares`].
    pub fn explain_role(&self, name: &RoleName, fair_share: f64) -> Option<RoleExplanation> {
        let key = *self.role_keys.get(name)?;
        let role = &self.roles[key];
        let waits = |&other: &RoleKey| {
            self.own_demands(other)
                .any(|demand| self.demands[demand].unmet() != Some(0) && !self.is_hopeless(demand))
        };
        let ahead: Vec<_> = self
            .order
            .ranking
            .iter()
            .take_while(|&&(rank, _)| rank < role.rank)
            .map(|&(_, other)| other)
            .filter(waits)
            .collect();
        let rival = |&other: &RoleKey| {
            let (share, rank) = self.share_and_rank(other);
            RivalParts { name: self.roles[other].name.clone(), share, rank }.into()
        };
        let ((share, rank), fractions) =
            (self.share_and_rank(key), self.fractions(&role.books.held()));
        let explanation = RoleExplanationParts {
            name: name.clone(),
            policy: role.policy.clone(),
            effective_weight: role.weighting.as_float(),
            share,
            deciding_resource: self.deciding(key).map(|(kind, _)| kind),
            shares: self
                .scale
                .counted
                .iter()
                .map(|kind| (self.kinds.name(kind), fractions[kind]))
                .collect(),
            fair_share,
            rank,
            guaranteed: self.kinds.resources(&role.guaranteed),
            ahead: ahead.iter().take(RIVALS).map(rival).collect(),
            roles_ahead: ahead.len() as u64,
        };
        Some(explanation.into())
    }

    /// It takes a pass over the agents. Call it right after [`Allocator::allocate`].
    pub fn diagnose(&self, key: DemandKey, now: Time) -> Diagnosis {
        let claimant = self.claimant(key, true);
        let (mut counts, mut examined, mut safe_until) = (BTreeMap::<_, u64>::new(), 0, None);
        for (agent, _) in self.agents.iter() {
            *counts
                .entry(self.verdict(key, &claimant, agent, &mut examined, &mut safe_until, now))
                .or_default() += 1;
        }
        let count = |((cause, resource), agents)| {
            AgentCount::from(AgentCountParts { cause, resource, agents })
        };
        let mut agents: Vec<_> = counts.into_iter().map(count).collect();
        agents.sort_by_key(|count| std::cmp::Reverse(count.agents));

        let (wait, until) = self.wait(
            key,
            &claimant,
            agents.iter().any(|count| count.cause == Cause::CanMakeRoom),
            now,
        );
        Diagnosis {
            wait,
            until: until.or(safe_until.filter(|_| wait == Wait::Room)),
            agents,
            limited_by: self.limit_in_the_way(key).map(|role| self.roles[role].name.clone()),
            deciding: self.deciding(claimant.demand.role),
            weight_factor: self.weight_factor(&claimant),
        }
    }

    fn verdict(
        &self,
        key: DemandKey,
        claimant: &Claimant<'_>,
        agent: AgentKey,
        examined: &mut usize,
        safe_until: &mut Option<Time>,
        now: Time,
    ) -> (Cause, Option<Kind>) {
        let (shape, host) = (claimant.shape, &self.agents[agent]);
        let short = |cause, kind| (cause, Some(self.kinds.name(kind)));
        let lacking = shape.amounts.saturating_sub(&host.free()).kinds().iter().next();
        let plan = match (self.consider(claimant, agent), lacking) {
            (Err(obstacle), _) => Err(obstacle),
            (Ok(_), None) if claimant.over_limits.is_empty() => {
                return (
                    if self.refuses(key, agent) { Cause::Declined } else { Cause::HasRoom },
                    None,
                );
            }
            (Ok(_), _) if *examined < EXAMINED => {
                *examined += 1;
                self.plan(claimant, agent, now)
            }
            (Ok(_), Some(kind)) => return short(Cause::Full, kind),
            (Ok(_), None) => {
                Err(Obstacle::Limit(claimant.over_limits[0].1.kinds().iter().next().unwrap_or(0)))
            }
        };
        match plan {
            Ok(_) => (Cause::CanMakeRoom, None),
            Err(Obstacle::Offline) => (Cause::Disconnected, None),
            Err(Obstacle::TooSmall(_)) if shape.kinds.is_empty() => (
                Cause::TooSmall,
                shape
                    .resources
                    .iter()
                    .map(|(kind, _)| kind)
                    .find(|kind| !self.knows(kind))
                    .cloned(),
            ),
            Err(Obstacle::TooSmall(kind)) => short(Cause::TooSmall, kind),
            Err(Obstacle::Filtered) => (Cause::Declined, None),
            Err(Obstacle::NoGuarantee) => (Cause::NoGuarantee, None),
            Err(Obstacle::Limit(kind)) => short(Cause::Limit, kind),
            Err(Obstacle::MinRun(kind, until)) => {
                *safe_until = safe_until.iter().copied().chain([until]).min();
                short(Cause::MinRun, kind)
            }
            Err(Obstacle::Occupied(kind)) if self.gathering_on(agent).is_some() => {
                short(Cause::Gathering, kind)
            }
            Err(Obstacle::Occupied(kind)) => match shape
                .short_of(&self.guaranteed_on(agent), &host.capacity)
                .kinds()
                .iter()
                .next()
            {
                Some(kind) => short(Cause::Guaranteed, kind),
                None => short(Cause::WithinShare, kind),
            },
        }
    }

    fn wait(
        &self,
        key: DemandKey,
        claimant: &Claimant<'_>,
        can_make_room: bool,
        now: Time,
    ) -> (Wait, Option<Time>) {
        let demand = claimant.demand;
        let conduct = &self.frameworks[demand.framework].conduct;
        match self.claim_standing(key, now) {
            _ if demand.unmet() == Some(0) => (Wait::Nothing, None),
            _ if claimant.shape.capable.is_empty() => (Wait::NeverFits, None),
            _ if conduct.no_offers_until.is_some() => (Wait::BackOff, conduct.no_offers_until),
            _ if demand.gathering.hold.is_some() => (Wait::Gathering, Some(demand.gathering.until)),
            _ if !demand.holds.is_empty() => (Wait::Victims, None),
            _ if !claimant.by_rank && claimant.guarantees.is_empty() => (Wait::Guarantee, None),
            Standing::MayClaim { .. } if can_make_room => {
                (Wait::Claim, Some(self.ripens_at(key).unwrap_or(now + self.settings.revoke_after)))
            }
            Standing::Barred(until) if can_make_room && conduct.no_claims_until > now => {
                (Wait::BackOff, until)
            }
            _ if self.has_room(key) && self.limit_in_the_way(key).is_none() => {
                (Wait::Declined, None)
            }
            Standing::Barred(until) if can_make_room => (Wait::LostATask, until),
            _ if self.limit_short_for(key, Books::all).is_some() => (Wait::Limit, None),
            _ => (Wait::Room, None),
        }
    }

    fn share_and_rank(&self, key: RoleKey) -> (f64, f64) {
        let share = self.scale.share_as_float(&self.roles[key].books.held());
        (share, share / self.roles[key].weighting.as_float())
    }

    fn deciding(&self, key: RoleKey) -> Option<(Kind, f64)> {
        let fractions = self.fractions(&self.roles[key].books.held());
        let held = self.scale.counted.iter().filter(|&kind| fractions[kind] > 0.0);
        let kind =
            held.reduce(|best, next| if fractions[next] > fractions[best] { next } else { best })?;
        Some((self.kinds.name(kind), fractions[kind]))
    }

    fn weight_factor(&self, claimant: &Claimant<'_>) -> Option<f64> {
        let revocable = |role: &crate::roles::Role| {
            role.members.iter().any(|&(_, member)| !self.members[member].victims.is_empty())
        };
        let others =
            self.roles.iter().filter(|&(key, role)| key != claimant.demand.role && revocable(role));
        let highest = others
            .map(|(_, role)| {
                self.scale.rank_in(claimant.shape.kinds, &role.books.held(), role.weighting)
            })
            .max()?;
        Some(claimant.rank_with_task.ratio_to(highest))
            .filter(|factor| factor.is_finite() && *factor >= 1.0)
    }
}
