//! Paused tasks that wait on a full agent while there is idle room for them on another, or whose agent has shrunk.
//!
//! A paused task can resume only where it is. When a busy spell ends, some agents have hours of paused work left and
//! others have none. Such a task is revoked, so that it can start again elsewhere, by the same rule as a claim has: once
//! the work lost is a small part of what it has gone without.
//!
//! For a gang, that rule would destroy much work that was about to resume: in a busy cluster, room for a large gang keeps
//! coming and going. So a gang's wait counts only while room for all of it stays idle. The same holds for
//! a task that has been revoked twice.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::Time;

use super::cost::{MOST_LOSSES, WORTH_DESTROYING};
use super::schedule::earlier;
use crate::books::{Action, Books, Plan};
use crate::placement::gang_fit::{self, OtherTasks};
use crate::primitives::{AgentKey, Amounts, CPUS, DemandKey, GrantKey};
use crate::quota::limits;
use crate::state::{Change, Grant, Grounds, Losses, Posting};

/// No pause is cut short before this, however little the task has done.
const SHORTEST_PAUSE: Duration = Duration::from_secs(600);
/// A look takes a pass over the agents and the paused tasks.
const LOOK_EVERY: Duration = Duration::from_secs(60);
/// How many agents with idle cpus one look considers.
const AGENTS: usize = 256;

#[derive(Debug, Clone, Default)]
pub(crate) struct Stranded {
    has_changed: bool,
    looked_at: Time,
    /// When the first of the tasks that there was room for at the last look may be revoked.
    ripens_at: Option<Time>,
    /// The tasks that there was room for at the last look, each with when that room was first seen.
    room_since: BTreeMap<GrantKey, Time>,
}

impl Stranded {
    #[inline(always)]
    pub(crate) fn observe(&mut self, change: &Change) {
        self.has_changed |= matches!(
            change,
            Change::Released(Posting { is_trial: false, .. })
                | Change::OnlineChanged(_)
                | Change::CapacityChanged(_)
                | Change::AttributesChanged(_)
                | Change::DemandAdded(_)
                | Change::PolicyChanged
                | Change::DrainPlanned
        );
    }

    /// When to look next, if any task is paused.
    pub(crate) fn due_at(&self) -> Option<Time> {
        let after_rest = self.looked_at + LOOK_EVERY;
        if self.has_changed {
            Some(after_rest)
        } else {
            self.ripens_at.map(|at| at.max(after_rest))
        }
    }

    /// Free room must have been offered, so that what is left is wanted by nobody.
    pub(crate) fn plan(
        &mut self,
        books: &Books,
        resumptions: impl Iterator<Item = DemandKey>,
    ) -> Plan {
        let now = books.now();
        let last = std::mem::replace(self, Self { looked_at: now, ..Self::default() });
        let agents =
            books.agents().iter().filter(|(_, agent)| agent.online && agent.free_of(CPUS) > 0);
        let mut idle: Vec<_> =
            agents.take(AGENTS).map(|(key, agent)| (key, agent.free())).collect();
        let mut stuck: Vec<_> = resumptions
            .filter(|&key| {
                has_outgrown_its_agent(books, key) || (!idle.is_empty() && may_move(books, key))
            })
            .filter_map(|key| {
                let task = books.demand(key).resumes?;
                Some((
                    books.grant(task).run().pauses.since? + patience(books.grant(task), now),
                    task,
                    key,
                ))
            })
            .collect();
        stuck.sort_unstable();
        let mut plan = Plan::new();
        for (mut at, task, key) in stuck {
            let grant = books.grant(task);
            let grounds = if has_outgrown_its_agent(books, key) {
                Grounds::AgentShrank
            } else if take_room(books, grant, &mut idle).is_some() {
                if grant.tags.gang.is_some() || grant.run().losses.count >= MOST_LOSSES {
                    let since = last.room_since.get(&task).copied().unwrap_or(now);
                    self.room_since.insert(task, since);
                    at = at.max(since + patience(grant, now));
                }
                Grounds::Stranded
            } else {
                continue;
            };
            if at <= now {
                plan.push(Action::TakeBack(task, grounds));
            } else {
                self.ripens_at = earlier(self.ripens_at, at);
            }
        }
        plan
    }
}

/// Whether a resumption would not fit even if nothing else ran. An agent that is unreachable has no cpus for now.
fn has_outgrown_its_agent(books: &Books, key: DemandKey) -> bool {
    let shape = books.shape_of(key);
    shape.constraints.pins.iter().any(|&(agent, tasks)| {
        let capacity = &books.agent(agent).capacity;
        capacity[CPUS] > 0 && shape.count_in(capacity) < tasks
    })
}

fn may_move(books: &Books, key: DemandKey) -> bool {
    books.baseline().revokes()
        && books.demand(key).holds.is_empty()
        && limits::in_the_way(books, key).is_none()
}

/// How long a task stays paused before it may be revoked. If it has been revoked twice, the run time that it lost counts
/// too. The wait then grows with each revocation, so that the task finishes in the end.
fn patience(task: &Grant, now: Time) -> Duration {
    let Losses { count, time } = task.run().losses;
    let at_stake = task.run_time(now) + time * u32::from(count >= MOST_LOSSES);
    at_stake.div_f64(WORTH_DESTROYING).max(SHORTEST_PAUSE)
}

/// Takes room for the whole of a task and its gang out of `idle`, on agents that its demand would be offered.
fn take_room(books: &Books, task: &Grant, idle: &mut [(AgentKey, Amounts)]) -> Option<()> {
    // A task that was adopted from an earlier master knows its demand only by the first of its labels.
    let key = books.demands_of(task.framework).find(|&key| {
        let demand = books.demand(key);
        demand.resumes.is_none()
            && !demand.borrows()
            && demand.tags.labels[0] == task.tags.labels[0]
    })?;
    let demand = books.demand(key);
    let shape = books.shape(demand.loosest());
    let rooms = idle.iter().filter(|&&(agent, ref room)| {
        shape.fits_on(room, &books.agent(agent).gpus)
            && (agent != task.agent || demand.gang.is_some())
            && !books.closed_to(key).contains(agent)
            && shape.constraints.unmeetable(agent, books.domains()).is_none()
            && shape.constraints.failed(agent, books.domains(), books.labels()).is_none()
    });
    let slots =
        rooms.map(|(agent, room)| (*agent, shape.slots_on(room, &books.agent(*agent).gpus)));
    let chosen = gang_fit::fit(books, demand.loosest(), demand.size(), slots, OtherTasks::Counted);
    for agent in chosen.ok()? {
        let (_, room) = idle.iter_mut().find(|(other, _)| *other == agent)?;
        *room = room.saturating_sub(&shape.amounts);
    }
    Some(())
}
