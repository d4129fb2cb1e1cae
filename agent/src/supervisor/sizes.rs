//! Measures the files of running tasks and of volumes, each by itself, so that one which is huge or hangs delays no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::{TaskId, VolumeId};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::disk::{Volumes, WorkDir, tree};

/// Measuring rests for this many times as long as it works.
const REST_FACTOR: u32 = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Measured {
    /// Its sandbox, and what it has written over its image.
    Task(TaskId),
    Volume(VolumeId),
}

#[derive(Debug)]
pub(super) struct Sizes {
    work_dir: Arc<WorkDir>,
    volumes: Arc<Volumes>,
    /// When each was last measured, and how long that took. `None` while it is being measured.
    last: BTreeMap<Measured, Option<(Instant, Duration)>>,
    walks: JoinSet<(Measured, u64, Duration)>,
}

impl Sizes {
    pub(super) fn new(work_dir: Arc<WorkDir>, volumes: Arc<Volumes>) -> Self {
        Self { work_dir, volumes, last: BTreeMap::new(), walks: JoinSet::new() }
    }

    /// Begins to measure those of `wanted` that have rested for long enough.
    pub(super) fn measure_due(&mut self, wanted: impl Iterator<Item = Measured>) {
        let (now, before) = (Instant::now(), std::mem::take(&mut self.last));
        let all: Duration = before.values().flatten().map(|&(_, took)| took).sum();
        for id in wanted {
            let last = before.get(&id).copied().unwrap_or(Some((now, Duration::ZERO)));
            // Each may take its even part of the time. One that needs more waits as if all were measured in turn.
            let is_due = last.is_some_and(|(at, took)| {
                at + all.min(took * before.len() as u32) * REST_FACTOR <= now
            });
            self.last.insert(id, last.filter(|_| !is_due));
            if is_due {
                let folders = match id {
                    Measured::Task(task) => {
                        vec![self.work_dir.sandbox(task), self.work_dir.run_folder(task)]
                    }
                    Measured::Volume(volume) => vec![self.volumes.data(volume)],
                };
                self.walks.spawn(self.work_dir.run(move |_| {
                    let began = Instant::now();
                    (id, folders.iter().map(|folder| tree::size(folder)).sum(), began.elapsed())
                }));
            }
        }
    }

    /// The next size that has been measured, or `None` at once if none is being. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Option<(Measured, u64)> {
        let (id, size, took) = self.walks.join_next().await?.ok()?;
        if let Some(last) = self.last.get_mut(&id) {
            *last = Some((Instant::now(), took));
        }
        Some((id, size))
    }
}
