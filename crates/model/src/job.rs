//! Jobs: one command, run a number of times.

use std::time::Duration;

use offerd_resources::Resources;
use serde::Serialize;

use crate::artifacts::{Input, Keep};
use crate::explanation::ExpectedStart;
use crate::{
    Classes, Demand, FilesId, FrameworkId, Image, IndexSet, JobId, Mount, Placement, RoleName,
    SecretName, Status, TaskSpec, Time, VolumeMount,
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
        /// Its indices, of which there must be `count`. `None` is those from 0.
        pub indices: Option<IndexSet>,
        /// An uploaded list with an item for each index. A task has its item in `OFFERD_ITEM`, and in place of each `{}`
        /// in its command.
        pub items: Option<FilesId>,
        /// The most tasks that are under way at once.
        pub max_running: Option<u64>,
        /// It starts no more tasks once this many have failed for good.
        pub max_fails: Option<u64>,
        /// Jobs that must succeed before it starts. Those of its task's inputs must too. It fails if one does not.
        pub after: Vec<JobId>,
        /// Jobs that must end, in any way, before it starts.
        pub after_any: Vec<JobId>,
        /// The master sets it to the size of the list.
        #[doc(hidden)]
        pub item_bytes: u64,
        /// The master sets it to the role whose quota pays for the outputs.
        #[doc(hidden)]
        pub quota_role: Option<RoleName>,
    }
}

impl JobSpec {
    /// The id of its demand.
    #[doc(hidden)]
    pub const DEMAND: &str = "tasks";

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
            indices: None,
            items: None,
            max_running: None,
            max_fails: None,
            after: Vec::new(),
            after_any: Vec::new(),
            item_bytes: 0,
            quota_role: None,
        }
    }

    /// Runs only these indices. It sets the count too.
    pub fn set_indices(&mut self, indices: IndexSet) {
        (self.count, self.indices) = (indices.count(), Some(indices));
    }

    /// The jobs that it waits for, each with whether that must succeed.
    #[doc(hidden)]
    pub fn dependencies(&self) -> impl Iterator<Item = (JobId, bool)> {
        let inputs = self.task.inputs.iter().map(|input| &input.job);
        let strict = self.after.iter().chain(inputs).map(|&job| (job, true));
        strict.chain(self.after_any.iter().map(|&job| (job, false)))
    }

    /// Whether it uses what only a job that is handed to the cluster can.
    pub fn must_be_detached(&self) -> bool {
        !self.task.keep.is_empty() || self.dependencies().next().is_some()
    }

    /// Whether it has a field, outside its task, that a master of release 0.2 would ignore.
    #[doc(hidden)]
    pub fn is_sweep_or_step(&self) -> bool {
        self.indices.is_some()
            || self.items.is_some()
            || self.max_running.or(self.max_fails).is_some()
            || self.dependencies().next().is_some()
    }

    /// Every uploaded archive that it needs.
    #[doc(hidden)]
    pub fn all_files(&self) -> impl Iterator<Item = &FilesId> {
        self.task.all_files().chain(&self.items)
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
            indices: _,
            items: _,
            max_running: _,
            max_fails: _,
            after: _,
            after_any: _,
            item_bytes: _,
            quota_role: _,
        } = self;
        let id = Self::DEMAND.parse().expect("it is a word");
        Demand {
            role: role.clone(),
            classes: *classes,
            placement: placement.clone(),
            ..Demand::counted(id, shape.clone(), *count).for_tasks_like(task)
        }
    }
}

record! {
    /// What to change for the tasks that a job has yet to start, when it is retried.
    #[derive(Default)]
    pub struct JobChanges from JobChangesParts {
        /// Uploaded files to add to each sandbox. They replace those of the same names.
        pub files: Option<FilesId>,
        /// Amounts that replace those in the shape, for the kinds that are named.
        pub resources: Resources,
        /// A new timeout.
        pub timeout: Option<Duration>,
    }
}

impl JobChanges {
    /// The job as it is with these changes.
    #[doc(hidden)]
    pub fn applied_to(&self, job: &JobSpec) -> JobSpec {
        let mut job = job.clone();
        job.task.more_files.retain(|files| Some(files) != self.files.as_ref());
        job.task.more_files.extend(self.files.clone());
        job.shape = job.shape.overridden_by(&self.resources);
        job.task.timeout = self.timeout.or(job.task.timeout);
        job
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
        /// Its indices, unless they are those from 0.
        pub indices: Option<IndexSet>,
        /// The most tasks that are under way at once.
        pub max_running: Option<u64>,
        /// It starts no more tasks once this many have failed for good.
        pub max_fails: Option<u64>,
        /// The jobs that must succeed before it starts, apart from those of its inputs.
        pub after: Vec<JobId>,
        /// The jobs that must end before it starts.
        pub after_any: Vec<JobId>,
        /// Those of all these that it still waits for.
        pub waits_for: Vec<JobId>,
        /// The outputs of other jobs that its tasks are given.
        pub inputs: Vec<Input>,
        /// What is kept of each task.
        #[serde(flatten)]
        pub keep: Keep,
        /// How long each task may run.
        #[serde(serialize_with = "crate::time::serialize_any_seconds")]
        pub timeout: Option<Duration>,
        /// The secrets that its tasks are given.
        pub secrets: Vec<SecretName>,
    }
}
