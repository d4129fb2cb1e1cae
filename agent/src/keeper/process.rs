//! The life of a task's processes, from the spawn until the last has gone.
//!
//! A task ends when its first process exits, and the rest of its process group is then killed. A
//! task that is *stopped* gets SIGTERM in every process group of its tree, and all of those have
//! the whole grace: the shell that wraps a program often exits long before the program has saved
//! its work. Either way the end is reported only once the groups are empty, and whatever had left them
//! has been killed.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use futures_util::future::{BoxFuture, select_ok};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use offerd_model::{Consumed, Reason};
use rustix::process::{Pid, Rlimit};
use tokio::time::{Instant, sleep, timeout_at};

use super::capture::{Capture, Tally, Writers};
use super::draining::{Draining, Living};
use super::input::Input;
use super::pause::{Pause, stop_trees};
use super::priority::Autogroups;
use super::protocol::{
    Amend, AwaitOutput, End, Enter, Outcome, Progress, Spawn, Stop, Stopping, Unreadable, put_path,
};
use super::reap::{Reaped, reap};
use super::start::{InitSocket, Started, Starter};
use super::strays::{self, DYING_TIME};
use super::task::{Confinement, Task, now_micros};
use crate::cgroup::TaskCgroup;
use crate::lineage::Tags;
use crate::measure::ProcessTable;

/// The longest that the keeper waits for a burst of starts.
const GATHER_TIME: Duration = Duration::from_millis(20);
/// While output is being lost, the agent is told how much this often.
const REPORT_LOSSES_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Processes {
    tasks: BTreeMap<String, Task>,
    /// The tasks that have a [`Task::start`].
    starting: BTreeSet<String>,
    /// Those of them that [`Self::gather_starts`] has not waited for.
    just_begun: Vec<String>,
    /// The tasks whose first process has started, and has not exited.
    by_pid: HashMap<Pid, String>,
    draining: Draining,
    deadlines: BTreeSet<(Instant, String)>,
    stops: Vec<Stop>,
    /// The tasks that have just been paused, and have no freezer.
    to_stop_by_signal: BTreeSet<String>,
    starter: Starter,
    writers: Writers,
    /// What other threads are doing. It always has the wait for [`Done::OutputLost`].
    pending: FuturesUnordered<BoxFuture<'static, Done>>,
    tags: Tags,
    autogroups: Autogroups,
    /// The changes that the agent has yet to be sent.
    updates: Vec<Progress>,
}

/// What another thread has finished.
pub(super) enum Done {
    Start {
        id: String,
        result: Result<Started, Outcome>,
        yields: bool,
        cgroup: Option<TaskCgroup>,
    },
    WindUp(String, End, Tally),
    OutputLost,
    /// The agent waits for output of this task, and the flag says whether some has come.
    Output(String, bool),
}

