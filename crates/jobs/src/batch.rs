//! Which index runs next, and what follows each end. Its memory does not grow with the job's count.

use std::collections::BTreeMap;

use offerd_client::{IndexSet, Reason, Status, TaskState, Time};

use crate::attempts::Attempts;
use crate::indices::Indices;
use crate::retries::{Retries, back_off};
use crate::{Job, Progress};

/// How often a task can be lost, or fail in a way that is probably its agent's fault, before that uses up a
/// retry. It is bounded, since a task that takes its agent down must not do so for ever.
const FREE_LOSSES: u32 = 3;
/// How many waiting retries are searched for one that may run on the offered agent.
const RETRIES_LOOKED_AT: usize = 64;

#[derive(Debug)]
pub(crate) struct Batch {
    indices: IndexSet,
    retries: u32,
    max_running: u64,
    max_fails: u64,
    /// Whether it waits for other jobs, or for its list.
    pub(crate) is_held: bool,
    /// A gang's are counted under index 0.
    pub(crate) attempts: Attempts,
    /// No index from this one on has ever been launched.
    pub(crate) fresh: u64,
    /// The indices that wait to run again.
    pub(crate) again: Retries,
    /// When a gang that keeps failing may be tried again.
    gang_waits_until: Option<Time>,
    /// The indices that have failed for good. It is empty for a gang.
    pub(crate) failed: Indices,
    /// The failures and losses of each unfinished index. A gang's are counted under index 0.
    pub(crate) setbacks: BTreeMap<u64, Setbacks>,
    stopping: bool,
    /// Whether the master no longer accepts the job. Unlike stopping, this leaves running tasks alone.
    refused: bool,
    /// What would fail each of its tasks, such as a missing image. It then launches no more.
    common_failure: Option<Status>,
    /// Whether its task reads a client's input, which cannot be given to it a second time.
    is_interactive: bool,
    is_gang: bool,
    /// Set when a task of a gang has not succeeded, which spoils the attempt of the whole gang. It has
    /// that task's end, and whether the gang will be tried again.
    pub(crate) spoilt: Option<(Status, bool)>,
    pub(crate) progress: Progress,
}

/// What follows the end of an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Consequence {
    /// The task will run again.
    pub(crate) again: bool,
    /// It is the first of a gang to go wrong, so the others are to be killed.
    pub(crate) spoils_gang: bool,
    /// Its gang's attempt was already spoilt when it ended.
    pub(crate) follows: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Setbacks {
    pub(crate) failures: u32,
    pub(crate) losses: u32,
}

impl Batch {
    pub(crate) fn new(job: &Job) -> Self {
        Self {
            indices: job.indices.clone().unwrap_or_else(|| IndexSet::first(job.count)),
            retries: job.retries,
            max_running: job.max_running.unwrap_or(u64::MAX),
            max_fails: job.max_fails.unwrap_or(u64::MAX),
            is_held: false,
            is_interactive: job.task.has_input || job.task.terminal.is_some(),
            attempts: Attempts::default(),
            fresh: 0,
            again: Retries::default(),
            gang_waits_until: None,
            failed: Indices::default(),
            setbacks: BTreeMap::new(),
            stopping: false,
            refused: false,
            common_failure: None,
            is_gang: job.placement.gang.is_some(),
            spoilt: None,
            progress: Progress::default(),
        }
    }

    /// Takes the next index to launch, and counts it as running. Retries come first, lowest first, but
    /// for those that are excluded from the offered agent.
    pub(crate) fn launch(&mut self, is_excluded: impl Fn(u64) -> bool) -> Option<u64> {
        if self.waiting() == 0 {
            return None;
        }
        let retry = self.again.take(RETRIES_LOOKED_AT, is_excluded);
        let index = retry.or_else(|| self.indices.next_from(self.fresh))?;
        self.fresh = self.fresh.max(index + 1);
        self.progress.running += 1;
        Some(index)
    }

    pub(crate) fn attempt_of(&self, index: u64) -> u32 {
        self.attempts.of(if self.is_gang { 0 } else { index })
    }

    /// Records the end of an attempt.
    pub(crate) fn ended(&mut self, index: u64, status: &Status) -> Consequence {
        use Reason::{BadImage, BadInput, BadSecret, OverQuota};
        if matches!(status.reason, Some(BadImage | BadSecret | BadInput | OverQuota)) {
            self.common_failure.get_or_insert_with(|| status.clone());
        }
        let consequence = self.count_end(index, status);
        self.count_common_failure();
        consequence
    }

