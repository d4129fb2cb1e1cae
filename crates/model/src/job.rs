//! Jobs: one command, run a number of times.

use std::time::Duration;

use offerd_resources::Resources;
use serde::Serialize;

use crate::explanation::ExpectedStart;
use crate::{
    Classes, Demand, FrameworkId, Image, JobId, Mount, Placement, RoleName, Status, TaskSpec, Time,
    VolumeMount,
};

record! {
    /// What to run.
    pub struct JobSpec from JobSpecParts {
        /// The task, but for its index. Its name is the job's too.
        pub task: TaskSpec,
        /// The resources of one task.
        pub shape: Resources,
        /// How many tasks there are.
        pub count: u64,
        /// The role to charge, if not the credential's.
        pub role: Option<RoleName>,
        /// The classes of resources that its tasks take.
        pub classes: Classes,
        /// How many more times a task that fails is tried.
        pub retries: u32,
        /// On which agents its tasks go. A gang must be the whole job, and is tried again as a whole.
        pub placement: Placement,
        /// How long a task's agent may be unreachable before the task is run elsewhere. `None` is four
        /// times the cluster's `agent-timeout`.
        pub give_up_after: Option<Duration>,
        /// The master sets it, from the credential that submits a detached job.
        #[doc(hidden)]
        pub submitted_by: Option<String>,
    }
}

impl JobSpec {
    /// A job in the credential's role, with no retries.
    pub fn new(task: TaskSpec, shape: Resources, count: u64) -> Self {
        Self {
            task,
            shape,
            count,
            role: None,
            classes: Classes::default(),
            retries: 0,
            placement: Placement::default(),
            give_up_after: None,
            submitted_by: None,
        }
    }

    /// The demand for one launch of each task.
    #[doc(hidden)]
    pub fn demand(&self) -> Demand {
        let Self {
            task,
            shape,
            count,
            role,
            classes,
            placement,
            retries: _,
            give_up_after: _,
            submitted_by: _,
        } = self;
        let id = "tasks".parse().expect("it is a word");
        Demand {
            role: role.clone(),
            classes: *classes,
            placement: placement.clone(),
            ..Demand::counted(id, shape.clone(), *count).for_tasks_like(task)
        }
    }
}

coded_enum! {
    /// Where a job is in its life.
    pub enum JobState {
        /// A state that this release does not know.
        Other = (0, "other"),
        /// It has no task under way.
        Waiting = (1, "waiting"),
        /// It has some.
        Running = (2, "running"),
        /// It has been killed, and its tasks are within their grace.
        Stopping = (3, "stopping"),
        /// It has ended, and every task succeeded.
        Finished = (4, "finished"),
        /// It has ended, and some did not.
        Failed = (5, "failed"),
        /// It was killed.
        Killed = (6, "killed"),
    }
}

record! {
    /// A job that was handed to the cluster.
    #[derive(Serialize)]
    pub struct JobView from JobViewParts {
        /// Its id.
        pub id: JobId,
        /// Its name.
        pub name: String,
        /// Where it stands.
        pub state: JobState,
        /// The role that it charges.
        pub role: RoleName,
        /// The Unix user that its tasks run as.
        pub user: Option<String>,
        /// The program and its arguments.
        pub command: Vec<String>,
        /// The resources of one task.
        pub shape: Resources,
        /// On which agents its tasks go.
        pub placement: Placement,
        /// How many tasks it has.
        pub count: u64,
        /// Those that are under way.
        pub running: u64,
        /// Those that have succeeded.
        pub succeeded: u64,
        /// Those that have failed for good.
        pub failed: u64,
        /// Their indices, as `3,10-12`. A long list ends in `...`.
        pub failed_indices: String,
        /// How the last of them ended.
        pub last_failure: Option<Status>,
        /// Attempts that were revoked.
        pub revoked: u64,
        /// The frameworks that have run it: one, and another for each retry.
        pub frameworks: Vec<FrameworkId>,
        /// When the cluster took it.
        pub submitted_at: Time,
        /// When it ended.
        pub ended_at: Option<Time>,
        /// The name of the credential that submitted it. `None` if release 0.2 took it.
        pub submitted_by: Option<String>,
        /// Its place among the jobs of that person. The highest goes first.
        pub priority: i32,
        /// Those of its tasks under way that are paused.
        pub paused: u64,
        /// If it has tasks that wait: when the next should start, as the job was last told.
        pub expected_start: Option<ExpectedStart>,
        /// Whether it has tasks that cannot start as the agents and the policy now are. Its explanation says why.
        pub is_ruled_out: bool,
        /// If tasks that keep failing wait before their next try: when the first of them may run. It can have passed.
        pub retry_at: Option<Time>,
        /// The image of its tasks, with its digest once that is known.
        pub image: Option<Image>,
        /// The volumes of its tasks.
        pub volumes: Vec<VolumeMount>,
        /// The paths of the host that its containers mount.
        pub mounts: Vec<Mount>,
    }
}
