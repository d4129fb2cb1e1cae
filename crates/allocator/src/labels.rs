//! Where the grants that carry each label are.
//!
//! Besides the labels that it states, a demand gives its grants one of its own, which is what caps,
//! `spread` and `pack` count. That one goes by the framework and the demand's id, so it lasts across
//! connections and restarts of the master.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use offerd_model::{AttributeName, DemandId, Label, TaskId};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use crate::books::Grant;
use crate::domains::{Domain, Domains};
use crate::{AgentKey, Allocator, FrameworkKey, LabelKey, ShapeKey};

/// What the grants of one demand, or of one gang, have in common.
#[derive(Debug, Clone)]
pub(crate) struct Tags {
    pub(crate) demand: DemandId,
    /// The demand's own is first.
    pub(crate) labels: Vec<LabelKey>,
    /// For a task of a gang: the gang's first task.
    pub(crate) gang: Option<TaskId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Name {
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

fn add_at<K: std::hash::Hash + Eq + Copy>(counts: &mut FxHashMap<K, Count>, key: K, more: Count) {
    let count = counts.entry(key).or_default();
    count.add(more);
    if count.all == 0 {
        counts.remove(&key);
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Census {
    name: Name,
    /// Demands that carry it, or that name it in a constraint.
    users: usize,
    pub(crate) total: Count,
    /// Kept only once something goes by it. Most demands' own labels never need it.
    on_agents: Option<FxHashMap<AgentKey, Count>>,
    /// The shapes that count it, each with the attribute by which it does.
    watchers: BTreeSet<(ShapeKey, AttributeName)>,
    /// For each of those attributes.
    in_domains: Vec<(AttributeName, FxHashMap<Domain, Count>)>,
}

impl Census {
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
            domains
                .of(agent, attribute)
                .into_iter()
                .for_each(|domain| add_at(&mut counts, domain, count));
        }
        counts
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Labels {
    all: SlotMap<LabelKey, Census>,
    keys: FxHashMap<Name, LabelKey>,
    /// Where a shape's constraints may now come out differently. `None` is everywhere.
    pub(crate) stale: BTreeSet<(ShapeKey, Option<Domain>)>,
}

impl Index<LabelKey> for Labels {
    type Output = Census;

    fn index(&self, key: LabelKey) -> &Census {
        &self.all[key]
    }
}

impl Labels {
    /// A label lasts while it has a user or a grant. [`Labels::release`] undoes this.
    pub(crate) fn acquire(&mut self, name: Name) -> LabelKey {
        let key = *self.keys.entry(name.clone()).or_insert_with(|| {
            let (total, watchers, in_domains) = Default::default();
            let on_agents = matches!(name, Name::Stated(_)).then(FxHashMap::default);
            self.all.insert(Census { name, users: 0, total, on_agents, watchers, in_domains })
        });
        self.all[key].users += 1;
        key
    }

    pub(crate) fn release(&mut self, key: LabelKey) {
        self.all[key].users -= 1;
        self.drop_if_idle(key);
    }

    /// Each of its labels is to be released.
    pub(crate) fn tags(
        &mut self,
        framework: FrameworkKey,
        demand: &DemandId,
        labels: &[Label],
        gang: Option<TaskId>,
    ) -> Arc<Tags> {
        let stated = labels.iter().cloned().collect::<BTreeSet<_>>().into_iter().map(Name::Stated);
        let names = [Name::Own(framework, demand.clone())].into_iter().chain(stated);
        Arc::new(Tags {
            demand: demand.clone(),
            labels: names.map(|name| self.acquire(name)).collect(),
            gang,
        })
    }

    pub(crate) fn watch(
        &mut self,
        key: LabelKey,
        shape: ShapeKey,
        attribute: &AttributeName,
        domains: &Domains,
    ) {
        let census = &mut self.all[key];
        census.watchers.insert((shape, attribute.clone()));
        if census.in_domains.iter().all(|(watched, _)| watched != attribute) {
            census.in_domains.push((attribute.clone(), census.count_by(attribute, domains)));
        }
    }

    pub(crate) fn unwatch(&mut self, key: LabelKey, shape: ShapeKey) {
        let Census { watchers, in_domains, .. } = &mut self.all[key];
        watchers.retain(|&(other, _)| other != shape);
        in_domains
            .retain(|(attribute, _)| watchers.iter().any(|(_, watched)| watched == attribute));
    }

    /// For an adopted task, whose demand is not known yet. It is cheapest before the first grant.
    pub(crate) fn locate_if_new(&mut self, key: LabelKey) {
        let census = &mut self.all[key];
        if census.users == 1 && census.total.all == 0 {
            census.on_agents.get_or_insert_default();
        }
    }

    pub(crate) fn counts_on_agents(
        &mut self,
    ) -> impl Iterator<Item = &mut FxHashMap<AgentKey, Count>> {
        self.all.values_mut().filter_map(|census| census.on_agents.as_mut())
    }

    /// For filling those counts anew.
    pub(crate) fn count_on_agent(&mut self, grant: &Grant) {
        for &key in &grant.tags.labels {
            self.all[key]
                .on_agents
                .iter_mut()
                .for_each(|counts| add_at(counts, grant.agent, grant.count(1)));
        }
    }

    fn drop_if_idle(&mut self, key: LabelKey) {
        if self.all[key].users == 0 && self.all[key].total.all == 0 {
            self.keys.remove(&self.all[key].name);
            self.all.remove(key);
        }
    }
}

impl Allocator {
    /// Has a label counted by agent from now on. That takes a pass over the grants only if a demand that
    /// has some is stated again with another placement.
    pub(crate) fn locate(&mut self, key: LabelKey) {
        let census = &mut self.labels.all[key];
        census.on_agents.get_or_insert_with(|| {
            let (grants, mut counts) =
                (self.grants.values().take_while(|_| census.total.all > 0), FxHashMap::default());
            for grant in grants.filter(|grant| grant.tags.labels.contains(&key)) {
                add_at(&mut counts, grant.agent, grant.count(1));
            }
            counts
        });
    }

    /// Counts grants in or out. Only a change that tips a constraint costs a pass over a domain.
    pub(crate) fn count_labels(&mut self, tags: &Tags, agent: AgentKey, more: Count) {
        for &key in &tags.labels {
            if let census @ Census { on_agents: None, .. } = &mut self.labels.all[key] {
                census.total.add(more);
                self.labels.drop_if_idle(key);
                continue;
            }
            let before = self.watched_verdicts(key, agent);
            let census = &mut self.labels.all[key];
            census.total.add(more);
            census.on_agents.iter_mut().for_each(|counts| add_at(counts, agent, more));
            for (attribute, counts) in &mut census.in_domains {
                self.domains
                    .of(agent, attribute)
                    .into_iter()
                    .for_each(|domain| add_at(counts, domain, more));
            }
            let after = self.watched_verdicts(key, agent);
            let tipped = before.into_iter().zip(after).filter(|(before, after)| before != after);
            self.labels.stale.extend(tipped.map(|((place, _), _)| place));
            let watchers = self.labels[key].watchers.iter().map(|&(shape, _)| shape);
            for shape in watchers
                .filter(|&shape| more.all < 0 && self.shapes[shape].terms.gang.is_some())
                .collect::<Vec<_>>()
            {
                self.wake_parked(shape);
            }
            self.labels.drop_if_idle(key);
        }
    }

    fn watched_verdicts(
        &self,
        key: LabelKey,
        agent: AgentKey,
    ) -> Vec<((ShapeKey, Option<Domain>), bool)> {
        let mut verdicts = Vec::new();
        for (shape, attribute) in &self.labels[key].watchers {
            let checks = self.shapes[*shape].terms.checks.iter();
            for check in
                checks.filter(|check| check.label == key && check.rule.attribute == *attribute)
            {
                verdicts.push(((*shape, None), check.is_unfounded(&self.labels)));
                let domain = self.domains.of(agent, attribute);
                verdicts
                    .extend(domain.map(|domain| {
                        ((*shape, Some(domain)), check.passes(domain, &self.labels))
                    }));
            }
        }
        verdicts
    }

    /// An agent with tasks has come back with other attributes.
    pub(crate) fn recount_labels(&mut self) {
        for census in self.labels.all.values_mut() {
            for index in 0..census.in_domains.len() {
                census.in_domains[index].1 =
                    census.count_by(&census.in_domains[index].0, &self.domains);
            }
            self.labels.stale.extend(census.watchers.iter().map(|&(shape, _)| (shape, None)));
        }
    }

    pub(crate) fn audit_labels(&self) -> bool {
        let mut counts = FxHashMap::<LabelKey, FxHashMap<AgentKey, Count>>::default();
        for grant in self.grants.values() {
            for &label in &grant.tags.labels {
                add_at(counts.entry(label).or_default(), grant.agent, grant.count(1));
            }
        }
        self.labels.all.iter().all(|(key, census)| {
            let counted = counts.remove(&key).unwrap_or_default();
            (census.users > 0 || census.total.all > 0)
                && census.total.all == counted.values().map(|count| count.all).sum::<i64>()
                && census.on_agents.as_ref().is_none_or(|counts| *counts == counted)
                && census
                    .in_domains
                    .iter()
                    .all(|(attribute, counts)| *counts == census.count_by(attribute, &self.domains))
        }) && counts.is_empty()
    }
}
