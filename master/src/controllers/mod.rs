//! Controllers: stored intent that the leader runs as ordinary frameworks. One runs the detached jobs, with the schedules
//! that submit them, and one the services.
//!
//! A controller has no privileges. Its frameworks make the same calls and get the same events as any
//! other, through `links.rs`, and only the wire is left out.
//!
//! Each works in rounds. A round takes in all that has come (`inbox.rs`), looks at whatever has changed or is due
//! (`agenda.rs`), stores the result in one write, and only then sends the calls that depend on that write.

mod agenda;
mod inbox;
mod jobs;
mod links;
mod services;

pub(crate) use self::jobs::{
    JobController, JobRequest, JobWatcher, Jobs, ScheduleRequest, read_list,
};
pub(crate) use self::services::{Directory, ServiceController, ServiceRequest, Services};
