//! Runs the real cluster state machine on a virtual clock, with model agents and frameworks.
//!
//! The clock jumps from one happening to the next, so an hour of cluster time takes milliseconds,
//! and a run is repeatable from its seed.

mod agenda;
mod agent;
mod framework;
mod meter;
mod work;
mod world;

pub use framework::Answer;
pub use meter::Tally;
pub use work::Work;
pub use world::{AgentIndex, FrameworkIndex, World};
