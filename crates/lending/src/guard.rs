//! The pressure guard: it stops lending when processes wait, and then evicts borrowers.
//!
//! Lending on low CPU use alone ends in a spiral. Borrowers saturate a disk, everyone waits for it,
//! cpus look freer still, and more borrowers are let in. So waiting stops lending at once. If it
//! goes on, borrowers are evicted a few at a time, since the last few may be all that is too much.
//! Each time that this happens, lending rests for twice as long.

use std::time::Duration;

use offerd_model::{LendingState, Time};
use offerd_resources::{Kind, UNIT};

use crate::{Host, Task};

/// Lending stops when some process is stalled for this many thousandths of the time.
const IO_PRESSURE: u64 = 250;
const MEM_PRESSURE: u64 = 100;
/// If the kernel does not report pressure, lending stops when this much of all CPU time is iowait.
const IOWAIT_PERCENT: u64 = 15;
const LEAST_MEM_AVAILABLE_PERCENT: u64 = 5;
/// Lending stops when owners wait for cpus for this much of the CPU time that they get, unless they
/// wait for less than `LEAST_WAIT` in all.
const OWNERS_WAIT_PERCENT: u64 = 20;
const LEAST_WAIT: u64 = UNIT / 5;

/// How long trouble must last before each round of evictions. A shortage of memory does not wait.
const EVICT_EVERY: Duration = Duration::from_secs(2);
const EVICT_ONE_IN: usize = 4;
const FIRST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(320);
/// After this long with no eviction, the earlier ones are forgotten.
const MEMORY: Duration = Duration::from_secs(900);

#[derive(Debug, Clone, Default)]
pub(crate) struct Guard {
    /// Why lending has stopped, and when that trouble was last seen.
    stopped: Option<(LendingState, Time)>,
    /// While the trouble lasts: when the next borrowers go.
    evict_at: Option<Time>,
    /// How many times a stop of lending has led to evictions. Each doubles the rest that follows.
    strikes: u32,
    last_eviction: Time,
    /// Whether the present stop has been counted in `strikes`.
    has_struck: bool,
}

impl Guard {
    pub(crate) fn state(&self) -> LendingState {
        self.stopped.map_or(LendingState::Lending, |(why, _)| why)
    }

    /// Whether borrowers have lately had to be evicted for causing trouble.
    pub(crate) fn is_wary(&self) -> bool {
        self.strikes > 0
    }

    /// Takes in a sample, and returns how many of the `borrowers` to evict.
    pub(crate) fn observe(
        &mut self,
        host: &Host,
        tasks: &[Task<'_>],
        borrowers: usize,
        now: Time,
    ) -> usize {
        let Some(why) = trouble(host, tasks) else {
            let rest = offerd_model::doubled(FIRST_REST, self.strikes, LONGEST_REST);
            self.stopped.take_if(|(_, last)| now - *last >= rest);
            (self.evict_at, self.has_struck) = (None, self.has_struck && self.stopped.is_some());
            if now - self.last_eviction >= MEMORY {
                self.strikes = 0;
            }
            return 0;
        };
        self.stopped = Some((why, now));
        let is_due = *self.evict_at.get_or_insert(now + EVICT_EVERY) <= now;
        if borrowers == 0 || !(is_due || why == LendingState::MemoryPressure) {
            return 0;
        }
        (self.evict_at, self.last_eviction) = (Some(now + EVICT_EVERY), now);
        self.strikes += u32::from(!std::mem::replace(&mut self.has_struck, true));
        borrowers.div_ceil(EVICT_ONE_IN)
    }
}

fn trouble(Host { used, load, .. }: &Host, tasks: &[Task<'_>]) -> Option<LendingState> {
    let least_available = (used.mem + load.mem_available) / 100 * LEAST_MEM_AVAILABLE_PERCENT;
    let all_cpus = used.cpus + load.idle + load.iowait + load.steal;
    let waits_for_disks = match load.pressure {
        Some(pressure) => pressure.io >= IO_PRESSURE,
        None => load.iowait * 100 > all_cpus * IOWAIT_PERCENT,
    };
    if load.mem_available < least_available
        || load.pressure.is_some_and(|pressure| pressure.mem >= MEM_PRESSURE)
    {
        Some(LendingState::MemoryPressure)
    } else if waits_for_disks {
        Some(LendingState::IoPressure)
    } else {
        owners_wait(tasks).then_some(LendingState::OwnersWaiting)
    }
}

/// Whether owners are waiting for cpus. A wait counts only up to the cpus that the owner was
/// allocated and did not get, since a task with more threads than cpus always waits.
fn owners_wait(tasks: &[Task<'_>]) -> bool {
    let (mut got, mut missed) = (0, 0);
    for task in tasks.iter().filter(|task| !task.borrows()) {
        let used = task.used.map_or(0, |used| used.cpus);
        got += used;
        missed += task.waited.min(task.record.allocated.get(&Kind::CPUS).saturating_sub(used));
    }
    missed >= LEAST_WAIT && missed * 100 >= got * OWNERS_WAIT_PERCENT
}
