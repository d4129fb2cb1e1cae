//! The one task that runs all detached jobs, and fires the schedules.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offerd_files::Items;
use offerd_jobs::Job;
use offerd_jobs::detached::Detached;
use offerd_jobs::schedule::Schedule;
use offerd_model::job::{JobChanges, JobView};
use offerd_model::{Invalid, JobId, RoleName, Settings, TaskUpdate, Term, Time};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::lists::ListReader;
use super::requests::{check_dependency, check_kill, check_retry, no_such_job, refusal};
use super::schedules::{ScheduleRequest, ScheduleTable};
use super::table::JobTable;
use super::writer::JobWriter;
use super::{JobRequest, Jobs, Request, StoredViews};
use crate::access::Caller;
use crate::controllers::inbox::{Inbox, QUEUE};
use crate::controllers::links::{Delivery, FrameworkLinks, LinkEnd, Received};
use crate::controllers::services::Services;
use crate::driver::DriverHandle;
use crate::error::status::{invalid, unstored};
use crate::history::{ArchiveKind, EventLog, Retention};
use crate::records::jobs::StoredJob;
use crate::records::schedules::ScheduleKey;
use crate::stores::{ArtifactStore, SharedStore};

const CLEAN_UP_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct JobController {
    term: Term,
    /// How many jobs this term has taken, which numbers the next.
    submitted: u64,
    requests: mpsc::Receiver<Request>,
    table: JobTable,
    schedules: ScheduleTable,
    writer: JobWriter,
    links: FrameworkLinks<JobId>,
    lists: ListReader,
    views: StoredViews,
    driver: DriverHandle,
    artifacts: Arc<ArtifactStore>,
    events: Arc<EventLog>,
    clean_up_at: Time,
    /// The removal of unused files, which no round waits for.
    clean_up: JoinSet<()>,
}

impl JobController {
    pub(crate) fn new(
        term: Term,
        stored: BTreeMap<JobId, StoredJob>,
        schedules: BTreeMap<ScheduleKey, Schedule>,
        store: SharedStore,
        artifacts: Arc<ArtifactStore>,
        driver: DriverHandle,
        events: Arc<EventLog>,
    ) -> Result<(Self, Jobs), Invalid> {
        let now = SystemTime::now().into();
        let (mut table, views) = (JobTable::default(), StoredViews::default());
        for (id, job) in stored {
            let job = job.load(fastrand::u64(..), now)?;
            if let (Some(why), None) = (job.refusal(), job.ended_at()) {
                tracing::warn!(job = %id, %why, "this release does not accept a stored job, which will start no more tasks");
            }
            views.insert(id, &job);
            table.insert(id, job);
        }
        let (sender, requests) = mpsc::channel(QUEUE);
        let schedules = ScheduleTable::new(schedules);
        let jobs = Jobs { requests: sender, views: views.clone(), schedules: schedules.shared() };
        let controller = Self {
            term,
            submitted: 0,
            requests,
            table,
            schedules,
            events,
            writer: JobWriter::new(store, views.clone()),
            links: FrameworkLinks::new(driver.clone()),
            lists: ListReader::new(artifacts.clone()),
            views,
            driver,
            artifacts,
            clean_up: JoinSet::new(),
            clean_up_at: now + CLEAN_UP_EVERY,
        };
        Ok((controller, jobs))
    }

    /// Runs until the driver stops. It also removes the files that nothing needs, so it must know those of `services`.
    pub(crate) async fn run(mut self, services: Services) {
        let (mut inbox, mut list) = (Inbox::default(), None);
        while let Ok(next_round) = self.round(inbox, list.take(), &services).await {
            let other = async {
                tokio::select! {
                    Some(read) = self.lists.next() => list = Some(read),
                    () = sleep_until(next_round) => {}
                }
            };
            inbox = Inbox::gather(&mut self.requests, &mut self.links, other).await;
        }
    }

