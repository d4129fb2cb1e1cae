//! Paused tasks that wait on a full agent while there is idle room for them on another.
//!
//! A paused task can resume only where it is. When a busy spell ends, some agents have hours of paused work left and
//! others have none. Such a task is revoked, so that it can start again elsewhere, by the same rule as a claim has: once
//! the work lost is a small part of what it has gone without.

use std::time::Duration;

use offerd_model::Time;

use super::cost::{MOST_LOSSES, WORTH_DESTROYING};
use super::schedule::earlier;
use crate::books::{Action, Books, Plan};
use crate::primitives::{AgentKey, Amounts, CPUS, DemandKey, GrantKey};
use crate::quota::limits;
use crate::state::{Change, Grant, Grounds, Posting};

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
}

impl Stranded {
    #[inline(always)]
    pub(crate) fn observe(&mut self, change: &Change) {
        self.has_changed |= matches!(
            change,
            Change::Released(Posting { is_trial: false, .. })
                | Change::OnlineChanged(_)
                | Change::CapacityChanged(_)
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
        *self = Self { looked_at: now, ..Self::default() };
        let agents =
            books.agents().iter().filter(|(_, agent)| agent.online && agent.free_of(CPUS) > 0);
        let mut idle: Vec<_> =
            agents.take(AGENTS).map(|(key, agent)| (key, agent.free())).collect();
        if idle.is_empty() || !books.baseline().revokes() {
            return Plan::new();
        }
        let waiting = resumptions.filter(|&key| {
            let demand = books.demand(key);
            demand.gang.is_none()
                && demand.holds.is_empty()
                && limits::in_the_way(books, key).is_none()
        });
        let tasks = waiting.filter_map(|key| books.demand(key).resumes);
        let mut tasks: Vec<_> =
            tasks.filter_map(|key| Some((revocable_at(books.grant(key), now)?, key))).collect();
        tasks.sort_unstable();
        let mut plan = Plan::new();
        for (at, task) in tasks {
            match take_room(books, task, &mut idle) {
                Some(()) if at <= now => plan.push(Action::TakeBack(task, Grounds::Stranded)),
                Some(()) => self.ripens_at = earlier(self.ripens_at, at),
                None => {}
            }
        }
        plan
    }
}

fn revocable_at(task: &Grant, now: Time) -> Option<Time> {
    let since = task.run().pauses.since.filter(|_| task.run().losses.count < MOST_LOSSES)?;
    Some(since + task.run_time(now).div_f64(WORTH_DESTROYING).max(SHORTEST_PAUSE))
}

/// Takes room for the whole of a task out of `idle`, on an agent that its demand would be offered.
fn take_room(books: &Books, task: GrantKey, idle: &mut [(AgentKey, Amounts)]) -> Option<()> {
    let task = books.grant(task);
    // A task that was adopted from an earlier master knows its demand only by the first of its labels.
    let key = books.demands_of(task.framework).find(|&key| {
        let demand = books.demand(key);
        demand.resumes.is_none()
            && !demand.borrows()
            && demand.tags.labels[0] == task.tags.labels[0]
    })?;
    let shape = books.shape(books.demand(key).loosest());
    let (_, room) = idle.iter_mut().find(|&&mut (agent, ref room)| {
        shape.fits_on(room, &books.agent(agent).gpus)
            && agent != task.agent
            && !books.closed_to(key).contains(agent)
            && shape.constraints.unmeetable(agent, books.domains()).is_none()
            && shape.constraints.failed(agent, books.domains(), books.labels()).is_none()
    })?;
    *room = room.saturating_sub(&shape.amounts);
    Some(())
}
