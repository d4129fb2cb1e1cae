use std::time::Duration;

use offerd_resources::{Kind, MAX_AMOUNT, Resources, UNIT};

use crate::{
    Capabilities, Capability, Class, Classes, Constraint, DemandId, Image, Invalid, Label,
    Placement, Preemption, RoleName, Strategy, TaskSpec, VolumeMount, limits,
};

record! {
    /// A framework's standing wish for resources. Without a demand it gets no offers.
    pub struct Demand from DemandParts {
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
        /// On which agents its tasks go.
        pub placement: Placement,
        /// Whether its offers list the numbers of their ports, for [`TaskSpec::ports`](crate::TaskSpec::ports).
        pub names_ports: bool,
        /// What its tasks need of an agent. It is offered only agents that can do all of it.
        pub needs: Capabilities,
        /// The timeout of its tasks. With it, they can have room that is idle only until a known time.
        pub timeout: Option<Duration>,
        /// How its tasks give way. One that can be paused can have such room with no timeout.
        pub preemption: Preemption,
        /// Orders the jobs of one person. The master heeds it only from a job of `offerd run`.
        #[doc(hidden)]
        pub priority: i32,
        /// The image of its tasks. Agents that have it are offered first. A tag is looked up before any offer, and
        /// each of its tasks that names the tag then runs the digest that was found.
        pub image: Option<Image>,
        /// The volumes of its tasks. It is offered only their agent, and only while they have no other writer.
        pub volumes: Vec<VolumeMount>,
    }
}

impl Demand {
    /// A demand for `count` launches in all. It is offered whole shapes, and never too many.
    pub fn counted(id: DemandId, shape: Resources, count: u64) -> Self {
        Self { count: Some(count), ..Self::open_ended(id, shape) }
    }

    /// A demand without end. It is offered what is free wherever `smallest` fits.
    pub fn open_ended(id: DemandId, smallest: Resources) -> Self {
        Self {
            id,
            role: None,
            shape: smallest,
            count: None,
            classes: Classes::default(),
            placement: Placement::default(),
            names_ports: false,
            needs: Capabilities::default(),
            timeout: None,
            preemption: Preemption::Restart,
            priority: 0,
            image: None,
            volumes: Vec::new(),
        }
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

    /// Sets how to choose among the agents that have room.
    #[must_use]
    pub fn placed(mut self, strategy: Strategy) -> Self {
        self.placement.strategy = strategy;
        self
    }

    /// Adds a constraint.
    #[must_use]
    pub fn constrained(mut self, constraint: Constraint) -> Self {
        self.placement.constraints.push(constraint);
        self
    }

    /// Adds a label to its tasks.
    #[must_use]
    pub fn labelled(mut self, label: Label) -> Self {
        self.placement.labels.push(label);
        self
    }

    /// Has its tasks offered, launched and revoked `size` at a time. It must be counted.
    #[must_use]
    pub fn in_gangs_of(mut self, size: u32) -> Self {
        self.placement.gang = Some(size);
        self
    }

    /// Sets [`Demand::names_ports`].
    #[must_use]
    pub fn naming_ports(mut self) -> Self {
        self.names_ports = true;
        self
    }

    /// Adds to [`Demand::needs`]. Pass it [`TaskSpec::needs`](crate::TaskSpec::needs).
    #[must_use]
    pub fn needing(mut self, needs: Capabilities) -> Self {
        self.needs = self.needs.union(needs);
        self
    }

    /// Says what the master should know of its tasks before it makes an offer: their [needs](Demand::needs), their
    /// [timeout](Demand::timeout), [image](Demand::image) and [volumes](Demand::volumes), and
    /// [how they give way](Demand::preemption).
    #[must_use]
    pub fn for_tasks_like(self, task: &TaskSpec) -> Self {
        let TaskSpec { timeout, preemption, priority, .. } = *task;
        let (image, volumes) = (task.image.clone(), task.volumes.clone());
        Self { timeout, preemption, priority, image, volumes, ..self.needing(task.needs()) }
    }

    /// [`Demand::needs`], with those that follow from its other fields.
    #[doc(hidden)]
    pub fn all_needs(&self) -> Capabilities {
        let image = self.image.as_ref().map(|_| Capability::Containers);
        let volumes = self.volumes.first().map(|_| Capability::Volumes);
        self.needs.union(image.into_iter().chain(volumes).collect()).for_shape(&self.shape)
    }

    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.classes.contains(Class::Other) {
            return Err(Invalid::new("the demand takes a class that this release does not know"));
        }
        if self.classes.contains(Class::Borrowed) && self.shape.get(&Kind::CPUS) == 0 {
            return Err(Invalid::new("a task with no cpus has nothing to borrow: give it some"));
        }
        if self.placement.gang.is_some() && self.count.is_none() {
            return Err(Invalid::new("a gang cannot be open-ended: give the demand a count"));
        }
        if self.volumes.len() > limits::TASK_MOUNTS {
            return Err(Invalid::new(format!("a task can have {} volumes", limits::TASK_MOUNTS)));
        }
        if let Some(volume) = self.volumes.iter().find(|volume| !volume.read_only)
            && self.placement.gang > Some(1)
        {
            return Err(Invalid::new(format!(
                "volume {} has one writer at a time, so a gang can only read it: add :ro",
                volume.name
            )));
        }
        self.volumes.iter().try_for_each(|volume| volume.validate(true))?;
        self.needs.validate_as_needs()?;
        self.placement.validate()?;
        check_shape(&self.shape)
    }
}

/// Checks the resources of one task.
pub fn check_shape(shape: &Resources) -> Result<(), Invalid> {
    let problem = if shape.iter().all(|(kind, amount)| amount == 0 || *kind == Kind::PORTS) {
        "asks for nothing: give it some cpus or mem"
    } else if shape.iter().count() > limits::RESOURCE_KINDS
        || shape.iter().any(|(_, amount)| amount > MAX_AMOUNT)
    {
        "is too large"
    } else if shape.get(&Kind::GPUS) > UNIT && !shape.get(&Kind::GPUS).is_multiple_of(UNIT) {
        "asks for whole gpus and part of another: ask for whole ones, or for part of one"
    } else if !shape.get(&Kind::PORTS).is_multiple_of(UNIT) {
        "asks for part of a port: ask for whole ones, in thousandths"
    } else if shape.get(&Kind::PORTS) > limits::TASK_PORTS * UNIT {
        &format!("asks for too many ports: a task can have {}", limits::TASK_PORTS)
    } else {
        return Ok(());
    };
    Err(Invalid::new(format!("the shape \"{shape}\" {problem}")))
}