    /// Returns when the next round is due if no input comes.
    async fn round(
        &mut self,
        inbox: Inbox<JobId, Request>,
        list: Option<(JobId, Result<Items, String>)>,
        services: &Services,
    ) -> Result<Instant, Status> {
        let (settings, clock_offset, now) = self
            .driver
            .read(|cluster, now| (cluster.settings().clone(), cluster.clock_offset(), now))
            .await?;
        self.table.set_clock_offset(clock_offset);
        let started = Instant::now();

        for delivery in inbox.deliveries {
            self.deliver(delivery, now);
        }
        if let Some((id, items)) = list {
            self.give_list(id, items, now);
        }
        let (mut replies, mut schedule_replies) = (Vec::new(), Vec::new());
        for request in inbox.requests {
            match request {
                Request::Job(request, reply) => {
                    replies.push((self.carry_out(request, now).await, reply))
                }
                Request::Schedule(request, by, reply) => {
                    schedule_replies.push((self.change_schedule(request, &by, now), reply))
                }
            }
        }
        let has_fired = self.fire_schedules(now);
        if self.clean_up_at <= now {
            self.clean_up_at = now + CLEAN_UP_EVERY;
            self.forget_old_jobs(&settings, now);
            self.remove_unused_files(services).await?;
        }
        self.advance_jobs(&settings, now);

        let must_write = self.writer.write_at().is_some_and(|at| at <= now)
            || has_fired
            || replies.iter().any(|(outcome, _)| outcome.is_ok())
            || schedule_replies.iter().any(|(outcome, _)| outcome.is_ok());
        let stored = if must_write { self.write(now).await? } else { Ok(()) };
        for (outcome, reply) in replies {
            _ = reply.send(outcome.and_then(|id| self.confirm(id, &stored)));
        }
        for (outcome, reply) in schedule_replies {
            _ = reply
                .send(outcome.and_then(|done| stored.clone().map(|()| done).map_err(unstored)));
        }

        for id in self.table.agenda().awake() {
            self.send_calls(id, now).await?;
        }
        self.links.flush().await?;

        let firing = self.schedules.next_date().filter(|_| !self.writer.is_failing());
        let firing = firing.map(|date| clock_offset.steady(date));
        let timers = [self.table.agenda().next_timer(), self.writer.write_at(), firing];
        Ok(started + (timers.into_iter().flatten().fold(self.clean_up_at, Time::min) - now))
    }

    /// Stores what has changed, and tells the cluster which jobs are held up if that fails. The outer error
    /// means that the term has ended.
    async fn write(&mut self, now: Time) -> Result<Result<(), String>, Status> {
        let had_unstored = self.writer.is_failing();
        let stored = self.writer.write(&mut self.table, self.schedules.writes(), now).await;
        for event in self.schedules.note_write(stored.is_ok()) {
            self.events.add(event);
        }
        if had_unstored || stored.is_err() {
            let jobs = self.writer.unstored().filter_map(|id| self.table.get(id));
            let frameworks = jobs.filter_map(Detached::framework).collect();
            let why = stored.clone().err().unwrap_or_default();
            self.driver
                .send(|state, _| state.cluster_mut().set_unstored_jobs(frameworks, why))
                .await?;
        }
        Ok(stored)
    }

    fn deliver(&mut self, delivery: Delivery<JobId>, now: Time) {
        let Some((id, received)) = self.links.receive(delivery, now) else { return };
        let updates = self.table.update(id, |job| tell(id, job, received, now));
        self.views.tell_of_tasks(id, updates);
    }

    fn give_list(&mut self, id: JobId, items: Result<Items, String>, now: Time) {
        if self.table.get(id).is_some_and(Detached::lacks_items) {
            self.table.update(id, |job| {
                if let Err(why) =
                    items.and_then(|items| job.set_items(items).map_err(|why| why.to_string()))
                {
                    job.lose_items(&why, now);
                }
            });
        }
    }

    async fn carry_out(&mut self, request: JobRequest, now: Time) -> Result<JobId, Status> {
        match request {
            JobRequest::Submit(job, items, role) => self.submit(*job, items, &role, now),
            JobRequest::Kill(id) => self.kill(id, now).map(|()| id),
            JobRequest::Retry(id, changes, role) => {
                self.retry(id, &changes, &role, now).await.map(|()| id)
            }
        }
    }

    fn submit(
        &mut self,
        job: Job,
        items: Option<Items>,
        role: &RoleName,
        now: Time,
    ) -> Result<JobId, Status> {
        let job = new_job(job, items, now)?.dated(self.table.clock_offset());
        self.check_can_start(job.job(), role)?;
        self.submitted += 1;
        let id = JobId::new(self.term, self.submitted);
        self.table.insert(id, job);
        self.writer.submitted(id, now);
        Ok(id)
    }

