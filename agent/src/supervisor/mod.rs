//! Measures the tasks, stops those that pass their limits, and lends what they leave idle.
//!
//! None of this waits for the master, or needs one.

mod reporting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offerd_lending::{EVICTION_GRACE, Host, Lender};
use offerd_model::agent::Measurements;
use offerd_model::{Class, Consumed, Lending, Reason, TaskId, TaskState, Time, Usage};
use offerd_resources::Kind;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, sleep_until};

use self::reporting::{Reporting, SAMPLE_EVERY};
use crate::disk::WorkDir;
use crate::disk::sandboxes::{self, Retention};
use crate::measure::{Meter, Reading, Sample, Subject, cpus};
use crate::tasks::{Task, Tasks, over_limit, remove_unused_archives};

/// After a scan of the sandboxes the agent pauses for at least this long, and for `DISK_REST_FACTOR`
/// times as long as the scan took.
const DISK_REST: Duration = Duration::from_secs(3);
const DISK_REST_FACTOR: u32 = 50;
const COLLECT_EVERY: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(crate) struct Supervisor {
    work_dir: Arc<WorkDir>,
    retention: Retention,
    lender: Option<Lender>,
    started: Instant,
    ticks: Interval,
    reporting: Reporting,
    /// `None` while another thread is taking a sample with it.
    meter: Option<Meter>,
    last_sample: Instant,
    /// When to scan the sandboxes next. `None` while a scan is under way.
    disk_scan_at: Option<Instant>,
    /// When to remove old sandboxes and archives next.
    collect_at: Instant,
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
#[derive(Debug)]
pub(crate) enum Step {
    Sample,
    Sampled(Box<(Meter, Sample)>),
    ScanDisk,
    Sizes(Vec<(TaskId, u64)>, Duration),
}

impl Supervisor {
    pub(crate) fn new(
        work_dir: Arc<WorkDir>,
        retention: Retention,
        lender: Option<Lender>,
    ) -> Self {
        let now = Instant::now();
        Self {
            work_dir,
            retention,
            lender,
            started: now,
            ticks: ticks(now, SAMPLE_EVERY),
            reporting: Reporting::default(),
            meter: Some(Meter::default()),
            last_sample: now,
            disk_scan_at: Some(now + DISK_REST),
            collect_at: now,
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
            () = sleep_until(self.disk_scan_at.unwrap_or(self.started)), if self.disk_scan_at.is_some() => Step::ScanDisk,
            Some(done) = self.jobs.join_next() => done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
        }
    }

    /// Returns a report for the master, if the step makes one.
    pub(crate) fn take(&mut self, step: Step, tasks: &Tasks) -> Option<Measurements> {
        match step {
            Step::Sample => self.start_sample(tasks),
            Step::ScanDisk => self.start_disk_scan(tasks),
            Step::Sizes(sizes, took) => {
                self.disk_scan_at = Some(Instant::now() + DISK_REST.max(took * DISK_REST_FACTOR));
                for (id, size) in sizes {
                    self.check_disk(id, size, tasks);
                }
            }
            Step::Sampled(sampled) => {
                self.meter = Some(sampled.0);
                return self.conclude(sampled.1, tasks);
            }
        }
        None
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
                leader: process.leader.as_raw_pid(),
                cgroup: process.cgroup.clone(),
                mem_limit: task.known.record.allocated.get(&Kind::MEM),
                watch_waits: any_borrows && !borrows(task),
            })
        };
        let subjects: Vec<_> = tasks.all().iter().filter_map(subject).collect();
        let (mut meter, work_dir) = (self.meter.take().unwrap_or_default(), self.work_dir.clone());
        self.jobs.spawn_blocking(move || {
            let sample = meter.sample(&subjects, work_dir.path());
            Step::Sampled(Box::new((meter, sample)))
        });
    }

    fn conclude(&mut self, sample: Sample, tasks: &Tasks) -> Option<Measurements> {
        let now = Instant::now();
        let span = now - std::mem::replace(&mut self.last_sample, now);
        let mut borrowers_cpus = cpus(std::mem::take(&mut self.unseen_borrowed), span);
        let mut report = Measurements::default();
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
        if let Some((used, load)) = sample.host {
            (report.host, report.load) = (used, load);
            report.lending = self.lend(&Host { used, load, borrowers_cpus }, tasks, now);
        }
        if !self.reporting.should_report(&report.lending, now) {
            return None;
        }
        for &(id, used, consumed) in &report.tasks {
            self.figures.entry(id).or_default().reported = Some((used, consumed));
        }
        Some(report)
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

    fn start_disk_scan(&mut self, tasks: &Tasks) {
        let (work_dir, retention, started) =
            (self.work_dir.clone(), self.retention, Instant::now());
        let running: Vec<_> = tasks
            .all()
            .iter()
            .filter(|(_, task)| task.process.is_some())
            .map(|(&id, _)| id)
            .collect();
        let (known, known_at): (BTreeSet<_>, _) =
            (tasks.all().keys().copied().collect(), SystemTime::now());
        let is_due = self.collect_at <= started;
        if is_due {
            self.collect_at = started + COLLECT_EVERY.min(retention.keep_for / 2);
        }
        self.disk_scan_at = None;
        self.jobs.spawn_blocking(move || {
            let is_low = || retention.is_disk_low(&work_dir);
            if is_due || is_low() {
                match sandboxes::collect(&work_dir, &known, retention.keep_for, is_low, known_at) {
                    0 => {}
                    tasks => tracing::info!(tasks, "removed old sandboxes and output"),
                }
            }
            if is_due || is_low() {
                remove_unused_archives(&work_dir, is_low);
            }
            let sizing = Instant::now();
            let sizes = running
                .into_iter()
                .map(|id| (id, sandboxes::size(&work_dir.sandbox(id))))
                .collect();
            Step::Sizes(sizes, sizing.elapsed())
        });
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
