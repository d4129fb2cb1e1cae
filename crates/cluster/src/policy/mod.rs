//! What operators set and the master stores: roles, settings and drains.
//!
//! A request is first planned and checked by a [`Planner`], which gives a [`Change`]. The change is stored, and
//! only then put into effect in the [`ActivePolicy`].

mod active;
mod change;
mod overcommit;
mod plan;

pub(crate) use self::active::ActivePolicy;
pub use self::change::{Change, Drain, Policy, StoredVolume};
pub(crate) use self::overcommit::AgentCapacities;
pub(crate) use self::plan::Planner;