    fn change_schedule(
        &mut self,
        request: ScheduleRequest,
        by: &Caller,
        now: Time,
    ) -> Result<(Schedule, bool), Status> {
        match request {
            ScheduleRequest::Add { schedule, items, replace } => {
                let job = &schedule.spec().job;
                new_job(job.clone(), items, now)?;
                job.all_files().try_for_each(|files| self.artifacts.files.require(files))?;
                self.schedules.add(*schedule, replace, by)
            }
            ScheduleRequest::Remove(key) => Ok((self.schedules.remove(&key, by)?, true)),
        }
    }

    /// Returns whether any was due. While the store is failing they wait, since their jobs would be dropped.
    fn fire_schedules(&mut self, now: Time) -> bool {
        let date = self.table.clock_offset().date(now);
        let due = if self.writer.is_failing() { Vec::new() } else { self.schedules.due(date) };
        let is_any_due = !due.is_empty();
        for (key, mut schedule) in due {
            let last = schedule.progress().last_run.and_then(|(id, _)| self.table.get(id));
            let reports =
                schedule.fire(date, last.is_some_and(|job| job.ended_at().is_none()), |job| {
                    let payer = job.quota_role.clone().unwrap_or_else(|| key.0.clone());
                    self.submit(job, None, &payer, now).map_err(|refusal| refusal.message().into())
                });
            self.schedules.note_fired(key, schedule, reports);
        }
        is_any_due
    }

    fn kill(&mut self, id: JobId, now: Time) -> Result<(), Status> {
        check_kill(id, self.table.get(id).ok_or_else(|| no_such_job(id))?)?;
        self.table.update(id, |job| job.kill(now));
        Ok(())
    }

    async fn retry(
        &mut self,
        id: JobId,
        changes: &JobChanges,
        role: &RoleName,
        now: Time,
    ) -> Result<(), Status> {
        let job = self.table.get(id).ok_or_else(|| no_such_job(id))?;
        check_retry(id, job, changes)?;
        let retry =
            |job: &mut Detached| job.retry(changes, fastrand::u64(..), now).map_err(invalid);
        if job.ended_at().is_none() {
            changes.files.iter().try_for_each(|files| self.artifacts.files.require(files))?;
            return self.table.update(id, retry);
        }
        for (other, must_succeed) in job.job().dependencies() {
            if let Some(needed) = self.table.get(other).filter(|_| must_succeed) {
                check_dependency(id, &needed.view(other))?;
            }
        }
        self.check_can_start(&changes.applied_to(job.job()), role)?;
        let frameworks = job.view(id).frameworks;
        let has_tasks = self
            .driver
            .read(move |cluster, _| frameworks.iter().any(|&id| cluster.live_tasks_of(id) > 0));
        if has_tasks.await? {
            return Err(refusal(
                id,
                "may still have tasks running: wait until `offerd task list` shows none, or remove their agent if it is gone for good",
            ));
        }
        self.tear_down_at_once(id, now);
        self.table.update(id, retry)?;
        self.links.abandon(id);
        Ok(())
    }

    fn check_can_start(&self, job: &Job, role: &RoleName) -> Result<(), Status> {
        self.table.check_room(job, role)?;
        job.all_files().try_for_each(|files| self.artifacts.files.require(files))
    }

    /// The reply to a request that was carried out, given how the write went.
    fn confirm(&self, id: JobId, stored: &Result<(), String>) -> Result<JobView, Status> {
        match (stored, self.table.get(id)) {
            (Ok(()), Some(job)) => Ok(job.view(id)),
            (Ok(()), None) => Err(no_such_job(id)),
            (Err(why), Some(_)) => Err(unstored(why.clone())),
            (Err(why), None) => Err(Status::unavailable(why)),
        }
    }

    /// An ended job keeps its framework for a few seconds. This cuts that short.
    fn tear_down_at_once(&mut self, id: JobId, now: Time) {
        if let Some(framework) = self.table.update(id, |job| job.take_teardown(true, now)) {
            self.links.tear_down(framework);
        }
    }

