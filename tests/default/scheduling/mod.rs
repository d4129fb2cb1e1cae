//! Who gets what, and where. `crates/sim/tests` has far more cases, on a virtual clock.

mod fairness;
mod lending;
mod past;
mod pausing;
mod placement;
mod policy;
mod queue;
#[path = "../../../crates/sim/tests/cases/reference/mod.rs"]
mod reference;
mod shares;
mod stage;
