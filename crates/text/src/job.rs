//! Jobs: how far one has come, what it has used, and what has slowed it.

use std::time::SystemTime;

use offerd_client::{
    Account, Accounts, DemandExplanation, Gap, JobView, Kind, Status, StoreState, StoreView,
    TaskState, TaskView, format_duration,
};
use serde::Serialize;

use crate::{Column, ago, command_line, count_of, figure, listed, resources, span, what_runs};

/// The columns of a list.
pub const COLUMNS: &[Column<JobView>] = &[
    ("ID", |job| job.id.to_string()),
    ("NAME", |job| job.name.clone()),
    ("ROLE", |job| job.role.to_string()),
    ("USER", |job| job.user.clone().unwrap_or_default()),
    ("BY", |job| job.submitted_by.clone().unwrap_or_default()),
    ("STATE", |job| job.state.to_string()),
    ("SUCCEEDED", |job| format!("{} / {}", job.succeeded, job.count)),
    ("RUNNING", |job| job.running.saturating_sub(job.paused).to_string()),
    ("PAUSED", |job| if job.paused == 0 { String::new() } else { job.paused.to_string() }),
    ("FAILED", |job| job.failed.to_string()),
    ("AGE", |job| ago(job.submitted_at)),
    ("STARTS IN", |job| {
        let left = job.expected_start.map(|start| start.at - SystemTime::now().into());
        left.map(|left| span(left.as_secs_f64())).unwrap_or_default()
    }),
    ("WAITS FOR", |job| listed(job.waits_for.iter().take(3))),
    ("COMMAND", |job| what_runs(&job.command, job.image.as_ref())),
];

/// A job, with what other calls say of it.
#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    job: JobView,
    /// Why its tasks wait now.
    waiting: Option<DemandExplanation>,
    /// What is wrong with the store, if it is failing and the job has not ended. The job's counts are then
    /// those that were last stored.
    store_problem: Option<String>,
    /// One of its tasks whose start is slow, and what that waits for.
    slow_start: Option<String>,
    /// One that is storing its outputs or its checkpoint, and what that waits for.
    storing: Option<String>,
    history: Option<Account>,
    /// What `history` lacks.
    history_gaps: Vec<Gap>,
}

impl Report {
    /// `tasks` are some of those that are under way, and `store` is how the cluster's store is doing.
    pub fn new(
        mut job: JobView,
        waiting: Option<DemandExplanation>,
        store: Option<StoreView>,
        tasks: &[TaskView],
        mut accounts: Accounts,
    ) -> Self {
        job.expected_start = waiting.as_ref().and_then(|why| why.expected_start);
        let failing =
            store.filter(|store| store.state == StoreState::Failing && job.ended_at.is_none());
        Self {
            slow_start: first_with_message(tasks, |status| status.state == TaskState::Starting),
            storing: first_with_message(tasks, Status::is_storing),
            job,
            waiting,
            store_problem: failing.and_then(|store| store.problem),
            history: accounts.roles.pop(),
            history_gaps: accounts.gaps,
        }
    }

    fn past(&self, words: fn(&Account) -> Vec<String>) -> String {
        self.history.as_ref().map(words).unwrap_or_default().join("; ")
    }
}

