//! A job that outlives the master that runs it.
//!
//! It is an ordinary framework, with the client library's ledger and the scheduler of `offerd run`.
//! The two rules of [`HeldCalls`] make each index run once across a crash.
//!
//! It does no I/O and reads no clock.

mod holds;
mod refusal;
mod saving;
mod session;

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_client::{
    Event, FrameworkId, Invalid, JobId, JobState, JobView, Ledger, Reason, Status, Subscription,
    TaskState, TaskUpdate, Time,
};
use offerd_model::ClockOffset;
use offerd_model::framework::{self, Call};
use offerd_model::job::{JobChanges, JobViewParts};

use self::refusal::Refusal;
use self::session::Recording;
use crate::Job;
use crate::explain_timer::LONGEST_GAP;
use crate::held_calls::{HeldCalls, LINGER, UNSTORED_FILTER};
use crate::saved::BLOCK;
use crate::scheduler::{Scheduler, Session};

const FAILED_RUNS_SHOWN: usize = 50;

#[derive(Debug)]
pub struct Detached {
    scheduler: Scheduler,
    session: Recording,
    subscription: Subscription,
    frameworks: Vec<FrameworkId>,
    /// These two are dates. All its other times are on the steady clock.
    submitted_at: Time,
    ended_at: Option<Time>,
    clock_offset: ClockOffset,
    /// Whether the job's summary has changed since it was stored. The session tracks changed blocks.
    is_changed: bool,
    /// Whether its spec has, by a retry or by gaining the digest of its image.
    is_spec_changed: bool,
    /// Whether the last write failed.
    pub is_failing: bool,
    held: HeldCalls,
    teardown_at: Option<Time>,
    refusal: Option<Refusal>,
    waits_for: BTreeSet<JobId>,
    /// The blocks whose attempts are in the store.
    attempt_blocks: BTreeSet<u64>,
}

impl Detached {
    /// `first_launch` must be random.
    pub fn new(job: Job, first_launch: u64, now: Time) -> Result<Self, Invalid> {
        Ok(Self::around(Scheduler::new(job, now)?, first_launch, now))
    }

    fn around(scheduler: Scheduler, first_launch: u64, now: Time) -> Self {
        let mut subscription = Subscription::of_job(&scheduler.job.task.name);
        subscription.person.clone_from(&scheduler.job.submitted_by);
        let mut this = Self {
            waits_for: scheduler.job.dependencies().map(|(job, _)| job).collect(),
            attempt_blocks: BTreeSet::new(),
            subscription,
            scheduler,
            session: Recording {
                ledger: Ledger::new(first_launch),
                launched: Default::default(),
                changed: Default::default(),
            },
            frameworks: Vec::new(),
            submitted_at: now,
            ended_at: None,
            clock_offset: ClockOffset::default(),
            is_changed: true,
            is_spec_changed: false,
            is_failing: false,
            held: HeldCalls::default(),
            teardown_at: None,
            refusal: None,
        };
        this.update_hold();
        this
    }

    /// Tells it the id that its tasks are to know it by.
    pub fn set_id(&mut self, id: JobId) {
        self.scheduler.template.id = id.to_string();
    }

    /// Turns the time at which a new job was submitted into a date.
    pub fn dated(self, clock_offset: ClockOffset) -> Self {
        Self { submitted_at: clock_offset.date(self.submitted_at), clock_offset, ..self }
    }

    /// Says how to date the job's end.
    pub fn set_clock_offset(&mut self, offset: ClockOffset) {
        self.clock_offset = offset;
    }

    pub fn job(&self) -> &Job {
        &self.scheduler.job
    }

    /// The framework that runs it, once it has subscribed.
    pub fn framework(&self) -> Option<FrameworkId> {
        self.subscription.resume
    }

    pub fn ended_at(&self) -> Option<Time> {
        self.ended_at
    }

    /// Whether it may yet start a task.
    pub fn may_run(&self) -> bool {
        self.ended_at.is_none() || self.scheduler.batch.progress.succeeded < self.job().count
    }

    /// The subscription with which to open a new stream.
    pub fn subscription(&mut self) -> Subscription {
        self.subscription.next_attempt()
    }

