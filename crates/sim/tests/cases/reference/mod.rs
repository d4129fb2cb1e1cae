//! Random clusters, and the shares that their roles should get.
//!
//! Nothing here uses offerd's own code, so a fault in the allocator cannot hide by being repeated in
//! the expected answer. The tests of real daemons include this folder too.

mod filling;
mod plan;
mod random;
mod shortfall;

pub(crate) use filling::fair_tasks;
pub(crate) use plan::{Amounts, Job, Plan};
pub(crate) use random::Recipe;
pub(crate) use shortfall::Shortfall;
