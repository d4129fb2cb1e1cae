//! The one task that runs all detached jobs.
//!
//! Each job is a framework on a link of its own, which the cluster cannot tell from any other. Only the
//! wire is left out. In each turn the runner takes in all that has come, stores what has changed in one
//! write, and then sends what that allows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{BoxStream, SelectAll, StreamExt};
use offerd_cluster::Link;
use offerd_jobs::Job;
use offerd_jobs::detached::Detached;
use offerd_jobs::saved::Saved;
use offerd_model::framework::Event;
use offerd_model::{FrameworkId, Invalid, JobId, Term, Time, limits};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tonic::{Code, Status};

use super::{Answer, Jobs, Order, Shelf, Views};
use crate::driver::{Handle, State};
use crate::outbox::Outbox;
use crate::records::Write;
use crate::records::jobs::{put_job_changes, put_job_spec};
use crate::store::SharedStore;

/// Orders that can wait, and the most of them and of bursts of events in one turn.
const QUEUE: usize = 256;
/// Ends alone are stored no more often than this. It spares etcd, and holds up no launch.
const STORE_ENDS_AFTER: Duration = Duration::from_millis(200);
const RETRY_EVERY: Duration = Duration::from_secs(1);
const TIDY_EVERY: Duration = Duration::from_secs(10);

type Arrival = (JobId, Link, Result<Vec<Event>, Status>);

pub(super) struct Entry {
    pub(super) job: Detached,
    pub(super) link: Option<Link>,
    /// Whether its spec is yet to be stored.
    is_new: bool,
    subscribe_at: Time,
    pub(super) due_at: Option<Time>,
}

impl Entry {
    pub(super) fn new(job: Detached, is_new: bool) -> Self {
        Self { job, link: None, is_new, subscribe_at: Time::default(), due_at: None }
    }

    fn wants_link(&self) -> bool {
        self.link.is_none() && !self.is_new && self.job.ended_at().is_none()
    }
}

pub(crate) struct Runner {
    pub(super) term: Term,
    pub(super) serial: u64,
    pub(super) driver: Handle,
    pub(super) shelf: Arc<Shelf>,
    pub(super) views: Views,
    store: SharedStore,
    orders: mpsc::Receiver<(Order, Answer)>,
    arrivals: SelectAll<BoxStream<'static, Arrival>>,

    pub(super) jobs: BTreeMap<JobId, Entry>,
    /// By when.
    pub(super) ended: BTreeSet<(Time, JobId)>,
    /// Those to look at in this turn.
    pub(super) touched: BTreeSet<JobId>,
    pub(super) timers: BTreeSet<(Time, JobId)>,
    pub(super) unstored: BTreeSet<JobId>,
    pub(super) deletions: Vec<Write>,
    pub(super) teardowns: Vec<FrameworkId>,
    store_at: Option<Time>,
    tidy_at: Time,
}

impl Runner {
    pub(crate) fn new(
        term: Term,
        stored: BTreeMap<JobId, (Job, Saved)>,
        store: SharedStore,
        shelf: Arc<Shelf>,
        driver: Handle,
    ) -> Result<(Self, Jobs), Invalid> {
        let (now, views, (sender, orders)) =
            (std::time::SystemTime::now().into(), Views::default(), mpsc::channel(QUEUE));
        let mut jobs = BTreeMap::new();
        for (id, (job, saved)) in stored {
            let job = Detached::load(job, saved, fastrand::u64(..), now)?;
            views.lock().insert(id, job.view(id));
            jobs.insert(id, Entry::new(job, false));
        }
        let runner = Self {
            term,
            serial: 0,
            driver,
            shelf,
            views: views.clone(),
            store,
            orders,
            arrivals: SelectAll::new(),
            ended: BTreeSet::new(),
            touched: jobs.keys().copied().collect(),
            jobs,
            timers: BTreeSet::new(),
            unstored: BTreeSet::new(),
            deletions: Vec::new(),
            teardowns: Vec::new(),
            store_at: None,
            tidy_at: now + TIDY_EVERY,
        };
        Ok((runner, Jobs { orders: sender, views }))
    }

