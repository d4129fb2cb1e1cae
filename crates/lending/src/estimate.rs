//! What owners can spare: their allocation, less a high percentile of recent use, less a margin.
//!
//! Each task is estimated by itself. The sum of percentiles is above the percentile of the sum, which
//! errs on the owners' side, and a task that comes or goes takes its history with it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use offerd_model::{Lends, TaskId, Time};

use crate::{CPUS, Config, KINDS, MEM, Task};

const WINDOW: Duration = Duration::from_secs(60);
/// The highest samples in the window are left out as outliers, one in every this many. That gives
/// the 95th percentile for cpus, and the peak for memory.
const OUTLIER_EVERY: [usize; 2] = [20, usize::MAX];
/// The part of an owner's allocation that is never lent, on top of what it uses.
const MARGIN_PERCENT: [u64; 2] = [5, 10];

#[derive(Debug, Clone, Default)]
pub(crate) struct Estimates(BTreeMap<TaskId, Window>);

#[derive(Debug, Clone, Default)]
struct Window {
    /// Oldest first.
    samples: VecDeque<(Time, [u64; 2])>,
    seen_at: Time,
}

impl Window {
    /// A high percentile of the task's recent use. It is never below the last sample,
    /// so that the estimate follows a rise at once.
    fn high_use(&self, kind: usize) -> Option<u64> {
        let mut uses: Vec<_> = self.samples.iter().map(|(_, used)| used[kind]).collect();
        let (last, count) = (*uses.last()?, uses.len());
        Some(last.max(*uses.select_nth_unstable(count - 1 - count / OUTLIER_EVERY[kind]).1))
    }
}

impl Estimates {
    pub(crate) fn spare(&mut self, tasks: &[Task<'_>], config: Config, now: Time) -> [u64; 2] {
        let mut spare = [0; 2];
        // A paused task has given its cpus up already, and its idleness says nothing of what it will use.
        let lends =
            |task: &&Task<'_>| task.record.lends != Lends::Never && !task.record.pauses.is_paused();
        for task in tasks.iter().filter(|task| !task.borrows()).filter(lends) {
            let window = self.0.entry(task.record.id).or_default();
            while window.samples.pop_front_if(|(at, _)| now - *at >= WINDOW).is_some() {}
            window.samples.extend(task.used.map(|used| (now, [used.cpus, used.mem])));
            window.seen_at = now;
            for kind in [CPUS, MEM].into_iter().filter(|&kind| kind == CPUS || config.memory) {
                let allocated = task.record.allocated.get(&KINDS[kind]);
                let used = match (&task.record.lends, window.high_use(kind)) {
                    (Lends::Beyond(expected), measured) if expected.names(&KINDS[kind]) => {
                        expected.get(&KINDS[kind]).max(measured.unwrap_or(0))
                    }
                    (_, Some(measured)) if task.age >= config.warmup => measured,
                    _ => allocated,
                };
                spare[kind] +=
                    allocated.saturating_sub(used + allocated * MARGIN_PERCENT[kind] / 100);
            }
        }
        self.0.retain(|_, window| window.seen_at == now);
        spare
    }
}
