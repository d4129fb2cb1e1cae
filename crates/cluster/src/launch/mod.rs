//! Turns accepted offers into tasks, or into more room for a running task.
//!
//! An accept goes through three steps. [`AcceptCheck`] reads the tables and gives a plan, or says what is wrong.
//! The plan is booked in the allocator. Then a [`Starter`] makes the tasks. The launches of one accept all start, or
//! are all answered with "never started".

mod check;
mod plan;
pub(crate) mod resize;
mod start;

pub(crate) use self::check::AcceptCheck;
pub(crate) use self::start::Starter;
