//! What operators see of a cluster.
//!
//! `allocated` and `offered` are the master's books. `used` is the sum of what agents measured of
//! the same tasks. These types serialize to the JSON that the command line prints.

use std::collections::BTreeMap;
use std::sync::Arc;

use offerd_resources::{Ports, Resources};
use serde::Serialize;

use crate::agent::Isolation;
use crate::usage_views::UsageHistory;
use crate::{
    AgentName, Attributes, CpuSpeed, DemandId, FrameworkId, HostLoad, JobId, Lending, Placement,
    RoleName, RolePolicy, Status, TaskRecord, Term, Time, Usage,
};

record! {
    /// The cluster as a whole.
    #[derive(Serialize)]
    pub struct ClusterView from ClusterViewParts {
        /// The address of the leading master.
        pub leader: String,
        /// Its release of offerd.
        pub version: String,
        /// Its term.
        pub term: Term,
        /// When it started.
        pub started_at: Time,
        /// The other masters that are running.
        pub standbys: Vec<MasterView>,
        /// Why it offers nothing and takes no changes for now, if that is so.
        pub suspended: Option<String>,
        /// Agents that are active or draining.
        pub agents: u64,
        /// Agents that are unreachable.
        pub unreachable_agents: u64,
        /// Those of them that this master still expects back after its start.
        pub awaited_agents: u64,
        /// Those of `agents` that get no tasks, for a fault of their machines.
        pub set_aside_agents: u64,
        /// Frameworks, connected or not.
        pub frameworks: u64,
        /// Tasks that have not ended.
        pub tasks: u64,
        /// Tasks revoked in this term.
        pub revocations: u64,
        /// What the reachable and the awaited agents have.
        pub capacity: Resources,
        /// Held by tasks.
        pub allocated: Resources,
        /// What the agents lend, out of what is allocated.
        pub lendable: Resources,
        /// Lent to tasks. It is not in `allocated` a second time.
        pub borrowed: Resources,
        /// On offer, or in holds.
        pub offered: Resources,
        /// Used by tasks.
        pub used: Usage,
        /// How its store is doing. `None` if the master is of release 0.2.
        pub store: Option<StoreView>,
    }
}

coded_enum! {
    /// Whether a store takes writes.
    pub enum StoreState {
        /// A state that this release does not know.
        Other = (0, "other"),
        /// It does, and has room.
        Ok = (1, "ok"),
        /// It does, and will soon run out of room.
        NearlyFull = (2, "nearly_full"),
        /// It does not. Tasks run on, but the cluster takes no changes, and detached jobs start no tasks.
        Failing = (3, "failing"),
    }
}

record! {
    /// The store in which a cluster keeps its state.
    #[derive(Serialize)]
    pub struct StoreView from StoreViewParts {
        /// Where it is, for people.
        pub place: String,
        /// Whether it takes writes.
        pub state: StoreState,
        /// What is wrong and the way out, unless all is well.
        pub problem: Option<String>,
        /// What is used of its disk, or of etcd's quota.
        pub used_bytes: u64,
        /// The size of that disk or quota. It is 0 until it has been measured.
        pub capacity_bytes: u64,
    }
}

record! {
    /// One of several masters.
    #[derive(Eq, Serialize)]
    pub struct MasterView from MasterViewParts {
        /// Its address.
        pub address: String,
        /// Its release of offerd.
        pub version: String,
    }
}

record! {
    /// A role that has a policy, a demand, a task or a child. Its figures include its children's.
    #[derive(Serialize)]
    pub struct RoleView from RoleViewParts {
        /// Its name.
        pub name: RoleName,
        /// Its policy.
        #[serde(flatten)]
        pub policy: RolePolicy,
        /// Whether an operator has set that policy.
        pub configured: bool,
        /// Its dominant share, from 0 to 1.
        pub share: f64,
        /// Held by its tasks.
        pub allocated: Resources,
        /// Lent to its tasks, beyond that.
        pub borrowed: Resources,
        /// On offer to it, or in its holds.
        pub offered: Resources,
        /// Used by its tasks.
        pub used: Usage,
        /// Its tasks that have not ended.
        pub tasks: u64,
        /// Launches that it wants and has no offer for. An open-ended demand counts as one.
        pub waiting: u64,
        /// Its tasks revoked in this term.
        pub revocations: u64,
    }
}

coded_enum! {
    /// Whether an agent takes tasks.
    pub enum AgentState {
        /// A state that this release does not know.
        Other = (0, "other"),
        /// Its resources are offered while it is connected.
        Active = (1, "active"),
        /// It has been silent for `agent-timeout`, or since the master started.
        Unreachable = (2, "unreachable"),
        /// It gets no new tasks until an operator resumes it.
        Draining = (3, "draining"),
/// Its machine has a fault, or it keeps failing to start tasks. It gets none meanwhile.
SetAside = (4, "set_aside"),
    }
}

