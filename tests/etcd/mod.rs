//! Several masters on a real etcd. These need `etcd` and `etcdctl` in `PATH`, and run with
//! `cargo test --workspace --test system -- --ignored etcd::`.

mod access;
mod failover;
mod jobs;
mod rig;
mod setup;
