//! On which agent to make room.
//!
//! Trying the rule of `victims.rs` on every agent would be a scan of the cluster for each claim. So the search
//! starts from the grants that should go first, whose agents nearly always do. Only if none of those does will
//! it go through the other agents, a stretch of them in each review.

use std::cell::Cell;

use offerd_model::{Time, limits};

use super::claimant::{Claimant, LIKELY_MEMBERS};
use super::cost::Victim;
use super::schedule::{Version, earlier};
use super::shortfall::Loss;
use super::victims::{Obstacle, RoomPlan, plan_room};
use crate::books::Books;
use crate::primitives::{AgentKey, AgentSet, LENT_CPUS, MemberKey, Rank, RoleKey};
use crate::state::{Grant, Node};

/// How many of the grants that should go first suggest agents to try.
const LIKELY_GRANTS: usize = 64;
/// How many plans are compared, when a claim needs several victims. Half as many do if one of them takes only from
/// roles that are above their shares.
const PLANS: usize = 8;
/// How many other agents one search tries.
pub(super) const STRETCH: usize = 256;
/// The grants and roles that one phase of a review may look at. It keeps a review to a few milliseconds.
const WORK: usize = 20_000;

/// The work that a phase of a review may still do. All looking at agents and roles goes through it.
#[derive(Debug)]
pub(super) struct Budget {
    left: usize,
    /// The earliest end of a `min-run` that has stood in the way.
    min_run_ends: Option<Time>,
    /// The earliest time at which a task that was spared for its work could be revoked.
    spared_until: Option<Time>,
    /// The result of [`roles_with_a_task_to_spare`], once a claim has needed it.
    spare: Option<Vec<(RoleKey, Loss)>>,
}

impl Budget {
    pub(super) fn for_one_phase() -> Self {
        Self { left: WORK, min_run_ends: None, spared_until: None, spare: None }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.left == 0
    }

    pub(super) fn take_min_run_end(&mut self) -> Option<Time> {
        self.min_run_ends.take()
    }

    pub(super) fn take_spared_until(&mut self) -> Option<Time> {
        self.spared_until.take()
    }

    pub(super) fn try_agent(
        &mut self,
        claimant: &Claimant<'_>,
        agent: AgentKey,
    ) -> Option<RoomPlan> {
        self.spend(1 + claimant.books.agent(agent).grants.len());
        let plan = plan_room(claimant, agent);
        match plan {
            Err(Obstacle::MinRun(_, until)) => {
                self.min_run_ends = earlier(self.min_run_ends, until)
            }
            Err(Obstacle::Patience(_, until)) => {
                self.spared_until = earlier(self.spared_until, until)
            }
            _ => {}
        }
        plan.ok()
    }

    /// Calls `search` with the frameworks that should lose first to a claimant. They are found as they are needed.
    pub(super) fn with_likely_members<T>(
        &mut self,
        claimant: &Claimant<'_>,
        search: impl FnOnce(&mut Self, &mut dyn Iterator<Item = MemberKey>) -> T,
    ) -> T {
        let (mut spare, roles) = (Vec::new(), Cell::new(0));
        if claimant.is_minor() && claimant.owed.is_any() {
            spare.clone_from(
                self.spare.get_or_insert_with(|| roles_with_a_task_to_spare(claimant.books)),
            );
        }
        let found = search(self, &mut claimant.exposed(&spare, &|| roles.set(roles.get() + 1)));
        self.spend(roles.get());
        found
    }

    fn spend(&mut self, work: usize) {
        self.left = self.left.saturating_sub(work);
    }
}

/// The roles above their fair shares that the loss of a task would harm least. A borrower's spare room soon goes
/// to other borrowers without revocation.
fn roles_with_a_task_to_spare(books: &Books) -> Vec<(RoleKey, Loss)> {
    let roles = books.ranking().roles().rev().skip_while(|(rank, _)| rank.is_borrowing());
    let loss = |(_, role)| {
        let victim =
            books.members_of(role).rev().find_map(|member| books.victims_of(member).next())?;
        let loss = Loss::of(books, books.shares(), [Node::Own(role)].into_iter(), victim, &[]);
        Some((loss.harm()?, role, loss))
    };
    let mut spare: Vec<_> =
        roles.take_while(|&(rank, _)| rank > Rank::of(1.0, 1.0, false)).filter_map(loss).collect();
    spare.sort_by_key(|&(harm, ..)| harm);
    spare.into_iter().take(LIKELY_MEMBERS).map(|(_, role, loss)| (role, loss)).collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// Any plan, to show that the claim is valid.
    Any,
    /// A cheap plan, to act on.
    Best,
}

