use std::time::Duration;

use offerd_resources::Resources;

use crate::artifacts::Keep;
use crate::volume::MountedVolume;
use crate::{
    AgentName, Class, Classes, DemandId, FrameworkId, HealthCheck, Image, JobId, Label, LaunchId,
    Lends, Preemption, RoleName, Status, TaskId, Time,
};

record! {
    /// A task as it was launched. Only its class, its resources and its pauses can change.
    ///
    /// The agent keeps it beside the process, so a master can rebuild its books from its agents.
    /// The environment is not here, as it may hold secrets.
    #[derive(serde::Serialize)]
    pub struct TaskRecord from TaskRecordParts {
        /// The master's name for the task.
        pub id: TaskId,
        /// The framework's name for it.
        pub name: String,
        /// Its number within its job.
        pub index: u64,
        /// The framework's number for the launch.
        #[serde(skip)]
        pub launch: LaunchId,
        /// The framework that launched it.
        pub framework: FrameworkId,
        /// How long it outlives that framework's connection.
        #[serde(skip)]
        pub failover_timeout: Duration,
        /// The demand that the launch named.
        pub demand: DemandId,
        /// The role that is charged for it.
        pub role: RoleName,
        /// Where it runs.
        pub agent: AgentName,
        /// How firmly it holds its resources. It changes by promotion or a change of policy.
        pub class: Class,
        /// The classes that its demand took.
        #[serde(skip)]
        pub classes: Classes,
        /// Its resources. Its framework can resize it.
        pub allocated: Resources,
        /// The part of them that other tasks hold and have lent.
        pub borrowed: Resources,
        /// What it says of lending its own.
        #[serde(skip)]
        pub lends: Lends,
        /// The ports that it was given.
        pub ports: Vec<u16>,
        /// The indices of the GPU devices that it was given.
        pub gpus: Vec<u32>,
        /// The labels of its demand.
        pub labels: Vec<Label>,
        /// If it is one of a gang: the gang's first task.
        pub gang: Option<TaskId>,
        /// The program and its arguments.
        pub command: Vec<String>,
        /// The Unix user that it asked to run as.
        pub user: Option<String>,
        /// Its priority among its framework's tasks.
        pub priority: i32,
        /// The time that it asked for between SIGTERM and SIGKILL.
        #[serde(serialize_with = "crate::time::serialize_seconds")]
        pub grace: Duration,
        /// When the master accepted the launch.
        pub launched_at: Time,
        /// The name of the credential of its framework or job. `None` if release 0.2 launched it.
        pub submitted_by: Option<String>,
        /// Whether it belongs to a job of `offerd run`.
        #[serde(skip)]
        pub is_job: bool,
        /// How long it may run, not counting the time in which it is paused.
        #[serde(serialize_with = "crate::time::serialize_any_seconds")]
        pub timeout: Option<Duration>,
        /// How it gives way when another is owed its room.
        pub preemption: Preemption,
        /// Whether it is paused, and for how long it has been.
        #[serde(flatten)]
        pub pauses: Pauses,
        /// The image that it runs in.
        pub image: Option<Image>,
        /// Its volumes.
        pub volumes: Vec<MountedVolume>,
        /// The detached job that it is of.
        pub job: Option<JobId>,
        /// Which attempt at its index it is, from 1. It is 0 if its framework does not count them.
        pub attempt: u32,
        /// What its agent is to store when it ends.
        #[serde(skip)]
        pub keep: Option<Box<Keep>>,
        /// How its agent tells whether it is fit to serve.
        pub health_check: Option<Box<HealthCheck>>,
        /// How long it is `stopping` before it gets SIGTERM.
        #[serde(serialize_with = "crate::time::serialize_seconds")]
        pub shutdown_delay: Duration,
    }
}

impl TaskRecord {
    /// How long it has run by `now`, without the time in which it was paused.
    pub fn run_time(&self, now: Time) -> Duration {
        (now - self.launched_at).saturating_sub(self.pauses.total(now))
    }
}

record! {
    /// The pauses of one task. A paused task is frozen in place. It keeps all its resources but its cpus.
    #[derive(Copy, Default, Eq)]
    pub struct Pauses from PausesParts {
        /// If it is paused now: since when.
        pub since: Option<Time>,
        /// The length of its pauses that have ended.
        pub earlier: Duration,
    }
}

impl Pauses {
    /// Whether the task is paused now.
    pub fn is_paused(self) -> bool {
        self.since.is_some()
    }

    /// The length of all its pauses by `now`.
    pub fn total(self, now: Time) -> Duration {
        self.earlier + self.since.map_or(Duration::ZERO, |since| now - since)
    }

    /// Begins a pause, or ends one. It does nothing if the task is in that state already.
    #[doc(hidden)]
    pub fn set(&mut self, is_paused: bool, now: Time) {
        if is_paused != self.is_paused() {
            *self = Self { since: is_paused.then_some(now), earlier: self.total(now) };
        }
    }
}

impl serde::Serialize for Pauses {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let mut fields = serializer.serialize_struct("Pauses", 3)?;
        fields.serialize_field("paused", &self.is_paused())?;
        fields.serialize_field("paused_since", &self.since)?;
        fields.serialize_field("earlier_pauses", &self.earlier.as_secs_f64())?;
        fields.end()
    }
}

record! {
    /// Tells a framework where one of its tasks stands.
    pub struct TaskUpdate from TaskUpdateParts {
        /// The master's name for the task.
        pub id: TaskId,
        /// The framework's number for the launch.
        pub launch: LaunchId,
        /// The framework's name for the task.
        pub name: String,
        /// Its number within its job.
        pub index: u64,
        /// The demand that the launch named.
        pub demand: DemandId,
        /// Where it runs, or would have. `None` if the launch named no offer that was still open.
        pub agent: Option<AgentName>,
        /// The agent's host name, for reaching the task. Empty if the task is not known to the master.
        pub host: String,
        /// Whether an operator waits for its agent to empty. A task that would never end should be moved.
        pub draining: bool,
        /// The ports that it was given.
        pub ports: Vec<u16>,
        /// How firmly it holds its resources.
        pub class: Class,
        /// Its resources. Empty if it never started, or is not known to the master.
        pub allocated: Resources,
        /// Its state.
        pub status: Status,
        /// Whether it is frozen, and has given up its cpus. Its state is still `running`.
        pub paused: bool,
    }
}
