//! Services: a number of healthy copies of one task, which the cluster keeps running and updates.

use std::fmt;
use std::time::Duration;

use offerd_resources::{Kind, Resources, UNIT};
use serde::Serialize;

use crate::{
    AgentName, AttributeName, Demand, FilesId, FrameworkId, HealthCheck, Image, Invalid, Placement,
    Preemption, RoleName, SecretName, ServiceName, Status, Strategy, TaskId, TaskSpec, Time,
    VolumeMount, limits,
};

record! {
    /// What to keep running. A change of `task`, `shape` or `placement` makes a new version, which replaces every copy.
    pub struct ServiceSpec from ServiceSpecParts {
        /// Its name.
        pub name: ServiceName,
        /// The role to charge. `None` is the credential's first, else `default`.
        pub role: Option<RoleName>,
        /// How many copies to keep.
        pub copies: u32,
        /// One copy. Its name, index, attempt and priority are set for it, and it is never paused.
        pub task: TaskSpec,
        /// The resources of one copy.
        pub shape: Resources,
        /// On which agents the copies go. A cap such as `max 1 per agent` counts each version by itself.
        pub placement: Placement,
        /// How many more copies there may be while some are replaced. With 0, or with a volume that the copies write,
        /// one is stopped before its successor starts.
        pub surge: u32,
        /// How long a new copy must have been healthy before an old one goes.
        pub min_healthy: Duration,
    }
}

impl ServiceSpec {
    /// The shutdown delay of a copy that has ports. By default Traefik asks for the endpoints every 5 s, and the rest
    /// is a margin for a busy machine.
    pub const DEFAULT_SHUTDOWN_DELAY: Duration = Duration::from_secs(8);
    /// The default of [`ServiceSpec::min_healthy`].
    pub const DEFAULT_MIN_HEALTHY: Duration = Duration::from_secs(2);

    /// A service whose copies spread over racks, and are replaced one at a time. If it has ports and its task has no
    /// shutdown delay, the task gets [`ServiceSpec::DEFAULT_SHUTDOWN_DELAY`].
    pub fn new(name: ServiceName, mut task: TaskSpec, shape: Resources, copies: u32) -> Self {
        if task.shutdown_delay.is_zero() && shape.get(&Kind::PORTS) > 0 {
            task.shutdown_delay = Self::DEFAULT_SHUTDOWN_DELAY;
        }
        let placement = Placement { strategy: Self::default_strategy(), ..Placement::default() };
        let (surge, min_healthy) = (1, Self::DEFAULT_MIN_HEALTHY);
        Self { name, role: None, copies, task, shape, placement, surge, min_healthy }
    }

    /// Over racks. An agent that has no `rack` counts as a rack of its own.
    #[doc(hidden)]
    pub fn default_strategy() -> Strategy {
        Strategy::SpreadOver(AttributeName::RACK_OR_AGENT.parse().expect("it is a word"))
    }

    /// The volume that its copies write, if any. There can then be only one copy at a time.
    #[doc(hidden)]
    pub fn written_volume(&self) -> Option<&VolumeMount> {
        self.task.volumes.iter().find(|volume| !volume.read_only)
    }

