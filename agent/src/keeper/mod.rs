//! The keeper: the process that spawns, stops and reaps every task of one work folder.
//!
//! It knows nothing of masters or resources. It serves one agent at a time over a Unix socket, and
//! exits once it has no agent and nothing to tell the next one.

mod capture;
mod handle;
mod priority;
mod process;
pub(crate) mod protocol;
mod reap;
mod serve;
mod spawn;
mod strays;
mod vfork;

pub(crate) use handle::{Keeper, Launch};
pub use serve::run;
