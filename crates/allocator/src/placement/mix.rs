//! The workload mix: which shapes have lately been in demand, and how often. `balance` expects more of the same.
//!
//! A shape is *sighted* once for each new demand and once for each slot that is offered.

use std::sync::Arc;

use offerd_model::constraint::Rule;
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::usable_room::Pattern;
use crate::books::Books;
use crate::primitives::{AgentKey, AgentSet, Amounts, ShapeKey};
use crate::state::{Change, Shape};

/// The number of shapes that count, the commonest first. More are remembered, so that a newcomer can rise.
pub(super) const SHAPES: usize = 128;

/// The mix is computed again when the sightings have grown by one part in this many.
const GROWTH: u64 = 16;

/// At this many sightings all counts are halved, so that an old workload fades.
const MEMORY: u64 = 1 << 16;

/// What the mix knows of a shape: its amounts, and those of its rules that test the agent alone.
type Outline = (Amounts, Arc<[Rule]>);

#[derive(Debug, Clone, Default)]
pub(super) struct Mix {
    /// Sightings by outline, which outlast the shapes.
    seen: FxHashMap<Outline, u64>,
    /// The sum of those when the mix was last computed.
    total: u64,
    /// The sightings since then.
    recent: u64,
    live: SecondaryMap<ShapeKey, LiveShape>,
    groups: Vec<Group>,
    /// Whether any pattern in the groups asks for gpus.
    has_gpus: bool,
}

#[derive(Debug, Clone, Default)]
struct LiveShape {
    /// Sightings that are not in `seen` yet. Counting them here saves hashing an outline for each offer.
    sightings: u64,
    /// Its place among the patterns that have no rules, if it is one.
    place: Option<usize>,
}

/// The shapes of the mix that have the same rules.
#[derive(Debug, Clone, Default)]
struct Group {
    rules: Arc<[Rule]>,
    /// Each with its fraction of all sightings.
    patterns: Vec<(f64, Pattern)>,
    /// The agents on which the rules have been tested, and those that passed.
    tested: AgentSet,
    passed: AgentSet,
}

impl Mix {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        match *change {
            Change::DemandAdded(key) | Change::Offered(key) => {
                let demand = books.demand(key);
                // Borrowers yield to everyone, so no room is kept for them.
                if !demand.borrows() {
                    self.live[demand.loosest()].sightings += 1;
                    self.recent += 1;
                }
            }
            Change::ShapeAdded(key) => drop(self.live.insert(key, LiveShape::default())),
            Change::ShapeRemoved { key, ref shape } => self.collect_sightings(key, shape),
            // What everything is worth has changed, so the patterns must be computed again.
            Change::Rescaled => self.recent = self.recent.max(MEMORY),
            Change::AttributesChanged(agent) => {
                for group in &mut self.groups {
                    group.tested.set(agent, false);
                }
            }
            _ => {}
        }
    }

    /// Brings the mix up to date, and tests its rules on `agents`. It must come before [`Mix::groups`].
    pub(super) fn prepare(&mut self, books: &Books, agents: &[AgentKey]) {
        if self.recent * GROWTH > self.total {
            self.count(books);
            self.regroup(books);
        }
        for group in self.groups.iter_mut().filter(|group| !group.rules.is_empty()) {
            for &agent in agents {
                if group.tested.set(agent, true) {
                    let admits =
                        |rule: &Rule| rule.admits(books.domains().value(agent, &rule.attribute));
                    group.passed.set(agent, group.rules.iter().all(admits));
                }
            }
        }
    }

    /// The shapes with their weights, grouped by the agents on which they are allowed. `None` is all agents.
    pub(super) fn groups(&self) -> impl Iterator<Item = (Option<&AgentSet>, &[(f64, Pattern)])> {
        self.groups
            .iter()
            .map(|group| ((!group.rules.is_empty()).then_some(&group.passed), &*group.patterns))
    }

    pub(super) fn has_gpus(&self) -> bool {
        self.has_gpus
    }

    /// A shape's place in the group that is allowed on all agents, if it is there.
    pub(super) fn place_of(&self, shape: ShapeKey) -> Option<usize> {
        self.live[shape].place
    }

    fn count(&mut self, books: &Books) {
        for (key, shape) in books.shapes().iter() {
            self.collect_sightings(key, shape);
        }
        (self.recent, self.total) = (0, self.seen.values().sum());
        if self.total >= MEMORY {
            self.seen.retain(|_, times| {
                *times /= 2;
                *times > 0
            });
            self.total /= 2;
        }
    }

    /// A group that stays keeps what it knows of the agents.
    fn regroup(&mut self, books: &Books) {
        for group in &mut self.groups {
            group.patterns.clear();
        }
        let mut places = FxHashMap::default();
        for ((amounts, rules), times) in self.commonest(SHAPES) {
            let group = match self.groups.iter().position(|group| group.rules == rules) {
                Some(index) => &mut self.groups[index],
                None => self.groups.push_mut(Group { rules, ..Group::default() }),
            };
            if group.rules.is_empty() {
                places.insert(amounts, group.patterns.len());
            }
            let pattern = Pattern::new(&amounts, &books.scale().worth);
            group.patterns.push((times as f64 / self.total as f64, pattern));
        }
        self.groups.retain(|group| !group.patterns.is_empty());
        let mut patterns = self.groups.iter().flat_map(|group| &group.patterns);
        self.has_gpus = patterns.any(|(_, pattern)| pattern.has_gpus());
        for (key, shape) in books.shapes().iter() {
            let place = places.get(&*shape.amounts).copied();
            self.live[key].place = place.filter(|_| shape.constraints.rules.is_empty());
        }
    }

    fn collect_sightings(&mut self, key: ShapeKey, shape: &Shape) {
        let sightings = &mut self.live[key].sightings;
        if *sightings > 0 && !shape.kinds.is_empty() {
            let rules = shape.constraints.rules.iter().filter(|rule| !rule.counts_tasks());
            let outline = (*shape.amounts, rules.cloned().collect());
            *self.seen.entry(outline).or_default() += std::mem::take(sightings);
        }
        if self.seen.len() > 4 * SHAPES {
            self.seen = self.commonest(2 * SHAPES).into_iter().collect();
        }
    }

    fn commonest(&self, most: usize) -> Vec<(Outline, u64)> {
        let mut all: Vec<_> =
            self.seen.iter().map(|(outline, &times)| (outline.clone(), times)).collect();
        all.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        all.truncate(most);
        all
    }
}
