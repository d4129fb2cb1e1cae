//! The jobs in the leader's memory, indexed so that a round looks only at those that need it.

use std::collections::{BTreeMap, BTreeSet};

use offerd_jobs::detached::Detached;
use offerd_model::{JobId, Time};

/// A job is *awake* from when it is changed or its timer fires, until [`JobTable::sleep`].
#[derive(Default)]
pub(super) struct JobTable {
    rows: BTreeMap<JobId, Row>,
    awake: BTreeSet<JobId>,
    timers: BTreeSet<(Time, JobId)>,
    /// The jobs that have ended, in the order in which they did.
    ended: BTreeSet<(Time, JobId)>,
}

struct Row {
    job: Detached,
    timer: Option<Time>,
}

impl JobTable {
    pub(super) fn insert(&mut self, id: JobId, job: Detached) {
        move_entry(&mut self.ended, id, None, job.ended_at());
        self.rows.insert(id, Row { job, timer: None });
        self.awake.insert(id);
    }

    pub(super) fn get(&self, id: JobId) -> Option<&Detached> {
        self.rows.get(&id).map(|row| &row.job)
    }

    /// Changes a job, and wakes it. This is the only way to change one, so the indexes cannot go stale.
    pub(super) fn update<T>(&mut self, id: JobId, change: impl FnOnce(&mut Detached) -> T) -> T {
        let job = &mut self.rows.get_mut(&id).expect("the job is in the table").job;
        let ended_before = job.ended_at();
        let result = change(job);
        move_entry(&mut self.ended, id, ended_before, job.ended_at());
        self.awake.insert(id);
        result
    }

    pub(super) fn remove(&mut self, id: JobId) -> Detached {
        let Row { job, timer } = self.rows.remove(&id).expect("the job is in the table");
        move_entry(&mut self.ended, id, job.ended_at(), None);
        move_entry(&mut self.timers, id, timer, None);
        self.awake.remove(&id);
        job
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = &Detached> {
        self.rows.values().map(|row| &row.job)
    }

    /// How many jobs have not ended.
    pub(super) fn under_way(&self) -> usize {
        self.rows.len() - self.ended.len()
    }

    pub(super) fn ended(&self) -> usize {
        self.ended.len()
    }

    /// The job that ended longest ago, and when.
    pub(super) fn first_ended(&self) -> Option<(Time, JobId)> {
        self.ended.first().copied()
    }

    /// Wakes the jobs whose timers have fired.
    pub(super) fn wake_due(&mut self, now: Time) {
        self.awake.extend(self.timers.iter().take_while(|&&(at, _)| at <= now).map(|&(_, id)| id));
    }

    pub(super) fn awake(&self) -> Vec<JobId> {
        self.awake.iter().copied().collect()
    }

    /// Leaves a job alone until it is changed, or until `timer`.
    pub(super) fn sleep(&mut self, id: JobId, timer: Option<Time>) {
        let row = self.rows.get_mut(&id).expect("the job is in the table");
        move_entry(&mut self.timers, id, row.timer, timer);
        row.timer = timer;
        self.awake.remove(&id);
    }

    pub(super) fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|&(at, _)| at)
    }
}

fn move_entry(
    index: &mut BTreeSet<(Time, JobId)>,
    id: JobId,
    from: Option<Time>,
    to: Option<Time>,
) {
    if let Some(from) = from {
        index.remove(&(from, id));
    }
    if let Some(to) = to {
        index.insert((to, id));
    }
}