    /// Fails every task that has not been launched. Those that are under way run on.
    pub(crate) fn fail_rest(&mut self, why: Status) {
        self.common_failure.get_or_insert(why);
        self.count_common_failure();
    }

    /// The indices are not marked one by one, since a job may have billions.
    fn count_common_failure(&mut self) {
        if self.common_failure.is_some() && self.progress.running == 0 {
            self.progress.failed = self.indices.count() - self.progress.succeeded;
            self.progress.last_failure.clone_from(&self.common_failure);
        }
    }

    fn count_end(&mut self, index: u64, status: &Status) -> Consequence {
        self.progress.running -= 1;
        self.progress.revoked += u64::from(status.state == TaskState::Revoked);
        self.progress.succeeded += u64::from(status.state == TaskState::Finished);
        if self.is_gang {
            return self.ended_in_gang(status);
        }
        match status.state {
            TaskState::Finished => self.attempts.forget(index),
            TaskState::NeverStarted => {}
            _ => self.attempts.count_one(index),
        }
        let again = !self.stopping && self.deserves_another_try(index, status);
        if again {
            self.again.add(index..index + 1);
        } else {
            self.setbacks.remove(&index);
            if status.state != TaskState::Finished {
                self.failed.add(index..index + 1);
                self.progress.failed += 1;
                self.progress.last_failure = Some(status.clone());
            }
        }
        Consequence { again, spoils_gang: false, follows: false }
    }

    /// A gang's next attempt begins only when every task of this attempt has ended.
    fn ended_in_gang(&mut self, status: &Status) -> Consequence {
        let spoils_gang = status.state != TaskState::Finished
            && (self.spoilt.is_none() || status.reason == Some(Reason::KilledByOperator));
        if spoils_gang {
            self.spoilt = Some((status.clone(), self.deserves_another_try(0, status)));
        }
        let again = !self.stopping && self.spoilt.as_ref().is_some_and(|&(_, again)| again);
        let consequence =
            Consequence { again, spoils_gang, follows: self.spoilt.is_some() && !spoils_gang };
        let spoilt = self.spoilt.take_if(|_| self.progress.running == 0);
        if spoilt.as_ref().is_some_and(|(cause, _)| cause.state != TaskState::NeverStarted) {
            self.attempts.count_one(0);
        }
        match spoilt {
            Some(_) if again => (self.fresh, self.progress.succeeded) = (0, 0),
            Some((cause, _)) => {
                (self.progress.failed, self.progress.last_failure) =
                    (self.indices.count() - self.progress.succeeded, Some(cause))
            }
            None => {}
        }
        consequence
    }

    /// Makes a task that is to run again after a failure wait for its turn. Call it after [`Self::ended`].
    pub(crate) fn back_off(&mut self, index: u64, now: Time) {
        let counted_under = if self.is_gang { 0 } else { index };
        let wait = back_off(self.setbacks.get(&counted_under).map_or(0, |own| own.failures));
        match (wait.is_zero(), self.is_gang) {
            (true, _) => {}
            (false, true) => self.gang_waits_until = Some(now + wait),
            (false, false) => self.again.delay(index, now + wait),
        }
    }

    /// Ends the waits that are over.
    pub(crate) fn advance(&mut self, now: Time) {
        self.again.advance(now);
        self.gang_waits_until.take_if(|until| *until <= now);
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.again.next_deadline().or(self.gang_waits_until).filter(|_| self.may_launch())
    }

    /// From now on nothing is launched.
    pub(crate) fn stop(&mut self) {
        self.stopping = true;
    }

    /// Runs again each task that did not succeed. A gang must be over, and runs again whole.
    pub(crate) fn reopen(&mut self) {
        for run in std::mem::take(&mut self.failed).runs() {
            self.again.add(run);
        }
        if self.is_gang {
            (self.fresh, self.progress.succeeded) = (0, 0);
        }
        if self.progress.running == 0 {
            self.setbacks.clear();
        }
        self.again.end_waits();
        (self.gang_waits_until, self.common_failure) = (None, None);
        (self.stopping, self.progress.failed, self.progress.last_failure) = (false, 0, None);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping
    }

