//! Ended tasks and waits, on the disk of each master.
//!
//! They are too many for the store, which may be etcd, and nothing depends on them. So the leader
//! appends them to files in batches, with no wait on the path of a launch, and standbys copy those files.

mod accounts;
mod archive;
mod copying;
mod encoding;
mod recorder;

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::{Settings, TaskId, Term, Time};
use rangemap::RangeInclusiveSet;

pub(crate) use self::accounts::Accounts;
pub(crate) use self::archive::Archive;
pub(crate) use self::copying::{copy_from, next_piece};
pub(crate) use self::encoding::Recorded;
pub(crate) use self::recorder::Recorder;

/// Events are kept in the same way.
#[derive(Debug, Clone)]
pub(crate) struct Archives {
    pub(crate) history: Archive,
    pub(crate) events: Archive,
}

/// How much is kept.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    age: Duration,
    bytes: u64,
}

impl From<&Settings> for Bounds {
    fn from(settings: &Settings) -> Self {
        Self { age: settings.history_age, bytes: settings.history_size }
    }
}

impl Bounds {
    pub(crate) fn with_bytes(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    pub(crate) fn oldest(self, now: Time) -> Time {
        Time::from_micros(now.as_micros().saturating_sub(self.age.as_micros() as u64))
    }
}

/// An end that was not acknowledged is recorded again by the next master. Ids come in runs, so this stays small.
#[derive(Debug, Default)]
pub(crate) struct Seen(BTreeMap<Term, RangeInclusiveSet<u64>>);

impl Seen {
    pub(crate) fn is_new(&mut self, id: TaskId) -> bool {
        let serials = self.0.entry(id.term()).or_default();
        let is_new = !serials.contains(&id.serial());
        serials.insert(id.serial()..=id.serial());
        is_new
    }
}
