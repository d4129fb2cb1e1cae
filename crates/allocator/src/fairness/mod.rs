//! What each role is owed.
//!
//! | Question | File |
//! |---|---|
//! | What does each role want, and how much of that could the agents hold? | `wants.rs`, `pools.rs` |
//! | What is its fair share? | `filling.rs`, which builds a `tree.rs` for `fluid.rs` |
//! | When is that worked out? | `upkeep.rs` |
//! | What would it be after some change? | `what_if.rs` |
//! | Who gets the room that does not divide evenly? | `owed_most.rs` |

mod fair_shares;
mod filling;
mod fluid;
mod owed_most;
mod pools;
mod tree;
mod upkeep;
mod wants;
mod what_if;

pub use fair_shares::{FairShareInputs, FairShares};
pub(crate) use owed_most::{OwedMost, Precedence, largest_of, steps_back};
pub(crate) use upkeep::Fairness;
pub(crate) use wants::is_hopeless;
pub(crate) use what_if::{Supposed, WhatIfShares};
