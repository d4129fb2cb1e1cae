//! A client for the few calls of etcd's v3 API that the master needs.

mod client;
mod config;
pub(crate) mod keys;
mod metrics;
mod paging;
mod refusals;
pub(crate) mod wire;

pub(crate) use self::client::{Etcd, Timeouts};
pub use self::config::{EtcdConfig, EtcdUrl};
