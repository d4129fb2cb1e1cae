//! What revocations have cost each piece of work, so that the allocator can make sure that it finishes.
//!
//! A piece of work is one index of one demand. This is not stored: under a new master it starts from nothing.

use offerd_allocator::Losses;
use offerd_model::{DemandId, FrameworkId, Preemption, TaskState, Time, limits};
use rustc_hash::FxHashMap;

use super::Task;

#[derive(Debug, Clone, Default)]
pub(crate) struct LostWork(FxHashMap<FrameworkId, FxHashMap<(DemandId, u64), Losses>>);

impl LostWork {
    pub(crate) fn of(&self, framework: FrameworkId, demand: &DemandId, index: u64) -> Losses {
        let losses = self.0.get(&framework).and_then(|all| all.get(&(demand.clone(), index)));
        losses.copied().unwrap_or_default()
    }

    pub(crate) fn note_end(&mut self, task: &Task, now: Time) {
        let record = task.record();
        let work = || (record.demand.clone(), record.index);
        match task.status().state {
            _ if record.preemption == Preemption::Restart => {}
            TaskState::Revoked => {
                let all = self.0.entry(record.framework).or_default();
                if all.len() < limits::REVOKED_WORK || all.contains_key(&work()) {
                    let losses = all.entry(work()).or_default();
                    losses.count = losses.count.saturating_add(1);
                    losses.time += record.run_time(now);
                }
            }
            TaskState::Finished if record.gang.is_none() => {
                if let Some(all) = self.0.get_mut(&record.framework) {
                    all.remove(&work());
                }
            }
            _ => {}
        }
    }

    pub(crate) fn forget(&mut self, framework: FrameworkId) {
        self.0.remove(&framework);
    }
}