/// The fields of one.
pub const FIELDS: &[Column<Report>] = &[
    ("Id", |report| report.job.id.to_string()),
    ("Name", |report| report.job.name.clone()),
    ("Command", |report| command_line(&report.job.command, usize::MAX)),
    ("Image", |report| report.job.image.as_ref().map(ToString::to_string).unwrap_or_default()),
    ("Volumes", |report| listed(&report.job.volumes)),
    ("Mounts", |report| listed(&report.job.mounts)),
    ("Secrets", |report| listed(&report.job.secrets)),
    ("Timeout", |report| listed(report.job.timeout.map(format_duration))),
    ("Indices", |report| listed(&report.job.indices)),
    ("Max running", |report| listed(report.job.max_running)),
    ("Max fails", |report| listed(report.job.max_fails)),
    ("After", |report| listed(&report.job.after)),
    ("After any end of", |report| listed(&report.job.after_any)),
    ("Inputs", |report| {
        listed(report.job.inputs.iter().map(|input| format!("{} in {}", input.job, input.folder)))
    }),
    ("Outputs", |report| listed(&report.job.keep.outputs)),
    ("Checkpoint", |report| listed(&report.job.keep.checkpoint)),
    ("State", |report| report.job.state.to_string()),
    ("Role", |report| report.job.role.to_string()),
    ("User", |report| report.job.user.clone().unwrap_or_default()),
    ("Each task", |report| resources(&report.job.shape)),
    ("Placement", |report| report.job.placement.to_string()),
    (
        "Priority",
        |Report { job, .. }| {
            if job.priority == 0 { String::new() } else { job.priority.to_string() }
        },
    ),
    ("Submitted", |Report { job, .. }| match &job.submitted_by {
        Some(person) => format!("{}, by {person}", job.submitted_at),
        None => job.submitted_at.to_string(),
    }),
    ("Ended", |Report { job, .. }| {
        job.ended_at
            .map(|at| format!("{at}, after {}", span((at - job.submitted_at).as_secs_f64())))
            .unwrap_or_default()
    }),
    ("Tasks", |report| progress(&report.job)),
    ("Failed indices", |report| report.job.failed_indices.clone()),
    ("Last failure", |report| {
        report.job.last_failure.as_ref().map(crate::task::cause).unwrap_or_default()
    }),
    ("Waiting", |report| {
        report.waiting.as_ref().map(|why| why.summary.clone()).unwrap_or_default()
    }),
    ("Next try", |report| next_try(&report.job).unwrap_or_default()),
    ("Slow to start", |report| report.slow_start.clone().unwrap_or_default()),
    ("Storing", |report| report.storing.clone().unwrap_or_default()),
    ("Store", |report| report.store_problem.clone().unwrap_or_default()),
    ("Waited", |report| {
        report.past(|past| {
            past.waits
                .iter()
                .map(|each| format!("{}: {}", span(each.seconds), each.summary))
                .collect()
        })
    }),
    ("Paused", |report| {
        report.past(|past| {
            Vec::from_iter(
                (past.paused_seconds > 0.0)
                    .then(|| format!("{}, summed over its tasks", span(past.paused_seconds))),
            )
        })
    }),
    ("Setbacks", |report| {
        report.past(|past| {
            let line = |each: &offerd_client::Setbacks| {
                format!(
                    "{} ({} cpu-hours), the last {}",
                    count_of(each.tasks, "attempt"),
                    figure(each.cpu_hours),
                    each.summary
                )
            };
            past.setbacks.iter().map(line).collect()
        })
    }),
    ("Output lost", |report| {
        report.past(|&Account { output_lost, .. }| {
            let size = Kind::DISK.format_rounded(output_lost);
            Vec::from_iter((output_lost > 0).then(|| format!("{size}, which could not be stored")))
        })
    }),
    ("A task took", |report| {
        report.past(|past| {
            Vec::from_iter((past.longest_seconds > 0.0).then(|| {
                format!(
                    "{} on average, {} at most",
                    span(past.mean_seconds),
                    span(past.longest_seconds)
                )
            }))
        })
    }),
    ("Used", |report| {
        report.past(|Account { used, allocated, .. }| {
            let measured = [
                (used.cpu_hours, allocated.cpu_hours, "cpu-hours"),
                (used.mem_gib_hours, allocated.mem_gib_hours, "GiB-hours of memory"),
            ];
            let measured = measured.into_iter().filter(|&(_, allocated, _)| allocated > 0.0);
            let gpus = (allocated.gpu_hours > 0.0)
                .then(|| format!("{} GPU-hours, as allocated", figure(allocated.gpu_hours)));
            measured
                .map(|(used, allocated, what)| {
                    format!("{} of {} {what}", figure(used), figure(allocated))
                })
                .chain(gpus)
                .collect()
        })
    }),
];

/// Such as `7 of 10 succeeded, 2 running, 1 failed`.
pub fn progress(job: &JobView) -> String {
    let rest = job.count.saturating_sub(job.succeeded + job.running + job.failed);
    let counts = [
        (job.running.saturating_sub(job.paused), "running"),
        (job.paused, "paused"),
        (job.failed, "failed"),
        (rest, if job.ended_at.is_some() { "not run" } else { "waiting" }),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    counts.fold(format!("{} of {} succeeded", job.succeeded, job.count), |text, (count, what)| {
        format!("{text}, {count} {what}")
    })
}

/// When a job will retry, if it is backing off now.
pub fn next_try(job: &JobView) -> Option<String> {
    let left = Some(job.retry_at? - SystemTime::now().into()).filter(|left| !left.is_zero())?;
    let left = span(left.as_secs_f64().ceil());
    Some(format!("in {left}, since a task that keeps failing waits longer each time"))
}

fn first_with_message(tasks: &[TaskView], is_wanted: fn(&Status) -> bool) -> Option<String> {
    let TaskView { record, status, .. } =
        tasks.iter().find(|task| is_wanted(&task.status) && !task.status.message.is_empty())?;
    Some(format!("task {} on {} is {}", record.index, record.agent, status.message))
}