    pub(crate) fn refuse(&mut self) {
        self.refused = true;
    }

    /// Whether it will never launch again, though it has not been stopped.
    pub(crate) fn is_refused(&self) -> bool {
        self.refused || self.common_failure.is_some() || self.progress.failed >= self.max_fails
    }

    pub(crate) fn may_launch(&self) -> bool {
        !self.stopping && !self.is_refused()
    }

    /// The tasks that have never been launched, or are to be launched again.
    pub(crate) fn unlaunched(&self) -> u64 {
        self.indices.count() - self.indices.count_below(self.fresh) + self.again.count()
    }

    /// The launches that it wants now.
    pub(crate) fn waiting(&self) -> u64 {
        let may_launch = self.may_launch() && !self.is_held && self.gang_waits_until.is_none();
        let room = self.max_running.saturating_sub(self.progress.running);
        if may_launch { room.min(self.unlaunched() - self.again.delayed()) } else { 0 }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.progress.running == 0 && (!self.may_launch() || self.unlaunched() == 0)
    }

    fn deserves_another_try(&mut self, index: u64, status: &Status) -> bool {
        let has_not_run = status.state == TaskState::NeverStarted
            || matches!(
                status.reason,
                Some(Reason::AgentFault | Reason::StartTimedOut | Reason::PullFailed)
            );
        if self.common_failure.is_some() || (self.is_interactive && !has_not_run) {
            return false;
        }
        if !matches!(status.state, TaskState::Failed | TaskState::Lost) {
            return status.was_interrupted();
        }
        if status.reason == Some(Reason::AgentFault) {
            return true;
        }
        let setbacks = self.setbacks.entry(index).or_default();
        let is_suspect = matches!(
            status.reason,
            Some(Reason::StartTimedOut | Reason::DiskFault | Reason::PullFailed)
        );
        if (status.state == TaskState::Lost || is_suspect) && setbacks.losses < FREE_LOSSES {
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

    fn job(count: u64) -> Job {
        Job::new(offerd_client::TaskSpec::new(["true"]), "cpus=1".parse().unwrap(), count)
    }

    fn batch(count: u64, retries: u32, is_gang: bool) -> Batch {
        let mut job = job(count);
        (job.retries, job.placement.gang) = (retries, is_gang.then_some(count as u32));
        Batch::new(&job)
    }

    fn end(batch: &mut Batch, index: u64, state: TaskState) {
        batch.ended(index, &Status::new(state, Time::default()));
    }

    #[test]
    fn a_sweep_keeps_to_its_indices_and_limits_and_lets_what_runs_finish() {
        let mut job = job(1);
        job.set_indices("2,5-9".parse().unwrap());
        (job.max_running, job.max_fails) = (Some(2), Some(2));
        let mut batch = Batch::new(&job);
        let launches =
            |batch: &mut Batch| Vec::from_iter(std::iter::from_fn(|| batch.launch(|_| false)));
        assert_eq!(launches(&mut batch), [2, 5]);
        end(&mut batch, 5, TaskState::Failed);
        assert_eq!(launches(&mut batch), [6]);
        end(&mut batch, 2, TaskState::Failed);
        assert!(launches(&mut batch).is_empty() && !batch.is_over());

        batch.reopen();
        assert_eq!((launches(&mut batch), batch.unlaunched()), (vec![2], 4));
    }

    #[test]
    fn every_attempt_that_started_is_counted() {
        use TaskState::*;
        for is_gang in [false, true] {
            let mut batch = batch(1, 0, is_gang);
            let attempts = [NeverStarted, Revoked, Lost, Failed].map(|state| {
                let index = batch.launch(|_| false).unwrap();
                let attempt = batch.attempt_of(index);
                end(&mut batch, index, state);
                attempt
            });
            batch.reopen();
            assert_eq!((attempts, batch.attempt_of(0)), ([1, 1, 2, 3], 4));
        }
    }

    fn attempts_when_each_ends_as(state: TaskState, retries: u32) -> usize {
        let mut batch = batch(1, retries, false);
        std::iter::from_fn(|| {
            batch
                .launch(|_| false)
                .map(|index| batch.ended(index, &Status::new(state, Time::default())))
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
    fn a_task_or_a_gang_that_keeps_failing_waits_twice_as_long_each_time_up_to_a_minute() {
        for is_gang in [false, true] {
            let (mut batch, mut now) = (batch(1, u32::MAX, is_gang), Time::default());
            let waits = [(); 10].map(|()| {
                let (index, before) = (batch.launch(|_| false).unwrap(), now);
                batch.ended(index, &Status::new(TaskState::Failed, now));
                batch.back_off(index, now);
                if let Some(at) = batch.next_deadline() {
                    assert!(
                        batch.waiting() == 0
                            && batch.launch(|_| false).is_none()
                            && !batch.is_over()
                    );
                    now = at;
                    batch.advance(now);
                }
                (now - before).as_secs_f64()
            });
            assert_eq!(waits, [0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0]);
        }
    }

    #[test]
    fn a_failure_that_is_probably_the_agents_is_free_three_times() {
        for reason in [Reason::StartTimedOut, Reason::DiskFault, Reason::PullFailed] {
            let mut batch = batch(1, 0, false);
            let status = Status::new(TaskState::Failed, Time::default()).because(reason, "");
            let again =
                [(); 4].map(|()| batch.launch(|_| false).map(|_| batch.ended(0, &status).again));
            assert_eq!(again, [true, true, true, false].map(Some));
        }
    }

    #[test]
    fn a_bad_image_fails_the_whole_job_without_a_retry_and_leaves_it_open_to_one() {
        let mut batch = batch(1000, 5, false);
        let [first, second] = [(); 2].map(|()| batch.launch(|_| false).unwrap());
        let bad = Status::new(TaskState::Failed, Time::default()).because(Reason::BadImage, "");
        assert!(!batch.ended(first, &bad).again && batch.waiting() == 0 && !batch.is_over());
        batch.ended(second, &Status::new(TaskState::Finished, Time::default()));
        assert!(batch.is_over());
        assert_eq!((batch.progress.failed, &batch.progress.last_failure), (999, &Some(bad)));
        batch.reopen();
        assert_eq!(batch.waiting(), 999);
    }

    #[test]
    fn a_gang_is_tried_again_whole_and_a_failure_costs_it_one_retry() {
        use TaskState::*;
        let mut batch = batch(3, 1, true);
        let mut attempt = |ends: [TaskState; 3]| {
            assert_eq!(
                [(); 4].map(|()| batch.launch(|_| false)),
                [Some(0), Some(1), Some(2), None]
            );
            ends.map(|state| {
                (batch.ended(0, &Status::new(state, Time::default())).spoils_gang, batch.waiting())
            })
        };
        assert_eq!(attempt([Finished, Revoked, Failed]), [(false, 0), (true, 0), (false, 3)]);
        assert_eq!(attempt([Failed, Failed, Killed]), [(true, 0), (false, 0), (false, 3)]);
        assert_eq!(attempt([Finished, Failed, Killed]), [(false, 0), (true, 0), (false, 0)]);
        assert!(batch.is_over());
        assert_eq!((batch.progress.succeeded, batch.progress.failed), (1, 2));
        assert_eq!(batch.progress.last_failure.unwrap().state, Failed);
    }

    #[test]
    fn only_what_did_not_succeed_runs_when_a_job_is_reopened_and_a_retry_can_pass_its_turn() {
        use TaskState::*;
        let mut batch = batch(6, 0, false);
        for state in [Failed, Finished, Failed, Killed, Finished] {
            let index = batch.launch(|_| false).unwrap();
            batch.ended(index, &Status::new(state, Time::default()));
        }
        batch.stop();
        assert_eq!([batch.failed.describe(2), batch.failed.describe(1)], ["0,2-3", "0,..."]);
        batch.reopen();
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| batch.launch(|index| index == 2))),
            [0, 3, 5]
        );
        assert_eq!((batch.launch(|_| false), batch.waiting()), (Some(2), 0));
    }

    #[test]
    fn a_revoked_task_runs_again_before_any_later_one() {
        let mut batch = batch(u64::MAX, 0, false);
        assert_eq!([(); 3].map(|()| batch.launch(|_| false)), [0, 1, 2].map(Some));
        for index in [2, 1] {
            batch.ended(index, &Status::new(TaskState::Revoked, Time::default()));
        }
        assert_eq!([(); 3].map(|()| batch.launch(|_| false)), [1, 2, 3].map(Some));
    }
}
