//! Finds parts of a scenario that are valid but can have no effect. They are most often typing mistakes.

use std::time::Duration;

use offerd_model::files::{Text, line_at};
use offerd_model::{RoleChange, RoleName, Strategy};
use offerd_resources::Resources;
use toml::Spanned;

use super::{AgentsTable, FrameworksTable, OnlyClass, Scenario, time};
use crate::Machine;

pub(super) fn about(scenario: &Scenario, text: &str, end: Duration) -> Vec<String> {
    let tables =
        [&scenario.roles].into_iter().chain(scenario.changes.iter().map(|change| &change.roles));
    let policies: Vec<_> = tables.flat_map(|roles| roles.clone().changes()).collect();
    let mut notes = Vec::new();
    for table in &scenario.frameworks {
        if let Some(problem) = table.get_ref().never_runs(&scenario.agents, &policies, end) {
            let line = line_at(text, table.span().start);
            notes.push(format!("The framework of line {line} runs nothing: {problem}."));
        }
    }
    for (name, change) in &policies {
        if !scenario.frameworks.iter().any(|table| table.get_ref().role.0.is_within(name)) {
            notes.push(format!("Role {name} has a policy and no framework."));
        }
        for (kind, _) in change.limit.iter().chain(&change.guarantee).flat_map(Resources::iter) {
            if scenario.agents.iter().all(|agents| agents.get_ref().resources.0.get(kind) == 0) {
                notes.push(format!("The policy of role {name} names {kind}, which no agent has."));
            }
        }
    }
    notes
}

impl FrameworksTable {
    fn never_runs(
        &self,
        agents: &[Spanned<AgentsTable>],
        policies: &[(RoleName, RoleChange)],
        end: Duration,
    ) -> Option<&'static str> {
        let promises = |(name, change): &(RoleName, RoleChange)| {
            self.role.0.is_within(name)
                && (change.guarantee.is_some() || !change.reservations.is_empty())
        };
        if time(self.arrives) >= end {
            Some("it arrives after the end")
        } else if !agents.iter().any(|agents| agents.get_ref().resources.0.contains(&self.shape.0))
        {
            Some("no agent could fit its shape")
        } else if !agents
            .iter()
            .filter_map(|agents| agents.get_ref().machine().ok())
            .any(|machine| self.could_use(machine))
        {
            Some("no agent that could fit its shape has the attributes that it needs")
        } else if matches!(self.class, Some(OnlyClass::Guaranteed))
            && !policies.iter().any(promises)
        {
            Some("it takes only guaranteed resources, and its role has no guarantee")
        } else {
            None
        }
    }

    /// Whether its tasks could run on such a machine, whatever the agent's name.
    fn could_use(&self, machine: Machine) -> bool {
        let agent = crate::agent::spec(0, machine);
        let facts = agent.facts();
        let mut rules = self
            .constraints
            .iter()
            .map(|Text(constraint)| constraint.rule())
            .filter(|rule| !rule.attribute.is_agent());
        agent.capacity.contains(&self.shape.0)
            && rules.all(|rule| rule.admits(facts.get(&rule.attribute).map(String::as_str)))
            && !matches!(&self.placement.0, Strategy::SpreadOver(attribute) if !facts.contains_key(attribute))
    }
}
