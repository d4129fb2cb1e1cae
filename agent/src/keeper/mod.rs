//! The keeper: the process that spawns, stops and reaps every task of one work folder.
//!
//! It knows nothing of masters or resources. It serves one agent at a time over a Unix socket, and
//! exits once it has no agent and nothing to tell the next one.
//!
//! Its main thread touches no file but those of `/proc` and of cgroups, since any other can hang.
//!
//! `handle.rs` runs in the agent, `protocol` and `channel.rs` in both processes, and all the rest in
//! the keeper.

mod capture;
mod channel;
mod draining;
mod handle;
mod input;
mod pause;
mod plan;
mod priority;
mod process;
pub(crate) mod protocol;
mod reap;
mod serve;
mod start;
mod strays;
mod task;
mod visits;

pub(crate) use handle::{Keeper, KeeperConfig};
pub use serve::run;
pub(crate) use start::{SLOW_START, StartLimit, try_container};
