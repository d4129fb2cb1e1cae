//! What users ask of the controller, and the checks that need only the job itself.

use offerd_files::Items;
use offerd_jobs::Job;
use offerd_jobs::detached::Detached;
use offerd_model::job::{JobChanges, JobState, JobView};
use offerd_model::{JobId, RoleName, limits};
use tonic::Status;

#[derive(Debug)]
pub(crate) enum JobRequest {
    /// The role is the one whose quota the job must fit in.
    Submit(Box<Job>, Option<Items>, RoleName),
    Kill(JobId),
    Retry(JobId, Box<JobChanges>, RoleName),
}

pub(super) fn check_kill(id: JobId, job: &Detached) -> Result<(), Status> {
    match job.ended_at() {
        Some(_) => Err(refusal(id, "has already ended: `offerd job show` says how")),
        None => Ok(()),
    }
}

pub(super) fn check_retry(id: JobId, job: &Detached, changes: &JobChanges) -> Result<(), Status> {
    let (view, is_under_way) = (job.view(id), job.ended_at().is_none());
    let why = if view.state == JobState::Stopping {
        "is stopping: wait until it has ended"
    } else if is_under_way && view.placement.gang.is_some() {
        "is a gang, and has not ended: wait for it, or kill it first"
    } else if is_under_way && view.failed == 0 && *changes == JobChanges::default() {
        "has not ended, and none of its tasks has failed for good"
    } else if !job.may_run() {
        "has no task that did not succeed: submit a new one to run it again"
    } else if view.frameworks.len() > limits::JOB_RERUNS {
        "has been retried as often as a job can be: submit a new one"
    } else {
        return Ok(());
    };
    Err(refusal(id, why))
}

/// Job `id` needs `other` to succeed. If that has failed or was killed, a retry of `id` would fail at once.
pub(super) fn check_dependency(id: JobId, other: &JobView) -> Result<(), Status> {
    let fate = match other.state {
        JobState::Failed => "has failed",
        JobState::Killed => "was killed",
        _ => return Ok(()),
    };
    Err(refusal(id, &format!("needs job {}, which {fate}: retry that one first", other.id)))
}

/// A refusal that reads "job ID", followed by `why`.
pub(super) fn refusal(id: JobId, why: &str) -> Status {
    Status::failed_precondition(format!("job {id} {why}"))
}

pub(super) fn no_such_job(id: JobId) -> Status {
    Status::not_found(format!("there is no job {id}: `offerd job list` shows those there are"))
}
