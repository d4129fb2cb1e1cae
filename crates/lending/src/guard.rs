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

/// Thousandths of the time for which some process is stalled.
const IO_PRESSURE: u64 = 250;
const MEM_PRESSURE: u64 = 100;
/// Where the kernel tells no pressure: the part of all CPU time that is iowait.
const IOWAIT_PERCENT: u64 = 15;
const LEAST_MEM_AVAILABLE_PERCENT: u64 = 5;
/// Of the CPU time that the owners get. Waiting less than `LEAST_WAIT` is never trouble.
const OWNERS_WAIT_PERCENT: u64 = 20;
const LEAST_WAIT: u64 = UNIT / 5;

/// How long trouble must last before each lot of evictions, but for a shortage of memory.
const EVICT_EVERY: Duration = Duration::from_secs(2);
const EVICT_ONE_IN: usize = 4;
const FIRST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(320);
/// After so long with no eviction, the earlier ones are forgotten.
const MEMORY: Duration = Duration::from_secs(900);

#[derive(Debug, Clone, Default)]
pub(crate) struct Guard {
    /// Why it has stopped lending, and when that was last so.
    stopped: Option<(LendingState, Time)>,
    /// While the trouble lasts: when the next borrowers go.
    evict_at: Option<Time>,
    /// The stops that came to evictions, and the time of the last eviction.
    strikes: u32,
    last_eviction: Time,
    has_struck: bool,
}

impl Guard {
    pub(crate) fn state(&self) -> LendingState {
        self.stopped.map_or(LendingState::Lending, |(why, _)| why)
    }

    pub(crate) fn is_wary(&self) -> bool {
        self.strikes > 0
    }

    /// Returns how many of the `borrowers` are to go.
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

/// Only a wait for cpus that an owner was allocated counts. One with more threads than cpus always waits.
fn owners_wait(tasks: &[Task<'_>]) -> bool {
    let (mut got, mut missed) = (0, 0);
    for task in tasks.iter().filter(|task| !task.borrows()) {
        let used = task.used.map_or(0, |used| used.cpus);
        got += used;
        missed += task.waited.min(task.record.allocated.get(&Kind::CPUS).saturating_sub(used));
    }
    missed >= LEAST_WAIT && missed * 100 >= got * OWNERS_WAIT_PERCENT
}