/// What the main loop calls.
impl Processes {
    pub(super) fn new(open_files: Rlimit) -> Self {
        let this = Self {
            tasks: BTreeMap::new(),
            starting: BTreeSet::new(),
            just_begun: Vec::new(),
            by_pid: HashMap::new(),
            draining: Draining::default(),
            deadlines: BTreeSet::new(),
            stops: Vec::new(),
            to_stop_by_signal: BTreeSet::new(),
            starter: Starter::new(open_files),
            writers: Writers::new(),
            pending: FuturesUnordered::new(),
            tags: Tags::new(),
            autogroups: Autogroups::default(),
            updates: Vec::new(),
        };
        this.await_loss();
        this
    }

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
        let own = self.deadlines.first().map(|&(at, _)| at);
        [own, self.draining.next_deadline(), self.autogroups.due_at()].into_iter().flatten().min()
    }

    /// Waits until another thread has finished something, for [`Self::take_in`]. It is safe to cancel.
    pub(super) async fn next_done(&mut self) -> Done {
        self.pending.next().await.expect("the wait for a loss is always there")
    }

    /// Waits a moment for the starts that have just begun.
    ///
    /// Their reports then go to the agent together, and one sweep serves all the tasks that have ended meanwhile. Taking
    /// each start by itself would double the messages, and cost a quarter of the rate of launches.
    pub(super) async fn gather_starts(&mut self) {
        if self.just_begun.is_empty() {
            return;
        }
        let deadline = Instant::now() + GATHER_TIME;
        _ = timeout_at(deadline, self.starter.end_burst()).await;
        for id in std::mem::take(&mut self.just_begun) {
            while self.starting.contains(&id) {
                let Ok(done) = timeout_at(deadline, self.next_done()).await else { return };
                self.take_in(done);
            }
        }
    }

    pub(super) fn take_in(&mut self, done: Done) {
        match done {
            Done::Start { id, result, yields, .. } if self.starting.contains(&id) => match result {
                Ok(started) => self.note_started(id, started, yields),
                Err(outcome) => self.note_failed_start(id, outcome),
            },
            // The task has ended without waiting for its start, which may have made the cgroup since.
            Done::Start { cgroup, .. } => {
                self.draining.suspect_strays();
                if let Some(cgroup) = cgroup {
                    // Its process may still be on its way out.
                    tokio::spawn(sleep(DYING_TIME).map(move |()| cgroup.remove()));
                }
            }
            Done::WindUp(id, end, tally) => self.report_end(&id, end, tally),
            Done::OutputLost => self.report_losses(),
            Done::Output(id, true) => self.report_output(&id),
            Done::Output(_, false) => {}
        }
    }

    /// Does all that is due. It reaps first, so that a task which has already exited keeps its own
    /// outcome and is not reported as stopped.
    pub(super) fn advance(&mut self) {
        while let Some(done) = self.next_done().now_or_never() {
            self.take_in(done);
        }
        self.reap();
        let now = Instant::now();
        let living = Living { starting: &self.starting, by_pid: &self.by_pid, tags: &self.tags };
        for id in self.draining.take_gone(&mut self.tasks, &living, now) {
            self.end(&id);
        }
        self.autogroups.advance(|pid| self.by_pid.contains_key(&pid), now);
        while let Some((_, id)) = self.deadlines.first().filter(|&&(at, _)| at <= now).cloned() {
            self.set_deadline(&id, None);
            self.meet_deadline(id, now);
        }
        if !self.to_stop_by_signal.is_empty() {
            let ids = std::mem::take(&mut self.to_stop_by_signal);
            let tasks = self.tasks.iter_mut().filter(|(id, _)| ids.contains(*id));
            stop_trees(
                tasks
                    .filter_map(|(_, task)| Some((task.lineage(), task.pause.as_mut()?)))
                    .collect(),
            );
        }
        let table = OnceCell::new();
        for stop in std::mem::take(&mut self.stops) {
            self.stop(&stop, &table, now);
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

    fn task(&mut self, id: &str) -> &mut Task {
        self.tasks.get_mut(id).expect("a task is kept until it has ended")
    }

    fn set_deadline(&mut self, id: &str, deadline: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.task(id).deadline, deadline) {
            self.deadlines.remove(&(old, id.into()));
        }
        self.deadlines.extend(deadline.map(|at| (at, id.into())));
    }

    fn report(&mut self, id: &str) {
        self.updates.push(self.tasks[id].progress.clone());
    }
}

/// Starting.
impl Processes {
    /// Begins to start a task, unless the keeper has it already.
    pub(super) fn spawn(&mut self, mut request: Spawn) {
        let id = request.task.clone();
        if self.tasks.contains_key(&id) {
            return;
        }
        let mut task = Task::new(id.clone(), std::mem::take(&mut request.record));
        (task.progress.cgroup, task.progress.tag) =
            (put_path(request.cgroup.clone()), self.tags.next());
        task.cgroup = request.cgroup.clone().map(|path| Confinement::new(path, request.limits));
        let (yields, cgroup) = (request.yields, request.cgroup.clone().map(TaskCgroup::at));
        let (start, stop_plan, order, result) = self.starter.begin(request, task.progress.tag);
        let look_at = start.next_look(Instant::now());
        (task.start, task.stop_plan, task.order) = (Some(start), stop_plan, Some(order));
        self.tasks.insert(id.clone(), task);
        self.set_deadline(&id, Some(look_at));
        self.starting.insert(id.clone());
        self.just_begun.push(id.clone());
        self.pending
            .push(result.map(move |result| Done::Start { id, result, yields, cgroup }).boxed());
    }

    pub(super) fn refuse(&mut self, Unreadable { task: id, record, error }: Unreadable) {
        if !self.tasks.contains_key(&id) {
            self.tasks.insert(id.clone(), Task::new(id.clone(), record));
            let why = format!("the keeper cannot read the task's spec ({error})");
            self.note_failed_start(id, Outcome::Fault(why));
        }
    }