    fn forget_old_jobs(&mut self, settings: &Settings, now: Time) {
        let oldest = Retention::of(ArchiveKind::History, settings)
            .oldest(self.table.clock_offset().date(now));
        while let Some(id) = self.table.next_to_forget(oldest) {
            self.tear_down_at_once(id, now);
            self.links.remove(id);
            self.writer.forgotten(id, &self.table.remove(id), now);
        }
    }

    /// The files of an ended job are kept for `job retry`, unless their role is short of room.
    async fn remove_unused_files(&mut self, services: &Services) -> Result<(), Status> {
        self.clean_up.try_join_next();
        if !self.clean_up.is_empty() {
            return Ok(());
        }
        let (files, mut needed) = (self.artifacts.files.clone(), self.artifacts.results.archives());
        let short = files.of_roles_short_of_room();
        for job in self.table.jobs() {
            let is_needed =
                |files: &_| job.ended_at().is_none() || (job.may_run() && !short.contains(files));
            needed.extend(job.job().all_files().filter(|files| is_needed(files)).cloned());
        }
        needed.extend(self.schedules.files().into_iter().chain(services.files()));
        let frameworks = files.frameworks().into_iter();
        let gone = self
            .driver
            .read(|cluster, _| frameworks.filter(|&id| !cluster.has_framework(id)).collect());
        self.clean_up.spawn(files.remove_unused(&needed, &gone.await?));
        Ok(())
    }

    fn advance_jobs(&mut self, settings: &Settings, now: Time) {
        self.table.agenda().wake_due(now);
        let (under_way, mut last) = (self.table.under_way(), None);
        // A job depends only on earlier ones, so a pass in this order carries an end down a whole chain of them.
        while let Some(id) = self.table.agenda().next_awake(last) {
            last = Some(id);
            self.table.tell_of_dependencies(id, now);
            self.table.update(id, |job| {
                job.advance(settings.agent_timeout, under_way, now);
                self.writer.progressed(id, job, now);
                if let Some(list) = job.job().items.clone().filter(|_| job.lacks_items()) {
                    self.lists.want(id, list);
                }
            });
        }
    }

    /// Subscribes a job if it has no link, queues its calls, and lets it sleep until its next deadline.
    async fn send_calls(&mut self, id: JobId, now: Time) -> Result<(), Status> {
        if self.subscribe_at(id).is_some_and(|at| at <= now) {
            let subscription = self.table.update(id, Detached::subscription);
            if let Err(ended) = self.links.subscribe(id, subscription, now).await? {
                self.table.update(id, |job| {
                    tell(id, job, Received::End(ended), now);
                    self.writer.progressed(id, job, now);
                });
            }
        }
        let deadline = self.table.update(id, |job| {
            self.links.send(id, job.take_calls(now));
            if let Some(framework) = job.take_teardown(false, now) {
                self.links.tear_down(framework);
            }
            job.next_deadline()
        });
        let timer = deadline.into_iter().chain(self.subscribe_at(id)).min();
        self.table.agenda().sleep(&id, timer);
        Ok(())
    }

    /// When the job is to subscribe, or `None` if it is connected or has ended.
    fn subscribe_at(&self, id: JobId) -> Option<Time> {
        let has_ended = self.table.get(id)?.ended_at().is_some();
        if has_ended { None } else { self.links.subscribe_at(id) }
    }
}

fn new_job(job: Job, items: Option<Items>, now: Time) -> Result<Detached, Status> {
    let mut job = Detached::new(job, fastrand::u64(..), now).map_err(invalid)?;
    items.map_or(Ok(()), |items| job.set_items(items)).map_err(invalid)?;
    Ok(job)
}

/// Returns the changes of the job's tasks.
fn tell(id: JobId, job: &mut Detached, received: Received, now: Time) -> Vec<TaskUpdate> {
    match received {
        Received::Events(events) => {
            return events.into_iter().flat_map(|event| job.hear(event, now)).collect();
        }
        Received::End(LinkEnd::Unavailable) => {}
        Received::End(LinkEnd::Gone) => job.lose_framework(now),
        Received::End(LinkEnd::Rejected(why)) => {
            tracing::warn!(job = %id, %why, "the cluster rejects a job, which will start no more tasks");
            job.hear_rejection(why, now);
        }
    }
    Vec::new()
}
