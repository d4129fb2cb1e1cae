//! How offerd shares a cluster, case by case, on the virtual clock.

mod borrowing;
mod constraints;
mod experiments;
mod explanations;
mod fairness;
mod gangs;
mod gpus;
mod guarantees;
mod harness;
mod large_tasks;
mod lending;
mod limits;
mod nesting;
mod offers;
mod placement;
mod properties;
mod resizing;
mod revocation;
mod storm;
