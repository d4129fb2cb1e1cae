//! How many jobs each role has, and how much memory they take.

use offerd_jobs::Job;
use offerd_model::{RoleName, limits};
use tonic::Status;

use crate::quota::Tally;

/// Counts either the jobs that are under way, or those that have ended.
#[derive(Debug, Default)]
pub(super) struct JobTally {
    jobs: Tally,
    bytes: Tally,
    /// A job's list is in memory only while the job is under way.
    counts_lists: bool,
}

impl JobTally {
    pub(super) fn of_jobs_under_way() -> Self {
        Self { counts_lists: true, ..Self::default() }
    }

    fn bytes_of(&self, job: &Job) -> usize {
        bytes_of(job) + if self.counts_lists { job.item_bytes as usize } else { 0 }
    }

    pub(super) fn add(&mut self, job: &Job) {
        let role = role_of(job);
        self.jobs.add(Some(&role), 1);
        self.bytes.add(Some(&role), self.bytes_of(job));
    }

    pub(super) fn remove(&mut self, job: &Job) {
        let role = role_of(job);
        self.jobs.remove(Some(&role), 1);
        self.bytes.remove(Some(&role), self.bytes_of(job));
    }

    /// For the jobs under way: fails unless the quotas of `role` have room for one more.
    pub(super) fn check_room(&self, job: &Job, role: &RoleName) -> Result<(), Status> {
        let why = if !self.jobs.has_room(role, 1, limits::JOBS) {
            format!(
                "{} jobs under way, and a quota of {}: wait for some, or put more tasks in each with -n",
                self.jobs.of(role),
                self.jobs.quota(role, limits::JOBS)
            )
        } else if !self.bytes.has_room(role, self.bytes_of(job), limits::JOB_BYTES) {
            format!(
                "{} MiB of commands, variables and lists in its jobs under way, and a quota of {} MiB: wait for some, or send long arguments with --file",
                self.bytes.of(role) >> 20,
                self.bytes.quota(role, limits::JOB_BYTES) >> 20
            )
        } else {
            return Ok(());
        };
        Err(Status::failed_precondition(format!("role {role} has {why}")))
    }

    /// For the ended jobs: the role that is to lose one, if there are too many.
    pub(super) fn role_in_excess(&self) -> Option<&RoleName> {
        let bounds = [(&self.jobs, limits::ENDED_JOBS), (&self.bytes, limits::ENDED_JOB_BYTES)];
        bounds.into_iter().find(|(tally, bound)| tally.total() > *bound)?.0.heaviest()
    }
}

pub(super) fn role_of(job: &Job) -> RoleName {
    job.role.clone().unwrap_or_default()
}

/// Each word counts with its place in memory, since many short ones take far more than their letters.
///
/// A job that release 0.2 took counts as nothing. That release had no such bound, and an upgrade must drop no job.
fn bytes_of(job: &Job) -> usize {
    let task = &job.task;
    if job.submitted_by.is_none() {
        return 0;
    }
    let variables = task.env.iter().flat_map(|(name, value)| [name, value]);
    let mounts = task.mounts.iter().flat_map(|mount| [&mount.source, &mount.target]);
    let places = task
        .volumes
        .iter()
        .map(|own| &own.path)
        .chain(task.secrets.iter().map(|own| &own.variable));
    // The image is left out, since it gains its digest while the job is counted.
    let words = task.command.iter().chain(variables).chain(&task.cwd).chain(mounts).chain(places);
    let kept = task.keep.outputs.iter().chain(task.inputs.iter().map(|input| &input.folder));
    let indices = job.indices.as_ref().map_or(0, |indices| indices.size());
    let dependencies = job.dependencies().count() * size_of::<offerd_model::JobId>();
    words.chain(kept).map(|word| word.len() + size_of::<String>()).sum::<usize>()
        + indices
        + dependencies
}
