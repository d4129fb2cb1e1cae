//! Controllers: stored intent that the leader runs as ordinary frameworks. Detached jobs are one kind.
//!
//! A controller has no privileges. Its frameworks make the same calls and get the same events as any
//! other, through `links.rs`, and only the wire is left out.

mod jobs;
mod links;

pub(crate) use self::jobs::{JobController, JobRequest, JobWatcher, Jobs, read_list};
