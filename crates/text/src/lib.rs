//! Words and figures for people, which the command line and the dashboard share.
//!
//! Each module has the columns and the fields of one kind of thing, as plain text. Whoever shows them lays them out,
//! and escapes them for a terminal or a page. This crate is no part of offerd's API.

pub mod agent;
mod cells;
pub mod event;
pub mod explanation;
pub mod framework;
pub mod job;
pub mod past;
pub mod role;
pub mod schedule;
pub mod service;
pub mod task;
pub mod volume;

pub use crate::cells::{
    ago, amount, beside, command_line, count_of, dropped_output, figure, listed, others, percent,
    printable, resources, rough_span, size, span, usage, what_runs,
};

/// A heading, and how to fill the cells beneath it.
pub type Column<T> = (&'static str, fn(&T) -> String);

/// The columns in which any of the items has something.
pub fn filled<T>(items: &[T], columns: &[Column<T>]) -> Vec<Column<T>> {
    let is_filled = |(_, cell): &Column<T>| items.iter().any(|item| !cell(item).is_empty());
    columns.iter().copied().filter(is_filled).collect()
}
