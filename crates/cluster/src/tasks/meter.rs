//! Sums what a task has been allocated and has used over time, for the history.

use std::time::Duration;

use offerd_model::history::{Hours, HoursParts};
use offerd_model::{Consumed, TaskRecord, Time};
use offerd_resources::{Kind, UNIT};

const GIB: f64 = (1 << 30) as f64;

fn hours(time: Duration) -> f64 {
    time.as_secs_f64() / 3600.0
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Meter {
    /// When the task was last resized, how long it had run by then, and what it had been allocated.
    resized: Option<(Time, Duration, Hours)>,
    mem: Option<MemoryUse>,
}

#[derive(Debug, Clone, Copy)]
struct MemoryUse {
    first_report: Time,
    last_report: Time,
    gib_hours: f64,
}

impl Meter {
    /// The task has used `bytes` of memory since the last call.
    pub(super) fn note_mem(&mut self, bytes: u64, now: Time) {
        let mem = self.mem.get_or_insert(MemoryUse {
            first_report: now,
            last_report: now,
            gib_hours: 0.0,
        });
        mem.gib_hours += bytes as f64 / GIB * hours(now - mem.last_report);
        mem.last_report = now;
    }

    /// The task is being resized, and `record` still has its old size.
    pub(super) fn note_resize(&mut self, record: &TaskRecord, now: Time) {
        self.resized = Some((now, record.run_time(now), self.allocated(record, now)));
    }

    /// Its cpus count only while it is not paused.
    pub(super) fn allocated(&self, record: &TaskRecord, until: Time) -> Hours {
        let (since, ran, mut sum) =
            self.resized.unwrap_or((record.launched_at, Duration::ZERO, Hours::default()));
        let amount = |kind, unit: f64| record.allocated.get(&kind) as f64 / unit;
        let (held, running) =
            (hours(until - since), hours(record.run_time(until).saturating_sub(ran)));
        let more = HoursParts {
            cpu_hours: amount(Kind::CPUS, UNIT as f64) * running,
            mem_gib_hours: amount(Kind::MEM, GIB) * held,
            gpu_hours: amount(Kind::GPUS, UNIT as f64) * held,
        };
        sum.add(more.into(), 1.0);
        sum
    }

    /// Memory counts at its average between the first report and the last. For a task that was too short to have
    /// an average, it counts at its peak.
    pub(super) fn used(&self, consumed: Consumed, lifetime: Duration) -> Hours {
        let mean_gib = match self.mem {
            Some(mem) if mem.gib_hours > 0.0 => {
                mem.gib_hours / hours(mem.last_report - mem.first_report)
            }
            _ => consumed.peak_mem as f64 / GIB,
        };
        HoursParts {
            cpu_hours: hours(consumed.cpu_time),
            mem_gib_hours: mean_gib * hours(lifetime),
            gpu_hours: 0.0,
        }
        .into()
    }
}
