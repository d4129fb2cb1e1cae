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
//!
//! One more test keeps a steady cluster steady. Offers go by rank *before* the task, so the last
//! slot can go to a role that then ranks high enough for rule 2; it would be revoked, win the next
//! free slot, and be revoked again. So a role that was served while the claimant was waiting loses
//! a grant only if the claimant would have been first in line for that room. Gathered room was not
//! won in line, and has only its `min-run`.

use std::cmp::Reverse;

use offerd_model::Time;

use crate::amounts::Amounts;
use crate::books::{Grant, Stage};
use crate::claimant::{Claimant, Contest};
use crate::rank::Rank;
use crate::{AgentKey, Allocator, GrantKey, GuaranteeKey, MemberKey, RoleKey};

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) agent: AgentKey,
    /// What the new task is charged to.
    pub(crate) guarantee: Option<GuaranteeKey>,
    pub(crate) victims: Vec<GrantKey>,
    pub(crate) harm: Harm,
}

/// Why no room can be made on an agent. The numbers are the kinds that are short.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Offline,
    TooSmall(usize),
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

/// The grants on the agent of another role, or of one framework of the claimant's own.
struct Holder {
    own_role: bool,
    contest: Contest,
    held: Amounts,
    /// The first to go is last.
    grants: Vec<GrantKey>,
}

/// Something of which the claimant is short.
struct Need {
    /// The role whose limit it is. `None` is room on the agent.
    limit: Option<RoleKey>,
    short: Amounts,
    freed: Amounts,
}

impl Need {
    fn lacking(&self) -> impl Iterator<Item = usize> {
        self.short.saturating_sub(&self.freed).kinds().iter()
    }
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
        if !shape.capable.contains(key) {
            return Err(Obstacle::TooSmall(
                shape.amounts.saturating_sub(&agent.capacity).kinds().iter().next().unwrap_or(0),
            ));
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
        let guaranteed = guarantee.is_some();
        let mut needs = self.needs(claimant, key, guaranteed);
        let mut holders = self.holders(claimant, key, guaranteed);
        let (mut victims, mut safe_until) = (Vec::new(), None);
        while let Some((limit, kind)) =
            needs.iter().find_map(|need| Some((need.limit, need.lacking().next()?)))
        {
            let Some(victim) = self.pick_victim(
                claimant,
                &mut holders,
                &needs,
                (!guaranteed).then_some(now),
                &mut safe_until,
            ) else {
                return Err(match (safe_until, limit) {
                    (Some(until), _) => Obstacle::MinRun(kind, until),
                    (None, Some(_)) => Obstacle::Limit(kind),
                    (None, None) => Obstacle::Occupied(kind),
                });
            };
            let grant = &self.grants[victim];
            needs
                .iter_mut()
                .filter(|need| self.relieves(grant, need))
                .for_each(|need| need.freed += &grant.amounts);
            victims.push(victim);
        }
        for index in (0..victims.len()).rev() {
            let grant = &self.grants[victims[index]];
            let relieved = |need: &Need| self.relieves(grant, need);
            if needs
                .iter()
                .filter(|need| relieved(need))
                .all(|need| (need.freed - &grant.amounts).contains(&need.short))
            {
                needs
                    .iter_mut()
                    .filter(|need| relieved(need))
                    .for_each(|need| need.freed -= &grant.amounts);
                victims.remove(index);
            }
        }
        Ok(Plan { agent: key, guarantee, harm: self.harm(claimant, &victims, now), victims })
    }

    fn needs(&self, claimant: &Claimant<'_>, key: AgentKey, guaranteed: bool) -> Vec<Need> {
        // A guarantee can take a gathering hold whole. Any other claim must leave what has gathered.
        let held = if guaranteed { self.agents[key].books.held() } else { self.held_on(key) };
        let room = (None, claimant.shape.short_of(&held, &self.agents[key].capacity));
        let limits = claimant.over_limits.iter().map(|&(role, short)| (Some(role), short));
        limits
            .chain([room])
            .map(|(limit, short)| Need { limit, short, freed: Amounts::ZERO })
            .collect()
    }

