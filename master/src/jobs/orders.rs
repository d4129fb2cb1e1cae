//! What users ask of the runner, and what it forgets by itself.

use std::collections::BTreeSet;

use offerd_jobs::Job;
use offerd_jobs::detached::Detached;
use offerd_model::{JobId, Settings, Time, limits};
use tonic::Status;

use super::runner::{Entry, Runner};
use super::{Order, no_such_job};
use crate::driver::State;
use crate::history::Bounds;
use crate::records::jobs::delete_job;
use crate::status::invalid;

impl Runner {
    pub(super) async fn obey(&mut self, order: Order, now: Time) -> Result<JobId, Status> {
        let id = match order {
            Order::Submit(job) => return self.submit(*job, now),
            Order::Kill(id) | Order::Retry(id) => id,
        };
        let job = &self.jobs.get(&id).ok_or_else(|| no_such_job(id))?.job;
        let refuse = |why: &str| Err(Status::failed_precondition(format!("job {id} {why}")));
        match (order, job.ended_at()) {
            (Order::Kill(_), Some(_)) => refuse("has already ended: `offerd job show` says how"),
            (Order::Kill(_), None) => {
                self.touch(id).job.kill(now);
                Ok(id)
            }
            (_, None) => refuse("has not ended: wait for it, or kill it first"),
            _ if !job.may_run() => {
                refuse("has no task that did not succeed: submit a new one to run it again")
            }
            _ if job.view(id).frameworks.len() > limits::JOB_RERUNS => {
                refuse("has been retried as often as a job can be: submit a new one")
            }
            _ => {
                self.check_room(job.job())?;
                let frameworks = job.view(id).frameworks;
                let count = move |state: &mut State, _| {
                    frameworks.iter().map(|&id| state.cluster.live_tasks_of(id)).sum::<u64>()
                };
                if self.driver.ask(count).await? > 0 {
                    return refuse(
                        "may still have tasks running: wait until `offerd task list` shows none, or remove their agent if it is gone for good",
                    );
                }
                let entry = self.touch(id);
                let old = entry.job.take_teardown(true, now);
                entry.job.reopen(fastrand::u64(..), now).map_err(invalid)?;
                entry.link = None;
                self.teardowns.extend(old);
                self.ended.retain(|&(_, other)| other != id);
                Ok(id)
            }
        }
    }

    fn submit(&mut self, job: Job, now: Time) -> Result<JobId, Status> {
        let job = Detached::new(job, fastrand::u64(..), now).map_err(invalid)?;
        self.check_room(job.job())?;
        self.serial += 1;
        let id = JobId::new(self.term, self.serial);
        self.jobs.insert(id, Entry::new(job, true));
        self.touch(id);
        Ok(id)
    }

    fn check_room(&self, job: &Job) -> Result<(), Status> {
        if self.jobs.len() - self.ended.len() >= limits::JOBS {
            return Err(Status::failed_precondition(format!(
                "the cluster has {} jobs under way, which is the most: wait for some, or put more tasks in each with -n",
                limits::JOBS
            )));
        }
        job.task.files.iter().try_for_each(|files| self.shelf.require(files))
    }

    /// The store may have it or not.
    pub(super) fn forget(&mut self, id: JobId) {
        let Some(entry) = self.jobs.remove(&id) else { return };
        self.deletions.extend(delete_job(id, &entry.job));
        self.unstored.remove(&id);
        self.touched.remove(&id);
        self.views.lock().remove(&id);
        entry.due_at.into_iter().for_each(|at| _ = self.timers.remove(&(at, id)));
    }

    /// Forgets old jobs, and then the files that nothing needs.
    pub(super) async fn tidy(&mut self, settings: &Settings, now: Time) {
        let oldest = Bounds::from(settings).oldest(now);
        while let Some(&(ended_at, id)) = self.ended.first()
            && (ended_at < oldest || self.ended.len() > limits::ENDED_JOBS)
        {
            self.ended.pop_first();
            let framework = self.touch(id).job.take_teardown(true, now);
            self.teardowns.extend(framework);
            self.forget(id);
        }
        let is_short = self.shelf.is_short();
        let needy = self
            .jobs
            .values()
            .map(|entry| &entry.job)
            .filter(|job| job.ended_at().is_none() || (job.may_run() && !is_short));
        let needed: BTreeSet<_> = needy.filter_map(|job| job.job().task.files.clone()).collect();
        self.shelf.clear_all_but(&needed, &self.driver).await;
    }
}