record! {
    /// An agent.
    #[derive(Serialize)]
    pub struct AgentView from AgentViewParts {
        /// Its name.
        pub name: AgentName,
        /// Whether it takes tasks.
        pub state: AgentState,
        /// Whether it has a connection to the master now.
        pub connected: bool,
        /// Whether it is unreachable only since the master started, and still counts as capacity.
        pub awaited: bool,
        /// Whether it is being drained, even if it is unreachable.
        pub draining: bool,
        /// When the tasks that are left on it are revoked.
        pub drain_deadline: Option<Time>,
        /// If a drain is planned or under way, and was given a date: when it begins.
        pub drain_at: Option<Time>,
        /// When its drain ends by itself.
        pub drain_until: Option<Time>,
        /// Why it is drained, in the operator's words.
        pub drain_reason: Option<String>,
        /// While it is set aside: why.
        pub fault: Option<String>,
        /// When it is then tried again. `None` if it returns when it has found its fault mended.
        pub retry_at: Option<Time>,
        /// Its host name.
        pub host: String,
        /// Its release of offerd.
        pub version: String,
        /// That of its keeper, which is replaced only once it has no tasks. Empty if it does not say.
        pub keeper_version: String,
        /// Its attributes.
        pub attributes: Attributes,
        /// How fast its cpus are.
        pub cpu_speed: CpuSpeed,
        /// What it has for tasks.
        pub capacity: Resources,
        /// The port numbers that it has for tasks.
        pub ports: Ports,
        /// Those of them that other programs hold. No task gets them until they are free.
        pub busy_ports: Ports,
        /// What roles have reserved on it.
        pub reservations: BTreeMap<RoleName, Resources>,
        /// Held by its tasks.
        pub allocated: Resources,
        /// Lent to tasks. It is not in `allocated` a second time.
        pub borrowed: Resources,
        /// On offer, or in holds.
        pub offered: Resources,
        /// Used by its tasks.
        pub used: Usage,
        /// Used by everything on its machine.
        pub host_used: Usage,
        /// What is free on it, and of no use to any of the shapes that wait.
        pub stranded: Resources,
        /// What its machine has left, and waits for.
        pub host_load: HostLoad,
        /// What it lends.
        pub lending: Lending,
        /// How it confines tasks.
        pub isolation: Isolation,
        /// Why in that way, for people.
        pub isolation_reason: String,
        /// Whether it can run containers.
        pub containers: bool,
        /// With which runtime, or why not, for people.
        pub containers_reason: String,
        /// The bytes of the disk in `capacity` that volumes hold.
        pub volume_disk: u64,
        /// Its tasks that have not ended.
        pub tasks: u64,
        /// When the master last heard from it.
        pub last_heard: Time,
    }
}

record! {
    /// One of a framework's demands.
    #[derive(Serialize)]
    pub struct DemandView from DemandViewParts {
        /// The framework's name for it.
        pub id: DemandId,
        /// The role that it charges.
        pub role: RoleName,
        /// The resources of one task.
        pub shape: Resources,
        /// On which agents its tasks go.
        pub placement: Placement,
        /// Launches that it wants and has no offer for. `None` if it is open-ended.
        pub waiting: Option<u64>,
    }
}

record! {
    /// A framework that is connected, or within its failover timeout.
    #[derive(Serialize)]
    pub struct FrameworkView from FrameworkViewParts {
        /// Its id.
        pub id: FrameworkId,
        /// Its name.
        pub name: String,
        /// Whether it has a connection to the master now.
        pub connected: bool,
        /// The release of its client library. Empty if it does not say.
        pub version: String,
        /// When it is torn down unless it connects again.
        pub removed_at: Option<Time>,
        /// The roles in which it has a demand or a task.
        pub roles: Vec<RoleName>,
        /// Its demands.
        pub demands: Vec<DemandView>,
        /// Held by its tasks.
        pub allocated: Resources,
        /// Lent to its tasks, beyond that.
        pub borrowed: Resources,
        /// On offer to it, or in its holds.
        pub offered: Resources,
        /// Used by its tasks.
        pub used: Usage,
        /// Its tasks that have not ended.
        pub tasks: u64,
    }
}

record! {
    /// A task that is under way or has lately ended.
    #[derive(Serialize)]
    pub struct TaskView from TaskViewParts {
        /// What was fixed at its launch.
        #[serde(flatten)]
        pub record: Arc<TaskRecord>,
        /// Where it stands.
        #[serde(flatten)]
        pub status: Status,
        /// Used by its whole process tree. Zero once it has ended.
        pub used: Usage,
        /// What it has used over time. A listing leaves it out, and a very short task has none.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub usage_history: Option<Box<UsageHistory>>,
    }
}

record! {
    /// One of the cluster's settings.
    #[derive(Serialize)]
    pub struct SettingView from SettingViewParts {
        /// Its key.
        pub key: String,
        /// Its value.
        pub value: String,
        /// Its value in a new cluster.
        pub default: String,
        /// What it does.
        pub description: String,
    }
}

record! {
    /// Chooses tasks for a listing. The default is every task that has not ended.
    #[derive(Default)]
    pub struct TaskFilter from TaskFilterParts {
        /// Only those of this role.
        pub role: Option<RoleName>,
        /// Only those on this agent.
        pub agent: Option<AgentName>,
        /// Only those of this framework.
        pub framework: Option<FrameworkId>,
        /// Also those that have lately ended.
        pub include_ended: bool,
        /// Also those that have ended since then, from the history.
        pub since: Option<Time>,
        /// Only those of this job, with all that the history has.
        pub job: Option<JobId>,
        /// Only those that the credential of this name has submitted.
        pub submitted_by: Option<String>,
    }
}

impl TaskFilter {
    /// By its role, agent, framework and credential alone.
    #[doc(hidden)]
    pub fn chooses(&self, task: &TaskRecord) -> bool {
        self.role.as_ref().is_none_or(|role| *role == task.role)
            && self.agent.as_ref().is_none_or(|agent| *agent == task.agent)
            && self.framework.is_none_or(|framework| framework == task.framework)
            && (self.submitted_by.is_none() || self.submitted_by == task.submitted_by)
    }
}

record! {
    /// What a role is owed.
    #[derive(Serialize)]
    pub struct FairShare from FairShareParts {
        /// The role.
        pub name: RoleName,
        /// The share that it and its children would have if resources could be divided at will, given
        /// the policy and all that everyone holds and wants.
        pub share: f64,
    }
}
