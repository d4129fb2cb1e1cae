//! A demand's placement, compiled to the form in which it is tested.
//!
//! The constraints are part of a shape's identity, and the feasibility index lists for a shape only the
//! agents that meet them. So rounds, claims and gathering all keep the constraints without knowing of them.

use offerd_model::constraint::{Rule, Test};
use offerd_model::{AttributeName, Placement, Strategy};

use super::labels::Name;
use super::{Domain, Domains, Labels, Tags};
use crate::primitives::{AgentKey, LabelKey, Loan};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct CompiledConstraints {
    /// Every rule. Each is first tested against the agent's attributes alone.
    pub(crate) rules: Vec<Rule>,
    /// The rules that also depend on which tasks run where.
    pub(crate) checks: Vec<Check>,
    pub(crate) strategy: Strategy,
    /// The demand's own label, if the strategy counts where its tasks are.
    pub(crate) own: Option<LabelKey>,
    pub(crate) gang: Option<u32>,
    pub(crate) loan: Loan,
    /// For a resumption: the agents of its paused tasks in order, each with their number.
    pub(crate) pins: Vec<(AgentKey, u64)>,
}

/// A rule on how many grants with a label are in an agent's domain.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Check {
    pub(crate) rule: Rule,
    pub(crate) label: LabelKey,
    /// There must be fewer than this. With `None`, there must be at least one.
    pub(crate) below: Option<u32>,
    /// Whether the demand's own grants carry the label.
    pub(crate) counts_itself: bool,
}

impl Check {
    /// Whether it keeps a demand's tasks together, as `same rack` does.
    pub(crate) fn binds(&self) -> bool {
        self.below.is_none() && self.counts_itself
    }

    /// Whether it caps a demand's own tasks, as `max 2 per rack` does.
    pub(crate) fn caps(&self) -> bool {
        self.below.is_some() && self.counts_itself
    }

    /// Whether a task on another agent that is not in the books yet could make it pass wrongly.
    pub(crate) fn could_miss_tasks(&self) -> bool {
        self.binds() || (self.below.is_some() && !self.rule.attribute.is_agent())
    }

    /// Whether it keeps tasks together and there is none yet, so that the first may go anywhere.
    pub(super) fn awaits_first_task(&self, labels: &Labels) -> bool {
        self.binds() && labels[self.label].total().all == 0
    }

    /// Whether one more grant of the demand may go into a domain.
    pub(crate) fn passes(&self, domain: Domain, labels: &Labels) -> bool {
        let there = labels[self.label].within(&self.rule.attribute, domain);
        match self.below {
            Some(most) => there.all < most.into(),
            None if self.counts_itself => there.all > 0 || self.awaits_first_task(labels),
            // Another demand's offer does not count, as it may yet be declined.
            None => there.tasks > 0,
        }
    }

    /// Whether a grant of the demand that is already counted in a domain may stay there.
    pub(crate) fn still_passes(&self, domain: Domain, labels: &Labels) -> bool {
        match self.below {
            Some(most) if self.counts_itself => {
                labels[self.label].within(&self.rule.attribute, domain).all <= most.into()
            }
            _ => self.passes(domain, labels),
        }
    }
}

impl CompiledConstraints {
    /// Compiles `rules`, which are some of the placement's. It acquires the labels that they name, and adds
    /// those to `acquired`.
    pub(super) fn new<'a>(
        rules: impl Iterator<Item = &'a Rule>,
        placement: &Placement,
        loan: Loan,
        tags: &Tags,
        labels: &mut Labels,
        acquired: &mut Vec<LabelKey>,
    ) -> Self {
        let (own, strategy) = (tags.labels[0], placement.strategy.clone());
        let mut rules: Vec<Rule> = rules.cloned().collect();
        if let Strategy::SpreadOver(attribute) = &strategy {
            rules.push(Rule { attribute: attribute.clone(), test: Test::Has });
        }
        rules.sort();
        rules.dedup();

        let mut checks = Vec::new();
        for rule in &rules {
            let mut named = |label: &offerd_model::Label| {
                *acquired.push_mut(labels.acquire(Name::Stated(label.clone())))
            };
            let (label, below) = match &rule.test {
                &Test::AtMost(most) => (own, Some(most)),
                Test::Same => (own, None),
                Test::Near(label) => (named(label), None),
                Test::AwayFrom(label) => (named(label), Some(1)),
                Test::OneOf(_) | Test::NoneOf(_) | Test::Compare { .. } | Test::Has => continue,
            };
            let counts_itself = tags.labels.contains(&label);
            checks.push(Check { rule: rule.clone(), label, below, counts_itself });
        }
        let own = (strategy != Strategy::Balance).then_some(own);
        Self { rules, checks, strategy, own, gang: placement.gang, loan, pins: Vec::new() }
    }

    /// The most tasks that its pins allow on an agent.
    pub(crate) fn pinned_on(&self, agent: AgentKey) -> u64 {
        match self.pins.binary_search_by_key(&agent, |&(agent, _)| agent) {
            Ok(place) => self.pins[place].1,
            Err(_) if self.pins.is_empty() => u64::MAX,
            Err(_) => 0,
        }
    }

    /// The labels that it counts by domain, each with the attribute that makes the domains.
    pub(super) fn watched(&self) -> impl Iterator<Item = (LabelKey, &AttributeName)> {
        let spread_over = match &self.strategy {
            Strategy::SpreadOver(attribute) => Some(attribute),
            _ => None,
        };
        let checked = self.checks.iter().map(|check| (check.label, &check.rule.attribute));
        checked.chain(self.own.zip(spread_over))
    }

    /// Whether placing one of its tasks can rule an agent out for the next.
    pub(crate) fn is_capped(&self) -> bool {
        self.checks.iter().any(Check::caps)
    }

    /// Whether grants with these tags belong to another demand that its tasks must be near.
    pub(crate) fn must_be_near(&self, tags: &Tags) -> bool {
        self.checks.iter().any(|check| {
            check.below.is_none() && !check.counts_itself && tags.labels.contains(&check.label)
        })
    }

    /// A rule that an agent could not meet, whatever ran where.
    pub(crate) fn unmeetable(&self, agent: AgentKey, domains: &Domains) -> Option<&Rule> {
        self.rules.iter().find(|rule| !rule.admits(domains.value(agent, &rule.attribute)))
    }

    /// A check that an agent does not pass as things stand.
    pub(crate) fn failed(
        &self,
        agent: AgentKey,
        domains: &Domains,
        labels: &Labels,
    ) -> Option<&Check> {
        let passes = |check: &Check| {
            domains
                .of(agent, &check.rule.attribute)
                .is_some_and(|domain| check.passes(domain, labels))
        };
        self.checks.iter().find(|check| !passes(check))
    }

    /// The domains of an agent that all the demand's tasks would have to share.
    pub(crate) fn binding_domains(&self, agent: AgentKey, domains: &Domains) -> Vec<Domain> {
        let binding = self.checks.iter().filter(|check| check.binds());
        binding.filter_map(|check| domains.of(agent, &check.rule.attribute)).collect()
    }
}
