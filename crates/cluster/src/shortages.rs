//! What more machines would let start, summed by role and shape.

use std::collections::BTreeMap;

use offerd_allocator::Allocator;
use offerd_model::Constraint;
use offerd_model::constraint::Test;
use offerd_model::shortage::{Shortage, ShortageParts};

use crate::demands::{Demands, Spec};

pub(crate) fn list(demands: &Demands, allocator: &Allocator) -> Vec<Shortage> {
    let mut open = Vec::from_iter(demands.iter().filter(|demand| {
        allocator.unmet(demand.key()) != Some(0) && could_use_a_new_agent(demand.spec())
    }));
    open.sort_unstable_by_key(|demand| (demand.framework(), demand.id()));
    let mut sums = BTreeMap::new();
    for (key, count) in allocator.shortages(open.into_iter().map(|demand| demand.key())) {
        let spec @ Spec { role, shape, placement, needs, .. } = demands[key].spec();
        let (constraints, needs) = (Vec::from_iter(musts(spec).cloned()), needs.names());
        let rules = Vec::from_iter(constraints.iter().map(|each| each.rule().clone()));
        let kind = (role, shape.to_string(), rules, needs.clone(), placement.gang);
        let (role, shape, gang) = (role.clone(), shape.clone(), placement.gang);
        let none =
            || Shortage::from(ShortageParts { role, shape, count: 0, constraints, needs, gang });
        let sum = sums.entry(kind).or_insert_with(none);
        sum.count = sum.count.saturating_add(count);
    }
    sums.into_values().collect()
}

fn musts(spec: &Spec) -> impl Iterator<Item = &Constraint> {
    spec.placement.constraints.iter().filter(|constraint| constraint.wait().is_none())
}

/// A demand has conditions if it is kept to the agent of a volume, or waits for its image's tag.
fn could_use_a_new_agent(spec: &Spec) -> bool {
    let keeps_to_old_agents = |constraint: &Constraint| {
        let rule = constraint.rule();
        rule.attribute.is_agent() && matches!(rule.test, Test::OneOf(_) | Test::Near(_))
    };
    spec.conditions.constraints.is_empty() && !musts(spec).any(keeps_to_old_agents)
}
