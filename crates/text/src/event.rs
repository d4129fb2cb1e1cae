//! Events.

use offerd_client::EventView;

use crate::Column;

/// The columns of a list.
pub const COLUMNS: &[Column<EventView>] = &[
    ("TIME", |event| event.at.to_string()),
    ("KIND", |event| event.kind.to_string()),
    ("BY", |event| event.by.clone().unwrap_or("-".into())),
    ("WHAT", |event| event.summary.clone()),
];
