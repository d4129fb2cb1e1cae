//! Takes samples of the machine and of the tasks.
//!
//! Some files in `/proc` hang when their process does. So each task is read by a call of its own, and a sample does not
//! wait for one that has stalled. That task is left out until its call returns.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use offerd_model::{HostLoad, TaskId, Usage};
use tokio::time::timeout;

use super::host::{self, HostMeter};
use super::task_usage::{Snapshot, TaskMeter};
use super::{PROC, ProcessTable, Reading, Subject};
use crate::pool::{Pool, STALL};

/// How long a sample waits for the list of all processes.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(3);

/// Turns counters into rates, from one sample to the next.
pub(crate) struct Meter {
    pool: Pool,
    host: HostMeter,
    last_sample: Option<Instant>,
    /// A task that is being read has no meter here.
    tasks: BTreeMap<TaskId, Option<TaskMeter>>,
    /// A snapshot that an earlier sample has given up waiting for.
    late_snapshot: Option<BoxFuture<'static, Snapshot>>,
    reads: FuturesUnordered<BoxFuture<'static, (TaskMeter, Reading)>>,
}

#[derive(Debug)]
pub(crate) struct Sample {
    /// `None` the first time, when no rate is known, and if the machine cannot be measured.
    pub(crate) host: Option<(Usage, HostLoad)>,
    pub(crate) tasks: Vec<Reading>,
}

impl Meter {
    pub(crate) fn new() -> Self {
        Self {
            pool: Pool::new("offerd-meter", 1),
            host: HostMeter::default(),
            last_sample: None,
            tasks: BTreeMap::new(),
            late_snapshot: None,
            reads: FuturesUnordered::new(),
        }
    }

    pub(crate) async fn sample(&mut self, subjects: Vec<Subject>) -> Sample {
        let mut meter = std::mem::take(&mut self.host);
        let host = self.pool.run(move || (meter.sample(Path::new("/"), Instant::now()), meter));
        let tasks = self.read_tasks(subjects).await;
        let (host, meter) = host.await;
        self.host = meter;
        let host = host.inspect_err(|error| tracing::warn!(%error, "cannot measure the host"));
        Sample { host: host.ok().flatten(), tasks }
    }

    async fn read_tasks(&mut self, subjects: Vec<Subject>) -> Vec<Reading> {
        let needs_table = subjects.iter().any(|subject| subject.cgroup.is_none());
        let Some(snapshot) = self.snapshot(needs_table).await.map(Arc::new) else {
            return Vec::new();
        };
        let last_sample = self.last_sample.replace(snapshot.at);
        let (before, mut awaited) = (std::mem::take(&mut self.tasks), BTreeSet::new());
        for subject in subjects {
            self.tasks.insert(subject.id, None);
            let meter = before.get(&subject.id).copied();
            if let Some(mut meter) = meter.unwrap_or(Some(TaskMeter::since(last_sample))) {
                awaited.insert(subject.id);
                let snapshot = snapshot.clone();
                let read = move || {
                    let reading = meter.read(&subject, &snapshot);
                    (meter, reading)
                };
                self.reads.push(self.pool.run(read).boxed());
            }
        }
        let mut readings = Vec::new();
        loop {
            let patience = if awaited.is_empty() { Duration::ZERO } else { 2 * STALL };
            let Ok(Some((meter, reading))) = timeout(patience, self.reads.next()).await else {
                return readings;
            };
            awaited.remove(&reading.id);
            if let Some(slot) = self.tasks.get_mut(&reading.id) {
                *slot = Some(meter);
                readings.push(reading);
            }
        }
    }

    /// A snapshot that comes late is used by the next sample. It finds no processes of the tasks that are newer.
    async fn snapshot(&mut self, needs_table: bool) -> Option<Snapshot> {
        if !needs_table {
            return Some(Snapshot {
                at: Instant::now(),
                table: ProcessTable::default(),
                shared_memory: 0,
            });
        }
        let take = || Snapshot {
            at: Instant::now(),
            table: ProcessTable::read(),
            shared_memory: host::memory(Path::new(PROC)).map_or(0, |memory| memory.shared),
        };
        let snapshot = self.late_snapshot.get_or_insert_with(|| self.pool.run(take).boxed());
        let snapshot = timeout(SNAPSHOT_TIMEOUT, snapshot).await.ok()?;
        self.late_snapshot = None;
        Some(snapshot)
    }
}