    /// Until the driver stops.
    pub(crate) async fn run(mut self) {
        let (mut orders, mut arrivals) = (Vec::new(), Vec::new());
        while let Ok(wake_at) = self.turn(&mut orders, &mut arrivals).await {
            tokio::select! {
                1.. = self.orders.recv_many(&mut orders, QUEUE) => {}
                Some(arrival) = self.arrivals.next() => arrivals.push(arrival),
                () = sleep_until(wake_at) => {}
            }
            orders.extend(std::iter::from_fn(|| self.orders.try_recv().ok()).take(QUEUE));
            arrivals
                .extend(std::iter::from_fn(|| self.arrivals.next().now_or_never()?).take(QUEUE));
        }
    }

    pub(super) fn touch(&mut self, id: JobId) -> &mut Entry {
        self.touched.insert(id);
        self.jobs.get_mut(&id).expect("the job is there")
    }

    /// Returns when the next is due.
    async fn turn(
        &mut self,
        orders: &mut Vec<(Order, Answer)>,
        arrivals: &mut Vec<Arrival>,
    ) -> Result<Instant, Status> {
        let (settings, now) =
            self.driver.ask(|state, now| (state.cluster.settings().clone(), now)).await?;
        let started = Instant::now();
        arrivals.drain(..).for_each(|arrival| self.hear(arrival, now));
        let mut answers = Vec::new();
        for (order, answer) in orders.drain(..) {
            answers.push((self.obey(order, now).await, answer));
        }
        self.touched
            .extend(self.timers.iter().take_while(|&&(at, _)| at <= now).map(|&(_, id)| id));
        if self.tidy_at <= now {
            self.tidy_at = now + TIDY_EVERY;
            self.tidy(&settings, now).await;
        }

        let (under_way, mut is_urgent) = (self.jobs.len() - self.ended.len(), false);
        for id in &self.touched {
            let job = &mut self.jobs.get_mut(id).expect("the job is there").job;
            job.advance(settings.agent_timeout, under_way, now);
            self.ended.extend(job.ended_at().map(|at| (at, *id)));
            if job.is_unstored() {
                self.unstored.insert(*id);
                is_urgent |= job.is_urgent() && !job.is_failing;
            }
        }
        if !self.unstored.is_empty() || !self.deletions.is_empty() {
            self.store_at.get_or_insert(now + STORE_ENDS_AFTER);
        }
        let is_due = is_urgent
            || self.store_at.is_some_and(|at| at <= now)
            || answers.iter().any(|(obeyed, _)| obeyed.is_ok());
        let stored = if is_due { self.store_changes(now).await } else { Ok(()) };
        for (obeyed, answer) in answers {
            _ = answer.send(obeyed.and_then(|id| self.confirm(id, &stored)));
        }
        self.finish_turn(now, started).await
    }

    fn hear(&mut self, (id, link, events): Arrival, now: Time) {
        if self.jobs.get(&id).is_none_or(|entry| entry.link != Some(link)) {
            return;
        }
        let entry = self.touch(id);
        match events {
            Ok(events) => events.into_iter().for_each(|event| entry.job.hear(event, now)),
            Err(end) => {
                (entry.link, entry.subscribe_at) = (None, now + RETRY_EVERY);
                (end.code() == Code::Aborted).then(|| entry.job.lose_framework(now));
            }
        }
    }

