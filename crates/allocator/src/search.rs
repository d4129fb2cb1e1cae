//! On which agent to make room.
//!
//! Trying `victims.rs` on every agent would be a scan of the cluster for each claim. The search
//! starts from the grants that should go first, whose agents nearly always do. Only if none does
//! does it go through the other agents, a stretch in each review.

use offerd_model::{Time, limits};

use crate::amounts::LENT_CPUS;
use crate::books::Grant;
use crate::claimant::Claimant;
use crate::victims::{Obstacle, Plan};
use crate::{AgentKey, Allocator, MemberKey};

/// The frameworks that should lose first, and of their grants the first to go, that suggest agents.
const LIKELY_MEMBERS: usize = 16;
const LIKELY_GRANTS: usize = 64;
/// The plans that are compared, when a claim needs several victims.
const PLANS: usize = 8;
/// The other agents that one search tries.
pub(crate) const STRETCH: usize = 256;

/// It keeps a review to a few milliseconds.
const REVIEW_WORK: usize = 20_000;

/// What a review may still spend, and what it has learnt on the way.
#[derive(Debug)]
pub(crate) struct Budget {
    /// Grants and roles to look at.
    left: usize,
    /// The first time at which a `min-run` that stood in the way ends.
    pub(crate) retry_at: Option<Time>,
}

impl Budget {
    pub(crate) fn for_one_review() -> Self {
        Self { left: REVIEW_WORK, retry_at: None }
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
    /// A plan for each task.
    Room(Vec<Plan>),
    Nothing,
    /// Some agents are still to be tried.
    NotYet,
}

/// How far one demand's search has come.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Scan {
    /// Where it last found room.
    found_on: Option<AgentKey>,
    pub(crate) next: usize,
    /// The agents that it has tried in vain since the books were at `version`.
    tried: usize,
    version: u64,
}

impl Scan {
    /// Whether all of `agents` have been tried in vain, with the books at `version`.
    pub(crate) fn is_over(&mut self, version: u64, agents: usize) -> bool {
        if std::mem::replace(&mut self.version, version) != version {
            self.tried = 0;
        }
        self.tried >= agents
    }

    pub(crate) fn pass_over(&mut self, agents: &[AgentKey]) {
        self.next = agents.last().map_or(self.next, |last| last.index() + 1);
        self.tried = self.tried.saturating_add(agents.len());
    }

    pub(crate) fn give_up(&mut self) -> Found {
        self.tried = usize::MAX;
        Found::Nothing
    }

    /// Of a search that has found nothing so far.
    pub(crate) fn outcome(&self, agents: usize) -> Found {
        if self.tried < agents { Found::NotYet } else { Found::Nothing }
    }
}

