//! The life of a task's processes, from the spawn until the last has gone.
//!
//! A task ends when its first process exits, and the rest of its process group is then killed. A
//! task that is *stopped* gets SIGTERM in every process group of its tree, and all of those have
//! the whole grace: the shell that wraps a program often exits long before the program has saved
//! its work. Either way the end is reported only once the groups are empty, and whatever had left them
//! has been killed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::Write;
use std::time::{Duration, SystemTime};

use offerd_model::{Consumed, Reason, Time};
use rustix::process::{
    Pid, Rlimit, Signal, kill_process, kill_process_group, test_kill_process_group,
};
use tokio::time::Instant;

use super::capture::Capture;
use super::priority::Autogroups;
use super::protocol::{Amend, End, Limits, OutOfMemory, Outcome, Progress, Spawn, Stop, Stopping};
use super::reap::{Reaped, reap};
use super::spawn::{Spawned, cgroup_of, spawn_all};
use super::strays::{self, DYING_TIME, Sweeper};
use crate::cgroup::TaskCgroup;
use crate::measure::ProcessTable;

/// A group can empty with no child of the keeper's exiting, as when its last process leaves it.
const RECHECK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Processes {
    tasks: BTreeMap<String, Task>,
    /// The tasks whose first process has not exited.
    by_pid: HashMap<Pid, String>,
    /// The tasks whose first process has exited, and which may have others yet.
    draining: BTreeSet<String>,
    recheck_at: Option<Instant>,
    deadlines: BTreeSet<(Instant, String)>,
    stops: Vec<Stop>,
    sweeper: Sweeper,
    autogroups: Autogroups,
    news: Vec<Progress>,
}

#[derive(Debug)]
struct Task {
    progress: Progress,
    record: Vec<u8>,
    output: Vec<Capture>,
    groups: Vec<Pid>,
    /// When the last of them was seen empty.
    drained_at: Option<Instant>,
    cgroup: Option<(TaskCgroup, Limits)>,
    consumed: Consumed,
    /// The grace after a timeout.
    grace_micros: u64,
    signal_first_only: bool,
    /// Its timeout, or once it is stopping the time of SIGKILL.
    deadline: Option<Instant>,
    outcome: Option<Outcome>,
}

impl Task {
    fn signal(&self, signal: Signal) {
        self.groups.iter().for_each(|&group| _ = kill_process_group(group, signal));
    }

    fn kill(&self) {
        self.cgroup.iter().for_each(|(cgroup, _)| cgroup.kill());
        self.signal(Signal::KILL);
    }

    /// Takes the last figures of its cgroup, and removes that.
    fn close_cgroup(&mut self) -> OutOfMemory {
        let Some((cgroup, limits)) = self.cgroup.take() else { return OutOfMemory::No };
        let (counters, out_of_memory) = (cgroup.counters(), cgroup.out_of_memory());
        let mut counted = Consumed::default();
        (counted.cpu_time, counted.read, counted.written) =
            (cgroup.cpu_time(), counters.read, counters.written);
        counted.peak_mem = if out_of_memory == OutOfMemory::Limit { limits.mem } else { 0 };
        self.consumed = self.consumed.at_least(counted);
        cgroup.remove();
        out_of_memory
    }
}

fn now_micros() -> u64 {
    Time::from(SystemTime::now()).as_micros()
}

impl Processes {
    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub(super) fn list(&self) -> impl ExactSizeIterator<Item = Progress> {
        self.tasks
            .values()
            .map(|task| Progress { record: task.record.clone(), ..task.progress.clone() })
    }

    pub(super) fn take_news(&mut self) -> Vec<Progress> {
        std::mem::take(&mut self.news)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines
            .first()
            .map(|&(at, _)| at)
            .into_iter()
            .chain(self.sweeper.due_at())
            .chain(self.recheck_at)
            .chain(self.autogroups.due_at())
            .min()
    }

