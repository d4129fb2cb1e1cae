//! Ended tasks, waits and events, in files on the disk of each master.
//!
//! They are too many for the store, which may be etcd, and no decision depends on them. So the leader's
//! [`Recorder`] appends them to an [`Archive`] in batches, without ever holding up a launch, and
//! standbys copy the archive's files.
//!
//! Whatever loses entries leaves a trace: a mark, a cut, or a segment that is torn or missing. A scan of an archive
//! turns each into a [`Gap`](offerd_model::gap::Gap), which every listing passes on.

mod accounts;
mod archive;
mod catalog;
mod entries;
mod event_quota;
mod events;
mod frames;
mod marks;
mod recorder;
mod replication;
mod retention;
mod seen;

use std::path::Path;

use offerd_model::gap::{Gap, GapCause};
use offerd_model::{Term, Time};

pub(crate) use self::accounts::Accounts;
pub(crate) use self::archive::{Archive, Scan, Scanned};
pub(crate) use self::catalog::Contents;
pub(crate) use self::entries::shorten;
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
    /// The events that were beyond a team's quota. They are kept apart, so that they push out no others.
    ExcessEvents,
}

impl ArchiveKind {
    const ALL: [Self; 3] = [Self::History, Self::Events, Self::ExcessEvents];

    fn folder(self) -> &'static str {
        match self {
            Self::History => "history",
            Self::Events => "events",
            Self::ExcessEvents => "excess-events",
        }
    }
}

/// The archives in a master's data folder.
#[derive(Debug, Clone)]
pub(crate) struct Archives([Archive; 3]);

impl Archives {
    pub(crate) fn in_folder(data_dir: &Path) -> Self {
        Self(ArchiveKind::ALL.map(|kind| Archive::at(data_dir, kind.folder())))
    }

    pub(crate) fn get(&self, kind: ArchiveKind) -> Archive {
        self.0[kind as usize].clone()
    }

    /// When any of them was last written, or the epoch. It blocks on the disk.
    fn last_written(&self) -> Time {
        let segments = self.0.iter().flat_map(Archive::segments);
        segments.map(|segment| segment.modified_at).max().unwrap_or_default()
    }

    /// Marks what is missing when a master begins to lead. `previous` is the cluster's last term, and `seen` is
    /// the last in which this data folder was in use. It blocks on the disk.
    pub(crate) fn begin_term(&self, previous: Term, seen: Term, now: Time) {
        let segments = Vec::from_iter(self.0.iter().flat_map(Archive::segments));
        // Release 0.2 notes no term in the folder, so there the segments are all that shows it was in use.
        let was_in_use = seen >= previous || (seen == Term::default() && !segments.is_empty());
        let last_term = segments.iter().map(|segment| segment.name.0).max();
        for archive in &self.0 {
            archive.marks().close(|_| true, now);
            if !was_in_use && last_term < Some(previous) {
                archive.marks().add(Gap::new(GapCause::NotCopied, self.last_written(), now));
            }
        }
    }
}
