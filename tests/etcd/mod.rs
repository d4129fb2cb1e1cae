//! Several masters on a real etcd. `tests/etcd/run` runs these.

mod access;
mod failover;
mod jobs;
mod old_records;
mod past;
mod pausing;
pub(crate) mod rig;
mod secrets;
mod setup;
mod snapshots;
mod space;
