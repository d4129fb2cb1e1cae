//! What a job waits for before it asks for room: other jobs, and its list.
//!
//! None of this is stored. A job that is loaded waits again, and is told at once of the jobs that have ended.

use offerd_client::{Invalid, Items, JobId, JobState, Reason, Time};

use super::Detached;

impl Detached {
    /// The jobs whose ends it has yet to hear of.
    pub fn waits_for(&self) -> impl Iterator<Item = JobId> {
        self.waits_for.iter().copied().filter(|_| self.ended_at.is_none())
    }

    /// Tells it that another job has ended, or with `None` that the cluster no longer knows that job.
    pub fn hear_of_end(&mut self, other: JobId, state: Option<JobState>, now: Time) {
        if !self.waits_for.remove(&other) {
            return;
        }
        self.is_changed = true;
        let must_succeed = self.job().dependencies().any(|dependency| dependency == (other, true));
        let fate = match state {
            _ if !must_succeed => None,
            Some(JobState::Finished) => None,
            Some(JobState::Killed) => Some("was killed"),
            Some(_) => Some("failed"),
            // It must have succeeded, if this job has ever launched a task.
            None => (self.scheduler.batch.fresh == 0).then_some("is no longer known"),
        };
        if let Some(fate) = fate {
            self.fail_rest(
                Reason::Dependency,
                format!("job {other}, which had to succeed first, {fate}"),
                now,
            );
        }
        self.update_hold();
    }

    /// Whether it needs its list, and has not been given it.
    pub fn lacks_items(&self) -> bool {
        self.job().items.is_some()
            && self.scheduler.template.items.is_none()
            && self.ended_at.is_none()
            && self.scheduler.batch.may_launch()
    }

    pub fn set_items(&mut self, items: Items) -> Result<(), Invalid> {
        self.scheduler.set_items(items)?;
        self.update_hold();
        Ok(())
    }

    /// Tells it that its list cannot be had.
    pub fn lose_items(&mut self, why: &str, now: Time) {
        self.fail_rest(Reason::BadInput, format!("its list cannot be read: {why}"), now);
    }

    fn fail_rest(&mut self, reason: Reason, why: String, now: Time) {
        self.scheduler.fail_rest(reason, why, &mut self.session, self.clock_offset.date(now));
        self.is_changed = true;
    }

    pub(super) fn update_hold(&mut self) {
        self.scheduler.batch.is_held = !self.waits_for.is_empty() || self.lacks_items();
    }
}
