//! What the keeper holds of one task, and what it does to that task's processes.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use offerd_model::{Consumed, Time};
use rustix::process::{Pid, Signal, kill_process, test_kill_process_group};
use tokio::time::{Instant, timeout};

use super::capture::{Capture, Tally};
use super::input::Input;
use super::pause::Pause;
use super::plan::{StopPlan, signal_groups};
use super::protocol::{End, Limits, OutOfMemory, Outcome, Progress};
use super::start::{InitSocket, Order, Start, script_fault};
use crate::cgroup::TaskCgroup;
use crate::lineage::Lineage;
use crate::measure::ProcessTable;
use crate::pool::Pool;

/// The exit statuses with which a shell or `env` gives up on a script.
const SCRIPT_ERRORS: [i32; 3] = [2, 126, 127];
/// How long the end of a task waits for a look at its script.
const HINT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Task {
    pub(super) progress: Progress,
    pub(super) record: Vec<u8>,
    /// Set until its program runs, or it is known that it will not.
    pub(super) start: Option<Start>,
    pub(super) program: PathBuf,
    /// Set if it has a container.
    pub(super) init: Option<InitSocket>,
    /// How it was started, which a process that enters it must know.
    pub(super) order: Option<Arc<Order>>,
    pub(super) input: Option<Input>,
    pub(super) output: Vec<Capture>,
    pub(super) groups: Vec<Pid>,
    /// When all its process groups were first seen to be empty.
    pub(super) drained_at: Option<Instant>,
    pub(super) cgroup: Option<Confinement>,
    pub(super) consumed: Consumed,
    pub(super) stop_plan: StopPlan,
    /// When its start is next looked at, when it times out, or once it is stopping, when it gets SIGKILL. It has none
    /// while it is paused.
    pub(super) deadline: Option<Instant>,
    pub(super) pause: Option<Pause>,
    /// What became of its first process.
    pub(super) outcome: Option<Outcome>,
    /// Whether its last process has gone. Its end is reported once its output has been written too.
    pub(super) is_gone: bool,
}

/// A task's cgroup and its limits.
#[derive(Debug)]
pub(super) struct Confinement {
    cgroup: TaskCgroup,
    limits: Limits,
    /// What the cgroup has been given.
    applied: Limits,
    /// The number of the last change, and of the last that was made. Changes can overtake each other in the pool.
    changes: (u64, Arc<Mutex<u64>>),
}

impl Confinement {
    pub(super) fn new(path: PathBuf, limits: Limits) -> Self {
        Self { cgroup: TaskCgroup::at(path), limits, applied: limits, changes: Default::default() }
    }

    pub(super) fn cgroup(&self) -> &TaskCgroup {
        &self.cgroup
    }

    pub(super) fn resize(&mut self, cpus: u64, mem: u64) {
        (self.limits.cpus, self.limits.mem) = (cpus, mem);
    }

    /// Gives the cgroup its new limits, on another thread: a lower one for memory waits until pages are written out.
    pub(super) fn apply(&mut self, pool: &Pool) {
        if std::mem::replace(&mut self.applied, self.limits) == self.limits {
            return;
        }
        self.changes.0 += 1;
        let (cgroup, limits, (number, made)) =
            (self.cgroup.clone(), self.limits, self.changes.clone());
        tokio::spawn(pool.run(move || {
            let mut made = made.lock().unwrap_or_else(PoisonError::into_inner);
            if *made < number
                && let Err(error) = cgroup.limit(&limits)
            {
                _ = writeln!(std::io::stderr(), "cannot resize a task ({error})");
            }
            *made = number.max(*made);
        }));
    }
}

pub(super) fn now_micros() -> u64 {
    Time::from(SystemTime::now()).as_micros()
}

impl Task {
    /// A task with no process yet.
    pub(super) fn new(id: String, record: Vec<u8>) -> Self {
        let progress = Progress { task: id, started_at: now_micros(), ..Progress::default() };
        Self { progress, record, ..Self::default() }
    }

    /// The process of a start that is under way.
    pub(super) fn pid_of_start(&self) -> Option<Pid> {
        self.start.as_ref().and_then(Start::pid)
    }

