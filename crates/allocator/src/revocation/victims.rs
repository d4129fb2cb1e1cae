//! The revocation rule: which grants on one agent give way to one task of a claimant.
//!
//! 1. Victims are picked one at a time: holds and offers before tasks, and then from the role of
//!    highest rank. Only a grant that frees something the claimant lacks is picked, be that room on
//!    the agent or under a limit.
//! 2. A victim is allowed only while the claimant's rank *with its new task* is below the victim's
//!    rank as it then stands. That rank counts only the kinds that the claimant asks for, so
//!    holding the scarce gpus does not expose a role to every cpu task. Within the claimant's own
//!    role the same test is made of the frameworks' shares.
//! 3. Nothing is taken unless the claimant then fits, and a victim that proved unneeded is put back.
//! 4. A claimant within its guarantee needs no rank, and ignores `min-run`. Nobody takes a grant
//!    that is guaranteed.
//! 5. A gang is one victim, on whichever agents it is.
//! 6. A claimant takes no task that it must be near.
//! 7. Borrowers rank above everyone else, so they go first, and have no `min-run`.
//!
//! One more test keeps a steady cluster steady. Offers go by rank *before* the task, so the last
//! slot can go to a role that then ranks high enough for rule 2; it would be revoked, win the next
//! free slot, and be revoked again. So a role that was served while the claimant was waiting loses
//! a grant only if the claimant would have been first in line for that room. Gathered room was not
//! won in line, and has only its `min-run`.

use std::cmp::Reverse;

use offerd_model::Time;

use super::Claimant;
use super::holders::{Holders, safe_until};
use super::needs::{Needs, Scope, devices_without};
use crate::primitives::gpus::{self, Portion};
use crate::primitives::{AgentKey, Amounts, GPUS, GrantKey, GuaranteeKey, Rank, Stage};

/// How to make room for one task on one agent.
#[derive(Debug)]
pub(crate) struct RoomPlan {
    pub(super) agent: AgentKey,
    /// What the new task is charged to.
    pub(super) guarantee: Option<GuaranteeKey>,
    pub(super) gpus: Vec<Portion>,
    /// One grant stands for its whole gang.
    pub(super) victims: Vec<GrantKey>,
    pub(super) cost: Cost,
    /// The lowest rank that another role had at the moment when it lost one of them.
    pub(crate) lowest_rank: Option<Rank>,
}

/// Why no room can be made on an agent. A number is the index of a kind that is short.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Offline,
    TooSmall(usize),
    NotLent(usize),
    Constraint,
    Filtered,
    NoGuarantee,
    Limit(usize),
    /// A task that could otherwise go is safe until this time.
    MinRun(usize, Time),
    Occupied(usize),
}

/// Orders plans, the least harmful first. The fields are compared in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// Whether it takes a task of the claimant's own role.
    own_role: bool,
    /// The rank and share of the poorest role and framework that lose a task. `None` if none does.
    poorest: Option<Reverse<(Rank, Rank)>>,
    highest_priority: Option<i32>,
    /// Running time, weighted by each task's dominant share.
    work_lost: u128,
}

/// What rules an agent out, whoever is on it. If nothing does: the guarantee that the claim has there, if any.
pub(crate) fn consider(
    claimant: &Claimant<'_>,
    key: AgentKey,
) -> Result<Option<GuaranteeKey>, Obstacle> {
    let (books, shape) = (claimant.books, claimant.shape);
    let agent = books.agent(key);
    if !agent.online {
        return Err(Obstacle::Offline);
    }
    let short_of = |all: &Amounts| shape.amounts.saturating_sub(all).kinds().first().unwrap_or(0);
    let most = agent.most();
    if !shape.fits_in(&most) {
        return Err(Obstacle::TooSmall(short_of(&most)));
    }
    // The index's `allowed` would be quicker, but it lags while a gang's plans are being tried out.
    if !claimant.fit.capable.contains(key)
        || shape.constraints.failed(key, books.domains(), books.labels()).is_some()
    {
        return Err(Obstacle::Constraint);
    }
    if !shape.fits_in(&agent.capacity) {
        return Err(Obstacle::NotLent(short_of(&agent.capacity)));
    }
    if claimant.filtered.contains(key) {
        return Err(Obstacle::Filtered);
    }
    let mut guarantees = claimant.guarantees.iter().copied();
    match guarantees.find(|&guarantee| books.guarantee(guarantee).holds_on(key)) {
        None if !claimant.by_rank => Err(Obstacle::NoGuarantee),
        guarantee => Ok(guarantee),
    }
}

/// Applies the rule to one agent.
pub(crate) fn plan_room(claimant: &Claimant<'_>, agent: AgentKey) -> Result<RoomPlan, Obstacle> {
    let guarantee = consider(claimant, agent)?;
    let plan = choose_victims(claimant, agent, guarantee, Vec::new())?;
    let room = devices_without(claimant.books, agent, &plan.victims);
    match gpus::choose(room, claimant.shape.amounts[GPUS]) {
        Some(gpus) => Ok(RoomPlan { gpus, ..plan }),
        // Enough gpus would be free, but in parts of several devices.
        None => {
            let devices = devices_to_clear(claimant, agent, guarantee.is_some());
            choose_victims(claimant, agent, guarantee, devices.ok_or(Obstacle::Occupied(GPUS))?)
        }
    }
}

