//! What the suites share. There are no tests here.
//!
//! Nearly every test makes a [`Cluster`], runs commands against it, and waits with [`until_eq`].
//! The two shell files serve the suites' `run` scripts.

mod cluster;
mod credentials;
pub(crate) mod http;
mod json;
mod lease;
mod machine;
pub(crate) mod metrics;
pub(crate) mod old_job;
pub(crate) mod paused;
mod process;
pub(crate) mod proxy;
mod queries;
pub(crate) mod registry;
mod scripts;
mod secrets;
pub(crate) mod servers;
pub(crate) mod services;
pub(crate) mod terminal;
mod wait;
pub(crate) mod workloads;

pub(crate) use cluster::Cluster;
pub(crate) use credentials::own_user;
pub(crate) use json::{number, string};
pub(crate) use lease::Lease;
pub(crate) use machine::Turn;
pub(crate) use process::{Outcome, Process, dying_with_the_test, is_alive};
pub(crate) use scripts::{MARK, UNTIL_GO};
pub(crate) use wait::{PATIENCE, next_where, until, until_eq, within};