    /// The demand for its copies.
    #[doc(hidden)]
    pub fn demand(&self) -> Demand {
        let id = "copies".parse().expect("it is a word");
        let demand = Demand::counted(id, self.shape.clone(), self.copies.into());
        let (role, placement) = (self.role.clone(), self.placement.clone());
        Demand { role, placement, ..demand.for_tasks_like(&self.task) }
    }

    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        let task = &self.task;
        task.validate()?;
        self.demand().validate()?;
        task.check_with(&self.shape)?;
        self.check_copies(self.copies)?;
        let is_for_jobs = !task.more_files.is_empty()
            || task.job.is_some()
            || !(task.keep.is_empty() && task.inputs.is_empty())
            || task.timeout.is_some()
            || self.placement.gang.is_some();
        let problem = if is_for_jobs {
            "a service cannot have files over 16 MiB, outputs, inputs, a checkpoint, a timeout or a gang"
        } else if task.has_input || task.terminal.is_some() {
            "a service has no client, so it can have no input or terminal"
        } else if task.preemption == Preemption::Pause {
            "a copy of a service must keep answering, so it cannot be paused"
        } else if task.resources.is_some() || !task.ports.is_empty() {
            "a copy has the service's shape, and the master chooses its ports: leave both out of the task"
        } else if self.shape.get(&Kind::PORTS) > limits::COPY_PORTS * UNIT {
            &format!("a copy can have {} ports", limits::COPY_PORTS)
        } else if task.command_bytes() > limits::SERVICE_BYTES {
            &format!(
                "a service's command and variables can have {} KiB",
                limits::SERVICE_BYTES >> 10
            )
        } else if self.surge > limits::COPIES {
            &format!("the surge can be {} at most", limits::COPIES)
        } else {
            return Ok(());
        };
        Err(Invalid::new(problem))
    }

    /// Checks that it could have so many copies.
    #[doc(hidden)]
    pub fn check_copies(&self, copies: u32) -> Result<(), Invalid> {
        match self.written_volume() {
            Some(VolumeMount { name, .. }) if copies > 1 => Err(Invalid::new(format!(
                "volume {name} has one writer at a time, so the service can have only 1 copy"
            ))),
            _ if copies > limits::COPIES => {
                Err(Invalid::new(format!("a service can have {} copies", limits::COPIES)))
            }
            _ => Ok(()),
        }
    }
}

coded_enum! {
    /// Where a service stands.
    pub enum ServiceState {
        /// A state that this release does not know.
        Other = (0, "other"),
        /// It has never had all its copies healthy.
        Starting = (1, "starting"),
        /// It has all its copies, and they are healthy and of its version.
        Healthy = (2, "healthy"),
        /// Its copies are being replaced by those of its version.
        Updating = (3, "updating"),
        /// It has gone back to its last good version, and copies of another are left.
        RollingBack = (4, "rolling_back"),
        /// It has too few healthy copies.
        Degraded = (5, "degraded"),
        /// Its copies keep failing, and there is no other version to go back to.
        Failing = (6, "failing"),
        /// It has been removed, and its copies are stopping.
        Removing = (7, "removing"),
    }
}

coded_enum! {
    /// What became of the last update to a version.
    pub enum VersionState {
        /// A state that this release does not know.
        Other = (0, "other"),
        /// It is under way.
        Updating = (1, "updating"),
        /// All its copies became healthy.
        Succeeded = (2, "succeeded"),
        /// It failed, or someone rolled it back.
        RolledBack = (3, "rolled_back"),
        /// It failed, and there was no version to go back to.
        Failed = (4, "failed"),
        /// Another update began before it had ended.
        Superseded = (5, "superseded"),
    }
}

coded_enum! {
    /// Where a copy is in its life.
    pub enum CopyState {
        /// A state that this release does not know.
        Other = (0, "other"),
        /// It has not been healthy yet.
        Starting = (1, "starting"),
        /// It is among the endpoints.
        Healthy = (2, "healthy"),
        /// It has left the endpoints, and is being stopped.
        Stopping = (3, "stopping"),
        /// Its agent is unreachable.
        Unreachable = (4, "unreachable"),
    }
}

record! {
    /// A service.
    #[derive(Serialize)]
    pub struct ServiceView from ServiceViewParts {
        /// Its name.
        pub name: ServiceName,
        /// The role that it charges.
        pub role: RoleName,
        /// Where it stands.
        pub state: ServiceState,
        /// What it waits for or what is wrong, for people. It is empty if all is well.
        pub message: String,
        /// The version that its copies are to have. The fields from `image` to `secrets` are of that version.
        pub version: u32,
        /// How many copies it is to have.
        pub copies: u32,
        /// How many are healthy, of any version.
        pub healthy: u32,
        /// How many of those are of its version.
        pub up_to_date: u32,
        /// Its image, with the digest once that is known.
        pub image: Option<Image>,
        /// The program and its arguments.
        pub command: Vec<String>,
        /// The Unix user that its copies run as.
        pub user: Option<String>,
        /// The resources of one copy.
        pub shape: Resources,
        /// On which agents its copies go.
        pub placement: Placement,
        /// How its copies are checked.
        pub health_check: Option<HealthCheck>,
        /// The volumes of its copies.
        pub volumes: Vec<VolumeMount>,
        /// The secrets that its copies are given.
        pub secrets: Vec<SecretName>,
        /// The framework that runs it.
        pub framework: Option<FrameworkId>,
        /// The name of the credential that made it.
        pub created_by: String,
        /// When that was.
        pub created_at: Time,
        /// The last copy to fail since this master began to lead.
        pub last_failure: Option<CopyFailure>,
        /// Its copies, by version and index.
        pub tasks: Vec<CopyView>,
        /// The versions that are kept, oldest first.
        pub versions: Vec<VersionView>,
    }
}

