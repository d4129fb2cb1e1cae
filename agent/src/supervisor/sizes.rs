//! Measures the sandboxes of running tasks, each by itself, so that one which is huge or hangs delays no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::TaskId;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::disk::{WorkDir, tree};

/// Measuring rests for this many times as long as it works.
const REST_FACTOR: u32 = 50;

#[derive(Debug)]
pub(super) struct Sizes {
    work_dir: Arc<WorkDir>,
    /// When each sandbox was last measured, and how long that took. `None` while it is being measured.
    last: BTreeMap<TaskId, Option<(Instant, Duration)>>,
    walks: JoinSet<(TaskId, u64, Duration)>,
}

impl Sizes {
    pub(super) fn new(work_dir: Arc<WorkDir>) -> Self {
        Self { work_dir, last: BTreeMap::new(), walks: JoinSet::new() }
    }

    /// Begins to measure those of the `running` tasks that have rested for long enough.
    pub(super) fn measure_due(&mut self, running: impl Iterator<Item = TaskId>) {
        let (now, before) = (Instant::now(), std::mem::take(&mut self.last));
        let all: Duration = before.values().flatten().map(|&(_, took)| took).sum();
        for id in running {
            let last = before.get(&id).copied().unwrap_or(Some((now, Duration::ZERO)));
            // A sandbox may take its even part of the time. One that needs more waits as if all were measured in turn.
            let is_due = last.is_some_and(|(at, took)| {
                at + all.min(took * before.len() as u32) * REST_FACTOR <= now
            });
            self.last.insert(id, last.filter(|_| !is_due));
            if is_due {
                self.walks.spawn(self.work_dir.run(move |work_dir| {
                    let began = Instant::now();
                    (id, tree::size(&work_dir.sandbox(id)), began.elapsed())
                }));
            }
        }
    }

    /// The next size that has been measured, or `None` at once if none is being. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Option<(TaskId, u64)> {
        let (id, size, took) = self.walks.join_next().await?.ok()?;
        if let Some(last) = self.last.get_mut(&id) {
            *last = Some((Instant::now(), took));
        }
        Some((id, size))
    }
}
