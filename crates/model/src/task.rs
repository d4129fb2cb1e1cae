use std::time::Duration;

use offerd_resources::Resources;

use crate::{
    AgentName, Class, Classes, DemandId, FrameworkId, Label, LaunchId, Lends, RoleName, Status,
    TaskId, Time,
};

record! {
    /// A task as it was launched. Only its class and its resources can change.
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
    }
}
