//! The shapes that have lately been in demand, and how often. `balance.rs` expects more of the same.

use std::sync::Arc;

use offerd_model::constraint::Rule;
use rustc_hash::FxHashMap;

use crate::agent_set::AgentSet;
use crate::amounts::Amounts;
use crate::balance::Pattern;
use crate::domains::Domains;
use crate::shapes::Shape;
use crate::{AgentKey, Allocator};

/// The commonest shapes count. Twice as many are remembered, so that a newcomer can rise.
pub(crate) const SHAPES: usize = 128;

/// The mix is worked out again when the sightings have grown by this fraction.
const GROWTH: u64 = 16;

/// At this many sightings all are halved, so that an old workload fades.
const MEMORY: u64 = 1 << 16;

/// A shape, with its rules on agents alone.
pub(crate) type Likeness = (Amounts, Arc<[Rule]>);

#[derive(Debug, Clone, Default)]
pub(crate) struct Mix {
    seen: FxHashMap<Likeness, u64>,
    total: u64,
    /// Sightings since it was worked out. Most are still with their shapes.
    news: u64,
    groups: Vec<Group>,
}

/// The shapes that have the same rules.
#[derive(Debug, Clone, Default)]
struct Group {
    rules: Arc<[Rule]>,
    /// Each with its fraction of all sightings.
    patterns: Vec<(f64, Pattern)>,
    tested: AgentSet,
    passed: AgentSet,
}

impl Mix {
    pub(crate) fn sight(&mut self, shape: &mut Shape) {
        // Borrowers yield, so no room is kept for them.
        if !shape.borrows() {
            shape.sightings += 1;
            self.news += 1;
        }
    }

    pub(crate) fn collect_from(&mut self, shape: &mut Shape) {
        if shape.sightings > 0 && !shape.kinds.is_empty() {
            *self.seen.entry(shape.likeness()).or_default() += std::mem::take(&mut shape.sightings);
        }
        if self.seen.len() > 4 * SHAPES {
            self.seen = self.commonest(2 * SHAPES).into_iter().collect();
        }
    }

    /// The cluster's totals have changed, and with them what everything is worth.
    pub(crate) fn note_rescaled(&mut self) {
        self.news = self.news.max(MEMORY);
    }

    pub(crate) fn forget_agent(&mut self, agent: AgentKey) {
        self.groups.iter_mut().for_each(|group| _ = group.tested.set(agent, false));
    }

    /// Must come before [`Mix::groups`].
    pub(crate) fn test(&mut self, agents: &[AgentKey], domains: &Domains) {
        for group in self.groups.iter_mut().filter(|group| !group.rules.is_empty()) {
            for &agent in agents.iter().filter(|&&agent| group.tested.set(agent, true)) {
                let passes = group
                    .rules
                    .iter()
                    .all(|rule| rule.admits(domains.value(agent, &rule.attribute)));
                group.passed.set(agent, passes);
            }
        }
    }

    /// The shapes, each with its weight, by the agents on which they are allowed. `None` is all.
    pub(crate) fn groups(&self) -> impl Iterator<Item = (Option<&AgentSet>, &[(f64, Pattern)])> {
        self.groups
            .iter()
            .map(|group| ((!group.rules.is_empty()).then_some(&group.passed), &*group.patterns))
    }

    fn commonest(&self, most: usize) -> Vec<(Likeness, u64)> {
        let mut all: Vec<_> =
            self.seen.iter().map(|(likeness, &times)| (likeness.clone(), times)).collect();
        all.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        all.truncate(most);
        all
    }
}

impl Allocator {
    pub(crate) fn refresh_mix(&mut self) {
        let mix = &mut self.mix;
        if mix.news * GROWTH <= mix.total {
            return;
        }
        self.shapes.values_mut().for_each(|shape| mix.collect_from(shape));
        (mix.news, mix.total) = (0, mix.seen.values().sum());
        if mix.total >= MEMORY {
            mix.seen.retain(|_, times| {
                *times /= 2;
                *times > 0
            });
            mix.total /= 2;
        }
        let mut groups = std::mem::take(&mut mix.groups);
        groups.iter_mut().for_each(|group| group.patterns.clear());
        let mut places = FxHashMap::default();
        for ((amounts, rules), times) in mix.commonest(SHAPES) {
            let index = groups.iter().position(|group| group.rules == rules).unwrap_or_else(|| {
                groups.push(Group { rules, ..Group::default() });
                groups.len() - 1
            });
            places.extend(
                groups[index].rules.is_empty().then_some((amounts, groups[index].patterns.len())),
            );
            groups[index]
                .patterns
                .push((times as f64 / mix.total as f64, Pattern::new(&amounts, &self.scale.worth)));
        }
        groups.retain(|group| !group.patterns.is_empty());
        mix.groups = groups;
        for shape in self.shapes.values_mut() {
            shape.in_mix =
                places.get(&*shape.amounts).copied().filter(|_| shape.terms.rules.is_empty());
        }
    }
}