    pub(super) fn lineage(&self) -> Lineage {
        Lineage { leader: self.progress.pid, tag: self.progress.tag }
    }

    pub(super) fn end_pause(&mut self) {
        if let Some(pause) = self.pause.take() {
            pause.end(self.cgroup.as_ref().map(Confinement::cgroup));
        }
    }

    /// Sends SIGTERM to a task that is running.
    pub(super) fn terminate(&mut self, table: &ProcessTable) {
        let groups: BTreeSet<i32> =
            table.tree(self.lineage()).iter().map(|process| process.group).collect();
        let others = groups.into_iter().filter(|&group| group != self.progress.pid);
        self.groups.extend(others.filter_map(Pid::from_raw));
        self.stop_plan.terminate(Pid::from_raw(self.progress.pid), &self.groups);
        self.end_pause();
    }

    /// Sends SIGTERM to the process of a start. That ends it wherever it hangs, and is an ordinary request to stop if
    /// its program has just begun.
    pub(super) fn terminate_start(&self) {
        match self.start.as_ref().and_then(Start::pid) {
            Some(pid) if test_kill_process_group(pid).is_ok() => {
                self.stop_plan.terminate(Some(pid), &[pid])
            }
            Some(pid) => _ = kill_process(pid, Signal::TERM),
            None => {}
        }
    }

    pub(super) fn kill(&self) {
        if let Some(start) = &self.start
            && start.call_off()
            && let Some(pid) = start.pid()
        {
            _ = kill_process(pid, Signal::KILL);
        }
        if let Some(confinement) = &self.cgroup {
            confinement.cgroup.kill();
        }
        signal_groups(&self.groups, Signal::KILL);
    }

    /// Reads the final counters of the task's cgroup, and removes the cgroup.
    pub(super) fn close_cgroup(&mut self) -> OutOfMemory {
        let Some(Confinement { cgroup, limits, .. }) = self.cgroup.take() else {
            return OutOfMemory::No;
        };
        let (counters, out_of_memory) = (cgroup.counters(), cgroup.out_of_memory());
        let mut counted = Consumed::default();
        (counted.cpu_time, counted.read, counted.written) =
            (cgroup.cpu_time(), counters.read, counters.written);
        counted.peak_mem = if out_of_memory == OutOfMemory::Limit { limits.mem } else { 0 };
        self.consumed = self.consumed.at_least(counted);
        cgroup.remove();
        out_of_memory
    }

    /// The end of a task whose last process has gone, but for what [`Self::wind_up`] finds.
    pub(super) fn close(&mut self) -> End {
        (self.is_gone, self.order, self.input) = (true, None, None);
        let out_of_memory = self.close_cgroup().into();
        let (outcome, consumed) = (self.outcome.clone(), Some(self.consumed.into()));
        End { at: now_micros(), outcome, consumed, out_of_memory, ..End::default() }
    }

    pub(super) fn tally(&self) -> Tally {
        self.output.iter().map(Capture::tally).fold(Tally::default(), Tally::plus)
    }

    /// What has to wait for a disk before the task's end is reported: its last output, and a hint at why it failed.
    /// Returns `None` if there is nothing to wait for.
    pub(super) fn wind_up(
        &mut self,
        pool: &Pool,
    ) -> Option<impl Future<Output = (Tally, String)> + Send + use<>> {
        let may_be_script =
            matches!(self.outcome, Some(Outcome::Exited(code)) if SCRIPT_ERRORS.contains(&code));
        if !may_be_script && self.output.iter().all(Capture::is_flushed) {
            return None;
        }
        let (output, program) =
            (std::mem::take(&mut self.output), std::mem::take(&mut self.program));
        let hint = may_be_script.then(|| pool.run(move || script_fault(&program)));
        Some(async move {
            let tallies = join_all(output.into_iter().map(Capture::finish)).await;
            let hint = match hint {
                Some(hint) => timeout(HINT_TIMEOUT, hint).await.ok().flatten(),
                None => None,
            };
            (tallies.into_iter().fold(Tally::default(), Tally::plus), hint.unwrap_or_default())
        })
    }
}
