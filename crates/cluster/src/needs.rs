//! Matches what tasks need with what agents can do.
//!
//! The allocator knows nothing of capabilities. It is given each need as one more constraint, and
//! its diagnosis is translated back, so that those constraints are never shown to anyone.

use offerd_model::agent::AgentSpec;
use offerd_model::explanation::{AgentCount, AgentCountParts, Cause};
use offerd_model::framework::Launch;
use offerd_model::{Capabilities, Capability, Demand, Invalid, Preemption, TaskSpec};
use offerd_resources::Resources;

/// The demand as the allocator is to see it, with a constraint for each of its needs.
pub(crate) fn with_constraints(stated: &Demand) -> Demand {
    stated.all_needs().iter().map(Capability::constraint).fold(stated.clone(), Demand::constrained)
}

/// Refuses launches that one of the offers' agents would run wrongly. A demand need not state its
/// needs, so it can be offered such an agent.
pub(crate) fn check_launches<'a>(
    launches: &[Launch],
    shape_of: impl Fn(&Launch) -> Option<&'a Resources>,
    agents: impl Iterator<Item = &'a AgentSpec>,
) -> Result<(), Invalid> {
    let needs = launches.iter().map(|launch| {
        let (needs, shape) =
            (launch.spec.needs(), launch.spec.resources.as_ref().or(shape_of(launch)));
        shape.map_or(needs, |shape| needs.for_shape(shape))
    });
    let needs = needs.fold(Capabilities::default(), Capabilities::union);
    for AgentSpec { name, capabilities, containers_reason, .. } in agents {
        let lacking = needs.without(*capabilities);
        if (lacking.has(Capability::Containers) || lacking.has(Capability::ContainerGpus))
            && !containers_reason.is_empty()
        {
            return Err(Invalid::new(format!(
                "agent {name} cannot {}: {containers_reason}",
                lacking.actions()
            )));
        }
        if !lacking.is_empty() {
            return Err(Invalid::new(format!(
                "agent {name} or its keeper is too old to {}: upgrade it, or keep off it with the constraint agent!={name}",
                lacking.actions()
            )));
        }
    }
    Ok(())
}

/// How a task gives way on an agent. One that is too old to pause it can still run it, and the task is waited for.
pub(crate) fn preemption_on(task: &TaskSpec, agent: &AgentSpec) -> Preemption {
    match task.preemption {
        Preemption::Pause if !agent.capabilities.has(Capability::Pause) => Preemption::Wait,
        stated => stated,
    }
}

/// Counts the agents that the constraint of a need has ruled out under [`Cause::Incapable`], and
/// returns the needs that ruled any out.
pub(crate) fn count_incapable(needs: Capabilities, counts: &mut Vec<AgentCount>) -> Capabilities {
    let (mut unmet, mut agents) = (Capabilities::default(), 0);
    for need in needs.iter() {
        let rule = Some(need.constraint().to_string());
        for count in counts.extract_if(.., |count| count.constraint == rule) {
            unmet = unmet.union(need.into());
            agents += count.agents;
        }
    }
    if agents > 0 {
        let count =
            AgentCountParts { cause: Cause::Incapable, resource: None, constraint: None, agents };
        // The most numerous cause stays first.
        counts.insert(counts.partition_point(|other| other.agents >= agents), count.into());
    }
    unmet
}
