//! The revocation rule: which grants on one agent give way to one task of a claimant.
//!
//! 1. Victims are picked one at a time: from the roles that are above their fair shares first, holds and offers
//!    before tasks, and then from the role of highest rank. Only a grant that frees something the claimant lacks is
//!    picked, be that room on the agent or under a limit.
//! 2. A victim must pass the test in `shortfall.rs`, and its role must rank above the claimant's.
//!    That rank counts only the kinds that the claimant asks for, so holding the scarce gpus does not expose a role
//!    to every cpu task. Within the claimant's own role, the frameworks' shares are compared instead.
//! 3. Nothing is taken unless the claimant then fits, and a victim that proved unneeded is put back.
//! 4. A claimant within its guarantee needs no fair share, and ignores `min-run`. Nobody takes a grant
//!    that is guaranteed.
//! 5. A gang is one victim, on whichever agents it is.
//! 6. A claimant takes no task that it must be near.
//! 7. Borrowers rank above everyone else, so they go first, and have no `min-run`.
//! 8. Tasks that were backfilled into the claimant's own gathering hold go before all others, whatever the shares.
//! 9. `cost.rs` says whether a victim is revoked, paused or waited for.

use std::cmp::Reverse;

use offerd_model::Time;

use super::claimant::{Claimant, Waived};
use super::cost::{Victim, Way};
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
    pub(super) victims: Vec<Victim>,
    pub(super) cost: Cost,
}

impl RoomPlan {
    pub(crate) fn victims(&self) -> &[Victim] {
        &self.victims
    }
}

/// Why no room can be made on an agent. A number is the index of a kind that is short.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Offline,
    TooSmall(usize),
    NotLent(usize),
    Constraint,
    Filtered,
    /// It is to be drained before the task would end.
    DrainPlanned,
    NoGuarantee,
    Limit(usize),
    /// A task that could otherwise go is safe until this time.
    MinRun(usize, Time),
    /// A task that could otherwise go would lose its work, and is spared until this time.
    Patience(usize, Time),
    Occupied(usize),
}

/// Orders plans, the least harmful first. The fields are compared in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// Whether it takes from another role that has no more than its fair share. That role could claim in its turn.
    pub(super) within_share: bool,
    /// Whether it takes a task of the claimant's own role.
    own_role: bool,
    /// The rank and share of the poorest role and framework that lose a task. `None` if none does.
    poorest: Option<Reverse<(Rank, Rank)>>,
    highest_priority: Option<i32>,
    /// Running time, weighted by each task's dominant share. The bits of a float, which sort as it does.
    work_lost: u64,
}

/// What rules an agent out, whoever is on it. If nothing does: the guarantee that the claim has there, if any.
pub(crate) fn consider(
    claimant: &Claimant<'_>,
    key: AgentKey,
) -> Result<Option<GuaranteeKey>, Obstacle> {
    let (books, shape) = (claimant.books, claimant.shape);
    let agent = books.agent(key);
    let short_of = |all: &Amounts| shape.amounts.saturating_sub(all).kinds().first().unwrap_or(0);
    let most = agent.most();
    if !shape.fits_in(&most) {
        return Err(Obstacle::TooSmall(short_of(&most)));
    }
    // The index's `allowed` would be quicker, but it lags while a gang's plans are being tried out.
    let own_holds = || agent.holds.iter().filter(|&&hold| books.grant(hold).demand == claimant.key);
    if !claimant.fit.capable.contains(key)
        || (claimant.demand.resumes.is_some()
            && own_holds().count() as u64 >= shape.constraints.pinned_on(key))
        || shape.constraints.failed(key, books.domains(), books.labels()).is_some()
    {
        return Err(Obstacle::Constraint);
    }
    // This comes after all that would rule the agent out anyway, so that bringing it back is known to be of use.
    if !agent.online && claimant.waived != Some(Waived::Offline) {
        return Err(Obstacle::Offline);
    }
    if !shape.fits_in(&agent.capacity) {
        return Err(Obstacle::NotLent(short_of(&agent.capacity)));
    }
    if claimant.filtered.contains(key) {
        return Err(Obstacle::Filtered);
    }
    if books.closed_to(claimant.key).contains(key) {
        return Err(Obstacle::DrainPlanned);
    }
    let mut guarantees = claimant.guarantees.iter().copied();
    match guarantees.find(|&guarantee| books.guarantee(guarantee).holds_on(key)) {
        None if !claimant.by_share => Err(Obstacle::NoGuarantee),
        guarantee => Ok(guarantee),
    }
}

