//! How much of an archive is kept.

use std::time::Duration;

use offerd_model::{Settings, Time, limits};

use super::ArchiveKind;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Retention {
    pub(super) age: Duration,
    pub(super) bytes: u64,
}

impl Retention {
    pub(crate) fn of(kind: ArchiveKind, settings: &Settings) -> Self {
        let bytes = match kind {
            ArchiveKind::History => settings.history_size,
            ArchiveKind::Events | ArchiveKind::ExcessEvents => limits::EVENT_BYTES,
        };
        Self { age: settings.history_age, bytes }
    }

    /// The earliest time from which entries are still kept.
    pub(crate) fn oldest(self, now: Time) -> Time {
        Time::from_micros(now.as_micros().saturating_sub(self.age.as_micros() as u64))
    }
}
