//! The batch framework behind `offerd run`: one command, a number of times, in order of index.
//!
//! It uses nothing but the client library.

mod absences;
mod batch;
mod output;
mod run;
#[doc(hidden)]
pub mod scheduler;

use std::time::Duration;

use offerd_client::{
    Classes, DemandExplanation, Error, Placement, Resources, RoleName, Status, TaskSpec, TaskUpdate,
};

pub use run::{Controls, run};

/// What to run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Job {
    /// The task, but for its index. Its name is the framework's too.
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
}

impl Job {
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
        }
    }
}

/// How far a job has come.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// Tasks that are under way.
    pub running: u64,
    /// Tasks that have finished.
    pub succeeded: u64,
    /// Tasks that have failed for good.
    pub failed: u64,
    /// Attempts that were revoked.
    pub revoked: u64,
    /// How the last of the failed tasks ended.
    pub last_failure: Option<Status>,
}

/// Something for the job's user to see.
#[derive(Debug, Clone, PartialEq)]
pub enum Notice {
    /// A task's output. In a job of several tasks it is whole lines.
    Output {
        /// From its standard output.
        stdout: Vec<u8>,
        /// From its standard error.
        stderr: Vec<u8>,
    },
    /// Some of a task's output could not be fetched.
    OutputLost(Box<TaskUpdate>, Error),
    /// So many bytes of a task's output were dropped by its agent before they were fetched.
    OutputDropped(Box<TaskUpdate>, u64),
    /// An attempt did not succeed. This follows its output.
    Setback {
        /// How it ended.
        task: Box<TaskUpdate>,
        /// Whether the task will be run again.
        again: bool,
    },
    /// Tasks have been waiting for a while, and this is why.
    Waiting(Box<DemandExplanation>),
    /// It is not known what has become of a task, since its agent is away.
    AgentAway(Box<TaskUpdate>),
    /// The job is over, and tasks of it may still be running.
    LeftRunning(Error),
    /// The job has been interrupted, and its tasks are within their grace.
    Stopping,
    /// The connection to the master broke.
    Disconnected(Error),
    /// It is back.
    Reconnected,
}
