//! What the author of a framework uses.

mod client;
mod guide;
mod mesos;
mod mesos_offers;
pub(crate) mod mesos_scheduler;
mod protocol;
mod service;
