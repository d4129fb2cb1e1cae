//! What the author of a framework uses.

mod client;
mod guide;
mod mesos;
mod protocol;
mod service;
