//! Reads from the master. A page asks its [`Visit`], which answers from the [`Cache`] where it can.

mod cache;
mod excerpt;
mod fleet;
mod questions;
mod totals;
mod visit;

pub(crate) use self::cache::Cache;
pub(crate) use self::excerpt::{Excerpt, Stream};
pub(crate) use self::fleet::{condition, pressure};
pub(crate) use self::questions::{Found, Period};
pub(crate) use self::totals::Totals;
pub(crate) use self::visit::{Part, Visit};
