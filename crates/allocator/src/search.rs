//! On which agent to make room.
//!
//! Trying `victims.rs` on every agent would be a scan of the cluster for each claim. The search
//! starts from the grants that should go first, whose agents nearly always do. Only if none does
//! does it go through the other agents, a stretch in each review.

use std::cmp::Reverse;

use offerd_model::Time;

use crate::claimant::Claimant;
use crate::victims::{Obstacle, Plan};
use crate::{AgentKey, Allocator, MemberKey};

/// The frameworks that should lose first, and of their grants the first to go, that suggest agents.
const LIKELY_MEMBERS: usize = 16;
const LIKELY_GRANTS: usize = 64;
/// The plans that are compared, when a claim needs several victims.
const PLANS: usize = 8;
/// The other agents that one search tries.
const STRETCH: usize = 256;

/// What a review may still spend, and what it has learnt on the way.
#[derive(Debug)]
pub(crate) struct Budget {
    /// Grants and roles to look at. It keeps a review to a few milliseconds.
    left: usize,
    /// The first time at which a `min-run` that stood in the way ends.
    pub(crate) retry_at: Option<Time>,
}

impl Budget {
    pub(crate) fn for_one_review() -> Self {
        Self { left: 50_000, retry_at: None }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.left == 0
    }

    fn spend(&mut self, work: usize) {
        self.left = self.left.saturating_sub(work);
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
        claimant: &Claimant<'_>,
        goal: Goal,
        scan: &mut Scan,
        budget: &mut Budget,
        now: Time,
    ) -> Found {
        if std::mem::replace(&mut scan.version, self.claims.version) != self.claims.version {
            scan.tried = 0;
        }
        if scan.tried >= self.agents.len() || claimant.shape.capable.is_empty() {
            return Found::Nothing;
        }
        let mut reserved =
            claimant.guarantees.iter().filter_map(|&guarantee| self.guarantees[guarantee].agent);
        if let Some(plan) = reserved.find_map(|agent| self.try_agent(claimant, agent, budget, now))
        {
            return Found::Room(plan);
        }
        let members: Vec<_> =
            self.exposed(claimant, || budget.spend(1)).take(LIKELY_MEMBERS).collect();
        if members.is_empty() {
            scan.tried = self.agents.len();
            return Found::Nothing;
        }
        let plan = self
            .room_on_its_way(claimant, budget, now)
            .or_else(|| self.search_likely(claimant, &members, goal, scan.found_on, budget, now))
            .or_else(|| self.search_onward(claimant, scan, budget, now));
        scan.found_on = plan.as_ref().map(|plan| plan.agent);
        match plan {
            Some(plan) => Found::Room(plan),
            None if scan.tried < self.agents.len() => Found::NotYet,
            None => Found::Nothing,
        }
    }

    /// Tasks on their way out count as gone, so room that they will leave needs no victim.
    fn room_on_its_way(
        &self,
        claimant: &Claimant<'_>,
        budget: &mut Budget,
        now: Time,
    ) -> Option<Plan> {
        let agent =
            claimant.shape.fits_soon.cycle(0, &[claimant.demand.filters.agents()]).next()?;
        self.try_agent(claimant, agent, budget, now).filter(|plan| plan.victims.is_empty())
    }

    fn search_likely(
        &self,
        claimant: &Claimant<'_>,
        members: &[MemberKey],
        goal: Goal,
        found_on: Option<AgentKey>,
        budget: &mut Budget,
        now: Time,
    ) -> Option<Plan> {
        let grants = members.iter().flat_map(|&member| &self.members[member].victims);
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
        let plan = self.plan(claimant, agent, now);
        if let Err(Obstacle::MinRun(_, until)) = plan {
            budget.retry_at = budget.retry_at.into_iter().chain([until]).min();
        }
        plan.ok()
    }
}
