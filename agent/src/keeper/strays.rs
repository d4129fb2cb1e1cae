//! Kills what a task leaves behind outside its process groups.
//!
//! The keeper is a subreaper, so a process whose parent exits becomes its child. While the task of such an orphan
//! lives, the orphan is left alone. After that it is a *stray*.

use std::collections::HashMap;
use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process, wait, waitid,
};
use tokio::time::Instant;

use crate::measure::ProcessTable;

/// A sweep lists all of `/proc`. If that is slow, the gap after it is this many times as long, so
/// sweeps take a tenth of a core at most however fast tasks end.
const REST_FACTOR: u32 = 10;
const SLOW: Duration = Duration::from_millis(1);
/// How long a stray is waited for. One in uninterruptible sleep must not hold everything up.
pub(super) const DYING_TIME: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Sweeper {
    /// Whether there may be strays that no sweep has seen.
    wanted: bool,
    /// The earliest time for the next sweep.
    rested_at: Option<Instant>,
    /// The strays that the last sweep found, each with when it was first killed.
    dying: HashMap<Pid, Instant>,
}

impl Sweeper {
    /// Notes that there may be new strays, so that a sweep becomes due.
    pub(super) fn suspect(&mut self) {
        self.wanted = true;
        self.rested_at.get_or_insert_with(Instant::now);
    }

    /// Whether it has killed strays, whose exits can leave further orphans.
    pub(super) fn has_killed(&self) -> bool {
        !self.dying.is_empty()
    }

    pub(super) fn note_childless(&mut self) {
        self.wanted = false;
        self.dying.clear();
    }

    pub(super) fn due_at(&self) -> Option<Instant> {
        self.rested_at.filter(|_| self.wanted)
    }

    pub(super) fn is_clean(&self, now: Instant) -> bool {
        !self.wanted && self.dying.values().all(|&since| since + DYING_TIME <= now)
    }

    /// Kills each child of the keeper that `is_stray`, with all its
    /// descendants. A process that is forked meanwhile escapes this sweep, but the exits of the
    /// killed processes cause another.
    pub(super) fn sweep(&mut self, is_stray: impl Fn(Pid) -> bool) {
        let started = Instant::now();
        let since = |pid| (pid, self.dying.get(&pid).copied().unwrap_or(started));
        self.dying = children().filter(|&pid| is_stray(pid)).map(since).collect();
        if !self.dying.is_empty() {
            let table = ProcessTable::read();
            let strays = table.children(getpid().as_raw_pid()).filter(|child| {
                Pid::from_raw(child.pid).is_some_and(|pid| self.dying.contains_key(&pid))
            });
            let trees = strays.flat_map(|stray| table.descendants(stray));
            for pid in trees.filter_map(|process| Pid::from_raw(process.pid)) {
                _ = kill_process(pid, Signal::KILL);
            }
        }
        self.wanted = false;
        let took = started.elapsed();
        self.rested_at = Some(started + if took > SLOW { took * REST_FACTOR } else { took });
    }
}

/// The children of this process.
///
/// Not every kernel lists a process's children, but `waitid` says on any kernel whether a pid is one.
/// That is far quicker than reading each process's `stat`.
fn children() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    let only_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    pids.filter(move |&pid| waitid(WaitId::Pid(pid), only_look).is_ok())
}

/// Kills all the descendants of this process, and blocks until they have gone or `DYING_TIME` is up.
pub(super) fn kill_all_descendants() {
    let deadline = Instant::now() + DYING_TIME;
    while Instant::now() < deadline {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => {
                Sweeper::default().sweep(|_| true);
                std::thread::sleep(Duration::from_millis(5));
            }
            Err(_) => return,
        }
    }
}
