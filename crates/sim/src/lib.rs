//! Runs the real cluster state machine on a virtual clock, with model agents and frameworks.
//!
//! The clock jumps from one scheduled action to the next, so an hour of cluster time takes milliseconds,
//! and a run is repeatable from its seed.
//!
//! A [`World`] is driven by hand, as tests do. An [`Experiment`] is a script for one, read from a
//! scenario or a trace, and each run of it gives a [`Run`](report::Run).

mod action_queue;
mod agent;
mod easy;
mod experiment;
mod framework;
mod load;
mod meter;
pub mod openb;
mod page;
pub mod report;
mod scenario;
mod swf;
mod table;
mod timeline;
mod work;
mod world;

pub use agent::Machine;
pub use experiment::Experiment;
pub use framework::Answer;
pub use load::Uses;
pub use meter::Tally;
pub use offerd_cluster::Baseline;
pub use offerd_lending::Config as LendingConfig;
pub use page::page;
pub use scenario::parse_scenario;
pub use swf::{Replay, RolesFrom, parse_swf};
pub use work::Work;
pub use world::{AgentIndex, FrameworkIndex, World};
