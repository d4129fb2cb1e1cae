//! What the machine has and what is used of it, from procfs.

mod capacity;
mod cgroup;
mod host;
mod nvidia;
mod process_table;
mod task_usage;

use std::path::Path;
use std::time::{Duration, Instant};

use offerd_model::agent::Report;
use offerd_model::{TaskId, Usage, UsageParts};
use offerd_resources::UNIT;

pub(crate) use capacity::{capacity, with_gpu_model};
pub(crate) use process_table::ProcessTable;

const PROC: &str = "/proc";

/// Turns counters into rates, from one sample to the next.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    /// When the last sample was taken, and the host's busy ticks then.
    last: Option<(Instant, u64)>,
    tasks: task_usage::TaskMeters,
}

impl Meter {
    /// Blocks while it reads. `roots` has the first process of each task.
    pub(crate) fn sample(&mut self, roots: &[(TaskId, i32)]) -> Report {
        let now = Instant::now();
        let host = self.sample_host(now).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot measure the host");
            Usage::default()
        });
        let table = if roots.is_empty() { ProcessTable::default() } else { ProcessTable::read() };
        Report::Usage { host, tasks: self.tasks.sample(roots, &table, now) }
    }

    fn sample_host(&mut self, now: Instant) -> procfs::ProcResult<Usage> {
        let busy = host::busy_ticks(Path::new(PROC))?;
        let cpus = self
            .last
            .replace((now, busy))
            .map_or(0, |(then, before)| cpus(busy.saturating_sub(before), now - then));
        Ok(UsageParts { cpus, mem: host::memory(Path::new(PROC))?.used }.into())
    }
}

/// Thousandths of a cpu.
fn cpus(ticks: u64, over: Duration) -> u64 {
    let micros = u128::from(ticks) * 1_000_000 / u128::from(procfs::ticks_per_second());
    (micros * u128::from(UNIT)).checked_div(over.as_micros()).unwrap_or(0) as u64
}
