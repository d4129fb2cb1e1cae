//! Tasks, from their launch until their end has been acknowledged, and for a while after.
//!
//! [`Tasks`] is the table, with its indexes and totals. A task changes state only through a [`Lifecycle`], which
//! holds the rules and sends nothing. It records what happened as [`TaskChange`]s, and the cluster passes each of
//! those on to the allocator, the agent, the framework and the history in one place. A new state, such as
//! unhealthy, is a method of `Lifecycle` and a variant of `TaskChange`.
//!
//! An agent keeps a task's end until the *framework* has acknowledged it. So an exit status survives the loss of
//! any connection, and of the master.

mod change;
mod commands;
mod lifecycle;
mod losses;
mod meter;
mod operator_stops;
mod table;
mod task;
mod usage_record;

pub(crate) use self::change::TaskChange;
pub(crate) use self::lifecycle::Lifecycle;
pub(crate) use self::losses::LostWork;
pub(crate) use self::operator_stops::OperatorStops;
pub(crate) use self::table::Tasks;
pub(crate) use self::task::Task;
