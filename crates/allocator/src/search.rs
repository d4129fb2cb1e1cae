//! On which agent to make room.
//!
//! Trying `victims.rs` on every agent would be a scan of the cluster for each claim. The search
//! starts from the grants that should go first, whose agents nearly always do. Only if none does
//! does it go through the other agents, a stretch in each review.

use std::cmp::Reverse;

use offerd_model::Time;

use crate::victims::{Claimant, Plan};
use crate::{AgentKey, Allocator, DemandKey, RoleKey};

/// The roles of highest rank, and of their grants the first to go, that suggest agents.
const LIKELY_ROLES: usize = 8;
const LIKELY_GRANTS: usize = 64;
/// The plans that are compared, when a claim needs several victims.
const PLANS: usize = 8;
/// The other agents that one search tries.
const STRETCH: usize = 256;

/// The grants and roles that a review may still look at. It keeps a review to a few milliseconds.
#[derive(Debug)]
pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) fn for_one_review() -> Self {
        Self(50_000)
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.0 == 0
    }

    fn spend(&mut self, work: usize) {
        self.0 = self.0.saturating_sub(work);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// To show that the claim is valid.
    Any,
    /// To act on it.
    Best,
}

#[derive(Debug)]
pub(crate) enum Found {
    Room(Plan),
    Nothing,
    /// Some agents are still to be tried.
    NotYet,
}

/// How far one demand's search has come.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Scan {
    /// Where it last found room.
    found_on: Option<AgentKey>,
    next: usize,
    /// The agents that it has tried in vain since the books were at `version`.
    tried: usize,
    version: u64,
}

impl Allocator {
    pub(crate) fn search(
        &self,
        key: DemandKey,
        goal: Goal,
        scan: &mut Scan,
        version: u64,
        budget: &mut Budget,
        now: Time,
    ) -> Found {
        if std::mem::replace(&mut scan.version, version) != version {
            scan.tried = 0;
        }
        if scan.tried >= self.agents.len() {
            return Found::Nothing;
        }
        let claimant = self.claimant(key);
        let roles = self.roles_above(&claimant, budget);
        if roles.is_empty() {
            scan.tried = self.agents.len();
            return Found::Nothing;
        }
        let plan = self
            .room_on_its_way(key)
            .or_else(|| self.search_likely(&claimant, &roles, goal, scan.found_on, budget, now))
            .or_else(|| self.search_onward(&claimant, scan, budget, now));
        scan.found_on = plan.as_ref().map(|plan| plan.agent);
        match plan {
            Some(plan) => Found::Room(plan),
            None if scan.tried < self.agents.len() => Found::NotYet,
            None => Found::Nothing,
        }
    }

    /// The first few roles that could lose something to the claimant, from the highest rank down.
    fn roles_above(&self, claimant: &Claimant<'_>, budget: &mut Budget) -> Vec<RoleKey> {
        let above = self
            .order
            .ranking
            .iter()
            .rev()
            .take_while(|&&(rank, _)| rank > claimant.rank_with_task);
        above
            .map(|&(_, role)| role)
            .inspect(|_| budget.spend(1))
            .filter(|&role| self.is_exposed(role, claimant))
            .take(LIKELY_ROLES)
            .collect()
    }

    /// Tasks on their way out count as gone, so room that they will leave needs no victim.
    fn room_on_its_way(&self, key: DemandKey) -> Option<Plan> {
        let demand = &self.demands[key];
        let agent =
            self.shapes[demand.shape].fits_soon.cycle(0, &[demand.filters.agents()]).next()?;
        Some(Plan::without_victims(agent))
    }

    fn search_likely(
        &self,
        claimant: &Claimant<'_>,
        roles: &[RoleKey],
        goal: Goal,
        found_on: Option<AgentKey>,
        budget: &mut Budget,
        now: Time,
    ) -> Option<Plan> {
        let members = roles.iter().flat_map(|&role| self.roles[role].members.iter().rev());
        let grants = members.flat_map(|&(_, member)| &self.members[member].victims);
        let likely =
            grants.take(LIKELY_GRANTS).map(|&(.., Reverse(grant))| self.grants[grant].agent);
        // Where room was found before is the quickest proof, but seldom the least harm.
        let (first, last) = if goal == Goal::Any { (found_on, None) } else { (None, found_on) };

        let (mut tried, mut plans) = (Vec::new(), Vec::new());
        for agent in first.into_iter().chain(likely).chain(last) {
            if tried.contains(&agent) {
                continue;
            }
            tried.push(agent);
            let Some(plan) = self.try_agent(claimant, agent, budget, now) else { continue };
            let unbeatable = tried.len() == 1 && plan.victims.len() == 1;
            plans.push(plan);
            if goal == Goal::Any || unbeatable || plans.len() == PLANS {
                break;
            }
        }
        plans.into_iter().min_by_key(|plan| plan.harm)
    }

    fn search_onward(
        &self,
        claimant: &Claimant<'_>,
        scan: &mut Scan,
        budget: &mut Budget,
        now: Time,
    ) -> Option<Plan> {
        for _ in 0..STRETCH.min(self.agents.len() - scan.tried) {
            if let Some(plan) =
                self.try_agent(claimant, AgentKey::from_index(scan.next), budget, now)
            {
                return Some(plan);
            }
            scan.next = (scan.next + 1) % self.agents.len();
            scan.tried += 1;
        }
        None
    }

    fn try_agent(
        &self,
        claimant: &Claimant<'_>,
        agent: AgentKey,
        budget: &mut Budget,
        now: Time,
    ) -> Option<Plan> {
        budget.spend(1 + self.agents[agent].grants.len());
        self.plan(claimant, agent, now)
    }
}