    /// Returns the changes of tasks that the event has told of.
    pub fn hear(&mut self, event: framework::Event, now: Time) -> Vec<TaskUpdate> {
        let mut updates = Vec::new();
        if let framework::Event::Subscribed { framework, incarnation, .. } = event {
            if self.subscription.resume.is_none() {
                self.frameworks.push(framework);
                self.is_changed = true;
            }
            self.subscription.confirm(framework, incarnation);
            self.held.note_new_stream();
            self.session.ledger.calls.clear();
        }
        self.session.ledger.hear(event);
        while let Some(event) = self.session.ledger.next_event() {
            match event {
                Event::Offers(offers) if self.is_failing => {
                    for offer in offers {
                        self.session.decline(&offer, UNSTORED_FILTER);
                    }
                }
                Event::Offers(offers) => {
                    _ = self.scheduler.offered(&offers, &mut self.session, now)
                }
                Event::TaskUpdated(task) | Event::Revoking(task) | Event::TaskEnded(task) => {
                    self.updated(&task, now);
                    updates.push(task);
                }
                Event::ImageLookedUp(lookup) => {
                    (self.is_changed, self.is_spec_changed) = (true, true);
                    self.scheduler.looked_up(
                        lookup,
                        &mut self.session,
                        self.clock_offset.date(now),
                    );
                }
                _ => {}
            }
        }
        updates
    }

    /// Kills the job. A second call cuts its tasks' grace short.
    pub fn kill(&mut self, now: Time) {
        let grace = self.scheduler.batch.is_stopping().then_some(Duration::ZERO);
        self.scheduler.stop(&mut self.session, grace, now);
        self.is_changed = true;
    }

    /// Ends the job because someone has torn its framework down, and its tasks with it.
    pub fn lose_framework(&mut self, now: Time) {
        if self.ended_at.is_none() {
            self.scheduler.batch.stop();
            self.end(now);
        }
    }

    /// Runs again the tasks that did not succeed. If the job has ended, its framework must have been torn down.
    pub fn retry(
        &mut self,
        changes: &JobChanges,
        first_launch: u64,
        now: Time,
    ) -> Result<(), Invalid> {
        if let Some(why) = self.refusal() {
            return Err(why.clone());
        }
        let (job, blocks) = (changes.applied_to(self.job()), self.block_numbers());
        let is_spec_changed = self.is_spec_changed || job != *self.job();
        if self.ended_at.is_none() {
            self.scheduler.retry(job)?;
        } else {
            let mut new = Self::new(job, first_launch, now)?;
            std::mem::swap(&mut new.scheduler.batch, &mut self.scheduler.batch);
            std::mem::swap(&mut new.scheduler.template, &mut self.scheduler.template);
            new.scheduler.batch.reopen();
            *self = Self {
                frameworks: std::mem::take(&mut self.frameworks),
                attempt_blocks: std::mem::take(&mut self.attempt_blocks),
                submitted_at: self.submitted_at,
                ..new
            };
        }
        self.update_hold();
        (self.session.changed, self.is_changed, self.is_spec_changed) =
            (blocks, true, is_spec_changed);
        Ok(())
    }

