//! Whether the history has every task of a job.

use std::collections::BTreeSet;

use offerd_client::{Gap, GapCause, JobView, TaskState, TaskView};

use super::usage_since::note_gap;
use crate::render::{count_of, remark};

/// What the history has of a job. The job's own counts are in the store, so they show a loss that left no mark.
#[derive(Default)]
pub(super) struct Coverage {
    succeeded: BTreeSet<u64>,
    /// The indices that have an attempt which has ended, in any way.
    ended: BTreeSet<u64>,
    gaps: Vec<Gap>,
}

impl Coverage {
    /// `is_all` means that the listing was of the job's whole life, so that its gaps replace those seen before.
    pub(super) fn add(&mut self, tasks: &[TaskView], gaps: Vec<Gap>, is_all: bool) {
        for TaskView { record, status, .. } in tasks {
            if status.state == TaskState::Finished {
                self.succeeded.insert(record.index);
            }
            if status.state.is_terminal() {
                self.ended.insert(record.index);
            }
        }
        if is_all {
            self.gaps = gaps;
        }
    }

    /// How many of the job's tasks have ended, and are not in the history. It is 0 if `index` is not among them.
    pub(super) fn missing(&self, job: &JobView, index: Option<u64>) -> u64 {
        let lacks = |found: &BTreeSet<u64>, count: u64| match index {
            Some(index) if found.contains(&index) => 0,
            _ => count.saturating_sub(found.len() as u64),
        };
        // A task can fail without ever starting, and is then in no history. So failures count only beside a gap.
        let ended = if self.gaps.is_empty() { 0 } else { job.succeeded + job.failed };
        lacks(&self.succeeded, job.succeeded).max(lacks(&self.ended, ended))
    }

    /// Warns of what is missing, and returns whether nothing is.
    pub(super) fn report(&self, job: &JobView, index: Option<u64>) -> bool {
        for &gap in &self.gaps {
            note_gap(gap);
        }
        let missing = self.missing(job, index);
        if missing > 0 {
            remark!(
                "offerd: the history lacks {} of job {}, so their output is missing here. It stays in the sandboxes on their agents",
                count_of(missing, "task"),
                job.id
            );
        }
        // The counts do not cover an attempt that was run again. Other gaps are routine, and mostly hold nothing of this job.
        let is_mishap = |gap: &Gap| matches!(gap.cause, GapCause::Unwritten | GapCause::Damaged);
        missing == 0 && !self.gaps.iter().any(is_mishap)
    }
}
