//! The one task that runs all detached jobs.
//!
//! It works in rounds. Each takes in all that has come, stores what has changed in one write, and only
//! then sends the calls that depend on that write. So a launch is stored before it is sent, and an end
//! before it is acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use offerd_files::Items;
use offerd_jobs::Job;
use offerd_jobs::detached::Detached;
use offerd_model::job::{JobChanges, JobView};
use offerd_model::{Invalid, JobId, RoleName, Settings, TaskUpdate, Term, Time};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::lists::ListReader;
use super::requests::{check_dependency, check_kill, check_retry, no_such_job, refusal};
use super::table::JobTable;
use super::writer::JobWriter;
use super::{JobRequest, Jobs, Reply, StoredViews};
use crate::controllers::links::{Delivery, FrameworkLinks, LinkEnd, Received};
use crate::driver::DriverHandle;
use crate::error::status::{invalid, unstored};
use crate::history::{ArchiveKind, Retention};
use crate::records::jobs::StoredJob;
use crate::stores::{ArtifactStore, SharedStore};

/// How many requests can wait. It also bounds the requests and the deliveries of one round.
const QUEUE: usize = 256;
const CLEAN_UP_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct JobController {
    term: Term,
    /// How many jobs this term has taken, which numbers the next.
    submitted: u64,
    requests: mpsc::Receiver<(JobRequest, Reply)>,
    table: JobTable,
    writer: JobWriter,
    links: FrameworkLinks<JobId>,
    lists: ListReader,
    views: StoredViews,
    driver: DriverHandle,
    artifacts: Arc<ArtifactStore>,
    clean_up_at: Time,
    /// The removal of unused files, which no round waits for.
    clean_up: JoinSet<()>,
}

/// The input of one round.
#[derive(Default)]
struct Inbox {
    requests: Vec<(JobRequest, Reply)>,
    deliveries: Vec<Delivery<JobId>>,
    list: Option<(JobId, Result<Items, String>)>,
}

impl JobController {
    pub(crate) fn new(
        term: Term,
        stored: BTreeMap<JobId, StoredJob>,
        store: SharedStore,
        artifacts: Arc<ArtifactStore>,
        driver: DriverHandle,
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
        let controller = Self {
            term,
            submitted: 0,
            requests,
            table,
            writer: JobWriter::new(store, views.clone()),
            links: FrameworkLinks::new(driver.clone()),
            lists: ListReader::new(artifacts.clone()),
            views: views.clone(),
            driver,
            artifacts,
            clean_up: JoinSet::new(),
            clean_up_at: now + CLEAN_UP_EVERY,
        };
        Ok((controller, Jobs { requests: sender, views }))
    }

    /// Runs until the driver stops.
    pub(crate) async fn run(mut self) {
        let mut inbox = Inbox::default();
        while let Ok(next_round) = self.round(inbox).await {
            inbox = self.wait_for_input(next_round).await;
        }
    }

    async fn wait_for_input(&mut self, until: Instant) -> Inbox {
        let Inbox { mut requests, mut deliveries, mut list } = Inbox::default();
        tokio::select! {
            1.. = self.requests.recv_many(&mut requests, QUEUE) => {}
            Some(delivery) = self.links.next() => deliveries.push(delivery),
            Some(read) = self.lists.next() => list = Some(read),
            () = sleep_until(until) => {}
        }
        requests.extend(std::iter::from_fn(|| self.requests.try_recv().ok()).take(QUEUE));
        deliveries.extend(std::iter::from_fn(|| self.links.next().now_or_never()?).take(QUEUE));
        Inbox { requests, deliveries, list }
    }

    /// Returns when the next round is due if no input comes.
    async fn round(&mut self, inbox: Inbox) -> Result<Instant, Status> {
        let (settings, clock_offset, now) = self
            .driver
            .read(|cluster, now| (cluster.settings().clone(), cluster.clock_offset(), now))
            .await?;
        self.table.set_clock_offset(clock_offset);
        let started = Instant::now();

        for delivery in inbox.deliveries {
            self.deliver(delivery, now);
        }
        if let Some((id, items)) = inbox.list {
            self.give_list(id, items, now);
        }
        let mut replies = Vec::new();
        for (request, reply) in inbox.requests {
            replies.push((self.carry_out(request, now).await, reply));
        }
        if self.clean_up_at <= now {
            self.clean_up_at = now + CLEAN_UP_EVERY;
            self.forget_old_jobs(&settings, now);
            self.remove_unused_files().await?;
        }
        self.advance_jobs(&settings, now);

        let must_write = self.writer.write_at().is_some_and(|at| at <= now)
            || replies.iter().any(|(outcome, _)| outcome.is_ok());
        let stored = if must_write { self.write(now).await? } else { Ok(()) };
        for (outcome, reply) in replies {
            _ = reply.send(outcome.and_then(|id| self.confirm(id, &stored)));
        }

        for id in self.table.awake() {
            self.send_calls(id, now).await?;
        }
        self.links.flush().await?;

        let timers = [self.table.next_timer(), self.writer.write_at()];
        Ok(started + (timers.into_iter().flatten().fold(self.clean_up_at, Time::min) - now))
    }

    /// Stores what has changed, and tells the cluster which jobs are held up if that fails. The outer error
    /// means that the term has ended.
    async fn write(&mut self, now: Time) -> Result<Result<(), String>, Status> {
        let had_unstored = self.writer.is_failing();
        let stored = self.writer.write(&mut self.table, now).await;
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
        let mut job = Detached::new(job, fastrand::u64(..), now)
            .map_err(invalid)?
            .dated(self.table.clock_offset());
        items.map_or(Ok(()), |items| job.set_items(items)).map_err(invalid)?;
        self.check_can_start(job.job(), role)?;
        self.submitted += 1;
        let id = JobId::new(self.term, self.submitted);
        self.table.insert(id, job);
        self.writer.submitted(id, now);
        Ok(id)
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
    async fn remove_unused_files(&mut self) -> Result<(), Status> {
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
        let frameworks = files.frameworks().into_iter();
        let gone = self
            .driver
            .read(|cluster, _| frameworks.filter(|&id| !cluster.has_framework(id)).collect());
        self.clean_up.spawn(files.remove_unused(&needed, &gone.await?));
        Ok(())
    }

    fn advance_jobs(&mut self, settings: &Settings, now: Time) {
        self.table.wake_due(now);
        let (under_way, mut last) = (self.table.under_way(), None);
        while let Some(id) = self.table.next_awake(last) {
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
        self.table.sleep(id, deadline.into_iter().chain(self.subscribe_at(id)).min());
        Ok(())
    }

    /// When the job is to subscribe, or `None` if it is connected or has ended.
    fn subscribe_at(&self, id: JobId) -> Option<Time> {
        let has_ended = self.table.get(id)?.ended_at().is_some();
        if has_ended { None } else { self.links.subscribe_at(id) }
    }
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
