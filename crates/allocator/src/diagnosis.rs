//! Why a role has what it has, and why a demand waits. The verdict on each agent comes from the
//! code that makes room, in `victims.rs`, and the verdict on the demand from `claims.rs`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use offerd_model::constraint::{Rule, Test};
use offerd_model::explanation::{
    AgentCount, AgentCountParts, Cause, RivalParts, RoleExplanation, RoleExplanationParts, Wait,
};
use offerd_model::{RoleName, Time};
use offerd_resources::{Kind, Resources};

use crate::amounts::{Amounts, GPUS};
use crate::books::Books;
use crate::claimant::Claimant;
use crate::claims::Standing;
use crate::roles::Role;
use crate::victims::Obstacle;
use crate::{Absence, AgentKey, Allocator, DemandKey, RoleKey};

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
    /// `None` if no weight would do, and for a gang.
    pub weight_factor: Option<f64>,
    /// Whether an agent would meet its musts if the cluster were empty.
    pub is_meetable: bool,
    /// Whether another role holds anything that could be revoked.
    pub others_hold_revocable: bool,
    /// What is unused of the first guarantee or reservation that its role could draw on.
    pub unused_guarantee: Option<Resources>,
    /// For a gang: how many of its tasks fit in the room that is free.
    pub free_seats: Option<u64>,
    /// What agents lend and nobody has borrowed.
    pub unborrowed: Resources,
}

impl Allocator {
    /// Whether no amount of waiting can help a demand: only a change of agents or policy.
    pub(crate) fn is_hopeless(&self, key: DemandKey) -> bool {
        let (demand, serving) = (&self.demands[key], self.serving(key));
        let covered = |guarantee| {
            self.guarantees[guarantee].covers(&self.guarantees[guarantee].size, &serving)
        };
        !self.could_ever_fit(&self.shapes[demand.loosest()])
            || self.limits_over(demand.role).any(|(_, most, _)| !most.contains(&serving))
            || !(demand.takes_revocable() || self.guarantees_of(demand.role).any(covered))
    }

    /// Whether a demand is hopeless, or no agent meets its musts as things stand.
    pub fn is_ruled_out(&self, lead: DemandKey) -> bool {
        self.siblings_of(lead).all(|key| {
            self.shapes[self.demands[key].loosest()].allowed.is_empty() || self.is_hopeless(key)
        })
    }

    /// The waiting demands of a role and of those beneath it, the first in line ahead.
    pub fn waiting_in(&self, name: &RoleName) -> Vec<DemandKey> {
        let family = self.role_keys.get(name).into_iter().flat_map(|&key| self.family(key));
        let mut waiting: Vec<_> = family
            .flat_map(|role| self.own_leads(role))
            .filter(|&key| self.unmet(key) != Some(0))
            .collect();
        waiting.sort_by_cached_key(|&key| self.standing(key));
        waiting
    }

