use offerd_resources::{Kind, MAX_AMOUNT, MAX_KINDS, Resources, UNIT};

use crate::{Class, Classes, DemandId, Invalid, RoleName, limits};

/// A framework's standing wish for resources. Without a demand it gets no offers.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Demand {
    /// The framework's name for this demand.
    pub id: DemandId,
    /// The role to charge. `None` is the credential's first role, else `default`.
    pub role: Option<RoleName>,
    /// The resources of one task, or of the smallest task if the demand is open-ended.
    pub shape: Resources,
    /// The launches wanted in all, those already made included. `None` is open-ended.
    pub count: Option<u64>,
    /// The classes of resources that it takes.
    pub classes: Classes,
}

impl Demand {
    /// A demand for `count` launches in all. It is offered whole shapes, and never too many.
    pub fn counted(id: DemandId, shape: Resources, count: u64) -> Self {
        Self { id, role: None, shape, count: Some(count), classes: Classes::default() }
    }

    /// A demand without end. It is offered what is free wherever `smallest` fits.
    pub fn open_ended(id: DemandId, smallest: Resources) -> Self {
        Self { id, role: None, shape: smallest, count: None, classes: Classes::default() }
    }

    /// Sets the role to charge.
    #[must_use]
    pub fn in_role(mut self, role: RoleName) -> Self {
        self.role = Some(role);
        self
    }

    /// Sets the classes that it takes.
    #[must_use]
    pub fn taking(mut self, classes: Classes) -> Self {
        self.classes = classes;
        self
    }

    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.classes.contains(Class::Other) {
            return Err(Invalid::new("the demand takes a class that this release does not know"));
        }
        check_shape(&self.shape)
    }
}

pub(crate) fn check_shape(shape: &Resources) -> Result<(), Invalid> {
    let problem = if shape.iter().all(|(kind, amount)| amount == 0 || *kind == Kind::PORTS) {
        "asks for nothing: give it some cpus or mem"
    } else if shape.iter().count() > MAX_KINDS
        || shape.iter().any(|(_, amount)| amount > MAX_AMOUNT)
    {
        "is too large"
    } else if !shape.get(&Kind::GPUS).is_multiple_of(UNIT) {
        "asks for part of a gpu: ask for whole ones"
    } else if !shape.get(&Kind::PORTS).is_multiple_of(UNIT) {
        "asks for part of a port: ask for whole ones, in thousandths"
    } else if shape.get(&Kind::PORTS) > limits::TASK_PORTS * UNIT {
        &format!("asks for too many ports: a task can have {}", limits::TASK_PORTS)
    } else {
        return Ok(());
    };
    Err(Invalid::new(format!("the shape \"{shape}\" {problem}")))
}
