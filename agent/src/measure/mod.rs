//! What the machine has and what is used of it, from procfs.

mod capacity;
mod cgroup;
mod host;
mod meter;
mod nvidia;
mod process_table;
mod shared_memory;
mod task_usage;

use std::time::Duration;

use offerd_resources::UNIT;

pub(crate) use capacity::{Capacity, capacity};
pub(crate) use meter::{Meter, Sample};
pub(crate) use nvidia::{GpuChoice, GpuNames};
pub(crate) use process_table::{Process, ProcessTable};
pub(crate) use task_usage::{Reading, Subject};

const PROC: &str = "/proc";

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
