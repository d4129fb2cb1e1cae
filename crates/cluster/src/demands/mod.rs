//! The demands that connected frameworks have stated.
//!
//! A demand's count is of launches in all, and not of those still wanted. Every launch counts, even one that is
//! refused. So the master and the framework always agree on what is left, whatever is in flight between them.

mod demand;
mod explain_queue;
mod table;
mod wait;

pub(crate) use self::demand::{Conditions, Demand, Spec};
pub(crate) use self::table::Demands;
