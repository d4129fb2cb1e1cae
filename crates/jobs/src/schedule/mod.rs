//! A schedule: when its job is due, and what becomes of a time at which it cannot run.
//!
//! It remembers the last time that it has dealt with. Its caller stores that in the same write as the job, so each time
//! is run once however the master ends. It does no I/O and reads no clock, and all its times are dates.

#[cfg(test)]
mod tests;
mod times;

use std::time::Duration;

use offerd_client::{Invalid, JobId, JobState, Time};
use offerd_model::schedule::{ScheduleSpec, ScheduleView, ScheduleViewParts};

pub use self::times::Times;
use crate::Job;

/// A run that is later than this has missed its time. A change of master takes far less.
const ON_TIME: Duration = Duration::from_secs(60);
/// The most missed times that are counted at once.
const COUNTED: usize = 10_000;
const SCHEDULED_AT: &str = "OFFERD_SCHEDULED_AT";

/// What a schedule has done.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    /// It has dealt with every time up to this.
    pub done_until: Time,
    /// Its last job, and the time which that was for.
    pub last_run: Option<(JobId, Time)>,
    pub runs: u64,
    pub skipped: u64,
    pub last_skip: String,
}

#[derive(Debug, Clone)]
pub struct Schedule {
    spec: ScheduleSpec,
    /// A stored schedule always loads, even if this master cannot read its times or run its job.
    times: Result<Times, Invalid>,
    progress: Progress,
    next_at: Option<Time>,
}

impl Schedule {
    /// Its first time is after `date`.
    pub fn new(spec: ScheduleSpec, date: Time) -> Result<Self, Invalid> {
        spec.validate()?;
        crate::scheduler::admit(&spec.job)?;
        let this = Self::load(spec, Progress { done_until: date, ..Progress::default() }, Ok(()));
        this.times.clone()?;
        match this.next_at {
            Some(_) => Ok(this),
            None => Err(Invalid::text(&this.spec.times, "names no time that will ever come")),
        }
    }

    /// With an error in `admission`, it submits nothing and says why.
    pub fn load(spec: ScheduleSpec, progress: Progress, admission: Result<(), Invalid>) -> Self {
        let times = admission.and_then(|()| Times::parse(&spec.times, &spec.timezone));
        let next_at = times.as_ref().ok().and_then(|times| times.after(progress.done_until));
        Self { spec, times, progress, next_at }
    }

    /// Takes the place of `old`, whose last run it must not overlap and whose times it must not repeat. If `old` was due
    /// and has not fired, the new one begins at that time.
    #[must_use]
    pub fn replacing(self, old: &Self) -> Self {
        let just_before = |at: Time| Time::from_micros(at.as_micros().saturating_sub(1));
        let begins =
            old.next_at.map(just_before).into_iter().fold(self.progress.done_until, Time::min);
        let done_until = begins.max(old.progress.done_until);
        Self::load(self.spec, Progress { done_until, ..old.progress.clone() }, Ok(()))
    }

    pub fn spec(&self) -> &ScheduleSpec {
        &self.spec
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn next_at(&self) -> Option<Time> {
        self.next_at
    }

    /// Deals with every time up to `date`, of which it runs the latest at most. Returns what to report of the others.
    ///
    /// `is_last_run_under_way` is of the job in [`Progress::last_run`]. `submit` may refuse a job, and says why.
    pub fn fire(
        &mut self,
        date: Time,
        is_last_run_under_way: bool,
        submit: impl FnOnce(Job) -> Result<JobId, String>,
    ) -> Vec<String> {
        let (Ok(times), Some(first)) = (self.times.clone(), self.next_at.filter(|&at| at <= date))
        else {
            return Vec::new();
        };
        let (due, mut reports) = (times.latest(date).unwrap_or(first).max(first), Vec::new());
        let all = std::iter::successors(Some(first), |&at| times.after(at));
        match all.take_while(|&at| at < due).take(COUNTED).count() {
            0 => {}
            1 => {
                reports.push(self.skip(1, format!("{first} was missed, as no master could run it")))
            }
            count => {
                let more = if count == COUNTED { " or more" } else { "" };
                let why = format!(
                    "{count}{more} times from {first} on were missed, as no master could run them"
                );
                reports.push(self.skip(count, why));
            }
        }
        let outcome = match self.progress.last_run {
            _ if self.spec.skip_missed && date - due > ON_TIME => {
                Err("no master could run it in time".into())
            }
            Some((job, _)) if is_last_run_under_way && !self.spec.overlap => {
                Err(format!("job {job} was still under way"))
            }
            _ => submit(self.job_for(due)),
        };
        match outcome {
            Ok(job) => {
                (self.progress.last_run, self.progress.runs) =
                    (Some((job, due)), self.progress.runs + 1)
            }
            Err(why) => reports.push(self.skip(1, format!("{due} was skipped, as {why}"))),
        }
        (self.progress.done_until, self.next_at) = (due, times.after(due));
        reports
    }

    fn skip(&mut self, count: usize, why: String) -> String {
        self.progress.skipped += count as u64;
        self.progress.last_skip.clone_from(&why);
        why
    }

    fn job_for(&self, due: Time) -> Job {
        let mut job = self.spec.job.clone();
        if job.task.secrets.iter().all(|secret| secret.variable != SCHEDULED_AT) {
            job.task.env.entry(SCHEDULED_AT.into()).or_insert_with(|| due.to_string());
        }
        job
    }

    /// `state_of` tells how a job stands, if it is still known.
    pub fn view(&self, state_of: impl FnOnce(JobId) -> Option<JobState>) -> ScheduleView {
        let (ScheduleSpec { name, times, timezone, overlap, skip_missed, job, .. }, progress) =
            (self.spec.clone(), self.progress.clone());
        let (last_job, last_at) = progress.last_run.unzip();
        let view = ScheduleViewParts {
            name,
            role: job.role.unwrap_or_default(),
            times,
            timezone,
            overlap,
            skip_missed,
            command: job.task.command,
            image: job.task.image,
            added_by: job.submitted_by.unwrap_or_default(),
            next_at: self.next_at,
            last_job,
            last_at,
            last_state: last_job.and_then(state_of),
            is_ruled_out: false,
            runs: progress.runs,
            skipped: progress.skipped,
            last_skip: match &self.times {
                Ok(_) => progress.last_skip,
                Err(why) => format!("this master cannot run it: {why}"),
            },
        };
        view.into()
    }
}
