//! A demand's placement, in the form in which it is tested.
//!
//! The terms are part of a shape's identity, and a shape's sets hold only the agents that meet them.
//! So whatever reads those sets keeps the constraints without knowing of them: rounds, claims and
//! gathering alike.

use offerd_model::constraint::{Rule, Test};
use offerd_model::{AttributeName, Strategy};

use crate::borrowing::Loan;
use crate::domains::{Domain, Domains};
use crate::labels::{Labels, Name, Tags};
use crate::{AgentKey, LabelKey};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Terms {
    /// Every rule, as a test of the agent alone.
    pub(crate) rules: Vec<Rule>,
    /// Those of them that also count tasks.
    pub(crate) checks: Vec<Check>,
    pub(crate) strategy: Strategy,
    /// The demand's own label, if the strategy counts it.
    pub(crate) own: Option<LabelKey>,
    pub(crate) gang: Option<u32>,
    pub(crate) loan: Loan,
}

/// A rule on how many grants with a label are in an agent's domain.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Check {
    pub(crate) rule: Rule,
    pub(crate) label: LabelKey,
    /// There must be fewer than this. With `None` there must be one.
    pub(crate) below: Option<u32>,
    /// Whether the demand's own grants carry the label.
    pub(crate) counts_itself: bool,
}

impl Check {
    /// Whether it keeps a demand's tasks together.
    pub(crate) fn binds(&self) -> bool {
        self.below.is_none() && self.counts_itself
    }

    /// Whether a task on another agent that is not in the books could make it pass wrongly.
    pub(crate) fn could_miss_tasks(&self) -> bool {
        self.binds() || (self.below.is_some() && !self.rule.attribute.is_agent())
    }

    /// The first of the tasks that want to be near one another may go anywhere.
    pub(crate) fn is_unfounded(&self, labels: &Labels) -> bool {
        self.binds() && labels[self.label].total.all == 0
    }

    /// The same for a grant of the demand that is already there.
    pub(crate) fn still_passes(&self, domain: Domain, labels: &Labels) -> bool {
        match self.below {
            Some(most) if self.counts_itself => {
                labels[self.label].within(&self.rule.attribute, domain).all <= most.into()
            }
            _ => self.passes(domain, labels),
        }
    }

    pub(crate) fn passes(&self, domain: Domain, labels: &Labels) -> bool {
        let there = labels[self.label].within(&self.rule.attribute, domain);
        match self.below {
            Some(most) => there.all < most.into(),
            None if self.counts_itself => there.all > 0 || self.is_unfounded(labels),
            // Another's offer may yet be declined.
            None => there.tasks > 0,
        }
    }
}

impl Terms {
    /// The labels that the rules name are acquired, and added to `acquired`.
    pub(crate) fn new<'a>(
        rules: impl Iterator<Item = &'a Rule>,
        placement: &offerd_model::Placement,
        tags: &Tags,
        labels: &mut Labels,
        acquired: &mut Vec<LabelKey>,
    ) -> Self {
        let own = tags.labels[0];
        let mut terms =
            Self { strategy: placement.strategy.clone(), gang: placement.gang, ..Self::default() };
        terms.own = (terms.strategy != Strategy::Balance).then_some(own);
        let spread = terms
            .spread_over()
            .map(|attribute| Rule { attribute: attribute.clone(), test: Test::Has });
        terms.rules = rules.cloned().chain(spread).collect();
        terms.rules.sort();
        terms.rules.dedup();
        for rule in &terms.rules {
            let mut named = |label: &offerd_model::Label| {
                *acquired.push_mut(labels.acquire(Name::Stated(label.clone())))
            };
            let (label, below) = match &rule.test {
                &Test::AtMost(most) => (own, Some(most)),
                Test::Same => (own, None),
                Test::Near(label) => (named(label), None),
                Test::AwayFrom(label) => (named(label), Some(1)),
                _ => continue,
            };
            terms.checks.push(Check {
                rule: rule.clone(),
                label,
                below,
                counts_itself: tags.labels.contains(&label),
            });
        }
        terms
    }

    pub(crate) fn spread_over(&self) -> Option<&AttributeName> {
        if let Strategy::SpreadOver(attribute) = &self.strategy { Some(attribute) } else { None }
    }

    /// The labels that it counts by domain.
    pub(crate) fn watched(&self) -> impl Iterator<Item = (LabelKey, &AttributeName)> {
        self.checks
            .iter()
            .map(|check| (check.label, &check.rule.attribute))
            .chain(self.own.zip(self.spread_over()))
    }

    /// Whether one of its tasks can rule out the next.
    pub(crate) fn is_capped(&self) -> bool {
        self.checks.iter().any(|check| check.counts_itself && check.below.is_some())
    }

    /// Whether grants with these tags are others' that its tasks must be near.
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
}