impl Allocator {
    /// Room is made where a demand would prefer it, even if it no longer waits for that.
    pub(crate) fn search_by_preference<'a>(
        &'a self,
        mut claimant: Claimant<'a>,
        goal: Goal,
        scan: &mut Scan,
        budget: &mut Budget,
        now: Time,
    ) -> Found {
        let demand = claimant.demand;
        for rung in demand.ladder[..demand.rung].iter().filter(|_| goal == Goal::Best) {
            claimant.shape = &self.shapes[rung.shape];
            if let found @ Found::Room(_) =
                self.search(&claimant, goal, &mut Scan::default(), budget, now)
            {
                return found;
            }
        }
        claimant.shape = &self.shapes[demand.shape];
        self.search(&claimant, goal, scan, budget, now)
    }

    fn search(
        &self,
        claimant: &Claimant<'_>,
        goal: Goal,
        scan: &mut Scan,
        budget: &mut Budget,
        now: Time,
    ) -> Found {
        let agents = claimant.shape.allowed.len();
        if scan.is_over(self.claims.version, agents) {
            return Found::Nothing;
        }
        let mut reserved =
            claimant.guarantees.iter().filter_map(|&guarantee| self.guarantees[guarantee].agent);
        if let Some(plan) = reserved.find_map(|agent| self.try_agent(claimant, agent, budget, now))
        {
            return Found::Room(vec![plan]);
        }
        let members = self.likely_members(claimant, budget);
        let harmless = self.room_on_its_way(claimant, members.is_empty(), budget, now);
        if members.is_empty() && harmless.is_none() {
            return scan.give_up();
        }
        let plan = harmless
            .or_else(|| self.search_likely(claimant, &members, goal, scan.found_on, budget, now))
            .or_else(|| self.search_onward(claimant, scan, budget, now));
        scan.found_on = plan.as_ref().map(|plan| plan.agent);
        plan.map_or_else(|| scan.outcome(agents), |plan| Found::Room(vec![plan]))
    }

    pub(crate) fn likely_members(
        &self,
        claimant: &Claimant<'_>,
        budget: &mut Budget,
    ) -> Vec<MemberKey> {
        self.exposed(claimant, || budget.spend(1)).take(LIKELY_MEMBERS).collect()
    }

    /// The first to go is first.
    pub(crate) fn likely_grants(&self, members: &[MemberKey]) -> impl Iterator<Item = &Grant> {
        let grants =
            members.iter().flat_map(|&member| self.members[member].victims.in_order(&self.grants));
        grants.map(|grant| &self.grants[grant])
    }

    /// Tasks on their way out count as gone, so room that they will leave needs no victim. Failing
    /// that, room that borrowers must yield. A claimant that outranks nobody has a claim only to that.
    fn room_on_its_way(
        &self,
        claimant: &Claimant<'_>,
        outranks_nobody: bool,
        budget: &mut Budget,
        now: Time,
    ) -> Option<Plan> {
        let evicts = self.may_evict(claimant);
        if outranks_nobody && !evicts {
            return None;
        }
        let filters = [claimant.demand.filters.agents()];
        let agents = claimant
            .shape
            .fits_soon
            .cycle(0, &filters)
            .filter(|&agent| !outranks_nobody || self.agents[agent].books.all()[LENT_CPUS] > 0);
        let yields = |&victim: &_| evicts && self.grants[victim].is_borrowed();
        agents
            .take(if self.borrowing.roles > 0 { PLANS } else { 1 })
            .filter_map(|agent| self.try_agent(claimant, agent, budget, now))
            .filter(|plan| plan.victims.iter().all(yields))
            .min_by_key(|plan| plan.victims.len())
    }

    /// Whether there are borrowers, and they yield to this claimant whatever its rank.
    pub(crate) fn may_evict(&self, claimant: &Claimant<'_>) -> bool {
        self.borrowing.roles > 0 && !claimant.demand.borrows()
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
        // A gang counts once, or a large one would hide every cheaper victim behind it.
        let mut last_gang = None;
        let grants = self.likely_grants(members).take(LIKELY_GRANTS + limits::GANG as usize);
        let grants = grants.filter(|grant| {
            grant.tags.gang.is_none_or(|gang| last_gang.replace(gang) != Some(gang))
        });
        let likely = grants
            .take(LIKELY_GRANTS)
            .map(|grant| grant.agent)
            .filter(|&agent| claimant.shape.allowed.contains(agent));
        // Where room was found before is the quickest proof, but seldom the least harm.
        let (first, last) = if goal == Goal::Any { (found_on, None) } else { (None, found_on) };

        let (mut tried, mut plans) = (Vec::new(), Vec::new());
        for agent in first.into_iter().chain(likely).chain(last) {
            if tried.contains(&agent) {
                continue;
            }
            tried.push(agent);
            let Some(plan) = self.try_agent(claimant, agent, budget, now) else { continue };
            let unbeatable = tried.len() == 1
                && plan.victims.iter().flat_map(|&victim| self.unit(victim)).count() == 1;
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
        let allowed = &claimant.shape.allowed;
        allowed.cycle(scan.next, &[]).take(STRETCH.min(allowed.len() - scan.tried)).find_map(
            |agent| {
                let plan = self.try_agent(claimant, agent, budget, now);
                if plan.is_none() {
                    scan.pass_over(&[agent]);
                }
                plan
            },
        )
    }

    pub(crate) fn try_agent(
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