    /// Where a role's own frameworks stand. `fair_share` is from [`crate::FairShares`].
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
        let mut claimant = self.claimant(key, true);
        let musts = &self.shapes[claimant.demand.loosest()];
        if musts.allowed.is_empty() {
            claimant.shape = musts;
        }
        let (mut counts, mut examined, mut safe_until) = (BTreeMap::<_, u64>::new(), 0, None);
        for (agent, _) in self.agents.iter().filter(|(_, agent)| agent.absence != Absence::Removed)
        {
            let (cause, resource) =
                self.verdict(key, &claimant, agent, &mut examined, &mut safe_until, now);
            let terms = &claimant.shape.terms;
            let broken = || match terms.unmeetable(agent, &self.domains) {
                Some(rule) if rule.counts_tasks() => {
                    Some(Cow::Owned(Rule { attribute: rule.attribute.clone(), test: Test::Has }))
                }
                Some(rule) => Some(Cow::Borrowed(rule)),
                None => terms
                    .failed(agent, &self.domains, &self.labels)
                    .map(|check| Cow::Borrowed(&check.rule)),
            };
            *counts
                .entry((cause, resource, (cause == Cause::Constraint).then(broken).flatten()))
                .or_default() += 1;
        }
        let count = |((cause, resource, rule), agents): ((_, _, Option<Cow<'_, Rule>>), _)| {
            AgentCount::from(AgentCountParts {
                cause,
                resource,
                constraint: rule.map(|rule| rule.to_string()),
                agents,
            })
        };
        let mut agents: Vec<_> = counts.into_iter().map(count).collect();
        agents.sort_by_key(|count| std::cmp::Reverse(count.agents));

        let (wait, until) = self.wait(key, &claimant, &agents, now);
        let (demand, shape) = (claimant.demand, claimant.shape);
        let revocable = |role: &Role| {
            role.members.iter().any(|&(_, member)| !self.members[member].victims.is_empty())
        };
        Diagnosis {
            wait,
            until: until.or(safe_until.filter(|_| wait == Wait::Room)),
            agents,
            limited_by: self.limit_in_the_way(key).map(|role| self.roles[role].name.clone()),
            deciding: self.deciding(claimant.demand.role),
            is_meetable: !musts.capable.is_empty(),
            others_hold_revocable: self
                .roles
                .iter()
                .any(|(key, role)| key != demand.role && !role.is_borrower() && revocable(role)),
            unused_guarantee: self
                .guarantees_of(demand.role)
                .next()
                .map(|key| self.kinds.resources(&self.guarantees[key].unused().only(shape.kinds))),
            free_seats: demand.gang.map(|size| {
                self.seat_in_free_room(shape, size, shape.fits.iter()).err().unwrap_or(size)
            }),
            unborrowed: self
                .kinds
                .resources(&self.borrowing.lendable.saturating_sub(&self.books.all().lent())),
            weight_factor: self.weight_factor(claimant, now),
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
        let lacking = shape
            .amounts
            .saturating_sub(&host.free())
            .kinds()
            .iter()
            .next()
            .or((!shape.fits_on(host)).then_some(GPUS));
        if host.holds.iter().any(|&hold| self.grants[hold].demand == key) {
            return (Cause::Held, None);
        }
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
            Err(Obstacle::Offline) if host.absence == Absence::Draining => (Cause::Draining, None),
            Err(Obstacle::Offline) if host.absence == Absence::SetAside => (Cause::SetAside, None),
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
            Err(Obstacle::NotLent(kind)) => short(Cause::NotLent, kind),
            Err(Obstacle::Constraint) => (Cause::Constraint, None),
            Err(Obstacle::Filtered) => (Cause::Declined, None),
            Err(Obstacle::NoGuarantee) => (Cause::NoGuarantee, None),
            Err(Obstacle::Limit(kind)) => short(Cause::Limit, kind),
            Err(Obstacle::MinRun(kind, until)) => {
                *safe_until = safe_until.iter().copied().chain([until]).min();
                short(Cause::MinRun, kind)
            }
            Err(Obstacle::Occupied(kind)) if self.gathering_on(agent) != Amounts::ZERO => {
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
        agents: &[AgentCount],
        now: Time,
    ) -> (Wait, Option<Time>) {
        let (demand, musts) = (claimant.demand, &self.shapes[claimant.demand.loosest()]);
        let any = |cause| agents.iter().any(|count| count.cause == cause);
        // Room for one task says little of a gang, so that goes by the last review of its claim.
        let can_make_room = if demand.gang.is_some() {
            self.ripens_at(key).is_some()
        } else {
            any(Cause::CanMakeRoom)
        };
        let conduct = &self.frameworks[demand.framework].conduct;
        match self.claim_standing(key, now) {
            _ if demand.unmet() == Some(0) => (Wait::Nothing, None),
            _ if musts.capable.is_empty() && any(Cause::Constraint) => (Wait::Constraint, None),
            _ if !self.could_ever_fit(musts) => (Wait::NeverFits, None),
            _ if conduct.no_offers_until.is_some() => (Wait::BackOff, conduct.no_offers_until),
            _ if self.awaits_recount(key) || (self.is_view_partial() && !self.has_room(key)) => {
                (Wait::Restart, self.recount_ends_by())
            }
            _ if !self.is_servable(key) => (Wait::Nothing, None),
            _ if demand.gathering.hold.is_some() => (Wait::Gathering, Some(demand.gathering.until)),
            _ if !demand.holds.is_empty() => (Wait::Victims, None),
            _ if musts.allowed.is_empty() => (Wait::Constraint, None),
            _ if !claimant.by_rank && claimant.guarantees.is_empty() => (Wait::Guarantee, None),
            Standing::MayClaim { .. } if can_make_room => {
                (Wait::Claim, Some(self.ripens_at(key).unwrap_or(now + self.settings.revoke_after)))
            }
            Standing::Barred(until) if can_make_room && conduct.no_claims_until > now => {
                (Wait::BackOff, until)
            }
            _ if self.has_room(key) && self.limit_in_the_way(key).is_none() => {
                match demand.relaxes_at() {
                    Some(at) => (Wait::Preference, Some(at)),
                    None => (Wait::Declined, None),
                }
            }
            Standing::Barred(until) if can_make_room => (Wait::LostATask, until),
            _ if self.limit_short_for(key, Books::all).is_some() => (Wait::Limit, None),
            _ if demand.borrows() => (Wait::Lending, None),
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

    /// Each victim lowers its role's rank, so the claimant must be below the rank of the last.
    fn weight_factor(&self, claimant: Claimant<'_>, now: Time) -> Option<f64> {
        let (rank, mut claimant) = (claimant.rank_with_task, claimant.outranking_all());
        claimant.guarantees.clear();
        let agents =
            claimant.shape.allowed.iter().take(EXAMINED).filter(|_| claimant.demand.gang.is_none());
        let enough =
            agents.filter_map(|agent| self.plan(&claimant, agent, now).ok()?.lowest_rank).max()?;
        Some(rank.ratio_to(enough)).filter(|factor| factor.is_finite() && *factor >= 1.0)
    }
}
