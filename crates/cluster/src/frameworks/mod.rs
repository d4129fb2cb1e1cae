//! The frameworks, and whether each is connected.
//!
//! A framework's demands and offers belong to its connection, and end with it. Its tasks outlive the connection
//! for the framework's failover timeout. If no process has subscribed as it by then, the framework is removed and
//! its tasks are killed.
//!
//! Each takeover by a new process starts an *incarnation*, which is stored before the process hears of it. A
//! process whose connection broke names its incarnation when it returns. So one that was taken over while it
//! was cut off stays shut out.

mod framework;
mod table;

pub(crate) use self::framework::{Framework, Presence};
pub(crate) use self::table::Frameworks;
