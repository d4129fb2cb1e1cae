//! The whole system: the real binary, as daemons and as commands, over TLS on loopback.

mod cgroups;
mod draining;
mod errors;
mod etcd;
mod fairness;
mod frameworks;
mod harness;
mod isolation;
mod lending;
mod operating;
mod partitions;
mod placement;
mod policy;
mod processes;
mod protocol;
mod proxy;
mod restarts;
mod run;
mod simulating;
mod stores;
mod trying_out;
mod upgrade;
mod usage;
