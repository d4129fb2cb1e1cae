//! Volumes: named folders on one agent, which belong to a role and outlive its tasks.

use serde::Serialize;

use crate::{
    AgentName, Constraint, Invalid, RoleName, TaskId, Time, VolumeId, VolumeMount, VolumeName,
};

/// A smaller volume would be full with one empty folder in it.
const LEAST_BYTES: u64 = 1 << 20;

record! {
    /// A volume to make.
    pub struct VolumeSpec from VolumeSpecParts {
        /// Its name, which is unique within its role.
        pub name: VolumeName,
        /// Only tasks of this very role can mount it. `None` is the credential's first role, else `default`.
        pub role: Option<RoleName>,
        /// The bytes of its agent's `disk` that it holds.
        pub size: u64,
        /// What its agent must meet, such as `agent=n1`. Of those that do, it goes on the one with most disk free.
        pub constraints: Vec<Constraint>,
    }
}

impl VolumeSpec {
    /// A volume in the credential's role, on any agent.
    pub fn new(name: VolumeName, size: u64) -> Self {
        Self { name, role: None, size, constraints: Vec::new() }
    }

    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.size < LEAST_BYTES {
            return Err(Invalid::new("a volume has at least 1MiB: give a size such as 10GiB"));
        }
        let constraints = self.constraints.clone();
        crate::Placement { constraints, ..Default::default() }.validate()?;
        match self.constraints.iter().find(|each| each.rule().counts_tasks()) {
            Some(each) => Err(Invalid::text(
                &each.to_string(),
                "is about tasks: choose a volume's agent by its name or attributes",
            )),
            None => Ok(()),
        }
    }
}

coded_enum! {
    /// Whether tasks can have a volume.
    pub enum VolumeState {
        /// A state that this release does not know.
        Other = (0, "other"),
        /// Its agent is in service.
        Ready = (1, "ready"),
        /// Its agent is not connected, or is draining or set aside.
        Away = (2, "away"),
        /// Its agent has come back without its folder, as with another work folder or a disk that is not mounted.
        Lost = (3, "lost"),
        /// It has been removed, and its agent has yet to delete its files.
        Removing = (4, "removing"),
    }
}

record! {
    /// A volume, as listings and offers show it.
    #[derive(Serialize)]
    pub struct VolumeView from VolumeViewParts {
        /// It differs from that of an earlier volume with the same name, and names its folder on the agent.
        pub id: VolumeId,
        /// Its name.
        pub name: VolumeName,
        /// Its role.
        pub role: RoleName,
        /// Where it is.
        pub agent: AgentName,
        /// The bytes of disk that it holds.
        pub size: u64,
        /// The bytes that its files took when they were last measured.
        pub used: u64,
        /// Whether tasks can have it.
        pub state: VolumeState,
        /// The task that has it for writing.
        pub writer: Option<TaskId>,
        /// When it was made.
        pub created_at: Time,
    }
}

record! {
    /// A volume that a task has been given.
    #[derive(Eq, Serialize)]
    pub struct MountedVolume from MountedVolumeParts {
        /// Which volume had that name at the launch.
        pub id: VolumeId,
        /// Its bytes.
        pub size: u64,
        /// What the task asked for.
        #[serde(flatten)]
        pub mount: VolumeMount,
    }
}