    fn relieves(&self, grant: &Grant, need: &Need) -> bool {
        need.limit.is_none_or(|limit| self.is_within(self.members[grant.member].role, limit))
    }

    fn holders(&self, claimant: &Claimant<'_>, agent: AgentKey, guaranteed: bool) -> Vec<Holder> {
        let candidates = self.agents[agent].grants.iter().filter_map(|&key| {
            let grant = &self.grants[key];
            let member = &self.members[grant.member];
            let own = (member.role == claimant.demand.role && !guaranteed).then_some(grant.member);
            let above = match own {
                Some(own) => {
                    own != claimant.demand.member && member.share > claimant.share_with_task
                }
                None => guaranteed || self.roles[member.role].rank > claimant.rank_with_task,
            };
            // Holds and offers first, then from the role's richest framework.
            let order = (grant.stage, Reverse(member.share), grant.victim_order(key));
            (above && grant.stage != Stage::Leaving && grant.guarantee.is_none()).then_some((
                (member.role, own),
                Reverse(order),
                key,
            ))
        });
        let mut candidates: Vec<_> = candidates.collect();
        candidates.sort_unstable();
        let holder = |grants: &[((RoleKey, Option<MemberKey>), _, GrantKey)]| {
            let (role, own) = grants[0].0;
            let (contest, books) = match own {
                Some(member) => {
                    (self.contest_in_role(claimant, member), &self.members[member].books)
                }
                None => (self.contest(claimant, role), &self.roles[role].books),
            };
            Holder {
                own_role: own.is_some(),
                contest,
                held: books.held(),
                grants: grants.iter().map(|&(.., key)| key).collect(),
            }
        };
        candidates.chunk_by(|a, b| a.0 == b.0).map(holder).collect()
    }

    /// `by_rank_at` is the time, or `None` for a claim by guarantee.
    fn pick_victim(
        &self,
        claimant: &Claimant<'_>,
        holders: &mut [Holder],
        needs: &[Need],
        by_rank_at: Option<Time>,
        safe_until: &mut Option<Time>,
    ) -> Option<GrantKey> {
        let first_of_each = holders.iter_mut().filter_map(|holder| {
            let contest = holder.contest;
            let rank = self.scale.rank_in(claimant.shape.kinds, &holder.held, contest.weighting);
            if by_rank_at.is_some() && rank <= contest.claimant_after {
                return None;
            }
            // What is lacking and the holder's rank only fall, so a grant that fails now always will.
            while let Some(&key) = holder.grants.last() {
                let grant = &self.grants[key];
                let helps = needs.iter().any(|need| {
                    need.lacking().any(|kind| grant.amounts[kind] > 0) && self.relieves(grant, need)
                });
                let allowed = |now| {
                    let won_fairly = contest.served_since
                        && grant.min_run.is_zero()
                        && self.scale.rank(&(holder.held - &grant.amounts), contest.weighting)
                            <= contest.claimant_before;
                    let safe = self.safe_until(grant).filter(|&until| !won_fairly && until > now);
                    *safe_until = safe
                        .into_iter()
                        .filter(|_| grant.stage == Stage::Running)
                        .chain(*safe_until)
                        .min();
                    !won_fairly && safe.is_none()
                };
                if helps && by_rank_at.is_none_or(allowed) {
                    return Some((
                        (grant.stage, holder.own_role, Reverse(rank), Reverse(grant.since)),
                        holder,
                    ));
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

    /// Until when a grant yields only to guarantees. Gathered room always does, until it is launched on.
    fn safe_until(&self, grant: &Grant) -> Option<Time> {
        if grant.stage != Stage::Running {
            return (!grant.min_run.is_zero()).then_some(Time::from_micros(u64::MAX));
        }
        let mut of_roles = self
            .lineage(self.members[grant.member].role)
            .map(|role| self.roles[role].policy.min_run);
        Some(
            grant.since
                + of_roles
                    .find(|min_run| !min_run.is_zero())
                    .unwrap_or_default()
                    .max(grant.min_run),
        )
    }

    fn harm(&self, claimant: &Claimant<'_>, victims: &[GrantKey], now: Time) -> Harm {
        let tasks = victims
            .iter()
            .map(|&key| &self.grants[key])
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