    fn note_started(
        &mut self,
        id: String,
        Started { pid, program, output, input, init, sessions }: Started,
        yields: bool,
    ) {
        self.starting.remove(&id);
        let task = self.tasks.get_mut(&id).expect("a task is kept until it has ended");
        let start = task.start.take().expect("it was starting");
        (task.progress.pid, task.progress.started_at) = (pid.as_raw_pid(), now_micros());
        (task.progress.waits_for, task.program, task.groups) = (String::new(), program, vec![pid]);
        task.init = init;
        let is_terminal = input.as_ref().is_some_and(|&(_, is_terminal)| is_terminal);
        let captures =
            output.into_iter().map(|(pipe, files)| self.writers.capture(pipe, is_terminal, files));
        let input = input.map(|(end, _)| Input::new(end, is_terminal)).transpose();
        match input.and_then(|input| Ok((input, captures.collect::<Result<_, _>>()?))) {
            Ok(streams) => (task.input, task.output) = streams,
            Err(error) => self.stops.push(Stop {
                task: id.clone(),
                reason: Reason::AgentFault.code(),
                grace_micros: 0,
                message: format!("cannot watch the task's output ({error})"),
            }),
        }
        if let Some(confinement) = &mut task.cgroup {
            confinement.apply(self.writers.pool());
        }
        let time_up = task.stop_plan.timeout().map(|timeout| Instant::now() + timeout);
        self.set_deadline(&id, start.kill_at.or(time_up));
        self.report(&id);
        self.by_pid.insert(pid, id.clone());
        match start.early_exit {
            Some((outcome, consumed)) => self.note_exit(pid, outcome, consumed),
            None if start.is_to_pause && start.kill_at.is_none() => self.pause(id),
            None => {}
        }
        if yields {
            self.autogroups.lower_later(pid, sessions);
        }
    }

    /// Its process may not have gone yet, so it drains like any other task.
    fn note_failed_start(&mut self, id: String, outcome: Outcome) {
        self.starting.remove(&id);
        self.set_deadline(&id, None);
        let task = self.task(&id);
        // A start that was called off fails for that reason alone.
        (task.start, task.outcome) = (None, task.progress.stop.is_none().then_some(outcome));
        self.draining.add(id);
    }

    /// Ends a task that has been stopped, without waiting for its start.
    fn abandon_start(&mut self, id: &str) {
        self.starting.remove(id);
        self.task(id).start = None;
        self.end(id);
    }

    /// Says what a slow start waits for, and stops one whose time is up.
    fn look_at_start(&mut self, id: String, now: Instant) {
        let Task { start: Some(start), progress, .. } = self.task(&id) else { return };
        if let Some((reason, message)) = start.overdue(now) {
            return self.stops.push(Stop {
                task: id,
                reason: reason.code(),
                grace_micros: 0,
                message,
            });
        }
        let (waits_for, look_at) = (start.waits_for(), start.next_look(now));
        if progress.waits_for != waits_for {
            progress.waits_for = waits_for;
            self.report(&id);
        }
        self.set_deadline(&id, Some(look_at));
    }
}

/// Amending and stopping.
impl Processes {
    pub(super) fn amend(&mut self, Amend { task: id, record, cpus, mem, paused }: Amend) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        task.record = record;
        if let Some(confinement) = &mut task.cgroup {
            confinement.resize(cpus, mem);
            if task.start.is_none() {
                confinement.apply(self.writers.pool());
            }
        }
        let is_running = task.progress.stop.is_none() && task.outcome.is_none() && !task.is_gone;
        match (&mut task.start, &task.pause) {
            (Some(start), _) => start.is_to_pause = paused,
            (None, None) if paused && is_running => self.pause(id),
            (None, Some(pause)) if !paused => {
                let deadline = pause.time_left.map(|left| Instant::now() + left);
                task.end_pause();
                self.set_deadline(&id, deadline);
            }
            _ => {}
        }
    }

    fn pause(&mut self, id: String) {
        let task = self.task(&id);
        task.pause = Some(Pause::with_time_left(task.deadline.map(|at| at - Instant::now())));
        let is_frozen = task.cgroup.as_ref().is_some_and(|own| own.cgroup().freeze(true).is_ok());
        self.set_deadline(&id, None);
        if !is_frozen {
            self.to_stop_by_signal.insert(id);
        }
    }

    /// Queues a stop. Stops are carried out in batches, since each batch has to read all of `/proc`.
    pub(super) fn stop_later(&mut self, stop: Stop) {
        self.stops.push(stop);
    }

    fn meet_deadline(&mut self, id: String, now: Instant) {
        let task = &self.tasks[&id];
        match (&task.progress.stop, &task.start) {
            (None, Some(_)) => self.look_at_start(id, now),
            // Not even a signal has ended its wait. It will die without having run, so it holds nothing.
            (Some(_), Some(_)) => {
                task.kill();
                self.abandon_start(&id);
            }
            (Some(_), None) => task.kill(),
            (None, None) => self.stops.push(Stop {
                task: id,
                reason: Reason::TimedOut.code(),
                grace_micros: task.stop_plan.grace().as_micros() as u64,
                message: String::new(),
            }),
        }
    }

    fn stop(&mut self, stop: &Stop, table: &OnceCell<ProcessTable>, now: Instant) {
        let id = &stop.task;
        let Some(task) = self.tasks.get_mut(id).filter(|task| !task.is_gone) else { return };
        let (kill_at, since) = (now + Duration::from_micros(stop.grace_micros), now_micros());
        let planned = task.start.as_ref().map_or(task.deadline, |start| start.kill_at);
        let has_exited = task.outcome.is_some()
            || task.start.as_ref().is_some_and(|start| start.has_just_exited(now));
        let is_first = match &mut task.progress.stop {
            Some(stopping) if planned.is_some_and(|planned| kill_at < planned) => {
                stopping.kill_at = since + stop.grace_micros;
                false
            }
            None if !has_exited => {
                let (kill_at, message) = (since + stop.grace_micros, stop.message.clone());
                task.progress.stop =
                    Some(Stopping { reason: stop.reason, since, kill_at, message });
                true
            }
            _ => return,
        };
        match &mut task.start {
            Some(start) if !start.call_off() => return self.abandon_start(id),
            Some(start) => {
                start.kill_at = Some(kill_at);
                if is_first {
                    task.terminate_start();
                    self.set_deadline(id, Some(now + DYING_TIME));
                }
            }
            None => {
                if is_first {
                    task.terminate(table.get_or_init(ProcessTable::read));
                }
                self.set_deadline(id, Some(kill_at));
            }
        }
        self.report(id);
    }
}

