//! Several masters on a real etcd. `tests/etcd/run` runs these.

mod access;
mod failover;
mod jobs;
mod rig;
mod setup;
