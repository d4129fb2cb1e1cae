//! Which index runs next, and what follows each end. Its size does not depend on the job's.

use std::collections::{BTreeMap, BTreeSet};

use offerd_client::{Status, TaskState};

use crate::Progress;

/// Losses of one task that cost it no retry. One that takes its agent down must not do so for ever.
const FREE_LOSSES: u32 = 3;

#[derive(Debug)]
pub(crate) struct Batch {
    count: u64,
    retries: u32,
    /// The lowest index that has never been launched.
    fresh: u64,
    again: BTreeSet<u64>,
    setbacks: BTreeMap<u64, Setbacks>,
    stopping: bool,
    pub(crate) progress: Progress,
}

#[derive(Debug, Default)]
struct Setbacks {
    failures: u32,
    losses: u32,
}

impl Batch {
    pub(crate) fn new(count: u64, retries: u32) -> Self {
        Self {
            count,
            retries,
            fresh: 0,
            again: BTreeSet::new(),
            setbacks: BTreeMap::new(),
            stopping: false,
            progress: Progress::default(),
        }
    }

    /// The lowest index that is waiting, which now counts as running.
    pub(crate) fn launch(&mut self) -> Option<u64> {
        if self.stopping {
            return None;
        }
        let index = self.again.pop_first().or((self.fresh < self.count).then_some(self.fresh))?;
        self.fresh = self.fresh.max(index + 1);
        self.progress.running += 1;
        Some(index)
    }

    /// Takes in the end of an attempt, and says whether the task is to run again.
    pub(crate) fn ended(&mut self, index: u64, status: &Status) -> bool {
        self.progress.running -= 1;
        self.progress.revoked += u64::from(status.state == TaskState::Revoked);
        if !self.stopping && self.deserves_another_try(index, status) {
            return self.again.insert(index);
        }
        self.setbacks.remove(&index);
        if status.state == TaskState::Finished {
            self.progress.succeeded += 1;
        } else {
            self.progress.failed += 1;
            self.progress.last_failure = Some(status.clone());
        }
        false
    }

    /// From now on nothing is launched.
    pub(crate) fn stop(&mut self) {
        self.stopping = true;
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping
    }

    pub(crate) fn has_waiting(&self) -> bool {
        !self.stopping && (self.fresh < self.count || !self.again.is_empty())
    }

    pub(crate) fn is_over(&self) -> bool {
        self.progress.running == 0 && !self.has_waiting()
    }

    fn deserves_another_try(&mut self, index: u64, status: &Status) -> bool {
        if !matches!(status.state, TaskState::Failed | TaskState::Lost) {
            return status.was_interrupted();
        }
        let setbacks = self.setbacks.entry(index).or_default();
        if status.state == TaskState::Lost && setbacks.losses < FREE_LOSSES {
            setbacks.losses += 1;
            return true;
        }
        setbacks.failures += 1;
        setbacks.failures <= self.retries
    }
}

#[cfg(test)]
mod tests {
    use offerd_client::Time;

    use super::*;

    fn attempts_when_each_ends_as(state: TaskState, retries: u32) -> usize {
        let mut batch = Batch::new(1, retries);
        std::iter::from_fn(|| {
            batch.launch().map(|index| batch.ended(index, &Status::new(state, Time::default())))
        })
        .take(100)
        .count()
    }

    #[test]
    fn only_a_failure_uses_up_retries_and_a_kill_is_final() {
        use TaskState::*;
        let attempts = [Finished, Failed, Killed, Lost, Revoked, NeverStarted]
            .map(|state| attempts_when_each_ends_as(state, 2));
        assert_eq!(attempts, [1, 3, 1, 6, 100, 100]);
    }

    #[test]
    fn a_revoked_task_runs_again_before_any_later_one() {
        let mut batch = Batch::new(u64::MAX, 0);
        assert_eq!([(); 3].map(|()| batch.launch()), [0, 1, 2].map(Some));
        for index in [2, 1] {
            batch.ended(index, &Status::new(TaskState::Revoked, Time::default()));
        }
        assert_eq!([(); 3].map(|()| batch.launch()), [1, 2, 3].map(Some));
    }
}