/// What clients want of a task that runs.
impl Processes {
    pub(super) fn enter(&mut self, enter: Enter) {
        let task = enter.open.as_ref().and_then(|open| self.tasks.get_mut(&open.task_id));
        super::visits::serve(task, enter, self.starter.pool());
    }

    pub(super) fn await_output(&mut self, AwaitOutput { task: id, bytes }: AwaitOutput) {
        let Some(output) =
            self.tasks.get(&id).map(|task| &task.output).filter(|all| !all.is_empty())
        else {
            return;
        };
        if output.iter().map(Capture::position).sum::<u64>() > bytes {
            return self.report_output(&id);
        }
        let written = select_ok(output.iter().map(Capture::next_write));
        self.pending.push(written.map(|written| Done::Output(id, written.is_ok())).boxed());
    }

    fn report_output(&mut self, id: &str) {
        if let Some(task) = self.tasks.get(id) {
            self.updates.push(Progress { is_output_news: true, ..task.progress.clone() });
        }
    }
}

/// Ending.
impl Processes {
    pub(super) fn forget(&mut self, id: &str) {
        if self.tasks.get(id).is_some_and(|task| task.progress.end.is_some()) {
            self.tasks.remove(id);
        }
    }

    fn reap(&mut self) {
        loop {
            match reap() {
                Reaped::Child(pid, outcome, consumed) => self.note_exit(pid, outcome, consumed),
                Reaped::NoneHasExited => return,
                Reaped::Childless => return self.draining.note_childless(),
            }
        }
    }

    fn note_exit(&mut self, pid: Pid, outcome: Option<Outcome>, consumed: Consumed) {
        if let Some(id) = self.by_pid.remove(&pid) {
            let task = self.task(&id);
            let outcome = task.init.as_ref().and_then(InitSocket::outcome).or(outcome);
            let can_leave_orphans = task.init.is_none();
            (task.outcome, task.consumed, task.pause) = (outcome, consumed, None);
            if task.progress.stop.is_none() {
                task.kill();
            }
            self.draining.add(id);
            if !can_leave_orphans {
                return;
            }
        } else if let Some(id) =
            self.starting.iter().find(|id| self.tasks[*id].pid_of_start() == Some(pid))
            && let Some(Task { start: Some(start), .. }) = self.tasks.get_mut(id)
        {
            start.early_exit = Some((outcome, consumed));
        }
        self.draining.note_exit();
    }

    fn end(&mut self, id: &str) {
        self.set_deadline(id, None);
        let task = self.tasks.get_mut(id).expect("a task is kept until it has ended");
        let end = task.close();
        match task.wind_up(self.writers.pool()) {
            Some(rest) => {
                let id = id.to_owned();
                let done = move |(tally, hint)| Done::WindUp(id, End { hint, ..end }, tally);
                self.pending.push(rest.map(done).boxed());
            }
            None => {
                let tally = task.tally();
                self.report_end(id, end, tally);
            }
        }
    }

    fn report_end(&mut self, id: &str, end: End, Tally { bytes, lost, error }: Tally) {
        let Task { progress, output, .. } = self.task(id);
        output.clear();
        (progress.output_lost, progress.output_error) = (lost, error);
        progress.end = Some(End { output_bytes: bytes, ..end });
        self.report(id);
    }

    fn await_loss(&self) {
        let loss = self.writers.next_loss().then(|()| sleep(REPORT_LOSSES_EVERY));
        self.pending.push(loss.map(|()| Done::OutputLost).boxed());
    }

    fn report_losses(&mut self) {
        self.await_loss();
        for task in self.tasks.values_mut() {
            let Tally { lost, error, .. } = task.tally();
            if lost > task.progress.output_lost {
                (task.progress.output_lost, task.progress.output_error) = (lost, error);
                self.updates.push(task.progress.clone());
            }
        }
    }
}
