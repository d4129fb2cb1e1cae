//! Detached jobs, and the schedules that submit them. One task, the [`JobController`], runs them all, and the services reach it through [`Jobs`].
//!
//! The logic of a single job is `offerd_jobs::detached`, which does no I/O.

mod clean_up;
mod controller;
mod lists;
mod quotas;
mod requests;
mod schedules;
mod table;
mod views;
mod writer;

use std::sync::Arc;

use offerd_jobs::schedule::Schedule;
use offerd_model::credential::Reach;
use offerd_model::job::JobView;
use offerd_model::schedule::ScheduleView;
use offerd_model::{JobId, RoleName, ScheduleName};
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

pub(crate) use self::controller::JobController;
pub(crate) use self::lists::read_list;
pub(crate) use self::requests::JobRequest;
use self::requests::no_such_job;
pub(crate) use self::schedules::ScheduleRequest;
use self::schedules::SharedSchedules;
pub(crate) use self::views::JobWatcher;
use self::views::StoredViews;
use crate::access::Caller;
use crate::error::status::stopping;

type Reply<T> = oneshot::Sender<Result<T, Status>>;

#[derive(Debug)]
enum Request {
    Job(JobRequest, Reply<JobView>),
    /// The reply has the schedule, and whether anything has changed.
    Schedule(ScheduleRequest, Arc<Caller>, Reply<(Schedule, bool)>),
}

#[derive(Debug, Clone)]
pub(crate) struct Jobs {
    requests: mpsc::Sender<Request>,
    views: StoredViews,
    schedules: SharedSchedules,
}

impl Jobs {
    /// Returns the job once the request is carried out and stored.
    pub(crate) async fn request(&self, request: JobRequest) -> Result<JobView, Status> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(Request::Job(request, reply)).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())?
    }

    /// Returns the schedule once the request is carried out and stored, and whether it has changed anything.
    pub(crate) async fn change_schedule(
        &self,
        request: ScheduleRequest,
        by: Arc<Caller>,
    ) -> Result<(ScheduleView, bool), Status> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(Request::Schedule(request, by, reply)).await.map_err(|_| stopping())?;
        let (schedule, has_changed) = answer.await.map_err(|_| stopping())??;
        Ok((self.view_of(&schedule), has_changed))
    }

    /// By role and name.
    pub(crate) fn schedules(&self, reach: &Reach) -> Vec<ScheduleView> {
        let all = self.schedules.lock();
        all.iter()
            .filter(|((role, _), _)| reach.covers(role))
            .map(|(_, own)| self.view_of(own))
            .collect()
    }

    pub(crate) fn roles_with_schedule(&self, name: &ScheduleName) -> Vec<RoleName> {
        self.schedules
            .lock()
            .keys()
            .filter(|(_, own)| own == name)
            .map(|(role, _)| role.clone())
            .collect()
    }

    fn view_of(&self, schedule: &Schedule) -> ScheduleView {
        schedule.view(|id| self.views.read(id, |job| job.state))
    }

    pub(crate) fn view(&self, id: JobId) -> Result<JobView, Status> {
        self.views.get(id).ok_or_else(|| no_such_job(id))
    }

    /// The latest job of this name in the roles that `reach` covers. With `person`, only theirs count.
    pub(crate) fn latest_named(
        &self,
        name: &str,
        reach: &Reach,
        person: Option<&str>,
    ) -> Option<JobView> {
        let is_theirs = |job: &JobView| person.is_none() || job.submitted_by.as_deref() == person;
        self.views.latest(|job| job.name == name && reach.covers(&job.role) && is_theirs(job))
    }

    pub(crate) fn watch(&self, id: JobId, with_tasks: bool) -> Result<JobWatcher, Status> {
        self.views.watch(id, with_tasks).ok_or_else(|| no_such_job(id))
    }

    /// The role that pays for a job's results.
    pub(crate) fn quota_role(&self, id: JobId) -> Result<RoleName, Status> {
        self.views.quota_role(id).ok_or_else(|| no_such_job(id))
    }

    /// A job under way that needs this one's outputs.
    pub(crate) fn reader_of(&self, id: JobId) -> Option<JobId> {
        self.views.needed_as_inputs().remove(&id)
    }

    /// All jobs, oldest first. Each is as it stands when the iterator reaches it.
    pub(crate) fn views(&self) -> impl Iterator<Item = JobView> + use<> {
        let views = self.views.clone();
        std::iter::successors(views.after(None), move |last| views.after(Some(last.id)))
    }
}
