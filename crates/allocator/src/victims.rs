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

use crate::amounts::GPUS;
use crate::books::{Grant, Stage};
use crate::claimant::Claimant;
use crate::gpus::{self, Portion};
use crate::needs::{Need, Scope};
use crate::rank::Rank;
use crate::{AgentKey, Allocator, GrantKey, GuaranteeKey};

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) agent: AgentKey,
    /// What the new task is charged to.
    pub(crate) guarantee: Option<GuaranteeKey>,
    pub(crate) gpus: Vec<Portion>,
    /// One grant stands for its whole gang.
    pub(crate) victims: Vec<GrantKey>,
    pub(crate) harm: Harm,
    /// The lowest rank that another role had when it lost one of them.
    pub(crate) lowest_rank: Option<Rank>,
}

/// Why no room can be made on an agent. The numbers are the kinds that are short.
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

/// Orders plans, the least harmful first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Harm {
    /// Whether it takes a task of the claimant's own role.
    own_role: bool,
    /// The rank and share of the poorest role and framework that lose a task. `None` if none does.
    poorest: Option<Reverse<(Rank, Rank)>>,
    highest_priority: Option<i32>,
    /// Running time, weighted by each task's dominant share.
    work_lost: u128,
}

impl Allocator {
    /// What rules an agent out, whoever is on it. Otherwise, the guarantee that holds there.
    pub(crate) fn consider(
        &self,
        claimant: &Claimant<'_>,
        key: AgentKey,
    ) -> Result<Option<GuaranteeKey>, Obstacle> {
        let (agent, shape) = (&self.agents[key], claimant.shape);
        if !agent.online {
            return Err(Obstacle::Offline);
        }
        let short_of = |all| shape.amounts.saturating_sub(all).kinds().iter().next().unwrap_or(0);
        let most = agent.most();
        if !shape.fits_in(&most) {
            return Err(Obstacle::TooSmall(short_of(&most)));
        }
        // Not by `shape.allowed`, which lags while a gang's plans are tried out.
        if !shape.capable.contains(key)
            || shape.terms.failed(key, &self.domains, &self.labels).is_some()
        {
            return Err(Obstacle::Constraint);
        }
        if !shape.fits_in(&agent.capacity) {
            return Err(Obstacle::NotLent(short_of(&agent.capacity)));
        }
        if claimant.demand.filters.agents().contains(key) {
            return Err(Obstacle::Filtered);
        }
        let guarantee = claimant
            .guarantees
            .iter()
            .copied()
            .find(|&guarantee| self.guarantees[guarantee].holds_on(key));
        if guarantee.is_some() || claimant.by_rank {
            Ok(guarantee)
        } else {
            Err(Obstacle::NoGuarantee)
        }
    }

    pub(crate) fn plan(
        &self,
        claimant: &Claimant<'_>,
        key: AgentKey,
        now: Time,
    ) -> Result<Plan, Obstacle> {
        let guarantee = self.consider(claimant, key)?;
        let wanted = claimant.shape.amounts[GPUS];
        let mut plan = self.plan_for_devices(claimant, key, guarantee, Vec::new(), now)?;
        let chosen = gpus::choose(self.devices_without(key, &plan.victims), wanted);
        if let Some(devices) = chosen {
            plan.gpus = devices;
            return Ok(plan);
        }
        // Enough would be free, but in parts of several devices. Clear those that have the least on them.
        let holders = self.holders(claimant, key, guarantee.is_some(), now);
        let exposed = holders.grants.into_iter();
        let (unsafe_now, safe): (Vec<_>, Vec<_>) = exposed.partition(|&grant| {
            guarantee.is_some() || self.safe_until(&self.grants[grant]) <= Some(now)
        });
        let clear = |exposed: &[GrantKey]| {
            gpus::choose_by(self.devices_without(key, exposed), wanted, |device, _| {
                self.agents[key].gpus.devices()[device].held()
            })
        };
        let devices = clear(&unsafe_now)
            .or_else(|| clear(&[unsafe_now, safe].concat()))
            .ok_or(Obstacle::Occupied(GPUS))?;
        self.plan_for_devices(claimant, key, guarantee, devices, now)
    }

    fn plan_for_devices(
        &self,
        claimant: &Claimant<'_>,
        key: AgentKey,
        guarantee: Option<GuaranteeKey>,
        gpus: Vec<Portion>,
        now: Time,
    ) -> Result<Plan, Obstacle> {
        let guaranteed = guarantee.is_some();
        let mut needs = self.needs(claimant, key, guaranteed, &gpus);
        let mut holders = self.holders(claimant, key, guaranteed, now);
        let (mut victims, mut safe_until, mut lowest_rank) = (Vec::new(), None, None);
        while let Some((scope, kind)) =
            needs.iter().find_map(|need| Some((need.scope, need.lacking().next()?)))
        {
            let picked = self.pick_victim(
                claimant,
                &mut holders,
                &needs,
                (!guaranteed).then_some(now),
                &mut safe_until,
            );
            let (victim, rank) = picked.ok_or(match (safe_until, scope) {
                (Some(until), _) => Obstacle::MinRun(kind, until),
                (None, Scope::Limit(_)) => Obstacle::Limit(kind),
                (None, _) => Obstacle::Occupied(kind),
            })?;
            needs.iter_mut().for_each(|need| need.freed += &self.relief(victim, need.scope));
            victims.push(victim);
            lowest_rank = lowest_rank.into_iter().chain(rank).min();
        }
        for index in (0..victims.len()).rev() {
            let without = |need: &Need| need.freed - &self.relief(victims[index], need.scope);
            if needs.iter().all(|need| without(need).contains(&need.short)) {
                needs.iter_mut().for_each(|need| need.freed = without(need));
                victims.remove(index);
            }
        }
        Ok(Plan {
            agent: key,
            guarantee,
            gpus,
            harm: self.harm(claimant, &victims, now),
            victims,
            lowest_rank,
        })
    }

    /// Until when a grant yields only to guarantees. Gathered room always does, until it is launched on.
    pub(crate) fn safe_until(&self, grant: &Grant) -> Option<Time> {
        if grant.stage != Stage::Running {
            return (!grant.min_run.is_zero()).then_some(Time::from_micros(u64::MAX));
        }
        if grant.is_borrowed() {
            return None;
        }
        let stated = self
            .lineage(self.members[grant.member].role)
            .find_map(|role| self.roles[role].policy.min_run);
        Some(grant.since + stated.unwrap_or_default().max(grant.min_run))
    }

    fn harm(&self, claimant: &Claimant<'_>, victims: &[GrantKey], now: Time) -> Harm {
        let tasks = victims
            .iter()
            .flat_map(|&key| self.unit(key))
            .map(|key| &self.grants[key])
            .filter(|grant| grant.stage == Stage::Running);
        tasks.fold(Harm::default(), |harm, task| {
            let member = &self.members[task.member];
            let work = self.scale.share(&task.amounts).times((now - task.since).as_millis());
            Harm {
                own_role: harm.own_role
                    || (member.role == claimant.demand.role && claimant.guarantees.is_empty()),
                poorest: harm
                    .poorest
                    .max(Some(Reverse((self.roles[member.role].rank, member.share)))),
                highest_priority: harm.highest_priority.max(Some(task.priority)),
                work_lost: harm.work_lost.saturating_add(work),
            }
        })
    }
}
