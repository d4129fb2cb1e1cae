//! The revocation rule: which grants on one agent give way to one task of a claimant.
//!
//! 1. Victims are picked one at a time: holds and offers before tasks, and then from the role of
//!    highest rank. Only a grant that frees something the claimant lacks is picked.
//! 2. A victim is allowed only while the claimant's rank *with its new task* is below the victim's
//!    rank as it then stands. That rank counts only the kinds that the claimant asks for, so
//!    holding the scarce gpus does not expose a role to every cpu task.
//! 3. Nothing is taken unless the claimant then fits, and a victim that proved unneeded is put back.
//!
//! One more test keeps a steady cluster steady. Offers go by rank *before* the task, so the last
//! slot can go to a role that then ranks high enough for rule 2; it would be revoked, win the next
//! free slot, and be revoked again. So a role that was served while the claimant was waiting loses
//! a grant only if the claimant would have been first in line for that room.

use std::cmp::Reverse;

use offerd_model::Time;

use crate::amounts::{Amounts, KindSet};
use crate::books::Stage;
use crate::demands::Demand;
use crate::rank::Rank;
use crate::shapes::Shape;
use crate::{AgentKey, Allocator, DemandKey, GrantKey, RoleKey};

#[derive(Debug)]
pub(crate) struct Claimant<'a> {
    demand: &'a Demand,
    shape: &'a Shape,
    rank: Rank,
    pub(crate) rank_with_task: Rank,
    /// A role served after this turn was served ahead of the claimant, under today's policy.
    waiting_from: u64,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) agent: AgentKey,
    pub(crate) victims: Vec<GrantKey>,
    pub(crate) harm: Harm,
}

impl Plan {
    pub(crate) fn without_victims(agent: AgentKey) -> Self {
        Self { agent, victims: Vec::new(), harm: Harm::default() }
    }
}

/// Orders plans, the least harmful first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Harm {
    /// The rank and share of the poorest role and framework that lose a task. `None` if none does.
    poorest: Option<Reverse<(Rank, Rank)>>,
    highest_priority: Option<i32>,
    /// Running time, weighted by each task's dominant share.
    work_lost: u128,
}

/// One role's grants on the agent, while victims are being picked.
struct Holder {
    role: RoleKey,
    held: Amounts,
    /// The first to go is last.
    grants: Vec<GrantKey>,
}

impl Allocator {
    pub(crate) fn claimant(&self, key: DemandKey) -> Claimant<'_> {
        let demand = &self.demands[key];
        let (role, shape) = (&self.roles[demand.role], &self.shapes[demand.shape]);
        Claimant {
            demand,
            shape,
            rank: role.rank,
            rank_with_task: self
                .scale
                .rank(&(role.books.held() + &shape.amounts), role.policy.weight),
            waiting_from: demand.claim.waiting_from.max(self.claims.policy_turn),
        }
    }

    /// Whether rule 2 would let a role lose a first grant to the claimant.
    pub(crate) fn is_exposed(&self, key: RoleKey, claimant: &Claimant<'_>) -> bool {
        let role = &self.roles[key];
        key != claimant.demand.role
            && role.rank > claimant.rank_with_task
            && self.scale.rank_in(claimant.shape.kinds, &role.books.held(), role.policy.weight)
                > claimant.rank_with_task
    }

    pub(crate) fn plan(&self, claimant: &Claimant<'_>, key: AgentKey, now: Time) -> Option<Plan> {
        let agent = &self.agents[key];
        if !agent.online
            || !claimant.shape.fits_in(&agent.capacity)
            || claimant.demand.filters.agents().contains(key)
        {
            return None;
        }
        let needed = (agent.books.held() + &claimant.shape.amounts).saturating_sub(&agent.capacity);
        // An agent that has shrunk may be short of kinds that are no concern of the claimant's.
        let lacking =
            |freed: &Amounts| needed.saturating_sub(freed).kinds().and(claimant.shape.kinds);

        let mut holders = self.holders(claimant, key);
        let (mut victims, mut freed) = (Vec::new(), Amounts::ZERO);
        while !lacking(&freed).is_empty() {
            let victim = self.pick_victim(claimant, &mut holders, lacking(&freed))?;
            freed += &self.grants[victim].amounts;
            victims.push(victim);
        }
        for index in (0..victims.len()).rev() {
            let without = freed - &self.grants[victims[index]].amounts;
            if lacking(&without).is_empty() {
                freed = without;
                victims.remove(index);
            }
        }
        Some(Plan { agent: key, harm: self.harm(&victims, now), victims })
    }

    fn holders(&self, claimant: &Claimant<'_>, agent: AgentKey) -> Vec<Holder> {
        let candidates = self.agents[agent].grants.iter().filter_map(|&key| {
            let grant = &self.grants[key];
            let member = &self.members[grant.member];
            let candidate = grant.stage != Stage::Leaving
                && self.roles[member.role].rank > claimant.rank_with_task;
            // Holds and offers first, then from the role's richest framework.
            let order = (grant.stage, Reverse(member.share), grant.victim_order(key));
            (candidate && member.role != claimant.demand.role).then_some((
                member.role,
                Reverse(order),
                key,
            ))
        });
        let mut candidates: Vec<_> = candidates.collect();
        candidates.sort_unstable();
        let holder = |grants: &[(RoleKey, _, GrantKey)]| Holder {
            role: grants[0].0,
            held: self.roles[grants[0].0].books.held(),
            grants: grants.iter().map(|&(.., key)| key).collect(),
        };
        candidates.chunk_by(|a, b| a.0 == b.0).map(holder).collect()
    }

    fn pick_victim(
        &self,
        claimant: &Claimant<'_>,
        holders: &mut [Holder],
        lacking: KindSet,
    ) -> Option<GrantKey> {
        let first_of_each = holders.iter_mut().filter_map(|holder| {
            let role = &self.roles[holder.role];
            let rank = self.scale.rank_in(claimant.shape.kinds, &holder.held, role.policy.weight);
            if rank <= claimant.rank_with_task {
                return None;
            }
            // What is lacking and the holder's rank only fall, so a grant that fails now always will.
            while let Some(&key) = holder.grants.last() {
                let grant = &self.grants[key];
                let helps = lacking.iter().any(|kind| grant.amounts[kind] > 0);
                let won_fairly = role.turn > claimant.waiting_from
                    && self.scale.rank(&(holder.held - &grant.amounts), role.policy.weight)
                        <= claimant.rank;
                if helps && !won_fairly {
                    return Some(((grant.stage, Reverse(rank), Reverse(grant.since)), holder));
                }
                holder.grants.pop();
            }
            None
        });
        let (_, holder) = first_of_each.min_by_key(|(order, _)| *order)?;
        let victim = holder.grants.pop()?;
        holder.held -= &self.grants[victim].amounts;
        Some(victim)
    }

    fn harm(&self, victims: &[GrantKey], now: Time) -> Harm {
        let tasks = victims
            .iter()
            .map(|&key| &self.grants[key])
            .filter(|grant| grant.stage == Stage::Running);
        tasks.fold(Harm::default(), |harm, task| {
            let member = &self.members[task.member];
            let work = self.scale.share(&task.amounts).times((now - task.since).as_millis());
            Harm {
                poorest: harm
                    .poorest
                    .max(Some(Reverse((self.roles[member.role].rank, member.share)))),
                highest_priority: harm.highest_priority.max(Some(task.priority)),
                work_lost: harm.work_lost.saturating_add(work),
            }
        })
    }
}
