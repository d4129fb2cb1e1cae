//! One demand. Only the table changes it.

use std::time::Duration;

use offerd_allocator::DemandKey;
use offerd_model::explanation::ExpectedStart;
use offerd_model::{
    Capabilities, Classes, Constraint, DemandId, DemandParts, FrameworkId, Placement, Preemption,
    RoleName,
};
use offerd_resources::Resources;

use super::wait::WaitClock;

#[derive(Debug, Clone)]
pub(crate) struct Demand {
    pub(super) key: DemandKey,
    pub(super) framework: FrameworkId,
    pub(super) id: DemandId,
    pub(super) spec: Spec,
    /// The demand as it was stated, if it has a tag or volumes. It is stated again when its conditions change.
    pub(super) with_prerequisites: Option<Box<offerd_model::Demand>>,
    /// Its launches so far, with those that were refused.
    pub(super) launched: u64,
    /// The refused launches that the allocator has not been told of yet.
    pub(super) uncounted: u64,
    /// Whether its framework has been told that no agent can meet it.
    pub(super) told_ruled_out: bool,
    pub(super) wait: WaitClock,
    /// What its framework was last told of when its next task should start.
    pub(super) expected_start: Option<ExpectedStart>,
}

/// All that a framework says of a demand, except its count. If any of this changes, the demand is replaced.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Spec {
    pub(crate) role: RoleName,
    pub(crate) shape: Resources,
    pub(crate) classes: Classes,
    pub(crate) placement: Placement,
    pub(crate) needs: Capabilities,
    /// Whether its offers list their port numbers.
    pub(crate) names_ports: bool,
    is_counted: bool,
    pub(crate) timeout: Option<Duration>,
    preemption: Preemption,
    priority: i32,
    pub(crate) conditions: Conditions,
}

/// What the cluster adds to a demand for the sake of its image and volumes.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Conditions {
    pub(crate) constraints: Vec<Constraint>,
    /// Whether they rule out every agent, but only for a while.
    pub(crate) is_passing: bool,
}

impl Spec {
    pub(super) fn of(stated: &offerd_model::Demand, conditions: Conditions) -> Self {
        let DemandParts {
            id: _,
            role,
            shape,
            count,
            classes,
            placement,
            names_ports,
            timeout,
            preemption,
            priority,
            // These count through all its needs, and through its conditions.
            needs: _,
            image: _,
            volumes: _,
        } = stated.clone().into();
        let (role, shape) = (role.unwrap_or_default(), shape.without_zeros());
        Self {
            role,
            shape,
            classes,
            placement,
            needs: stated.all_needs(),
            conditions,
            names_ports,
            is_counted: count.is_some(),
            timeout,
            preemption,
            priority,
        }
    }
}

impl Demand {
    pub(crate) fn key(&self) -> DemandKey {
        self.key
    }

    pub(crate) fn framework(&self) -> FrameworkId {
        self.framework
    }

    /// Its framework's name for it.
    pub(crate) fn id(&self) -> &DemandId {
        &self.id
    }

    pub(crate) fn expected_start(&self) -> Option<ExpectedStart> {
        self.expected_start
    }

    /// Whether it wants more, and waiting cannot help it.
    pub(crate) fn is_ruled_out(&self) -> bool {
        self.told_ruled_out
    }

    pub(crate) fn with_prerequisites(&self) -> Option<&offerd_model::Demand> {
        self.with_prerequisites.as_deref()
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.spec
    }
}