    async fn store_changes(&mut self, now: Time) -> Result<(), String> {
        let mut writes = self.deletions.clone();
        for (&id, entry) in self.unstored.iter().map(|id| (id, &self.jobs[id])) {
            writes.extend(entry.is_new.then(|| put_job_spec(id, entry.job.job())));
            writes.extend(
                entry.job.changes().into_iter().flat_map(|changes| put_job_changes(id, changes)),
            );
        }
        let outcome = self.store.write(&writes).await;
        self.store_at = outcome.is_err().then_some(now + RETRY_EVERY);
        if outcome.is_ok() {
            self.deletions.clear();
        }
        for id in std::mem::take(&mut self.unstored) {
            let entry = self.touch(id);
            match (&outcome, entry.is_new) {
                (Ok(()), _) => {
                    entry.is_new = false;
                    entry.job.note_stored();
                    let view = entry.job.view(id);
                    self.views.lock().insert(id, view);
                }
                (Err(_), true) => self.forget(id),
                (Err(_), false) => {
                    entry.job.is_failing = true;
                    self.unstored.insert(id);
                }
            }
        }
        outcome
    }

    fn confirm(
        &self,
        id: JobId,
        stored: &Result<(), String>,
    ) -> Result<offerd_model::job::JobView, Status> {
        match (stored, self.jobs.get(&id)) {
            (Ok(()), entry) => {
                entry.map(|entry| entry.job.view(id)).ok_or_else(|| super::no_such_job(id))
            }
            (Err(why), None) => Err(Status::unavailable(why)),
            (Err(why), Some(_)) => Err(crate::status::unstored(why.clone())),
        }
    }

    /// Sends the calls of the jobs that were touched, and sets their timers.
    async fn finish_turn(&mut self, now: Time, started: Instant) -> Result<Instant, Status> {
        let mut calls = Vec::new();
        for id in std::mem::take(&mut self.touched) {
            if self.jobs[&id].wants_link() && self.jobs[&id].subscribe_at <= now {
                self.subscribe(id, now).await?;
            }
            let entry = self.jobs.get_mut(&id).expect("the job is there");
            calls.extend(entry.link.zip(Some(entry.job.take_calls(now))));
            self.teardowns.extend(entry.job.take_teardown(false, now));
            let due_at = entry
                .job
                .next_deadline()
                .into_iter()
                .chain(entry.wants_link().then_some(entry.subscribe_at))
                .min();
            std::mem::replace(&mut entry.due_at, due_at)
                .into_iter()
                .for_each(|old| _ = self.timers.remove(&(old, id)));
            self.timers.extend(due_at.map(|at| (at, id)));
        }
        let teardowns = std::mem::take(&mut self.teardowns);
        let send = |state: &mut State, now| {
            for (link, calls) in calls {
                calls.into_iter().for_each(|call| state.cluster.handle_call(link, call, now));
            }
            teardowns.into_iter().for_each(|id| _ = state.cluster.teardown(id, now));
        };
        self.driver.send(send).await?;
        let touched = (!self.touched.is_empty()).then_some(now);
        let due = [self.timers.first().map(|&(at, _)| at), self.store_at, touched]
            .into_iter()
            .flatten()
            .fold(self.tidy_at, Time::min);
        Ok(started + (due - now))
    }

    async fn subscribe(&mut self, id: JobId, now: Time) -> Result<(), Status> {
        let entry = self.jobs.get_mut(&id).expect("the job is there");
        let (subscription, (outbox, events)) =
            (entry.job.subscription(), Outbox::new(limits::OUTBOX_MESSAGES));
        let admit = |state: &mut State, now| {
            let link = state.new_link();
            state.admit_framework(link, subscription, outbox, now).map(|()| link)
        };
        match self.driver.ask(admit).await? {
            Ok(link) => {
                entry.link = Some(link);
                self.arrivals.push(events.map(move |events| (id, link, events)).boxed());
            }
            Err(offerd_cluster::Error::NotFound(_) | offerd_cluster::Error::TakenOver) => {
                self.touch(id).job.lose_framework(now)
            }
            Err(_) => entry.subscribe_at = now + RETRY_EVERY,
        }
        Ok(())
    }
}