    /// Does what is due. Call it after each of the other methods, and at the next deadline.
    ///
    /// The more `jobs` there are, the less often each asks why its tasks wait.
    pub fn advance(&mut self, agent_timeout: Duration, jobs: usize, now: Time) {
        if self.ended_at.is_some() {
            return;
        }
        if self.scheduler.needs_agent_timeout() {
            self.scheduler.set_agent_timeout(agent_timeout);
        }
        self.scheduler
            .explain_timer
            .set_longest_gap(LONGEST_GAP * jobs.div_ceil(100).max(1) as u32);
        _ = self.scheduler.advance(&mut self.session, now);
        self.take_ends();
        if self.scheduler.is_over(now) {
            self.end(now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let own = self.scheduler.next_deadline().filter(|_| self.ended_at.is_none());
        let teardown = self.teardown_at.filter(|_| !self.is_unstored());
        [own, self.held.next_deadline(), teardown].into_iter().flatten().min()
    }

    pub fn is_unstored(&self) -> bool {
        self.is_changed || !self.session.changed.is_empty()
    }

    /// Whether a launch or a change of state is waiting for the store. Ends alone are not urgent, and
    /// can go with the next write.
    pub fn is_urgent(&self) -> bool {
        self.is_changed
            || self.held.has_accept()
            || self.session.ledger.calls.iter().any(|call| matches!(call, Call::Accept(_)))
    }

    pub fn note_stored(&mut self) {
        (self.is_changed, self.is_spec_changed, self.is_failing) = (false, false, false);
        for (number, attempts) in Vec::from_iter(self.changed_attempts()) {
            if attempts.is_empty() {
                self.attempt_blocks.remove(&number);
            } else {
                self.attempt_blocks.insert(number);
            }
        }
        self.session.changed.clear();
    }

    /// The calls that may be sent now.
    pub fn take_calls(&mut self, now: Time) -> Vec<Call> {
        let calls = std::mem::take(&mut self.session.ledger.calls);
        self.held.pass(calls, !self.is_unstored(), now)
    }

    /// Returns the job's framework once it is due to be torn down. `at_once` skips the delay.
    pub fn take_teardown(&mut self, at_once: bool, now: Time) -> Option<FrameworkId> {
        let is_stored = !self.is_unstored();
        self.teardown_at.take_if(|at| at_once || (is_stored && *at <= now))?;
        self.subscription.resume
    }

    pub fn view(&self, id: JobId) -> JobView {
        let (job, batch) = (self.job(), &self.scheduler.batch);
        let progress = batch.progress.clone();
        let state = match (self.ended_at, batch.is_stopping()) {
            (Some(_), _) if progress.succeeded == job.count => JobState::Finished,
            (Some(_), true) => JobState::Killed,
            (Some(_), false) => JobState::Failed,
            (None, true) => JobState::Stopping,
            (None, false) if progress.running > 0 => JobState::Running,
            (None, false) => JobState::Waiting,
        };
        let view = JobViewParts {
            id,
            name: job.task.name.clone(),
            state,
            role: job.role.clone().unwrap_or_default(),
            user: job.task.user.clone(),
            command: job.task.command.clone(),
            shape: job.shape.clone(),
            placement: job.placement.clone(),
            count: job.count,
            running: progress.running,
            succeeded: progress.succeeded,
            failed: progress.failed,
            failed_indices: batch.failed.describe(FAILED_RUNS_SHOWN),
            last_failure: self.refusal_as_failure().or(progress.last_failure),
            revoked: progress.revoked,
            frameworks: self.frameworks.clone(),
            submitted_at: self.submitted_at,
            ended_at: self.ended_at,
            submitted_by: job.submitted_by.clone(),
            priority: job.task.priority,
            retry_at: batch.next_deadline(),
            image: job.task.image.clone(),
            volumes: job.task.volumes.clone(),
            mounts: job.task.mounts.clone(),
            indices: job.indices.clone(),
            max_running: job.max_running,
            max_fails: job.max_fails,
            after: job.after.clone(),
            after_any: job.after_any.clone(),
            waits_for: self.waits_for().collect(),
            inputs: job.task.inputs.clone(),
            keep: job.task.keep.clone(),
            timeout: job.task.timeout,
            secrets: Vec::from_iter(BTreeSet::from_iter(
                job.task.secrets.iter().map(|secret| secret.name.clone()),
            )),
            // These three are not stored. The master adds them when it is asked for the job.
            paused: 0,
            expected_start: None,
            is_ruled_out: false,
        };
        view.into()
    }

    fn updated(&mut self, task: &TaskUpdate, now: Time) {
        self.take_ends();
        if self.session.launched.get(&task.index).is_some_and(|own| own.launch == task.launch) {
            self.scheduler.updated(task, &mut self.session, now);
            self.take_ends();
        } else {
            // The job has no use for this attempt. Its end was already stored, or it was given up, or
            // it was launched after the backup from which the job was restored.
            self.session.kill(task.launch, None);
        }
    }

    fn take_ends(&mut self) {
        for end in self.scheduler.ends.drain(..) {
            let (index, launch) = (end.task.index, end.task.launch);
            if self.session.launched.get(&index).is_some_and(|own| own.launch == launch) {
                self.session.launched.remove(&index);
            }
            self.session.changed.insert(index / BLOCK);
            // A gang's failures and losses are counted under index 0.
            if self.scheduler.job.placement.gang.is_some() {
                self.session.changed.insert(0);
            }
        }
    }

    /// Ends the job. The teardown of its framework then kills any task that is left.
    fn end(&mut self, now: Time) {
        self.take_ends();
        let date = self.clock_offset.date(now);
        let status = match &self.refusal {
            Some(refusal) if !self.scheduler.batch.is_stopping() => refusal.status(),
            _ => Status::new(TaskState::Killed, date)
                .because(Reason::FrameworkRemoved, "its job was killed"),
        };
        for index in std::mem::take(&mut self.session.launched).into_keys() {
            self.scheduler.batch.ended(index, &status);
            self.session.changed.insert(index / BLOCK);
            if self.scheduler.job.placement.gang.is_some() {
                self.session.changed.insert(0);
            }
        }
        self.scheduler.template.items = None;
        if let Some(failure) = self.refusal_as_failure() {
            // The indices are not marked one by one, since a job may have billions.
            let progress = &mut self.scheduler.batch.progress;
            progress.failed = self.scheduler.job.count - progress.succeeded;
            progress.last_failure = Some(failure);
        }
        self.held.drop_accepts();
        (self.ended_at, self.teardown_at, self.is_changed) = (Some(date), Some(now + LINGER), true);
    }
}
