//! How offerd shares a cluster, case by case, on the virtual clock.

mod constraints;
mod experiments;
mod explanations;
mod fairness;
mod gangs;
mod gpus;
mod guarantees;
mod harness;
mod large_tasks;
mod limits;
mod nesting;
mod offers;
mod placement;
mod properties;
mod revocation;
mod storm;