record! {
    /// One copy of a service.
    #[derive(Serialize)]
    pub struct CopyView from CopyViewParts {
        /// Its task. `None` for a moment after its launch.
        pub id: Option<TaskId>,
        /// Its number among the copies of its version. It sees this as `OFFERD_TASK_INDEX`.
        pub index: u64,
        /// Its version. It is 0 if the store was restored from a backup that is older than the copy.
        pub version: u32,
        /// Where it is in its life.
        pub state: CopyState,
        /// What it waits for, or why it is being stopped.
        pub message: String,
        /// Its agent.
        pub agent: AgentName,
        /// That agent's host name.
        pub host: String,
        /// Its ports.
        pub ports: Vec<u16>,
    }
}

record! {
    /// A copy that has ended, or has become unhealthy, through a fault of its own.
    #[derive(Serialize)]
    pub struct CopyFailure from CopyFailureParts {
        /// Its task.
        pub task: TaskId,
        /// Its version.
        pub version: u32,
        /// Its status then.
        pub status: Status,
    }
}

record! {
    /// One version of a service.
    #[derive(Serialize)]
    pub struct VersionView from VersionViewParts {
        /// Its number, from 1.
        pub version: u32,
        /// What became of it.
        pub state: VersionState,
        /// Why it failed or was rolled back.
        pub message: String,
        /// Its image, with the digest once that is known.
        pub image: Option<Image>,
        /// The program and its arguments.
        pub command: Vec<String>,
        /// The archive of its files.
        #[serde(skip)]
        pub files: Option<FilesId>,
        /// The keys of a service file in which it differs from the version before, if that is still kept.
        pub changed: Vec<String>,
        /// The name of the credential that applied it.
        pub applied_by: String,
        /// When that was.
        pub applied_at: Time,
    }
}

record! {
    /// What came of a change of a service, or would.
    #[derive(Serialize)]
    pub struct ServiceChange from ServiceChangeParts {
        /// The service as it is afterwards.
        pub service: ServiceView,
        /// Whether there was no such service.
        pub created: bool,
        /// Whether its copies are to be replaced.
        pub replaces_copies: bool,
        /// What differs, by the keys of a service file. It is empty if the service is new, or if nothing has changed.
        pub changed: Vec<String>,
        /// Whether no agent could take one of the new copies, or the policy forbids it, so that waiting alone will not help.
        pub is_ruled_out: bool,
    }
}

record! {
    /// Where one healthy copy can be reached.
    #[derive(Eq, Serialize)]
    pub struct Endpoint from EndpointParts {
        /// Its agent's host name or IP address.
        pub host: String,
        /// Its first port, if it has any.
        pub port: Option<u16>,
        /// All its ports.
        pub ports: Vec<u16>,
        /// Its task.
        pub task: TaskId,
        /// Its agent.
        pub agent: AgentName,
        /// Its version.
        pub version: u32,
    }
}

impl Endpoint {
    /// `HOST:PORT` for one of its ports. An IPv6 address is in brackets.
    pub fn address(&self, port: u16) -> String {
        let host = &self.host;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

/// `HOST:PORT`, or only the host if it has no port.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.port.map_or_else(|| self.host.clone(), |port| self.address(port)))
    }
}

record! {
    /// Where to send the requests for one service.
    #[derive(Eq, Serialize)]
    pub struct ServiceEndpoints from ServiceEndpointsParts {
        /// The service.
        pub name: ServiceName,
        /// Its role.
        pub role: RoleName,
        /// Its healthy copies. If it has none, those that were healthy when their agents became unreachable.
        pub endpoints: Vec<Endpoint>,
    }
}
