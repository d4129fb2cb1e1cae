//! The delay of `balance`: a task passes up room that it would strand and that another task could fill.
//!
//! It only lets the others pick first, and takes what they leave in the same round, so no room stays idle
//! for it. Three things keep this from costing a role its share:
//!
//! - It passes only while tasks are ending, so that other room is likely to come.
//! - It passes for `balance-delay` at most, and then takes whatever comes.
//! - Once its demand has waited that long, or for `revoke-after`, it passes only to a rival from which it
//!   could not then claim the room back.

use offerd_model::{Strategy, Time};
use slotmap::SecondaryMap;

use super::balance::WAITING;
use super::strategy::CHOICES;
use super::usable_room::worth_of;
use crate::books::Books;
use crate::primitives::{AgentKey, Amounts, DemandKey};
use crate::state::{Change, Shape};

#[derive(Debug, Clone, Default)]
pub(super) struct Delay {
    /// For each demand that has passed up an agent since it was last served: when it first did.
    passing_since: SecondaryMap<DemandKey, Time>,
    /// The count of tasks that had ended by themselves, and the last two times at which it was seen to rise.
    natural_ends: u64,
    last_end: Option<Time>,
    end_before_last: Option<Time>,
}

impl Delay {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change) {
        if let Change::WaitBegan(demand) | Change::TurnTaken { demand, free_room_on: Some(_), .. } =
            *change
        {
            self.passing_since.remove(demand);
        }
    }

    pub(super) fn note_turnover(&mut self, books: &Books) {
        let (natural_ends, now) = (books.natural_ends(), books.now());
        if std::mem::replace(&mut self.natural_ends, natural_ends) != natural_ends
            && self.last_end != Some(now)
        {
            self.end_before_last = self.last_end.replace(now);
        }
    }

    pub(super) fn passes_up(&mut self, books: &Books, key: DemandKey, agent: AgentKey) -> bool {
        let (demand, shape) = (books.demand(key), books.shape_of(key));
        let (now, delay) = (books.now(), books.settings().balance_delay);
        let may_pass = books.baseline().delays()
            && !shape.borrows()
            && shape.constraints.strategy == Strategy::Balance
            && books.fit(demand.shape).now.len() <= CHOICES
            && self.end_before_last.is_some_and(|at| now < at + delay)
            && self.passing_since.get(key).is_none_or(|&since| now < since + delay);
        if !may_pass {
            return false;
        }
        let Some(rival) = better_user(books, key, agent) else { return false };
        let passes = now < demand.waiting_since + delay.min(books.settings().revoke_after)
            || !could_claim_back(books, key, rival, agent);
        if passes && !self.passing_since.contains_key(key) {
            self.passing_since.insert(key, now);
        }
        passes
    }
}

/// The first demand in line for the shape that would fill the agent best. There is one only if a task of
/// this demand there would leave more unused than the task itself is worth.
fn better_user(books: &Books, key: DemandKey, agent: AgentKey) -> Option<DemandKey> {
    let (own, room, worth) = (books.demand(key).shape, books.room(agent), &books.scale().worth);
    let rivals = books
        .active_shapes()
        .filter(|&(other, shape)| {
            other != own
                && !shape.borrows()
                && books.queue().queued(other) > 0
                && books.fit(other).now.contains(agent)
        })
        .take(WAITING)
        .filter_map(|(other, shape)| Some((books.queue().head(other)?.demand(), shape)));
    let filled = |demand: DemandKey, shape: &Shape, room: &Amounts| {
        tasks_in(books, demand, room) as f64 * worth_of(&shape.amounts, worth)
    };
    let (rival, without_task) = rivals
        .clone()
        .map(|(rival, shape)| (rival, filled(rival, shape, room)))
        .max_by(|a, b| a.1.total_cmp(&b.1))?;
    let own = books.shape(own);
    let (task, rest) = (worth_of(&own.amounts, worth), room.saturating_sub(&own.amounts));
    let with_task = rivals
        .chain([(key, own)])
        .map(|(demand, shape)| task + filled(demand, shape, &rest))
        .fold(0.0, f64::max);
    (without_task - with_task > task).then_some(rival)
}

/// Whether a demand would have a claim on its rival, once the rival had filled the agent.
fn could_claim_back(books: &Books, key: DemandKey, rival: DemandKey, agent: AgentKey) -> bool {
    let task = &books.shape_of(key).amounts;
    let rivals_tasks =
        books.shape_of(rival).amounts.times(tasks_in(books, rival, books.room(agent)));
    let (demand, rival) = (books.demand(key), books.demand(rival));
    if rival.role == demand.role {
        books.share_with(demand.member, task) < books.share_with(rival.member, &rivals_tasks)
    } else {
        books.rank_with(demand.role, task) < books.rank_with(rival.role, &rivals_tasks)
    }
}

/// How many tasks a demand would launch in `room`.
fn tasks_in(books: &Books, key: DemandKey, room: &Amounts) -> u64 {
    books.shape_of(key).count_in(room).min(books.demand(key).unmet().unwrap_or(u64::MAX))
}
