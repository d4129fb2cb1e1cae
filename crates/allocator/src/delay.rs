//! The delay of `balance`: a task passes up room that it would strand and that another could use.
//!
//! It only lets the others pick first, and takes what they leave in the same round, so no room
//! stays idle for it. Three things keep this from costing a role its share:
//!
//! - It passes only while tasks are ending, so that other room is likely to come.
//! - It passes for `balance-delay` at most, and then takes whatever comes.
//! - Once its demand has waited that long, or for `revoke-after`, it passes only to a rival that it
//!   could not then claim from.

use offerd_model::{Strategy, Time};

use crate::amounts::Amounts;
use crate::balance::{WAITING, worth_of};
use crate::placement::CHOICES;
use crate::shapes::Shape;
use crate::{AgentKey, Allocator, DemandKey};

/// When tasks have lately ended by themselves.
#[derive(Debug, Clone, Default)]
pub(crate) struct Turnover {
    counted: u64,
    last: Option<Time>,
    last_but_one: Option<Time>,
}

impl Turnover {
    pub(crate) fn note(&mut self, natural_ends: u64, now: Time) {
        if std::mem::replace(&mut self.counted, natural_ends) != natural_ends
            && self.last != Some(now)
        {
            self.last_but_one = self.last.replace(now);
        }
    }
}

impl Allocator {
    /// Whether a demand lets the others go first, though `agent` is the best that it could have.
    pub(crate) fn passes_up(&mut self, key: DemandKey, agent: AgentKey, now: Time) -> bool {
        let (demand, delay) = (&self.demands[key], self.settings.balance_delay);
        let shape = &self.shapes[demand.shape];
        let may = self.baseline.delays()
            && !shape.borrows()
            && shape.terms.strategy == Strategy::Balance
            && shape.fits.len() <= CHOICES
            && self.turnover.last_but_one.is_some_and(|at| now < at + delay)
            && demand.passing_since.is_none_or(|since| now < since + delay);
        let Some(rival) = may.then(|| self.better_user(key, agent)).flatten() else { return false };
        let passes = now < demand.waiting_since + delay.min(self.settings.revoke_after)
            || !self.could_claim_back(key, rival, agent);
        if passes {
            self.demands[key].passing_since.get_or_insert(now);
        }
        passes
    }

    /// The first in line of the shape that would fill the agent best, if a task of this demand
    /// there would leave more unused than the task itself is worth.
    fn better_user(&self, key: DemandKey, agent: AgentKey) -> Option<DemandKey> {
        let (own, room, worth) =
            (self.demands[key].shape, &self.agents[agent].room, &self.scale.worth);
        let rivals = self.shapes.following().filter(|&(other, shape)| {
            other != own && !shape.borrows() && shape.queued > 0 && shape.fits.contains(agent)
        });
        let rivals = rivals
            .take(WAITING)
            .filter_map(|(other, shape)| Some((self.head(other)?.entry.demand, shape)));
        let filled = |demand: DemandKey, shape: &Shape, room: &Amounts| {
            let tasks = shape.count_in(room).min(self.demands[demand].unmet().unwrap_or(u64::MAX));
            tasks as f64 * worth_of(&shape.amounts, worth)
        };
        let (rival, without) = rivals
            .clone()
            .map(|(rival, shape)| (rival, filled(rival, shape, room)))
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        let (task, rest) = (
            worth_of(&self.shapes[own].amounts, worth),
            room.saturating_sub(&self.shapes[own].amounts),
        );
        let with = rivals
            .chain([(key, &self.shapes[own])])
            .map(|(demand, shape)| task + filled(demand, shape, &rest));
        (without - with.fold(0.0, f64::max) > task).then_some(rival)
    }

    /// Whether a demand would have a claim on its rival, once that had filled the agent.
    fn could_claim_back(&self, key: DemandKey, rival: DemandKey, agent: AgentKey) -> bool {
        let (claimant, rival) = (self.claimant(key, true), &self.demands[rival]);
        let shape = &self.shapes[rival.shape];
        let more = shape
            .amounts
            .times(shape.count_in(&self.agents[agent].room).min(rival.unmet().unwrap_or(u64::MAX)));
        if rival.role == claimant.demand.role {
            claimant.share_with_task
                < self.scale.share(&(self.members[rival.member].books.held() + &more))
        } else {
            let role = &self.roles[rival.role];
            claimant.rank_with_task < self.scale.rank(&(role.books.held() + &more), role.weighting)
        }
    }
}