/// Applies the rule to one agent.
pub(crate) fn plan_room(claimant: &Claimant<'_>, agent: AgentKey) -> Result<RoomPlan, Obstacle> {
    let guarantee = consider(claimant, agent)?;
    let plan = choose_victims(claimant, agent, guarantee, Vec::new())?;
    let revoked = plan
        .victims
        .iter()
        .filter(|victim| victim.way == Way::Revoke && claimant.shape.amounts[GPUS] > 0);
    let revoked: Vec<_> = revoked.map(|victim| victim.grant).collect();
    let room = devices_without(claimant.books, agent, &revoked);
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
        is_guaranteed || safe_until(claimant, books.grant(grant)) <= Some(claimant.now)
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
    let mut victims = Vec::new();
    while let Some((scope, kind)) = needs.first_lack() {
        let Some(victim) = holders.pick(&needs) else {
            return Err(match (holders.spared_until(), holders.min_run_ends(), scope) {
                (Some(until), ends, _) => {
                    Obstacle::Patience(kind, ends.map_or(until, |ends| ends.min(until)))
                }
                (None, Some(until), _) => Obstacle::MinRun(kind, until),
                (None, None, Scope::Limit(_)) => Obstacle::Limit(kind),
                (None, None, Scope::Agent(_) | Scope::Device(..)) => Obstacle::Occupied(kind),
            });
        };
        needs.add_victim(claimant.books, victim);
        victims.push(victim);
    }
    for index in (0..victims.len()).rev() {
        if needs.spare(claimant.books, victims[index]) {
            victims.remove(index);
        }
    }
    Ok(RoomPlan { agent, guarantee, gpus, cost: cost(claimant, &victims), victims })
}

/// Holds and offers cost nothing, and a pause loses no work.
fn cost(claimant: &Claimant<'_>, victims: &[Victim]) -> Cost {
    let (books, mut cost, mut work_lost) = (claimant.books, Cost::default(), 0.0_f64);
    let with_gang =
        |victim: &Victim| books.with_gang(victim.grant).zip(std::iter::repeat(victim.way));
    let grants = victims.iter().flat_map(with_gang).map(|(key, way)| (books.grant(key), way));
    for (task, way) in grants.filter(|(grant, _)| grant.stage == Stage::Running) {
        let (role, share) = books.ranking().of_member(task.member);
        let work = books.scale().share(&task.amounts) * task.run_time(claimant.now).as_secs_f64();
        cost.within_share |= role != claimant.demand.role && !claimant.owed.is_over(role);
        cost.own_role |= role == claimant.demand.role && claimant.guarantees.is_empty();
        cost.poorest = cost.poorest.max(Some(Reverse((books.ranking().rank(role), share))));
        cost.highest_priority = cost.highest_priority.max(Some(task.priority));
        work_lost += if way == Way::Revoke { work } else { 0.0 };
    }
    Cost { work_lost: work_lost.to_bits(), ..cost }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::books::Books;
    use crate::books::fixture::demand;
    use crate::fairness::Fairness;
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
        books.carry_out(Fairness::default().plan(books, &|_| None));
        let (filtered, now) = (&AgentSet::default(), books.now());
        let request = Request { demand, by_share: true, filtered, patience: None, now };
        plan_room(&request.claimant(books), AgentKey::from_index(0))
            .map(|plan| plan.victims.iter().map(|victim| victim.grant).collect())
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
