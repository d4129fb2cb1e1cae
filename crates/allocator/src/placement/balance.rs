//! `balance`: a task goes where it takes the least from what other tasks could use.
//!
//! Free room is *stranded* for a shape if that shape could not use it. Each agent's room is valued by how
//! much of it the shapes in demand could use, and a task goes where that value falls least.
//!
//! Half the weight goes to the shapes that are waiting now, and half to the recent workload of `mix.rs`.
//! Floating point only ranks the agents: whether a task fits is never decided here.

use super::mix::{self, Mix};
use super::usable_room::{Batch, Lanes, Pattern, WIDTH, worth_of};
use crate::books::Books;
use crate::primitives::{AgentKey, AgentSet, GPUS, ShapeKey};
use crate::state::Change;

/// The number of waiting shapes that are taken into account.
pub(super) const WAITING: usize = 16;

/// Losses that differ by less than this fraction of the task's worth are ties.
const TIE: f64 = 1.0 / 4096.0;

#[derive(Debug, Clone, Default)]
pub(super) struct Balance {
    mix: Mix,
    batch: Box<Batch>,
}

/// The shapes that are waiting now.
struct Waiting<'a> {
    /// The weight of each.
    weight: f64,
    /// A bit for each of them that is also in the mix, and so is valued along with that.
    in_mix: u128,
    /// The others, each with the agents on which it is allowed.
    others: Vec<(&'a AgentSet, Pattern)>,
}

const _: () = assert!(mix::SHAPES <= u128::BITS as usize);

impl Balance {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        if let Change::Rescaled = change {
            // A kind that the cluster no longer has would keep its old figures.
            *self.batch = Batch::default();
        }
        self.mix.observe(change, books);
    }

    /// Ties go to the emptiest agent, or for a shape with gpus to the one with the fewest gpus free.
    pub(super) fn least_stranding(
        &mut self,
        books: &Books,
        key: ShapeKey,
        candidates: &[AgentKey],
    ) -> Option<AgentKey> {
        if candidates.len() < 2 {
            return candidates.first().copied();
        }
        self.mix.prepare(books, candidates);
        let (task, waiting) = (&*books.shape(key).amounts, self.waiting_beside(books, key));
        let ties_in_one = (worth_of(task, &books.scale().worth) * TIE).recip();
        let with_gpus =
            self.mix.has_gpus() || waiting.others.iter().any(|(_, pattern)| pattern.has_gpus());
        let mut best = None;
        for agents in candidates.chunks(WIDTH) {
            self.batch.load(books, agents, task, with_gpus);
            for (&agent, loss) in agents.iter().zip(self.losses(books, agents, &waiting)) {
                let tie_break = match task[GPUS] {
                    0 => books.rooms().load(agent).into(),
                    _ => books.room(agent)[GPUS],
                };
                let order = (((loss * ties_in_one + 0.5) as i64).max(0), tie_break);
                if best.is_none_or(|(least, _)| order < least) {
                    best = Some((order, agent));
                }
            }
        }
        best.map(|(_, agent)| agent)
    }

    fn waiting_beside<'a>(&self, books: &'a Books, own: ShapeKey) -> Waiting<'a> {
        let shapes = books.active_shapes().filter(|&(key, shape)| {
            key != own
                && books.queue().is_awaited(key)
                && !shape.kinds.is_empty()
                && !shape.borrows()
        });
        let (mut count, mut in_mix, mut others) = (0, 0, Vec::new());
        for (key, shape) in shapes.take(WAITING) {
            count += 1;
            match self.mix.place_of(key).map(|place| 1 << place).filter(|bit| in_mix & bit == 0) {
                Some(bit) => in_mix |= bit,
                None => {
                    let pattern = Pattern::new(&shape.amounts, &books.scale().worth);
                    others.push((&books.fit(key).allowed, pattern));
                }
            }
        }
        Waiting { weight: f64::from(count.max(1)).recip(), in_mix, others }
    }

    /// For each agent in the batch, the value that the task would take from it.
    fn losses(
        &mut self,
        books: &Books,
        agents: &[AgentKey],
        waiting: &Waiting<'_>,
    ) -> [f64; WIDTH] {
        let (mut losses, worth) = ([0.0; WIDTH], &books.scale().worth);
        let mut add = |values: Lanes, allowed: Option<&AgentSet>| {
            for (lane, &agent) in agents.iter().enumerate() {
                if allowed.is_none_or(|allowed| allowed.contains(agent)) {
                    losses[lane] += values[lane] - values[WIDTH + lane];
                }
            }
        };
        for (allowed, patterns) in self.mix.groups() {
            let mut values = Lanes::default();
            for (place, (weight, pattern)) in patterns.iter().enumerate() {
                let waits = allowed.is_none() && waiting.in_mix >> place & 1 == 1;
                let weight = weight + f64::from(waits) * waiting.weight;
                pattern.add_values(weight, &mut self.batch, worth, &mut values);
            }
            add(values, allowed);
        }
        for (allowed, pattern) in &waiting.others {
            let mut values = Lanes::default();
            pattern.add_values(waiting.weight, &mut self.batch, worth, &mut values);
            add(values, Some(allowed));
        }
        losses
    }
}
