//! `offerd job show`: how far a job has come, what it has used, and what has slowed it.

use std::time::SystemTime;

use anyhow::Result;
use offerd_client::{
    Account, Client, DemandExplanation, Gap, JobView, Kind, Status, StoreState, TaskFilter,
    TaskState, TaskView,
};
use offerd_model::format_duration;
use serde::Serialize;

use super::usage_since;
use crate::render::{Column, Format, command_line, count_of, figure, listed, resources, span};

pub(super) async fn show(client: &Client, job: JobView, format: Format) -> Result<()> {
    format.show(&report(client, job).await?, FIELDS)
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    job: JobView,
    /// Why its tasks wait now.
    waiting: Option<DemandExplanation>,
    /// What is wrong with the store, if it is failing and the job has not ended. The job's counts are then
    /// those that were last stored.
    store_problem: Option<String>,
    /// The first of its oldest tasks whose start is slow, and what that waits for.
    slow_start: Option<String>,
    /// The first of them that is storing its outputs or its checkpoint, and what that waits for.
    storing: Option<String>,
    history: Option<Account>,
    /// What `history` lacks.
    history_gaps: Vec<Gap>,
}

impl Report {
    fn past(&self, words: fn(&Account) -> Vec<String>) -> String {
        self.history.as_ref().map(words).unwrap_or_default().join("; ")
    }
}

const FIELDS: &[Column<Report>] = &[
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
    ("Tasks", |Report { job, .. }| {
        let rest = job.count.saturating_sub(job.succeeded + job.running + job.failed);
        let counts = [
            (job.running.saturating_sub(job.paused), "running"),
            (job.paused, "paused"),
            (job.failed, "failed"),
            (rest, if job.ended_at.is_some() { "not run" } else { "waiting" }),
        ];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        counts
            .fold(format!("{} of {} succeeded", job.succeeded, job.count), |text, (count, what)| {
                format!("{text}, {count} {what}")
            })
    }),
    ("Failed indices", |report| report.job.failed_indices.clone()),
    ("Last failure", |report| {
        report.job.last_failure.as_ref().map(super::job_end::cause).unwrap_or_default()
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

async fn report(client: &Client, mut job: JobView) -> Result<Report> {
    let mut accounts = client.accounts(None, Some(job.id)).await?;
    usage_since::note_gaps(&accounts);
    let waiting = match job.frameworks.last().filter(|_| job.ended_at.is_none()) {
        // The job may have ended since it was read, and its framework is then gone.
        Some(_) => {
            client.explain(&job.id.to_string()).await.ok().and_then(|mut why| why.demands.pop())
        }
        None => None,
    };
    job.expected_start = waiting.as_ref().and_then(|why| why.expected_start);
    let store = if job.ended_at.is_none() { client.status().await?.store } else { None };
    let store_problem =
        store.filter(|store| store.state == StoreState::Failing).and_then(|store| store.problem);
    let oldest = oldest_tasks(client, &job).await.unwrap_or_default();
    Ok(Report {
        slow_start: first_with_message(&oldest, |status| status.state == TaskState::Starting),
        storing: first_with_message(&oldest, Status::is_storing),
        job,
        waiting,
        store_problem,
        history: accounts.roles.pop(),
        history_gaps: accounts.gaps,
    })
}

/// When a job will retry, if it is backing off now.
pub(super) fn next_try(job: &JobView) -> Option<String> {
    let left = Some(job.retry_at? - SystemTime::now().into()).filter(|left| !left.is_zero())?;
    let left = span(left.as_secs_f64().ceil());
    Some(format!("in {left}, since a task that keeps failing waits longer each time"))
}

async fn oldest_tasks(client: &Client, job: &JobView) -> Option<Vec<TaskView>> {
    let mut filter = TaskFilter::default();
    filter.framework = Some(*job.frameworks.last().filter(|_| job.running > 0)?);
    client.tasks(&filter).await.ok()?.next_page().await.ok()?
}

fn first_with_message(tasks: &[TaskView], is_wanted: fn(&Status) -> bool) -> Option<String> {
    let TaskView { record, status, .. } =
        tasks.iter().find(|task| is_wanted(&task.status) && !task.status.message.is_empty())?;
    Some(format!("task {} on {} is {}", record.index, record.agent, status.message))
}
