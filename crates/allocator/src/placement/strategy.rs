//! The strategies by which one agent is chosen among those that have room.
//!
//! None looks at more than a fixed number of agents. For `spread` and `pack` the feasibility index keeps
//! the agents in order. What `balance` makes of an agent depends on every shape in demand, so no order can
//! be kept for it, and the next few agents that have room are compared.

use std::cmp::Reverse;

use offerd_model::Strategy;
use slotmap::SecondaryMap;

use super::Refused;
use super::balance::Balance;
use super::images::CachedImages;
use crate::baseline::Baseline;
use crate::books::Books;
use crate::primitives::{
    AgentKey, AgentSet, Amounts, CPUS, DemandKey, GPUS, LENT_CPUS, LabelKey, ShapeKey,
};
use crate::state::Change;

/// How many agents with room are compared.
pub(super) const CHOICES: usize = 16;

/// The same for a shape with gpus, which are dearer and leave gaps of more sizes.
const GPU_CHOICES: usize = 128;

#[derive(Debug, Clone, Default)]
pub(super) struct Strategies {
    /// For each shape, where its next search for an agent starts.
    cursors: SecondaryMap<ShapeKey, usize>,
    /// Where `balance` looks next. It is shared, as a shape's own cursor would start anew with each short job.
    balance_cursor: usize,
    balance: Balance,
    images: CachedImages,
    /// The agents that `balance` compares. The list is kept for its memory.
    candidates: Vec<AgentKey>,
}

impl Strategies {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        if let Change::ShapeAdded(shape) = *change {
            self.cursors.insert(shape, 0);
        }
        self.balance.observe(change, books);
        self.images.observe(change);
    }

    pub(super) fn images_mut(&mut self) -> &mut CachedImages {
        &mut self.images
    }

    /// The agent for one task of a demand, with the constraints of one of its tiers.
    pub(super) fn choose(
        &mut self,
        books: &Books,
        demand: DemandKey,
        key: ShapeKey,
        refused: &Refused<'_>,
    ) -> Option<AgentKey> {
        let (demand, shape, fits) = (books.demand(demand), books.shape(key), &books.fit(key).now);
        // Whoever asks to spread or pack has said what matters most, so only `balance` goes by images.
        let holders = self.images.holders_among(fits, demand.primary);
        let holders = holders.filter(|holders| holders.cycle(0, refused).next().is_some());
        let choice = Choice { books, shape: key, refused, cursor: self.cursors[key] };
        let chosen = match (books.baseline(), &shape.constraints.strategy, shape.constraints.own) {
            (Baseline::FirstFit, ..) => fits.cycle(0, refused).next(),
            (Baseline::BestFit, ..) => choice.best_fit(),
            (_, Strategy::Pack, _) => choice.pack(demand.unmet()),
            (_, _, Some(own)) => choice.spread(own),
            // An open-ended demand stays on one agent until that is used up, so it gets a few large offers.
            _ if demand.wanted.is_none() && !shape.is_placed_singly() => {
                let chosen =
                    holders.as_ref().unwrap_or(fits).cycle(choice.cursor, refused).next()?;
                self.cursors[key] = chosen.index();
                return Some(chosen);
            }
            _ => return self.balance(books, key, holders.as_ref().unwrap_or(fits), refused),
        }?;
        self.cursors[key] = choice.cursor.wrapping_add(1);
        Some(chosen)
    }

    fn balance(
        &mut self,
        books: &Books,
        key: ShapeKey,
        among: &AgentSet,
        refused: &Refused<'_>,
    ) -> Option<AgentKey> {
        let shape = books.shape(key);
        let choices = if shape.amounts[GPUS] > 0 { GPU_CHOICES } else { CHOICES };
        let candidates = &mut self.candidates;
        candidates.clear();
        among.fill(candidates, choices, self.balance_cursor, refused);
        self.balance_cursor = candidates.last()?.index() + 1;
        if shape.borrows() {
            // A borrower goes where most is lent, since there it is least likely to be evicted.
            return candidates
                .iter()
                .copied()
                .min_by_key(|&agent| Reverse(books.room(agent)[LENT_CPUS]));
        }
        self.balance.least_stranding(books, key, candidates)
    }
}

/// One choice among the agents that have room for a shape.
struct Choice<'a> {
    books: &'a Books,
    shape: ShapeKey,
    refused: &'a Refused<'a>,
    cursor: usize,
}

impl Choice<'_> {
    /// An agent that the demand is already on, or else the smallest that holds all `tasks`, or else the largest.
    fn pack(&self, tasks: Option<u64>) -> Option<AgentKey> {
        let tasks = tasks.and_then(|tasks| tasks.try_into().ok()).unwrap_or(u32::MAX);
        let (unused, enough) = ((1, 0), (tasks.max(1), 0));
        let buckets = &self.books.fit(self.shape).buckets;
        let mut in_order = buckets
            .range(..unused)
            .chain(buckets.range(enough..))
            .chain(buckets.range(unused..enough).rev());
        let fullest = |&agent: &AgentKey| Reverse(self.books.rooms().load(agent));
        in_order.find_map(|bucket| self.sample(bucket).min_by_key(fullest))
    }

    /// In the domain with the fewest of the demand's tasks: the agent with the fewest, and then the emptiest.
    fn spread(&self, own: LabelKey) -> Option<AgentKey> {
        let own = &self.books.labels()[own];
        let emptiest = |&agent: &AgentKey| (own.on(agent).all, self.books.rooms().load(agent));
        let mut in_order = self.books.fit(self.shape).buckets.range(..);
        in_order.find_map(|bucket| self.sample(bucket).min_by_key(emptiest))
    }

    /// The agent with the least room, taken as cpus plus gpus, each as a fraction of the most that any agent
    /// has. That is the best fit that Weng et al. compared their method with.
    fn best_fit(&self) -> Option<AgentKey> {
        let most = |kind: usize| {
            self.books.agents().iter().map(|(_, agent)| agent.capacity[kind]).fold(1, u64::max)
        };
        let (cpus, gpus) = (u128::from(most(CPUS)), u128::from(most(GPUS)));
        let size = |room: &Amounts| u128::from(room[CPUS]) * gpus + u128::from(room[GPUS]) * cpus;
        let agents = self.books.fit(self.shape).now.cycle(0, self.refused);
        agents.min_by_key(|&agent| size(self.books.room(agent)))
    }

    /// A few agents of a bucket that are not refused, starting at the cursor.
    fn sample(&self, bucket: &[AgentKey]) -> impl Iterator<Item = AgentKey> {
        let (before, after) = bucket.split_at(self.cursor % bucket.len());
        let is_open = |&agent: &AgentKey| !self.refused.iter().any(|set| set.contains(agent));
        after.iter().chain(before).copied().filter(is_open).take(CHOICES)
    }
}
