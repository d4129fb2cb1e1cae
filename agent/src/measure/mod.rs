//! What the machine has and what is used of it, from procfs.

mod capacity;
mod cgroup;
mod host;
mod nvidia;
mod process_table;
mod task_usage;

use std::path::Path;
use std::time::{Duration, Instant};

use offerd_model::{HostLoad, Usage};
use offerd_resources::UNIT;

pub(crate) use capacity::{capacity, with_gpu_model};
pub(crate) use process_table::ProcessTable;
pub(crate) use task_usage::{Reading, Subject};

const PROC: &str = "/proc";

/// Turns counters into rates, from one sample to the next.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    host: host::HostMeter,
    tasks: task_usage::TaskMeters,
}

#[derive(Debug)]
pub(crate) struct Sample {
    /// `None` the first time, when no rate is known, and if the machine cannot be measured.
    pub(crate) host: Option<(Usage, HostLoad)>,
    pub(crate) tasks: Vec<Reading>,
}

impl Meter {
    /// Measures the machine and the tasks. It blocks while it reads.
    pub(crate) fn sample(&mut self, subjects: &[Subject], work_dir: &Path) -> Sample {
        let now = Instant::now();
        let mut host = self.host.sample(Path::new("/"), now).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot measure the host");
            None
        });
        if let (Some((used, _)), Ok(disk)) = (&mut host, rustix::fs::statvfs(work_dir)) {
            used.disk = disk.f_blocks.saturating_sub(disk.f_bfree).saturating_mul(disk.f_frsize);
        }
        let needs_table = subjects.iter().any(|subject| subject.cgroup.is_none());
        let table = if needs_table { ProcessTable::read() } else { ProcessTable::default() };
        Sample { host, tasks: self.tasks.sample(subjects, &table, now) }
    }
}

/// CPU time over a span of wall time, in thousandths of a cpu.
pub(crate) fn cpus(time: Duration, over: Duration) -> u64 {
    (time.as_micros() * u128::from(UNIT)).checked_div(over.as_micros()).unwrap_or(0) as u64
}

fn per_second(amount: u64, over: Duration) -> u64 {
    (u128::from(amount) * 1_000_000).checked_div(over.as_micros()).unwrap_or(0) as u64
}

fn of_ticks(ticks: u64) -> Duration {
    Duration::from_secs(ticks) / procfs::ticks_per_second() as u32
}
