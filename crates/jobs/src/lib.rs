//! The batch framework: one command, a number of times, in order of index.
//!
//! `scheduler.rs` decides. `run.rs` drives it for `offerd run`, through the client library, and
//! `detached/` for a job that the leading master runs and stores.

mod attempts;
mod batch;
#[doc(hidden)]
pub mod detached;
mod excluded_agents;
#[doc(hidden)]
pub mod explain_timer;
#[doc(hidden)]
pub mod held_calls;
mod indices;
mod output;
mod retries;
mod run;
#[doc(hidden)]
pub mod saved;
#[doc(hidden)]
pub mod schedule;
#[doc(hidden)]
pub mod scheduler;
mod template;
mod unreachable;

use offerd_client::{DemandExplanation, Error, Status, TaskUpdate};

pub use offerd_client::JobSpec as Job;
pub use output::whole_lines;
#[doc(hidden)]
pub use output::{Lines, Mode, Outputs};
pub use run::{Attachments, Controls, run, run_with, run_with_files};

/// How far a job has come.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// Tasks that are under way.
    pub running: u64,
    /// Those of them that are paused.
    pub paused: u64,
    /// Tasks that have finished.
    pub succeeded: u64,
    /// Tasks that have failed for good.
    pub failed: u64,
    /// Attempts that were revoked.
    pub revoked: u64,
    /// How the last of the failed tasks ended.
    pub last_failure: Option<Status>,
    /// The last task whose start was slow. Its message says what it waited for.
    pub slow_start: Option<TaskUpdate>,
    /// Attempts of whose output some could not be stored or fetched. It is counted when the job is over.
    pub incomplete_outputs: u64,
    /// The last task that has begun to run.
    pub last_started: Option<TaskUpdate>,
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
    /// Some of a task's output could not be stored or fetched.
    OutputLost(Box<TaskUpdate>, Error),
    /// This many bytes of a task's output were dropped by its agent before they were fetched.
    OutputDropped(Box<TaskUpdate>, u64),
    /// An attempt did not succeed. This follows its output.
    Setback {
        /// How it ended.
        task: Box<TaskUpdate>,
        /// Whether the task will be run again.
        again: bool,
    },
    /// The job's image cannot be had, for this reason, so it has failed.
    BadImage(String),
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
    /// The connection to the master is back.
    Reconnected,
}
