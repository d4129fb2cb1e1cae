//! Measures the tasks, stops those that pass their limits, and lends what they leave idle. It also
//! watches the disk, and clears it of old sandboxes.
//!
//! None of this waits for the master, or needs one.

mod disk_watch;
mod reporting;
mod sizes;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use offerd_lending::{EVICTION_GRACE, Host, Lender};
use offerd_model::agent::{Health, Measurements};
use offerd_model::{Class, Consumed, Lending, Reason, TaskId, TaskState, Time, Usage, VolumeId};
use offerd_resources::Kind;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use self::disk_watch::DiskWatch;
use self::reporting::{Reporting, SAMPLE_EVERY};
use self::sizes::{Measured, Sizes};
use crate::disk::{Retention, WorkDir};
use crate::measure::{Meter, Reading, Sample, Subject, cpus};
use crate::tasks::{Provider, Task, Tasks, over_limit, remove_unused_archives};

const COLLECT_EVERY: Duration = Duration::from_secs(600);

pub(crate) struct Supervisor {
    provider: Provider,
    retention: Retention,
    lender: Option<Lender>,
    started: Instant,
    ticks: Interval,
    reporting: Reporting,
    /// `None` while a sample is being taken with it.
    meter: Option<Meter>,
    last_sample: Instant,
    /// The last report, without its tasks.
    last_report: Measurements,
    disk: DiskWatch,
    sizes: Sizes,
    /// When to remove old sandboxes and archives next. `None` while that is under way.
    collect_at: Option<Instant>,
    jobs: JoinSet<Step>,
    figures: BTreeMap<TaskId, Figures>,
    /// The CPU time of borrowers that have ended, which no sample has seen.
    unseen_borrowed: Duration,
}

/// The latest measurements of one task.
#[derive(Debug, Default)]
struct Figures {
    /// `None` until it is measured.
    used: Option<Usage>,
    disk: u64,
    consumed: Consumed,
    waited: u64,
    /// What the master was last told on the present stream.
    reported: Option<(Usage, Consumed)>,
}

/// What there is to do next.
pub(crate) enum Step {
    Sample,
    Sampled(Box<(Meter, Sample)>),
    DiskChecked,
    Size(Measured, u64),
    /// Old files have been removed, and this is when to do that next.
    Collected(Instant),
}

impl Supervisor {
    pub(crate) fn new(provider: Provider, retention: Retention, lender: Option<Lender>) -> Self {
        let now = Instant::now();
        Self {
            disk: DiskWatch::new(provider.work_dir.clone()),
            sizes: Sizes::new(provider.work_dir.clone(), provider.volumes.clone()),
            provider,
            retention,
            lender,
            started: now,
            ticks: ticks(now, SAMPLE_EVERY),
            reporting: Reporting::default(),
            meter: Some(Meter::new()),
            last_sample: now,
            last_report: Measurements::default(),
            collect_at: Some(now),
            jobs: JoinSet::new(),
            figures: BTreeMap::new(),
            unseen_borrowed: Duration::ZERO,
        }
    }

    /// Starts reporting at this interval. The next report has every task, since the master may be new.
    pub(crate) fn report_afresh(&mut self, every: Duration) {
        for figures in self.figures.values_mut() {
            figures.reported = None;
        }
        self.reporting = Reporting::every(every);
        let every = every.min(SAMPLE_EVERY);
        self.ticks = ticks(self.last_sample + every, every);
    }

