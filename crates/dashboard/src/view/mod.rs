//! What pages are made of. Nothing here asks the master.

pub(crate) mod chart;
pub(crate) mod controls;
mod page;
mod table;
pub(crate) mod terminal;
mod text;

pub(crate) use self::page::{Outcome, Page, frame, when_read};
pub(crate) use self::table::{Table, grid};
pub(crate) use self::text::{
    badge, count, fields, gaps, id_link, name, prose, role_link, sentence, since, time, value,
};
