//! The offerd master: gRPC, access and storage around the `offerd-cluster` state machine.
//!
//! One task, the *driver*, owns the cluster. The services decode and check what peers send, hand it
//! to the driver, and encode what comes back. So the driver does nothing but decide.
//!
//! # Layers
//!
//! A module imports only from those below it in this table, always by a path that starts with
//! `crate::` and the module's name.
//!
//! | Module | Job |
//! |---|---|
//! | `daemon` | Starts and stops a master, standalone or as one of several, and assembles the rest for each term |
//! | `services` | The gRPC server, with one type for each service |
//! | `monitoring` | Prometheus metrics |
//! | `controllers` | Stored intent that the leader runs as ordinary frameworks: detached jobs |
//! | `driver` | The task that owns the cluster, and the connections of its peers |
//! | `access` | Credentials, the table of who may make which call, and the master's own access files |
//! | `secrets` | The secrets of roles, and the keys that encrypt them |
//! | `history` | Ended tasks and events, in files on each master's disk |
//! | `stores` | The embedded store and the one in etcd, the artifact store, and backups |
//! | `election` | Who leads, and the proxy through which a standby passes connections to the leader |
//! | `etcd` | A client for the few calls of etcd that the master needs |
//! | `high_water` | How far this master has seen its store get, which shows if the store goes back in time |
//! | `records` | The stored format |
//! | `tls` | The cluster's certificate authority, and an operator's own certificates |
//! | `quota` | Each role's part of a bound that all share |
//! | `error` | Why a master stops, and failures as gRPC statuses |

mod access;
mod controllers;
mod daemon;
mod driver;
mod election;
mod error;
mod etcd;
mod high_water;
mod history;
mod monitoring;
mod quota;
#[doc(hidden)]
pub mod records;
mod secrets;
mod services;
mod stores;
mod tls;

pub use daemon::{Config, run};
pub use error::Error;
pub use etcd::{EtcdConfig, EtcdUrl};
pub use stores::{ArtifactPlace, Backup, Place, back_up};
pub use tls::TlsConfig;