    /// Waits until there is something to do, which [`Supervisor::take`] then does. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> Step {
        tokio::select! {
            _ = self.ticks.tick(), if self.meter.is_some() => Step::Sample,
            () = self.disk.next() => Step::DiskChecked,
            Some((id, size)) = self.sizes.next() => Step::Size(id, size),
            Some(done) = self.jobs.join_next() => done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
        }
    }

    /// Returns a report for the master, if the step makes one.
    pub(crate) fn take(&mut self, step: Step, tasks: &mut Tasks) -> Option<Measurements> {
        match step {
            Step::Sample => self.start_sample(tasks),
            Step::DiskChecked => {
                tasks.retry_busy_ports();
                let running = tasks.all().iter().filter(|(_, task)| task.process.is_some());
                let volumes = self.provider.volumes.stale().into_iter().map(Measured::Volume);
                self.sizes.measure_due(running.map(|(&id, _)| Measured::Task(id)).chain(volumes));
                self.start_collecting(tasks);
                return self.news_of_health(tasks);
            }
            Step::Size(Measured::Task(id), size) => self.check_disk(id, size, tasks),
            Step::Size(Measured::Volume(id), size) => self.check_volume(id, size, tasks),
            Step::Collected(next_at) => self.collect_at = Some(next_at),
            Step::Sampled(sampled) => {
                self.meter = Some(sampled.0);
                return self.conclude(sampled.1, tasks);
            }
        }
        None
    }

    /// A report for the master, if the agent's health is not as it was last reported.
    pub(crate) fn news_of_health(&mut self, tasks: &Tasks) -> Option<Measurements> {
        let health = self.health(tasks);
        let has_changed = std::mem::replace(&mut self.last_report.health, health.clone()) != health;
        has_changed.then(|| self.last_report.clone())
    }

    /// As [`Self::news_of_health`], for a master that has been told nothing yet.
    pub(crate) fn first_news_of_health(&mut self, tasks: &Tasks) -> Option<Measurements> {
        self.last_report.health = Health::default();
        self.news_of_health(tasks)
    }

    /// A task has met trouble that may be the disk's.
    pub(crate) fn suspect_disk(&mut self) {
        self.disk.suspect();
    }

    fn health(&self, tasks: &Tasks) -> Health {
        Health { fault: self.disk.fault().map(Into::into), busy_ports: tasks.busy_ports() }
    }

    /// Counts the CPU time that a borrower used between its last sample and its end.
    pub(crate) fn note_end(&mut self, Task { known, .. }: &Task) {
        let seen = self.figures.remove(&known.record.id).unwrap_or_default().consumed.cpu_time;
        let last = known.status.consumed.filter(|_| known.record.class == Class::Borrowed);
        self.unseen_borrowed += last.unwrap_or_default().cpu_time.saturating_sub(seen);
    }

    fn start_sample(&mut self, tasks: &Tasks) {
        let borrows = |task: &Task| task.known.record.class == Class::Borrowed;
        let any_borrows = tasks.all().values().any(|task| task.process.is_some() && borrows(task));
        let subject = |(&id, task): (&TaskId, &Task)| {
            let process = task.process.as_ref()?;
            Some(Subject {
                id,
                lineage: process.lineage,
                cgroup: process.cgroup.clone(),
                mem_limit: task.known.record.allocated.get(&Kind::MEM),
                watch_waits: any_borrows && !borrows(task),
            })
        };
        let subjects: Vec<_> = tasks.all().iter().filter_map(subject).collect();
        let Some(mut meter) = self.meter.take() else { return };
        self.jobs.spawn(async move {
            let sample = meter.sample(subjects).await;
            Step::Sampled(Box::new((meter, sample)))
        });
    }

    fn conclude(&mut self, sample: Sample, tasks: &Tasks) -> Option<Measurements> {
        let now = Instant::now();
        let span = now - std::mem::replace(&mut self.last_sample, now);
        let mut borrowers_cpus = cpus(std::mem::take(&mut self.unseen_borrowed), span);
        let mut report = Measurements { health: self.health(tasks), ..Measurements::default() };
        self.figures.retain(|id, _| tasks.all().contains_key(id));
        for Reading { id, mut used, consumed, waited, excess_mem } in sample.tasks {
            let Some(task) = tasks.all().get(&id).filter(|task| task.process.is_some()) else {
                continue;
            };
            let figures = self.figures.entry(id).or_default();
            used.disk = figures.disk;
            (figures.used, figures.consumed, figures.waited) = (Some(used), consumed, waited);
            if figures.reported != Some((used, consumed)) {
                report.tasks.push((id, used, consumed));
            }
            let record = &task.known.record;
            borrowers_cpus += if record.class == Class::Borrowed { used.cpus } else { 0 };
            // The limit is checked again, since the task may have been resized while it was measured.
            if excess_mem > Some(record.allocated.get(&Kind::MEM)) {
                tasks.stop(
                    id,
                    Reason::OutOfMemory,
                    over_limit(record, &Kind::MEM, excess_mem),
                    Duration::ZERO,
                );
            }
        }
        if let Some((mut used, load)) = sample.host {
            used.disk = self.disk.used_bytes();
            (report.host, report.load) = (used, load);
            report.lending = self.lend(&Host { used, load, borrowers_cpus }, tasks, now);
        }
        if !self.reporting.should_report(&report.lending, now) {
            return None;
        }
        for &(id, used, consumed) in &report.tasks {
            self.figures.entry(id).or_default().reported = Some((used, consumed));
        }
        let tasks = std::mem::take(&mut report.tasks);
        self.last_report = report.clone();
        Some(Measurements { tasks, ..report })
    }

    fn lend(&mut self, host: &Host, tasks: &Tasks, now: Instant) -> Lending {
        let Some(lender) = self.lender.as_mut().filter(|_| tasks.keeper_confines()) else {
            return Lending::default();
        };
        let wall_clock = Time::from(SystemTime::now());
        let under_way = tasks.all().values().filter(|task| !task.known.status.state.is_terminal());
        let seen = under_way.map(|Task { known, process, .. }| {
            let figures = self.figures.get(&known.record.id);
            offerd_lending::Task {
                record: &known.record,
                age: process
                    .as_ref()
                    .map_or(Duration::ZERO, |process| wall_clock - process.started_at),
                used: figures.and_then(|figures| figures.used),
                waited: figures.map_or(0, |figures| figures.waited),
                is_stopping: known.status.state == TaskState::Stopping,
            }
        });
        let verdict =
            lender.observe(host, &seen.collect::<Vec<_>>(), Time::default() + (now - self.started));
        for (id, why) in verdict.evictions {
            tracing::info!(task = %id, why, "evicting a borrower");
            tasks.stop(
                id,
                Reason::Evicted,
                why.into(),
                tasks.all()[&id].known.record.grace.min(EVICTION_GRACE),
            );
        }
        verdict.lending
    }

    /// Removes old files if that is due, or if the disk is low.
    fn start_collecting(&mut self, tasks: &Tasks) {
        let Some(due_at) = self.collect_at.take() else { return };
        let (Provider { work_dir, images, .. }, retention, now) =
            (self.provider.clone(), self.retention, Instant::now());
        let is_low = move |work_dir: &WorkDir| retention.is_disk_low(work_dir);
        let known = tasks.all().keys().copied().collect();
        let collect = tasks.remover().collect(known, retention.keep_for, is_low, SystemTime::now());
        self.jobs.spawn(async move {
            if now < due_at && !work_dir.run(is_low).await {
                return Step::Collected(due_at);
            }
            match collect.await {
                0 => {}
                tasks => tracing::info!(tasks, "removed old sandboxes and output"),
            }
            work_dir
                .run(move |work_dir| {
                    remove_unused_archives(work_dir, || is_low(work_dir));
                    images.trim(|| is_low(work_dir));
                })
                .await;
            Step::Collected(now + COLLECT_EVERY.min(retention.keep_for / 2))
        });
    }

    fn check_volume(&self, id: VolumeId, size: u64, tasks: &Tasks) {
        let writer = tasks.users_of(id).find_map(|(task, writes)| writes.then_some(task));
        if let (Some(volume), Some(writer)) =
            (self.provider.volumes.note_size(id, size, writer.is_some()), writer)
        {
            let [size, used] =
                [volume.size, volume.used].map(|bytes| Kind::DISK.format_rounded(bytes));
            let why = format!(
                "ran out of disk: volume {} holds {size}, and its files take {used}",
                volume.name
            );
            tasks.stop(writer, Reason::OutOfDisk, why, tasks.all()[&writer].known.record.grace);
        }
    }

    fn check_disk(&mut self, id: TaskId, size: u64, tasks: &Tasks) {
        let Some(task) = tasks.all().get(&id).filter(|task| task.process.is_some()) else { return };
        self.figures.entry(id).or_default().disk = size;
        let record = &task.known.record;
        if (1..size).contains(&record.allocated.get(&Kind::DISK)) {
            tasks.stop(
                id,
                Reason::OutOfDisk,
                over_limit(record, &Kind::DISK, Some(size)),
                Duration::ZERO,
            );
        }
    }
}

fn ticks(first: Instant, every: Duration) -> Interval {
    let mut ticks = tokio::time::interval_at(first, every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