    pub(super) async fn spawn(&mut self, mut requests: Vec<Spawn>, open_files: Rlimit) {
        let mut named = HashSet::new();
        requests.retain(|request| {
            !self.tasks.contains_key(&request.task) && named.insert(request.task.clone())
        });
        for (spawned, request) in spawn_all(requests, open_files).await {
            self.take_in(request, spawned);
        }
    }

    fn take_in(&mut self, request: Spawn, spawned: Spawned) {
        let cgroup = cgroup_of(&request);
        let (pid, output, outcome) = match spawned {
            Ok((pid, output)) => (Some(pid), output, None),
            Err(outcome) => (None, Vec::new(), Some(outcome)),
        };
        let Spawn { task: id, record, timeout_micros, grace_micros, limits, yields, .. } = request;
        let progress = Progress {
            task: id.clone(),
            pid: Pid::as_raw(pid),
            started_at: now_micros(),
            cgroup: request.cgroup,
            ..Progress::default()
        };
        let groups = Vec::from_iter(pid);
        self.tasks.insert(
            id.clone(),
            Task {
                progress: progress.clone(),
                record,
                output,
                groups,
                drained_at: None,
                cgroup: cgroup.map(|cgroup| (cgroup, limits.unwrap_or_default())),
                consumed: Consumed::default(),
                grace_micros,
                signal_first_only: request.signal_first_only,
                deadline: None,
                outcome,
            },
        );
        match pid {
            Some(pid) => {
                self.set_deadline(
                    &id,
                    timeout_micros.map(|micros| Instant::now() + Duration::from_micros(micros)),
                );
                self.by_pid.insert(pid, id);
                yields.then(|| self.autogroups.lower_later(pid));
                self.news.push(progress);
            }
            None => self.end(&id),
        }
    }

    /// Stops are carried out together, since each lot takes a pass over `/proc`.
    pub(super) fn stop_later(&mut self, stop: Stop) {
        self.stops.push(stop);
    }

