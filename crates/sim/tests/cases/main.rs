//! How offerd shares a cluster, case by case, on the virtual clock.

mod fairness;
mod harness;
mod offers;
mod properties;
mod revocation;
