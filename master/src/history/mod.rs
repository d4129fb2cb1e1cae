//! Ended tasks, waits and events, in files on the disk of each master.
//!
//! They are too many for the store, which may be etcd, and no decision depends on them. So the leader's
//! [`Recorder`] appends them to an [`Archive`] in batches, without ever holding up a launch, and
//! standbys copy the archive's files.

mod accounts;
mod archive;
mod entries;
mod events;
mod frames;
mod recorder;
mod replication;
mod retention;
mod seen;

use std::path::Path;

pub(crate) use self::accounts::Accounts;
pub(crate) use self::archive::Archive;
pub(crate) use self::events::{EventLog, event};
use self::frames::Archived;
pub(crate) use self::recorder::Recorder;
pub(crate) use self::replication::{copy_from, next_piece};
pub(crate) use self::retention::Retention;
pub(crate) use self::seen::SeenTasks;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ArchiveKind {
    /// Ended tasks, and the times for which demands waited.
    History,
    Events,
}

/// The archives in a master's data folder.
#[derive(Debug, Clone)]
pub(crate) struct Archives {
    history: Archive,
    events: Archive,
}

impl Archives {
    pub(crate) fn in_folder(data_dir: &Path) -> Self {
        Self {
            history: Archive::at(data_dir.join("history")),
            events: Archive::at(data_dir.join("events")),
        }
    }

    pub(crate) fn get(&self, kind: ArchiveKind) -> Archive {
        match kind {
            ArchiveKind::History => self.history.clone(),
            ArchiveKind::Events => self.events.clone(),
        }
    }
}
