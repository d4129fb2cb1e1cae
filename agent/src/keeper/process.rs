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
use rustix::process::{Pid, Rlimit, Signal, test_kill_process_group};
use tokio::time::Instant;

use super::capture::Capture;
use super::pause::{Pause, stop_trees};
use super::plan::{StopPlan, signal_groups};
use super::priority::Autogroups;
use super::protocol::{
    Amend, End, Limits, OutOfMemory, Outcome, Progress, Spawn, Stop, Stopping, Unreadable, put_path,
};
use super::reap::{Reaped, reap};
use super::spawn::{Started, spawn_all};
use super::strays::{self, DYING_TIME, Sweeper};
use crate::cgroup::TaskCgroup;
use crate::measure::ProcessTable;

/// Draining tasks are polled this often. A process group can become empty without any SIGCHLD, as
/// when its last process leaves it.
const RECHECK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Processes {
    tasks: BTreeMap<String, Task>,
    /// The tasks whose first process has not exited.
    by_pid: HashMap<Pid, String>,
    /// The tasks whose first process has exited, and which may still have other processes.
    draining: BTreeSet<String>,
    recheck_at: Option<Instant>,
    deadlines: BTreeSet<(Instant, String)>,
    stops: Vec<Stop>,
    /// The tasks that have just been paused, and have no freezer.
    to_stop_by_signal: BTreeSet<String>,
    sweeper: Sweeper,
    autogroups: Autogroups,
    /// The changes that the agent has yet to be sent.
    updates: Vec<Progress>,
}

#[derive(Debug)]
struct Task {
    progress: Progress,
    record: Vec<u8>,
    output: Vec<Capture>,
    groups: Vec<Pid>,
    /// When all its process groups were first seen to be empty.
    drained_at: Option<Instant>,
    cgroup: Option<(TaskCgroup, Limits)>,
    consumed: Consumed,
    stop_plan: StopPlan,
    /// When it times out, or once it is stopping, when it gets SIGKILL. It has none while it is paused.
    deadline: Option<Instant>,
    pause: Option<Pause>,
    /// What became of its first process.
    outcome: Option<Outcome>,
}

impl Task {
    /// A task with no process yet.
    fn new(id: String, record: Vec<u8>) -> Self {
        Self {
            progress: Progress { task: id, started_at: now_micros(), ..Progress::default() },
            record,
            output: Vec::new(),
            groups: Vec::new(),
            drained_at: None,
            cgroup: None,
            consumed: Consumed::default(),
            stop_plan: StopPlan::default(),
            deadline: None,
            pause: None,
            outcome: None,
        }
    }

    fn end_pause(&mut self) {
        if let Some(pause) = self.pause.take() {
            pause.end(self.cgroup.as_ref().map(|(cgroup, _)| cgroup));
        }
    }

    fn kill(&self) {
        if let Some((cgroup, _)) = &self.cgroup {
            cgroup.kill();
        }
        signal_groups(&self.groups, Signal::KILL);
    }

    /// Reads the final counters of the task's cgroup, and removes the cgroup.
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

