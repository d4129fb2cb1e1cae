//! What has happened in a cluster, and sums of it.

use std::sync::Arc;

use serde::Serialize;

use crate::explanation::Wait;
use crate::usage_views::UsageHistory;
use crate::{FrameworkId, JobId, Reason, RoleName, Status, TaskRecord, Time};

/// One thing that has happened, or for a task that is under way, what has so far.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// When it began.
    pub from: Time,
    /// When it ended, by the master's clock.
    pub until: Time,
    /// What it was.
    pub event: Happening,
}

/// What an [`Entry`] is of.
#[derive(Debug, Clone, PartialEq)]
pub enum Happening {
    /// An attempt of a task.
    Task {
        /// What it was.
        record: Arc<TaskRecord>,
        /// How it ended.
        status: Box<Status>,
        /// What it held.
        allocated: Hours,
        /// What it was measured to use.
        used: Hours,
        /// What it used over time, once it has ended.
        usage_history: Option<Box<UsageHistory>>,
    },
    /// A counted demand wanted an offer, and had none.
    Wait {
        /// Whose it was.
        framework: FrameworkId,
        /// The role that it charged.
        role: RoleName,
        /// What its framework was last told of why, if it had asked.
        why: Option<(Wait, String)>,
    },
}

record! {
    /// Resources over time.
    #[derive(Copy, Default, Serialize)]
    pub struct Hours from HoursParts {
        /// Cpus times hours.
        pub cpu_hours: f64,
        /// GiB of memory times hours.
        pub mem_gib_hours: f64,
        /// GPUs times hours. Their use is not measured.
        pub gpu_hours: f64,
    }
}

impl Hours {
    #[doc(hidden)]
    pub fn add(&mut self, other: Self, times: f64) {
        self.cpu_hours += other.cpu_hours * times;
        self.mem_gib_hours += other.mem_gib_hours * times;
        self.gpu_hours += other.gpu_hours * times;
    }
}

coded_enum! {
    /// What each [`Account`] is of.
    #[derive(Default)]
    pub enum Grouping {
        /// A role, without the roles beneath it.
        #[default]
        OwnRole = (0, "own-role"),
        /// A role, with them.
        Role = (1, "role"),
        /// A credential.
        Person = (2, "person"),
        /// A job, or a framework.
        Job = (3, "job"),
    }
}

record! {
    /// Which part of the history to sum up, and how.
    #[derive(Default)]
    pub struct AccountQuery from AccountQueryParts {
        /// What was under way then counts by its part after it. `None` is all that the history has.
        pub since: Option<Time>,
        /// What was under way then counts by its part before it.
        pub until: Option<Time>,
        /// Only this job.
        pub job: Option<JobId>,
        /// What each account is of.
        pub grouping: Grouping,
    }
}

record! {
    /// What one role or job had and met with over a stretch of time.
    #[derive(Serialize)]
    pub struct Account from AccountParts {
        /// The role. Its figures leave out its children's, unless the grouping is [`Grouping::Role`]. For a person it is
        /// one of their roles.
        pub name: RoleName,
        /// If the grouping is by person or job: the name of the credential.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub person: Option<String>,
        /// If it is by job: the id of the job, or of the framework if that is no detached job.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub job: Option<String>,
        /// The name of that job's tasks.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub job_name: Option<String>,
        /// Its attempts of tasks, with those that are under way.
        pub tasks: u64,
        /// What they held, with what they borrowed.
        pub allocated: Hours,
        /// What they used.
        pub used: Hours,
        /// The seconds that those which succeeded took, on average.
        pub mean_seconds: f64,
        /// The seconds that the slowest of them took.
        pub longest_seconds: f64,
        /// Its waits of a second or more, by cause, the longest first.
        pub waits: Vec<Waited>,
        /// Its attempts that did not succeed, by reason, the most numerous first.
        pub setbacks: Vec<Setbacks>,
        /// The seconds for which its tasks were paused, summed over them. Their cpus are not in `allocated` for that time.
        pub paused_seconds: f64,
        /// The bytes of its tasks' output that their agents could not store.
        pub output_lost: u64,
    }
}

record! {
    /// The waits that had one cause.
    #[derive(Serialize)]
    pub struct Waited from WaitedParts {
        /// The cause. It is `other` if nobody asked.
        pub wait: Wait,
        /// Their sum. Waits of several demands at once each count.
        pub seconds: f64,
        /// The last of them, in words.
        pub summary: String,
    }
}

record! {
    /// The attempts that ended for one reason.
    #[derive(Serialize)]
    pub struct Setbacks from SetbacksParts {
        /// The reason.
        pub reason: Reason,
        /// How many there were.
        pub tasks: u64,
        /// The cpus that they had held, times hours.
        pub cpu_hours: f64,
        /// How the last of them ended, in words.
        pub summary: String,
    }
}
