//! Volumes.

use offerd_client::VolumeView;

use crate::{Column, ago, size};

/// The columns of a list.
pub const COLUMNS: &[Column<VolumeView>] = &[
    ("NAME", |volume| volume.name.to_string()),
    ("ROLE", |volume| volume.role.to_string()),
    ("AGENT", |volume| volume.agent.to_string()),
    ("STATE", |volume| volume.state.to_string()),
    ("SIZE", |volume| size(volume.size)),
    ("USED", |volume| {
        size(volume.used) + if volume.used > volume.size { " (too much)" } else { "" }
    }),
    ("WRITER", |volume| volume.writer.map(|task| task.to_string()).unwrap_or_default()),
    ("AGE", |volume| ago(volume.created_at)),
];
