//! How offerd shares a cluster, case by case, on the virtual clock.

mod experiments;
mod explanations;
mod fairness;
mod guarantees;
mod harness;
mod large_tasks;
mod limits;
mod nesting;
mod offers;
mod properties;
mod revocation;
