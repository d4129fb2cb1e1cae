//! Says how a job has ended, and gives the exit status for that.

use std::collections::BTreeMap;

use offerd_client::{Client, IndexSet, JobState, JobView, Status, TaskFilter, TaskState, TaskView};
use offerd_text::task::cause;

use crate::render::{command_line, count_of, remark};

/// What a shell reports for a foreground run that SIGTERM has stopped.
const KILLED: u8 = 143;
/// How many failed tasks are described.
const DESCRIBED: usize = 10;
const COMMAND_CHARS: usize = 100;

/// Names the failures of a detached job, and returns the exit status.
pub(super) async fn report(client: &Client, job: &JobView) -> u8 {
    if job.state == JobState::Killed {
        remark!("offerd: job {} was killed", job.id);
        return KILLED;
    }
    let failures = if job.count > 1 {
        first_failures(client, job).await.unwrap_or_default()
    } else {
        Vec::new()
    };
    for TaskView { record, status, .. } in &failures {
        let command = command_line(&record.command, COMMAND_CHARS);
        remark!(
            "offerd: task {} ({} on {}) {status}; it ran {command}",
            record.index,
            record.id,
            record.agent
        );
    }
    if let Some(status) = &job.last_failure
        && failures.iter().all(|task| task.status.message != status.message)
    {
        remark!("offerd: the last failure of job {}: {}", job.id, cause(status));
    }
    let exit_status =
        conclude(job.last_failure.as_ref(), job.failed, job.count, job.placement.gang.is_some());
    if job.count > 1 && !job.failed_indices.is_empty() {
        remark!(
            "offerd: the failed indices are {}, and `offerd job retry {}` runs them again",
            job.failed_indices,
            job.id
        );
    }
    let not_run = job.count.saturating_sub(job.succeeded + job.failed);
    if not_run > 0 && job.max_fails.is_some() {
        remark!(
            "offerd: it reached its --max-fails, and left {} not run",
            count_of(not_run, "task")
        );
    }
    exit_status
}

/// The last attempts of the lowest indices that have failed, as far as the history has them.
async fn first_failures(client: &Client, job: &JobView) -> Option<Vec<TaskView>> {
    let failed: IndexSet = job.failed_indices.trim_end_matches("...").parse().ok()?;
    let mut filter = TaskFilter::default();
    filter.job = Some(job.id);
    let (mut tasks, mut found) =
        (client.tasks(&filter).await.ok()?, BTreeMap::<u64, TaskView>::new());
    while let Some(page) = tasks.next_page().await.ok()? {
        for task in page.into_iter().filter(|task| failed.contains(task.record.index)) {
            let is_later =
                found.get(&task.record.index).is_none_or(|other| other.record.id < task.record.id);
            if is_later && task.status.state != TaskState::Finished {
                found.insert(task.record.index, task);
            }
            if found.len() > DESCRIBED {
                found.pop_last();
            }
        }
    }
    Some(found.into_values().collect())
}

/// The exit status of a job that has ended.
pub(super) fn conclude(
    last_failure: Option<&Status>,
    failed: u64,
    count: u64,
    is_gang: bool,
) -> u8 {
    match last_failure {
        None => 0,
        Some(status) if count == 1 => status
            .exit_code
            .filter(|&code| code != 0)
            .or(status.signal.map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
        Some(_) if is_gang => {
            remark!("offerd: the gang failed");
            1
        }
        Some(_) => {
            remark!("offerd: {} of {} failed", failed, count_of(count, "task"));
            1
        }
    }
}