/// Of the devices that could be cleared, those that have the least on them. Devices on which a `min-run` is in
/// the way are a last resort, so that the plan for them fails with the time at which that ends.
fn devices_to_clear(
    claimant: &Claimant<'_>,
    agent: AgentKey,
    is_guaranteed: bool,
) -> Option<Vec<Portion>> {
    let books = claimant.books;
    let clear = |victims: &[GrantKey]| {
        let held = |device: usize, _| books.agent(agent).gpus.devices()[device].held();
        gpus::choose_by(devices_without(books, agent, victims), claimant.shape.amounts[GPUS], held)
    };
    let exposed = Holders::on(claimant, agent, is_guaranteed).into_grants();
    let may_go_now = |&grant: &GrantKey| {
        is_guaranteed || safe_until(books, books.grant(grant)) <= Some(claimant.now)
    };
    clear(&exposed.iter().copied().filter(may_go_now).collect::<Vec<_>>())
        .or_else(|| clear(&exposed))
}

/// `gpus` are the devices that the task is to have. If it is empty, the gpus are counted by their sum.
fn choose_victims(
    claimant: &Claimant<'_>,
    agent: AgentKey,
    guarantee: Option<GuaranteeKey>,
    gpus: Vec<Portion>,
) -> Result<RoomPlan, Obstacle> {
    let mut needs = Needs::on(claimant, agent, guarantee.is_some(), &gpus);
    let mut holders = Holders::on(claimant, agent, guarantee.is_some());
    let (mut victims, mut lowest_rank) = (Vec::new(), None);
    while let Some((scope, kind)) = needs.first_lack() {
        let Some((victim, rank)) = holders.pick(&needs) else {
            return Err(match (holders.min_run_ends(), scope) {
                (Some(until), _) => Obstacle::MinRun(kind, until),
                (None, Scope::Limit(_)) => Obstacle::Limit(kind),
                (None, Scope::Agent(_) | Scope::Device(..)) => Obstacle::Occupied(kind),
            });
        };
        needs.add_victim(claimant.books, victim);
        victims.push(victim);
        lowest_rank = lowest_rank.into_iter().chain(rank).min();
    }
    for index in (0..victims.len()).rev() {
        if needs.spare(claimant.books, victims[index]) {
            victims.remove(index);
        }
    }
    Ok(RoomPlan { agent, guarantee, gpus, cost: cost(claimant, &victims), victims, lowest_rank })
}

/// Holds and offers cost nothing.
fn cost(claimant: &Claimant<'_>, victims: &[GrantKey]) -> Cost {
    let (books, mut cost) = (claimant.books, Cost::default());
    let grants = victims.iter().flat_map(|&key| books.with_gang(key)).map(|key| books.grant(key));
    for task in grants.filter(|grant| grant.stage == Stage::Running) {
        let (role, share) = books.ranking().of_member(task.member);
        let work =
            books.scale().share(&task.amounts).times((claimant.now - task.since).as_millis());
        cost.own_role |= role == claimant.demand.role && claimant.guarantees.is_empty();
        cost.poorest = cost.poorest.max(Some(Reverse((books.ranking().rank(role), share))));
        cost.highest_priority = cost.highest_priority.max(Some(task.priority));
        cost.work_lost = cost.work_lost.saturating_add(work);
    }
    cost
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::books::Books;
    use crate::books::fixture::demand;
    use crate::primitives::{AgentSet, CPUS};
    use crate::revocation::claimant::Request;

    /// An agent of eight cpus, which role `a` has filled with tasks of these sizes, the oldest first.
    fn filled(sizes: &[u8]) -> (Books, Vec<GrantKey>) {
        let (mut books, agents) = Books::with_agents(1, "cpus=8");
        let mut start = |cpus| {
            let key = books.add_demand(&demand("a", &format!("cpus={cpus}"), 1));
            books.start(key, agents[0], 0)
        };
        let tasks = sizes.iter().map(&mut start).collect();
        (books, tasks)
    }

    fn victims(books: &mut Books, shape: &str) -> Result<Vec<GrantKey>, Obstacle> {
        let demand = books.add_demand(&demand("b", shape, 1));
        let (filtered, now) = (&AgentSet::default(), books.now());
        let request = Request { demand, by_rank: true, waiting_from: books.turn(), filtered, now };
        plan_room(&request.claimant(books), AgentKey::from_index(0)).map(|plan| plan.victims)
    }

    #[test]
    fn victims_are_taken_only_while_their_role_ranks_above_the_claimant() {
        let (mut books, tasks) = filled(&[1; 8]);
        assert_eq!(victims(&mut books, "cpus=4"), Ok(vec![tasks[7], tasks[6], tasks[5], tasks[4]]));
        assert_eq!(victims(&mut books, "cpus=5"), Err(Obstacle::Occupied(CPUS)));
    }

    #[test]
    fn a_victim_that_proves_unneeded_is_spared() {
        let (mut books, agents) = Books::with_agents(1, "cpus=8");
        let key = books.add_demand(&demand("a", "cpus=1", 6));
        let tasks: Vec<_> = (0..6).map(|_| books.start(key, agents[0], 0)).collect();
        let large = tasks[4];
        let amounts = books.shape_of(key).amounts.times(3);
        books.change(|state| state.resize_task(large, amounts, None));
        assert_eq!(victims(&mut books, "cpus=3"), Ok(vec![large]));
    }

    #[test]
    fn a_min_run_in_the_way_is_reported_with_its_earliest_end() {
        let ((mut books, tasks), min_run) = (filled(&[4, 4]), Duration::from_secs(60));
        books.set_policy("a", |policy| policy.min_run = Some(min_run));
        let ends = books.grant(tasks[0]).since + min_run;
        assert_eq!(victims(&mut books, "cpus=2"), Err(Obstacle::MinRun(CPUS, ends)));
        books.pass(ends - books.now());
        assert_eq!(victims(&mut books, "cpus=2"), Ok(vec![tasks[0]]));
    }
}
