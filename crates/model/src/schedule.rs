//! Schedules: a job that the cluster submits at the times of a cron expression.

use serde::Serialize;

use crate::job::{JobSpec, JobState};
use crate::names::check_label;
use crate::{Image, Invalid, JobId, RoleName, ScheduleName, Time, limits};

record! {
    /// What to run, and when.
    pub struct ScheduleSpec from ScheduleSpecParts {
        /// Its name. Its role is that of its job.
        pub name: ScheduleName,
        /// The times, as `30 2 * * mon-fri` or `@hourly`. A sixth field in front is the second.
        pub times: String,
        /// The time zone in which they are meant, as `Europe/Berlin`.
        pub timezone: String,
        /// Whether to submit a run while the one before is still under way. Otherwise that time is skipped.
        pub overlap: bool,
        /// Whether to skip a time that passed while there was no master. Otherwise the latest such time is run late.
        pub skip_missed: bool,
        /// The job to submit. Its tasks see their time in `OFFERD_SCHEDULED_AT`.
        pub job: JobSpec,
    }
}

impl ScheduleSpec {
    /// A schedule in UTC, whose runs do not overlap.
    pub fn new(name: ScheduleName, times: impl Into<String>, job: JobSpec) -> Self {
        let (times, timezone) = (times.into(), "UTC".into());
        Self { name, times, timezone, overlap: false, skip_missed: false, job }
    }

    /// Checks what the master would check, but for the meaning of the times and the zone.
    pub fn validate(&self) -> Result<(), Invalid> {
        let task = &self.job.task;
        check_label(&self.times.replace('\t', " "), "the times of a schedule")?;
        check_label(&self.timezone, "a time zone")?;
        task.validate()?;
        let problem = if self.job.dependencies().next().is_some() {
            "a scheduled job cannot wait for other jobs, since they run only once"
        } else if task.has_input || task.terminal.is_some() {
            "a scheduled job has no client, so it can have no input or terminal"
        } else if task.command_bytes() > limits::SCHEDULE_BYTES {
            &format!(
                "a scheduled job's command and variables can have {} KiB: send long ones with --file",
                limits::SCHEDULE_BYTES >> 10
            )
        } else {
            return Ok(());
        };
        Err(Invalid::new(problem))
    }
}

record! {
    /// A schedule.
    #[derive(Serialize)]
    pub struct ScheduleView from ScheduleViewParts {
        /// Its name.
        pub name: ScheduleName,
        /// The role of its jobs.
        pub role: RoleName,
        /// Its times.
        pub times: String,
        /// Their time zone.
        pub timezone: String,
        /// Whether its runs may overlap.
        pub overlap: bool,
        /// Whether a time that was missed is skipped.
        pub skip_missed: bool,
        /// The program and its arguments.
        pub command: Vec<String>,
        /// The image of its tasks.
        pub image: Option<Image>,
        /// The name of the credential that added it, in whose name its jobs are submitted.
        pub added_by: String,
        /// Its next time. `None` if it has no more.
        pub next_at: Option<Time>,
        /// The job that it submitted last.
        pub last_job: Option<JobId>,
        /// The time which that job was for.
        pub last_at: Option<Time>,
        /// How that job stands, unless it has been forgotten.
        pub last_state: Option<JobState>,
        /// How many jobs it has submitted.
        pub runs: u64,
        /// How many of its times have passed without a run.
        pub skipped: u64,
        /// Which was the last of those, and why.
        pub last_skip: String,
        /// Only in the reply that adds it: no agent could take a task of its jobs, or the policy forbids that.
        #[serde(skip)]
        pub is_ruled_out: bool,
    }
}
