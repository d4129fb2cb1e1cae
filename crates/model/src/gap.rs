//! The parts of the history or of the events that a listing lacks.

use serde::Serialize;

use crate::Time;

coded_enum! {
    /// Why there is a gap.
    pub enum GapCause {
        /// A cause that this release does not know.
        Other = (0, "other"),
        /// The oldest entries have been dropped, for their age or for room.
        Retention = (1, "retention"),
        /// The master could not write them, as on a full disk.
        Unwritten = (2, "unwritten"),
        /// The master crashed in the moment between taking them and writing them.
        Crash = (3, "crash"),
        /// The master took over from another, and may not have copied the last of them.
        Takeover = (4, "takeover"),
        /// They were recorded by another master, or in another data folder, and were never copied to this one.
        NotCopied = (5, "not_copied"),
        /// Their file is torn, damaged or missing.
        Damaged = (6, "damaged"),
        /// They were events beyond a team's quota, and newer such events have taken their room.
        Quota = (7, "quota"),
        /// The listing has only the tasks in the master's memory. The history has more.
        NotInMemory = (8, "not_in_memory"),
        /// There are more events than one listing can have.
        TooMany = (9, "too_many"),
    }
}

record! {
    /// A stretch of time of which a listing may lack some entries.
    #[derive(Copy, Eq, Serialize)]
    pub struct Gap from GapParts {
        /// When it begins. It is the epoch if that is not known.
        pub from: Time,
        /// When it ends.
        pub until: Time,
        /// Why the entries are missing.
        pub cause: GapCause,
    }
}

impl Gap {
    #[doc(hidden)]
    pub fn new(cause: GapCause, from: Time, until: Time) -> Self {
        Self { from: from.min(until), until, cause }
    }

    /// Leaves one gap for each cause, which spans all that had it.
    #[doc(hidden)]
    pub fn merge(mut gaps: Vec<Self>) -> Vec<Self> {
        gaps.sort_by_key(|gap| (gap.cause, gap.from));
        gaps.dedup_by(|next, kept| {
            let is_same = next.cause == kept.cause;
            if is_same {
                kept.until = kept.until.max(next.until);
            }
            is_same
        });
        gaps
    }
}

/// One line, with the cause and any next step.
impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { from, until, cause } = *self;
        let why = match cause {
            GapCause::Retention => {
                return write!(
                    f,
                    "the history is whole only from {until}: see history-age and history-size in `offerd config list`"
                );
            }
            GapCause::NotInMemory => {
                return write!(
                    f,
                    "tasks that ended before {until} are left out: --since lists them"
                );
            }
            GapCause::TooMany => {
                return write!(
                    f,
                    "events before {until} are left out: choose fewer with --kind or --role"
                );
            }
            GapCause::Unwritten => "the master could not write to its disk",
            GapCause::Crash => "the master crashed before it had written its last entries",
            GapCause::Takeover => "this master took over, and may not have copied the last entries",
            GapCause::NotCopied => "this master's data folder has no copy of that time",
            GapCause::Damaged => "a file in the master's data folder is torn, damaged or missing",
            GapCause::Quota => "events beyond a team's quota have been dropped",
            GapCause::Other => "the master's log may say why",
        };
        if from == Time::default() {
            write!(f, "the history has a gap before {until}: {why}")
        } else {
            write!(f, "the history has a gap between {from} and {until}: {why}")
        }
    }
}
