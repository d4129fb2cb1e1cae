//! The life of a task's processes, from the spawn until the last has gone.
//!
//! A task ends when its first process exits, and the rest of its process group is then killed. A
//! task that is *stopped* gets SIGTERM in every process group of its tree, and all of those have
//! the whole grace: the shell that wraps a program often exits long before the program has saved
//! its work. Either way the end is reported only once the groups are empty.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use offerd_model::{Reason, Time};
use rustix::process::{
    Pid, Rlimit, Signal, WaitOptions, kill_process_group, test_kill_process_group, wait,
};
use tokio::time::Instant;

use super::capture::Capture;
use super::protocol::{End, Outcome, Progress, Spawn, Stop, Stopping};
use super::spawn::spawn;
use super::strays::{self, Sweeper};
use crate::measure::ProcessTable;

/// A group can empty with no child of the keeper's exiting, as when its last process leaves it.
const RECHECK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Processes {
    tasks: BTreeMap<String, Task>,
    /// The tasks whose first process has not exited.
    by_pid: HashMap<Pid, String>,
    /// The tasks whose first process has exited, and whose groups are not yet empty.
    draining: BTreeSet<String>,
    recheck_at: Option<Instant>,
    deadlines: BTreeSet<(Instant, String)>,
    stops: Vec<Stop>,
    sweeper: Sweeper,
    news: Vec<Progress>,
}

#[derive(Debug)]
struct Task {
    progress: Progress,
    record: Vec<u8>,
    output: Vec<Capture>,
    groups: Vec<Pid>,
    /// The grace after a timeout.
    grace_micros: u64,
    /// Its timeout, or once it is stopping the time of SIGKILL.
    deadline: Option<Instant>,
    outcome: Option<Outcome>,
}

impl Task {
    fn signal(&self, signal: Signal) {
        self.groups.iter().for_each(|&group| _ = kill_process_group(group, signal));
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
            .min()
    }

    pub(super) fn spawn(&mut self, request: Spawn, open_files: Rlimit) {
        if self.tasks.contains_key(&request.task) {
            return;
        }
        let (pid, output, outcome) = match spawn(&request, open_files) {
            Ok((pid, output)) => (Some(pid), output, None),
            Err(outcome) => (None, Vec::new(), Some(outcome)),
        };
        let Spawn { task: id, record, timeout_micros, grace_micros, .. } = request;
        let progress = Progress {
            task: id.clone(),
            pid: Pid::as_raw(pid),
            started_at: now_micros(),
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
                grace_micros,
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
                self.news.push(progress);
            }
            None => self.end(&id),
        }
    }

    /// Stops are carried out together, since each lot takes a pass over `/proc`.
    pub(super) fn stop_later(&mut self, stop: Stop) {
        self.stops.push(stop);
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
        while let Some((_, id)) = self.deadlines.first().filter(|&&(at, _)| at <= now).cloned() {
            self.set_deadline(&id, None);
            let task = &self.tasks[&id];
            match task.progress.stop {
                Some(_) => task.signal(Signal::KILL),
                None => self.stops.push(Stop {
                    task: id,
                    reason: Reason::TimedOut.code(),
                    grace_micros: task.grace_micros,
                }),
            }
        }
        if !self.stops.is_empty() {
            let table = ProcessTable::read();
            std::mem::take(&mut self.stops)
                .into_iter()
                .for_each(|stop| self.stop(&stop, &table, now));
        }
        if self.sweeper.due_at().is_some_and(|at| at <= now) {
            let draining = self.draining.iter().flat_map(|id| &self.tasks[id].groups);
            let groups: BTreeSet<i32> = draining.map(|group| group.as_raw_pid()).collect();
            self.sweeper
                .sweep(|pid, group| self.by_pid.contains_key(&pid) || groups.contains(&group));
        }
    }

    /// For a keeper that is exiting.
    pub(super) fn kill_all(&mut self) {
        self.tasks.values().for_each(|task| task.signal(Signal::KILL));
        strays::kill_all_descendants();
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
                });
                let groups: BTreeSet<i32> =
                    table.tree(task.progress.pid).iter().map(|process| process.group).collect();
                task.groups.extend(
                    groups
                        .into_iter()
                        .filter(|&group| group != task.progress.pid)
                        .filter_map(Pid::from_raw),
                );
                task.signal(Signal::TERM);
                // A process that is suspended would not see it otherwise.
                task.signal(Signal::CONT);
            }
            _ => return,
        }
        self.news.push(task.progress.clone());
        self.set_deadline(&stop.task, Some(kill_at));
    }

    fn reap(&mut self) {
        let mut reaped = false;
        let childless = loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    reaped = true;
                    let outcome = status.exit_status().map(Outcome::Exited);
                    self.first_process_exited(
                        pid,
                        outcome.or(status.terminating_signal().map(Outcome::Signaled)),
                    );
                }
                other => break other.is_err(),
            }
        };
        if reaped {
            self.sweeper.note_exit(childless);
        }
    }

    fn end_drained(&mut self, now: Instant) {
        for id in self.draining.clone() {
            let groups =
                &mut self.tasks.get_mut(&id).expect("a task is kept until it has ended").groups;
            groups.retain(|&group| test_kill_process_group(group).is_ok());
            if groups.is_empty() {
                self.end(&id);
            }
        }
        if self.recheck_at.is_some_and(|at| at <= now) {
            // Whatever has left the groups is now a stray.
            self.sweeper.note_exit(false);
            self.recheck_at = None;
        }
        if !self.draining.is_empty() {
            self.recheck_at.get_or_insert(now + RECHECK_EVERY);
        }
    }

    fn first_process_exited(&mut self, pid: Pid, outcome: Option<Outcome>) {
        let Some(id) = self.by_pid.remove(&pid) else { return };
        let task = self.tasks.get_mut(&id).expect("a task is kept until it has ended");
        task.outcome = outcome;
        if task.progress.stop.is_none() {
            task.signal(Signal::KILL);
        }
        self.draining.insert(id);
    }

    fn end(&mut self, id: &str) {
        self.set_deadline(id, None);
        self.draining.remove(id);
        let task = self.tasks.get_mut(id).expect("a task is kept until it has ended");
        let output_bytes = task.output.drain(..).map(Capture::finish).sum();
        task.progress.end =
            Some(End { at: now_micros(), output_bytes, outcome: task.outcome.clone() });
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
