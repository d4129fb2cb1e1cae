//! Who gets what, and where. `crates/sim/tests` has far more cases, on a virtual clock.

mod fairness;
mod lending;
mod placement;
mod policy;
