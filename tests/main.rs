//! The whole system: the real binary, as daemons and as commands, over TLS on loopback.

mod cgroups;
mod errors;
mod fairness;
mod frameworks;
mod harness;
mod isolation;
mod lending;
mod operating;
mod placement;
mod policy;
mod processes;
mod protocol;
mod restarts;
mod run;
mod simulating;
mod trying_out;
mod usage;