#[derive(Debug)]
pub(super) enum Found {
    /// A plan for each task.
    Room(Vec<RoomPlan>),
    Nothing,
    /// Nothing so far, but some agents are still to be tried.
    NotYet,
}

/// How far one demand's search through the agents has come. It lasts from one review to the next.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Scan {
    /// Where it last found room.
    found_on: Option<AgentKey>,
    /// The index of the next agent to try.
    next: usize,
    /// The number of agents that it has tried in vain while the books were at `version`.
    tried: usize,
    version: Version,
}

impl Scan {
    /// Whether all of `agents` have been tried in vain, with the books as they are at `version`.
    pub(super) fn is_over(&mut self, version: Version, agents: &AgentSet) -> bool {
        if std::mem::replace(&mut self.version, version) != version {
            self.tried = 0;
        }
        self.tried >= agents.len()
    }

    /// Has all agents tried again, though the books have not changed.
    pub(super) fn restart(&mut self) {
        self.tried = 0;
    }

    /// All of `agents`, starting with the next to try.
    pub(super) fn onward<'a>(
        &self,
        agents: &'a AgentSet,
    ) -> impl Iterator<Item = AgentKey> + use<'a> {
        agents.cycle(self.next, &[])
    }

    pub(super) fn note_tried(&mut self, agent: AgentKey) {
        (self.next, self.tried) = (agent.index() + 1, self.tried.saturating_add(1));
    }

    /// Ends the search until the books change, because nobody could lose anything to the claimant.
    pub(super) fn give_up(&mut self) -> Found {
        self.tried = usize::MAX;
        Found::Nothing
    }

    /// The outcome of a search that has found nothing so far.
    pub(super) fn outcome(&self, agents: &AgentSet) -> Found {
        if self.tried < agents.len() { Found::NotYet } else { Found::Nothing }
    }
}

/// The grants of some frameworks, the first to go first.
pub(super) fn grants_of(
    books: &Books,
    members: impl Iterator<Item = MemberKey>,
) -> impl Iterator<Item = &Grant> {
    members.flat_map(|member| books.victims_of(member)).map(|grant| books.grant(grant))
}

/// The agents of a claimant's gathering hold, if there are fillers on any of them.
pub(super) fn backfilled_agents(claimant: &Claimant<'_>) -> Vec<AgentKey> {
    let gathering = claimant.books.gathering_of(claimant.key);
    let agents = gathering.into_iter().flat_map(|gathering| gathering.tasks.keys().copied());
    let any_filler =
        agents.clone().any(|agent| claimant.books.grants_on(agent).any(Grant::is_filler));
    if any_filler { agents.collect() } else { Vec::new() }
}

/// Room is made where a demand would prefer it, even if it no longer waits for that preference.
pub(super) fn by_preference(
    mut claimant: Claimant<'_>,
    goal: Goal,
    scan: &mut Scan,
    budget: &mut Budget,
    version: Version,
) -> Found {
    let demand = claimant.demand;
    for tier in demand.tiers[..demand.tier].iter().take_while(|_| goal == Goal::Best) {
        claimant.set_shape(tier.shape);
        if let found @ Found::Room(_) =
            search(&claimant, goal, &mut Scan::default(), budget, version)
        {
            return found;
        }
    }
    claimant.set_shape(demand.shape);
    search(&claimant, goal, scan, budget, version)
}

fn search(
    claimant: &Claimant<'_>,
    goal: Goal,
    scan: &mut Scan,
    budget: &mut Budget,
    version: Version,
) -> Found {
    if scan.is_over(version, &claimant.fit.allowed) {
        return Found::Nothing;
    }
    if let [(agent, _)] = claimant.shape.constraints.pins[..] {
        let plan = claimant.could_take_any().then(|| budget.try_agent(claimant, agent));
        return plan.flatten().map_or_else(|| scan.give_up(), |plan| Found::Room(vec![plan]));
    }
    budget.with_likely_members(claimant, |budget, members| {
        Search { claimant, goal, budget }.run(members, scan)
    })
}

/// One search for room for one task.
struct Search<'a> {
    claimant: &'a Claimant<'a>,
    goal: Goal,
    budget: &'a mut Budget,
}

