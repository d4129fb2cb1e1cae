use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use offerd_client::{
    Account, Client, DemandExplanation, Gap, JobId, JobState, JobView, Kind, Status, StoreState,
    TaskFilter, TaskState, TaskView,
};
use serde::Serialize;

use super::run::conclude;
use super::{job_logs, retry_while_unavailable, usage_since};
use crate::render::{
    Column, Format, ago, command_line, count_of, figure, listed, remark, resources, say, span,
    what_runs,
};
use crate::target::Target;

/// What a shell reports for a foreground run that SIGTERM has stopped.
const KILLED: u8 = 143;
const FIRST_LOOK: Duration = Duration::from_millis(20);
const LONGEST_LOOK: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the jobs, with those that have ended
    List(Format),
    /// Show how far a job has come, what it has used, and what has slowed it
    Show {
        id: JobId,
        #[command(flatten)]
        format: Format,
    },
    /// Print the output of a job's tasks, in order of index
    Logs(job_logs::Args),
    /// Wait until a job ends, and exit as `offerd run` would have. Ctrl-C leaves it running
    Wait { id: JobId },
    /// Stop a job, and give its tasks their grace. A second kill ends them at once
    Kill { id: JobId },
    /// Run again the tasks of an ended job that did not succeed. It keeps its id
    Retry { id: JobId },
}

const COLUMNS: &[Column<JobView>] = &[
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
    ("COMMAND", |job| what_runs(&job.command, job.image.as_ref())),
];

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
        report.job.last_failure.as_ref().map(ToString::to_string).unwrap_or_default()
    }),
    ("Waiting", |report| {
        report.waiting.as_ref().map(|why| why.summary.clone()).unwrap_or_default()
    }),
    ("Next try", |report| next_try(&report.job).unwrap_or_default()),
    ("Slow to start", |report| report.slow_start.clone().unwrap_or_default()),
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

pub(crate) async fn execute(command: Command, target: &Target) -> Result<ExitCode> {
    let client = target.connect().await?;
    match command {
        Command::List(format) => {
            format
                .list(
                    client.jobs().await?,
                    COLUMNS,
                    "No jobs. Submit one with `offerd run --detach`.",
                )
                .await?
        }
        Command::Show { id, format } => format.show(&report(&client, id).await?, FIELDS)?,
        Command::Logs(args) => return job_logs::print(&client, args).await,
        Command::Wait { id } => return Ok(wait(&client, id).await?.into()),
        Command::Kill { id } => match client.kill_job(id).await? {
            job if job.ended_at.is_some() => say!("Killed job {id}")?,
            job => say!("Job {id} is stopping, with {} under way", count_of(job.running, "task"))?,
        },
        Command::Retry { id } => {
            let job = client.retry_job(id).await?;
            remark!(
                "Running {} of job {id} again",
                count_of(job.count.saturating_sub(job.succeeded), "task")
            );
            say!("{id}")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn report(client: &Client, id: JobId) -> Result<Report> {
    let (mut job, mut accounts) = (client.job(id).await?, client.accounts(None, Some(id)).await?);
    usage_since::note_gaps(&accounts);
    let waiting = match job.frameworks.last().filter(|_| job.ended_at.is_none()) {
        // The job may have ended since it was read, and its framework is then gone.
        Some(framework) => {
            client.explain(&framework.to_string()).await.ok().and_then(|mut why| why.demands.pop())
        }
        None => None,
    };
    job.expected_start = waiting.as_ref().and_then(|why| why.expected_start);
    let store = if job.ended_at.is_none() { client.status().await?.store } else { None };
    let store_problem =
        store.filter(|store| store.state == StoreState::Failing).and_then(|store| store.problem);
    Ok(Report {
        slow_start: slow_start(client, &job).await,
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

async fn slow_start(client: &Client, job: &JobView) -> Option<String> {
    let mut filter = TaskFilter::default();
    filter.framework = Some(*job.frameworks.last().filter(|_| job.running > 0)?);
    let oldest = client.tasks(&filter).await.ok()?.next_page().await.ok()??;
    let is_slow =
        |status: &Status| status.state == TaskState::Starting && !status.message.is_empty();
    let TaskView { record, status, .. } = oldest.iter().find(|task| is_slow(&task.status))?;
    Some(format!("task {} on {} is {}", record.index, record.agent, status.message))
}

async fn wait(client: &Client, id: JobId) -> Result<u8> {
    let look = async || retry_while_unavailable(async || client.job(id).await).await;
    let (mut job, mut pause) = (look().await?, FIRST_LOOK);
    while job.ended_at.is_none() {
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_LOOK);
        job = look().await?;
    }
    if job.state == JobState::Killed {
        remark!("offerd: job {id} was killed");
        return Ok(KILLED);
    }
    if let Some(status) = &job.last_failure {
        remark!("offerd: its last failure: {status}");
    }
    Ok(conclude(job.last_failure.as_ref(), job.failed, job.count, job.placement.gang.is_some()))
}
