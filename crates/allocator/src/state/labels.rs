//! Labels, and how many grants with each label there are on each agent and in each domain.
//!
//! Besides the labels that it states, a demand gives its grants one of its own, which is what caps,
//! `spread` and `pack` count. That label is named by the framework and the demand's id, so it stays the same
//! across connections and restarts of the master.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use offerd_model::{AttributeName, DemandId, Label, TaskId};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::constraints::CompiledConstraints;
use super::{Change, Domain, Domains, Grant, Grants, Shapes};
use crate::primitives::{AgentKey, FrameworkKey, LabelKey, ShapeKey};

/// What the grants of one demand, or of one gang, have in common.
#[derive(Debug, Clone)]
pub(crate) struct Tags {
    /// The demand's own label is first.
    pub(crate) labels: Vec<LabelKey>,
    /// For a task of a gang: the gang's first task.
    pub(crate) gang: Option<TaskId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Name {
    Stated(Label),
    Own(FrameworkKey, DemandId),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Count {
    /// Tasks, holds, and the slots of offers.
    pub(crate) all: i64,
    pub(crate) tasks: i64,
}

impl Count {
    fn add(&mut self, more: Self) {
        (self.all, self.tasks) = (self.all + more.all, self.tasks + more.tasks);
    }
}

type CountsByAgent = FxHashMap<AgentKey, Count>;

fn add_at<K: std::hash::Hash + Eq + Copy>(counts: &mut FxHashMap<K, Count>, key: K, more: Count) {
    let count = counts.entry(key).or_default();
    count.add(more);
    if count.all == 0 {
        counts.remove(&key);
    }
}

/// Where the grants with one label are.
#[derive(Debug, Clone)]
pub(crate) struct LabelCounts {
    name: Name,
    /// The number of demands that carry the label, or name it in a constraint.
    users: usize,
    total: Count,
    /// `None` until a constraint or a strategy needs it, which for most demands' own labels is never.
    on_agents: Option<CountsByAgent>,
    /// The shapes that count the label by domain, each with the attribute that makes the domains.
    watchers: BTreeSet<(ShapeKey, AttributeName)>,
    /// The counts for each of those attributes.
    in_domains: Vec<(AttributeName, FxHashMap<Domain, Count>)>,
}

impl LabelCounts {
    pub(crate) fn total(&self) -> Count {
        self.total
    }

    pub(crate) fn on(&self, agent: AgentKey) -> Count {
        self.on_agents.as_ref().and_then(|counts| counts.get(&agent)).copied().unwrap_or_default()
    }

    pub(crate) fn within(&self, attribute: &AttributeName, domain: Domain) -> Count {
        let counts = self.in_domains.iter().find(|(watched, _)| watched == attribute);
        counts.and_then(|(_, counts)| counts.get(&domain)).copied().unwrap_or_default()
    }

    fn count_by(&self, attribute: &AttributeName, domains: &Domains) -> FxHashMap<Domain, Count> {
        let mut counts = FxHashMap::default();
        for (&agent, &count) in self.on_agents.iter().flatten() {
            if let Some(domain) = domains.of(agent, attribute) {
                add_at(&mut counts, domain, count);
            }
        }
        counts
    }

    fn add(&mut self, agent: AgentKey, more: Count, domains: &Domains) {
        self.total.add(more);
        let Some(counts) = &mut self.on_agents else { return };
        add_at(counts, agent, more);
        for (attribute, counts) in &mut self.in_domains {
            if let Some(domain) = domains.of(agent, attribute) {
                add_at(counts, domain, more);
            }
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Labels {
    all: SlotMap<LabelKey, LabelCounts>,
    keys: FxHashMap<Name, LabelKey>,
}

impl Index<LabelKey> for Labels {
    type Output = LabelCounts;

    fn index(&self, key: LabelKey) -> &LabelCounts {
        &self.all[key]
    }
}

impl Labels {
    /// Adds a user to a label, which lasts while it has a user or a grant. [`Labels::release`] undoes this.
    pub(super) fn acquire(&mut self, name: Name) -> LabelKey {
        let key = *self.keys.entry(name.clone()).or_insert_with(|| {
            let (total, watchers, in_domains) = Default::default();
            let on_agents = matches!(name, Name::Stated(_)).then(FxHashMap::default);
            self.all.insert(LabelCounts { name, users: 0, total, on_agents, watchers, in_domains })
        });
        self.all[key].users += 1;
        key
    }

    pub(super) fn release(&mut self, key: LabelKey) {
        self.all[key].users -= 1;
        self.remove_if_idle(key);
    }

    /// The tags for a demand's grants. The caller must release each of their labels.
    pub(super) fn tags(
        &mut self,
        framework: FrameworkKey,
        demand: &DemandId,
        labels: &[Label],
        gang: Option<TaskId>,
    ) -> Arc<Tags> {
        let stated = labels.iter().cloned().collect::<BTreeSet<_>>().into_iter().map(Name::Stated);
        let names = [Name::Own(framework, demand.clone())].into_iter().chain(stated);
        Arc::new(Tags { labels: names.map(|name| self.acquire(name)).collect(), gang })
    }

    /// Starts to keep the counts that a new shape's constraints and strategy read.
    pub(super) fn watch(
        &mut self,
        shape: ShapeKey,
        constraints: &CompiledConstraints,
        domains: &Domains,
        grants: &Grants,
    ) {
        for key in constraints.watched().map(|(key, _)| key).chain(constraints.own) {
            self.count_by_agent(key, grants);
        }
        for (key, attribute) in constraints.watched() {
            let label = &mut self.all[key];
            label.watchers.insert((shape, attribute.clone()));
            if label.in_domains.iter().all(|(watched, _)| watched != attribute) {
                label.in_domains.push((attribute.clone(), label.count_by(attribute, domains)));
            }
        }
    }

    pub(super) fn unwatch(&mut self, shape: ShapeKey, constraints: &CompiledConstraints) {
        for (key, _) in constraints.watched() {
            let LabelCounts { watchers, in_domains, .. } = &mut self.all[key];
            watchers.retain(|&(other, _)| other != shape);
            in_domains
                .retain(|(attribute, _)| watchers.iter().any(|(_, watched)| watched == attribute));
        }
    }

    /// Counts the label of an adopted task by agent, if this is its first task. The task's demand is not
    /// known yet and may turn out to need the counts, which would then take a pass over all grants.
    pub(super) fn count_by_agent_if_new(&mut self, key: LabelKey) {
        let label = &mut self.all[key];
        if label.users == 1 && label.total.all == 0 {
            label.on_agents.get_or_insert_default();
        }
    }

    /// Adds `more` to the counts of each of a grant's labels. It records a change only where that tips a
    /// constraint, since each such change costs a pass over a domain's agents.
    pub(super) fn count(
        &mut self,
        tags: &Tags,
        agent: AgentKey,
        more: Count,
        shapes: &Shapes,
        domains: &Domains,
        changes: &mut Vec<Change>,
    ) {
        for &key in &tags.labels {
            if self.all[key].on_agents.is_none() || self.all[key].watchers.is_empty() {
                self.all[key].add(agent, more, domains);
                self.remove_if_idle(key);
                continue;
            }
            let before = self.verdicts(key, agent, shapes, domains);
            self.all[key].add(agent, more, domains);
            let after = self.verdicts(key, agent, shapes, domains);
            for ((shape, domain, before), (.., after)) in before.into_iter().zip(after) {
                if before != after {
                    changes.push(Change::ConstraintTipped { shape, domain });
                }
            }
            for &(shape, _) in &self.all[key].watchers {
                if more.all < 0 && shapes[shape].constraints.gang.is_some() {
                    changes.push(Change::GangCountFell(shape));
                }
            }
        }
    }

    /// Counts every domain again, after an agent with tasks has come back with other attributes.
    pub(super) fn count_domains_again(&mut self, domains: &Domains, changes: &mut Vec<Change>) {
        for label in self.all.values_mut() {
            for index in 0..label.in_domains.len() {
                label.in_domains[index].1 = label.count_by(&label.in_domains[index].0, domains);
            }
            let watchers = label.watchers.iter();
            changes.extend(
                watchers.map(|&(shape, _)| Change::ConstraintTipped { shape, domain: None }),
            );
        }
    }

    /// The counts by agent, which are too large to be cloned in one step of a copy.
    pub(super) fn counts_by_agent(&mut self) -> impl Iterator<Item = &mut CountsByAgent> {
        self.all.values_mut().filter_map(|label| label.on_agents.as_mut())
    }

    /// Adds a grant to the counts by agent alone, to fill them again in a copy.
    pub(super) fn restore_count_by_agent(&mut self, grant: &Grant) {
        for &key in &grant.tags.labels {
            if let Some(counts) = &mut self.all[key].on_agents {
                add_at(counts, grant.agent, grant.count(1));
            }
        }
    }

    /// Whether every count agrees with the grants.
    pub(super) fn agree_with(&self, grants: &Grants, domains: &Domains) -> bool {
        let mut counts = FxHashMap::<LabelKey, CountsByAgent>::default();
        for (_, grant) in grants.iter() {
            for &label in &grant.tags.labels {
                add_at(counts.entry(label).or_default(), grant.agent, grant.count(1));
            }
        }
        self.all.iter().all(|(key, label)| {
            let counted = counts.remove(&key).unwrap_or_default();
            (label.users > 0 || label.total.all > 0)
                && label.total.all == counted.values().map(|count| count.all).sum::<i64>()
                && label.on_agents.as_ref().is_none_or(|counts| *counts == counted)
                && label
                    .in_domains
                    .iter()
                    .all(|(attribute, counts)| *counts == label.count_by(attribute, domains))
        }) && counts.is_empty()
    }

    /// Counts a label by agent from now on. That takes a pass over the grants only when a demand that
    /// already has some is stated again with another placement.
    fn count_by_agent(&mut self, key: LabelKey, grants: &Grants) {
        let label = &mut self.all[key];
        if label.on_agents.is_some() {
            return;
        }
        let counts = label.on_agents.insert(FxHashMap::default());
        if label.total.all > 0 {
            for (_, grant) in grants.iter().filter(|(_, grant)| grant.tags.labels.contains(&key)) {
                add_at(counts, grant.agent, grant.count(1));
            }
        }
    }

    /// What each check on a label now says, about the whole cluster (`None`) and about an agent's domain.
    fn verdicts(
        &self,
        key: LabelKey,
        agent: AgentKey,
        shapes: &Shapes,
        domains: &Domains,
    ) -> Vec<(ShapeKey, Option<Domain>, bool)> {
        let mut verdicts = Vec::new();
        for &(shape, ref attribute) in &self.all[key].watchers {
            let checks = shapes[shape].constraints.checks.iter();
            for check in
                checks.filter(|check| check.label == key && check.rule.attribute == *attribute)
            {
                verdicts.push((shape, None, check.awaits_first_task(self)));
                if let Some(domain) = domains.of(agent, attribute) {
                    verdicts.push((shape, Some(domain), check.passes(domain, self)));
                }
            }
        }
        verdicts
    }

    fn remove_if_idle(&mut self, key: LabelKey) {
        let label = &self.all[key];
        if label.users == 0 && label.total.all == 0 {
            self.keys.remove(&label.name);
            self.all.remove(key);
        }
    }
}