    pub(super) fn amend(&mut self, Amend { task: id, record, cpus, mem }: Amend) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        task.record = record;
        if let Some((cgroup, limits)) = &mut task.cgroup {
            (limits.cpus, limits.mem) = (cpus, mem);
            if let Err(error) = cgroup.limit(limits) {
                _ = writeln!(std::io::stderr(), "cannot resize task {id} ({error})");
            }
        }
    }

    pub(super) fn forget(&mut self, id: &str) {
        if self.tasks.get(id).is_some_and(|task| task.progress.end.is_some()) {
            self.tasks.remove(id);
        }
    }

    /// Reaps first, so that a task which had already exited keeps its own outcome.
    pub(super) fn advance(&mut self) {
        self.reap();
        let now = Instant::now();
        self.end_drained(now);
        self.autogroups.advance(|pid| self.by_pid.contains_key(&pid), now);
        while let Some((_, id)) = self.deadlines.first().filter(|&&(at, _)| at <= now).cloned() {
            self.set_deadline(&id, None);
            let task = &self.tasks[&id];
            match task.progress.stop {
                Some(_) => task.kill(),
                None => self.stops.push(Stop {
                    task: id,
                    reason: Reason::TimedOut.code(),
                    grace_micros: task.grace_micros,
                    message: String::new(),
                }),
            }
        }
        if !self.stops.is_empty() {
            let table = ProcessTable::read();
            std::mem::take(&mut self.stops)
                .into_iter()
                .for_each(|stop| self.stop(&stop, &table, now));
        }
    }

    /// For a keeper that is exiting.
    pub(super) fn kill_all(&mut self) {
        self.tasks.values().for_each(Task::kill);
        strays::kill_all_descendants();
        self.tasks.values_mut().for_each(|task| _ = task.close_cgroup());
    }

    fn stop(&mut self, stop: &Stop, table: &ProcessTable, now: Instant) {
        let Some(task) = self.tasks.get_mut(&stop.task).filter(|task| task.progress.end.is_none())
        else {
            return;
        };
        let kill_at = now + Duration::from_micros(stop.grace_micros);
        let since = now_micros();
        match &mut task.progress.stop {
            Some(stopping) if task.deadline.is_some_and(|planned| kill_at < planned) => {
                stopping.kill_at = since + stop.grace_micros
            }
            None if task.outcome.is_none() => {
                task.progress.stop = Some(Stopping {
                    reason: stop.reason,
                    since,
                    kill_at: since + stop.grace_micros,
                    message: stop.message.clone(),
                });
                let groups: BTreeSet<i32> =
                    table.tree(task.progress.pid).iter().map(|process| process.group).collect();
                task.groups.extend(
                    groups
                        .into_iter()
                        .filter(|&group| group != task.progress.pid)
                        .filter_map(Pid::from_raw),
                );
                match Pid::from_raw(task.progress.pid) {
                    Some(first) if task.signal_first_only => _ = kill_process(first, Signal::TERM),
                    _ => task.signal(Signal::TERM),
                }
                // A process that is suspended would not see it otherwise.
                task.signal(Signal::CONT);
            }
            _ => return,
        }
        self.news.push(task.progress.clone());
        self.set_deadline(&stop.task, Some(kill_at));
    }

    fn reap(&mut self) {
        loop {
            match reap() {
                Reaped::Child(pid, outcome, consumed) => {
                    self.sweeper.suspect();
                    self.first_process_exited(pid, outcome, consumed);
                }
                Reaped::NoneHasExited => return,
                Reaped::Childless => return self.sweeper.note_childless(),
            }
        }
    }

    /// A cgroup says exactly when a task has no process left. Without one, a stray could be any
    /// task's, so a task waits until there are none.
    fn end_drained(&mut self, now: Instant) {
        let mut occupied = HashSet::new();
        for id in &self.draining {
            let task = self.tasks.get_mut(id).expect("a task is kept until it has ended");
            task.groups.retain(|&group| test_kill_process_group(group).is_ok());
            occupied.extend(task.groups.iter().copied());
            if task.groups.is_empty() && task.drained_at.is_none() {
                task.drained_at = Some(now);
                task.kill();
                self.sweeper.suspect();
            }
        }
        if self.sweeper.due_at().is_some_and(|at| at <= Instant::now()) {
            self.sweeper
                .sweep(|pid, group| self.by_pid.contains_key(&pid) || occupied.contains(&group));
        }
        for id in self.draining.clone() {
            let task = &self.tasks[&id];
            let is_gone = |drained_at| match &task.cgroup {
                Some((cgroup, _)) => cgroup.is_empty(),
                None => self.sweeper.is_clean(now) || drained_at + DYING_TIME <= now,
            };
            if task.drained_at.is_some_and(is_gone) {
                self.end(&id);
            }
        }
        self.recheck_at = (!self.draining.is_empty()).then(|| now + RECHECK_EVERY);
    }

    fn first_process_exited(&mut self, pid: Pid, outcome: Option<Outcome>, consumed: Consumed) {
        let Some(id) = self.by_pid.remove(&pid) else { return };
        let task = self.tasks.get_mut(&id).expect("a task is kept until it has ended");
        (task.outcome, task.consumed) = (outcome, consumed);
        if task.progress.stop.is_none() {
            task.kill();
        }
        self.draining.insert(id);
    }

    fn end(&mut self, id: &str) {
        self.set_deadline(id, None);
        self.draining.remove(id);
        let task = self.tasks.get_mut(id).expect("a task is kept until it has ended");
        let output_bytes = task.output.drain(..).map(Capture::finish).sum();
        let out_of_memory = task.close_cgroup().into();
        task.progress.end = Some(End {
            at: now_micros(),
            output_bytes,
            outcome: task.outcome.clone(),
            consumed: Some(task.consumed.into()),
            out_of_memory,
        });
        self.news.push(task.progress.clone());
    }

    fn set_deadline(&mut self, id: &str, deadline: Option<Instant>) {
        let task = self.tasks.get_mut(id).expect("a task is kept until it has ended");
        if let Some(old) = std::mem::replace(&mut task.deadline, deadline) {
            self.deadlines.remove(&(old, id.into()));
        }
        self.deadlines.extend(deadline.map(|at| (at, id.into())));
    }
}