impl Search<'_> {
    fn run(&mut self, members: &mut dyn Iterator<Item = MemberKey>, scan: &mut Scan) -> Found {
        if let Some(plan) = self.on_reserved_agents().or_else(|| self.in_gathering_hold()) {
            return Found::Room(vec![plan]);
        }
        let mut members = members.peekable();
        let outranks_nobody = members.peek().is_none();
        let harmless = self.in_room_on_its_way(outranks_nobody);
        if outranks_nobody && harmless.is_none() {
            return scan.give_up();
        }
        let plan = harmless
            .or_else(|| self.on_likely_agents(members, scan.found_on))
            .or_else(|| self.on_other_agents(scan));
        scan.found_on = plan.as_ref().map(|plan| plan.agent);
        match plan {
            Some(plan) => Found::Room(vec![plan]),
            None if self.claimant.is_minor()
                && self.claimant.richer_in_own_role().next().is_none() =>
            {
                scan.give_up()
            }
            None => scan.outcome(&self.claimant.fit.allowed),
        }
    }

    fn on_reserved_agents(&mut self) -> Option<RoomPlan> {
        let claimant = self.claimant;
        let guarantees = claimant.guarantees.iter().map(|&key| claimant.books.guarantee(key));
        let mut agents = guarantees.filter_map(|guarantee| guarantee.coverage.agent);
        agents.find_map(|agent| self.budget.try_agent(claimant, agent))
    }

    fn in_gathering_hold(&mut self) -> Option<RoomPlan> {
        let agent = *backfilled_agents(self.claimant).first()?;
        self.budget.try_agent(self.claimant, agent)
    }

    /// Stopping tasks count as gone, so the room that they will leave needs no victim. The next best is room that
    /// borrowers must yield, and that is all that a claimant which outranks nobody can have.
    fn in_room_on_its_way(&mut self, outranks_nobody: bool) -> Option<RoomPlan> {
        let (claimant, books) = (self.claimant, self.claimant.books);
        let may_evict = claimant.may_evict();
        if outranks_nobody && !may_evict {
            return None;
        }
        let has_borrowers = |agent| books.agent(agent).account.all_of(LENT_CPUS) > 0;
        let yields = |victim: &Victim| may_evict && books.grant(victim.grant).is_borrowed();
        let filtered = [claimant.filtered];
        claimant
            .fit
            .soon
            .cycle(0, &filtered)
            .filter(|&agent| !outranks_nobody || has_borrowers(agent))
            .take(if books.roles().any_borrows() { PLANS } else { 1 })
            .filter_map(|agent| self.budget.try_agent(claimant, agent))
            .filter(|plan| plan.victims.iter().all(yields))
            .min_by_key(|plan| plan.victims.len())
    }

    fn on_likely_agents(
        &mut self,
        members: impl Iterator<Item = MemberKey>,
        found_on: Option<AgentKey>,
    ) -> Option<RoomPlan> {
        let (claimant, books) = (self.claimant, self.claimant.books);
        // A gang counts once, or a large one would hide every cheaper victim behind it.
        let mut last_gang = None;
        let likely = grants_of(books, members)
            .take(LIKELY_GRANTS + limits::GANG as usize)
            .filter(|grant| {
                grant.tags.gang.is_none_or(|gang| last_gang.replace(gang) != Some(gang))
            })
            .take(LIKELY_GRANTS)
            .map(|grant| grant.agent)
            .filter(|&agent| claimant.fit.allowed.contains(agent));
        // The agent where room was found before is the quickest proof, but seldom the cheapest plan.
        let (first, last) =
            if self.goal == Goal::Any { (found_on, None) } else { (None, found_on) };

        let (mut tried, mut plans) = (Vec::new(), Vec::new());
        for agent in first.into_iter().chain(likely).chain(last) {
            if tried.contains(&agent) {
                continue;
            }
            tried.push(agent);
            let Some(plan) = self.budget.try_agent(claimant, agent) else { continue };
            // Nothing beats taking just one grant, on the agent of the grant that should go first.
            let is_unbeatable = tried.len() == 1
                && !plan.cost.within_share
                && plan.victims.iter().flat_map(|victim| books.with_gang(victim.grant)).count()
                    == 1;
            plans.push(plan);
            let enough =
                if plans.iter().all(|plan| plan.cost.within_share) { PLANS } else { PLANS / 2 };
            if self.goal == Goal::Any || is_unbeatable || plans.len() >= enough {
                break;
            }
        }
        plans.into_iter().min_by_key(|plan| plan.cost)
    }

    fn on_other_agents(&mut self, scan: &mut Scan) -> Option<RoomPlan> {
        let allowed = &self.claimant.fit.allowed;
        for agent in scan.onward(allowed).take(STRETCH.min(allowed.len() - scan.tried)) {
            if let Some(plan) = self.budget.try_agent(self.claimant, agent) {
                return Some(plan);
            }
            scan.note_tried(agent);
        }
        None
    }
}