    pub(super) fn take_updates(&mut self) -> Vec<Progress> {
        std::mem::take(&mut self.updates)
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

    /// Starts the tasks, but for any that the keeper has already.
    pub(super) async fn spawn(&mut self, mut requests: Vec<Spawn>, open_files: Rlimit) {
        let mut named = HashSet::new();
        requests.retain(|request| {
            !self.tasks.contains_key(&request.task) && named.insert(request.task.clone())
        });
        for (started, request) in spawn_all(requests, open_files).await {
            let id = request.task;
            let mut task = Task::new(id.clone(), request.record);
            task.progress.cgroup = put_path(request.cgroup.clone());
            task.cgroup = request.cgroup.map(|path| (TaskCgroup::at(path), request.limits));
            match started {
                Ok(started) => self.add_running(id, task, started, request.yields),
                Err(outcome) => self.add_failed(id, task, outcome),
            }
        }
    }

    pub(super) fn refuse(&mut self, Unreadable { task: id, record, error }: Unreadable) {
        if !self.tasks.contains_key(&id) {
            let outcome =
                Outcome::Fault(format!("the keeper cannot read the task's spec ({error})"));
            self.add_failed(id.clone(), Task::new(id, record), outcome);
        }
    }

    fn add_running(&mut self, id: String, mut task: Task, started: Started, yields: bool) {
        let Started { pid, output, stop_plan } = started;
        let deadline = stop_plan.timeout().map(|timeout| Instant::now() + timeout);
        task.progress.pid = pid.as_raw_pid();
        task.groups.push(pid);
        (task.output, task.stop_plan) = (output, stop_plan);
        self.updates.push(task.progress.clone());
        self.tasks.insert(id.clone(), task);
        self.set_deadline(&id, deadline);
        self.by_pid.insert(pid, id);
        if yields {
            self.autogroups.lower_later(pid);
        }
    }

    fn add_failed(&mut self, id: String, mut task: Task, outcome: Outcome) {
        task.outcome = Some(outcome);
        self.tasks.insert(id.clone(), task);
        self.end(&id);
    }

    /// Queues a stop. Stops are carried out in batches, since each batch has to read all of `/proc`.
    pub(super) fn stop_later(&mut self, stop: Stop) {
        self.stops.push(stop);
    }

    pub(super) fn amend(&mut self, Amend { task: id, record, cpus, mem, paused }: Amend) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        task.record = record;
        if let Some((cgroup, limits)) = &mut task.cgroup {
            (limits.cpus, limits.mem) = (cpus, mem);
            if let Err(error) = cgroup.limit(limits) {
                _ = writeln!(std::io::stderr(), "cannot resize task {id} ({error})");
            }
        }
        let is_running = task.progress.stop.is_none() && task.outcome.is_none();
        match &task.pause {
            None if paused && is_running => self.pause(id),
            Some(pause) if !paused => {
                let deadline = pause.time_left.map(|left| Instant::now() + left);
                task.end_pause();
                self.set_deadline(&id, deadline);
            }
            _ => {}
        }
    }

    fn pause(&mut self, id: String) {
        let task = self.tasks.get_mut(&id).expect("a task is kept until it has ended");
        task.pause = Some(Pause::with_time_left(task.deadline.map(|at| at - Instant::now())));
        let is_frozen = task.cgroup.as_ref().is_some_and(|(cgroup, _)| cgroup.freeze(true).is_ok());
        self.set_deadline(&id, None);
        if !is_frozen {
            self.to_stop_by_signal.insert(id);
        }
    }

    pub(super) fn forget(&mut self, id: &str) {
        if self.tasks.get(id).is_some_and(|task| task.progress.end.is_some()) {
            self.tasks.remove(id);
        }
    }

    /// Does all that is due. It reaps first, so that a task which has already exited keeps its own
    /// outcome and is not reported as stopped.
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
                    grace_micros: task.stop_plan.grace().as_micros() as u64,
                    message: String::new(),
                }),
            }
        }
        if !self.to_stop_by_signal.is_empty() {
            let ids = std::mem::take(&mut self.to_stop_by_signal);
            let tasks = self.tasks.iter_mut().filter(|(id, _)| ids.contains(*id));
            stop_trees(
                tasks
                    .filter_map(|(_, task)| Some((task.progress.pid, task.pause.as_mut()?)))
                    .collect(),
            );
        }
        if !self.stops.is_empty() {
            let table = ProcessTable::read();
            for stop in std::mem::take(&mut self.stops) {
                self.stop(&stop, &table, now);
            }
        }
    }

    /// Kills every task, as the keeper exits.
    pub(super) fn kill_all(&mut self) {
        for task in self.tasks.values() {
            task.kill();
        }
        strays::kill_all_descendants();
        for task in self.tasks.values_mut() {
            task.close_cgroup();
        }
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
                task.stop_plan.terminate(Pid::from_raw(task.progress.pid), &task.groups);
                task.end_pause();
            }
            _ => return,
        }
        self.updates.push(task.progress.clone());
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

    /// Ends the draining tasks that have no process left.
    ///
    /// A cgroup says exactly when that is. Without one, a stray process could belong to any task, so
    /// a task ends only when the keeper has no strays at all.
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
        (task.outcome, task.consumed, task.pause) = (outcome, consumed, None);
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
        self.updates.push(task.progress.clone());
    }

    fn set_deadline(&mut self, id: &str, deadline: Option<Instant>) {
        let task = self.tasks.get_mut(id).expect("a task is kept until it has ended");
        if let Some(old) = std::mem::replace(&mut task.deadline, deadline) {
            self.deadlines.remove(&(old, id.into()));
        }
        self.deadlines.extend(deadline.map(|at| (at, id.into())));
    }
}
