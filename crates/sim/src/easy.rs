//! EASY backfilling, the usual baseline for parallel workloads. It shares no code with the allocator.
//!
//! Jobs start in the order of submission. When the first in the queue does not fit, it is promised the earliest time at
//! which it will, and a later job may start only if that does not delay it. Nothing is ever stopped. A job is expected to
//! run for its requested time, and one that has none for exactly as long as it does.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use offerd_resources::{Kind, UNIT};

use crate::meter::{Slowdowns, WaitTimes};
use crate::report::{Run, Tasks, Waits};
use crate::swf::TraceJob;

/// `jobs` are in the order of submission, and none needs more than `cpus`.
pub(crate) fn run(cpus: u64, jobs: &[&TraceJob]) -> Run {
    let mut machine = Machine { jobs, free: cpus, ..Machine::default() };
    let mut arrivals = (0..jobs.len()).peekable();
    loop {
        let next_end = machine.ends.first().map(|&(at, _)| at);
        let Some(now) =
            arrivals.peek().map(|&job| jobs[job].submitted).into_iter().chain(next_end).min()
        else {
            return machine.report(cpus);
        };
        machine.advance_to(now);
        while let Some(job) = arrivals.next_if(|&job| jobs[job].submitted <= now) {
            machine.queue.push_back(job);
        }
        machine.schedule();
    }
}

/// Jobs are named by their places in `jobs`.
#[derive(Default)]
struct Machine<'a> {
    jobs: &'a [&'a TraceJob],
    now: Duration,
    free: u64,
    queue: VecDeque<usize>,
    /// The running jobs, by when they will end and by when they are expected to.
    ends: BTreeSet<(Duration, usize)>,
    expected_ends: BTreeSet<(Duration, usize)>,
    waits: WaitTimes,
    slowdowns: Slowdowns,
}

fn width(job: &TraceJob) -> u64 {
    job.tasks * job.cpus_each
}

fn expected(job: &TraceJob) -> Duration {
    job.timeout.unwrap_or(job.runs_for)
}

impl Machine<'_> {
    fn advance_to(&mut self, now: Duration) {
        self.now = now;
        while let Some(&(at, number)) = self.ends.first().filter(|&&(at, _)| at <= now) {
            let job = self.jobs[number];
            self.ends.pop_first();
            self.expected_ends.remove(&(at - job.runs_for + expected(job), number));
            self.free += width(job);
            self.slowdowns.note(at - job.submitted, job.runs_for);
        }
    }

    fn schedule(&mut self) {
        while let Some(job) = self.queue.pop_front_if(|&mut job| width(self.jobs[job]) <= self.free)
        {
            self.start(job);
        }
        let Some(&first) = self.queue.front() else { return };
        let (promised, mut spare) = self.promise(width(self.jobs[first]));
        let mut place = 1;
        while self.free > 0
            && let Some(&number) = self.queue.get(place)
        {
            let job = self.jobs[number];
            let ends_in_time = self.now + expected(job) <= promised;
            if width(job) <= self.free && (ends_in_time || width(job) <= spare) {
                spare -= if ends_in_time { 0 } else { width(job) };
                self.queue.remove(place);
                self.start(number);
            } else {
                place += 1;
            }
        }
    }

    /// When so many cpus are expected to be free, and how many more will be then.
    fn promise(&self, cpus: u64) -> (Duration, u64) {
        let (mut at, mut free) = (self.now, self.free);
        for &(end, job) in &self.expected_ends {
            if free >= cpus && end > at {
                break;
            }
            (at, free) = (end, free + width(self.jobs[job]));
        }
        (at, free - cpus)
    }

    fn start(&mut self, number: usize) {
        let job = self.jobs[number];
        self.free -= width(job);
        self.ends.insert((self.now + job.runs_for, number));
        self.expected_ends.insert((self.now + expected(job), number));
        self.waits.0 += (self.now - job.submitted).as_micros() as u64;
    }

    fn report(&self, cpus: u64) -> Run {
        let work = |job: &&TraceJob| width(job) as f64 / UNIT as f64 * job.runs_for.as_secs_f64();
        let (cpu_seconds, seconds) = (self.jobs.iter().map(work).sum(), self.now.as_secs_f64());
        let tasks = Tasks {
            finished: self.jobs.iter().map(|job| job.tasks).sum(),
            cpu_seconds,
            waits: Waits::of(&self.waits),
            bounded_slowdown: self.slowdowns.mean(),
            ..Tasks::default()
        };
        let used =
            if seconds > 0.0 { cpu_seconds * UNIT as f64 / cpus as f64 / seconds } else { 0.0 };
        Run {
            policy: "EASY backfilling".into(),
            seconds,
            fairness_error: None,
            utilisation: [(Kind::CPUS, used)].into(),
            measured: None,
            tasks,
            roles: Vec::new(),
            timeline: Vec::new(),
            overview: Vec::new(),
        }
    }
}
