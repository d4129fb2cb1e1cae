//! Kills what a task leaves behind outside its process groups.
//!
//! A task's first process is a subreaper, so while it lives nothing can leave its tree, whatever
//! it forks or calls `setsid` on. When it exits, what is left passes to the keeper, which is a
//! subreaper too. So any child of the keeper that no task accounts for is a stray.

use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use tokio::time::Instant;

use crate::measure::ProcessTable;

/// A sweep reads all of `/proc`. The gap after it is this many times as long as it took, so sweeps
/// take a twentieth of a core at most however fast tasks end.
const REST_FACTOR: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_millis(100);
/// A process in uninterruptible sleep must not keep the keeper from exiting.
const LAST_SWEEPS_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Sweeper {
    wanted: bool,
    rested_at: Option<Instant>,
}

impl Sweeper {
    /// A child has exited. If the keeper has no others, it left nothing.
    pub(super) fn note_exit(&mut self, childless: bool) {
        self.wanted = !childless;
        self.rested_at.get_or_insert_with(Instant::now);
    }

    pub(super) fn due_at(&self) -> Option<Instant> {
        self.rested_at.filter(|_| self.wanted)
    }

    /// Kills the trees of the children that `accounted_for(pid, group)` disowns. One that slips
    /// through is caught by the sweep that the others' exits bring about.
    pub(super) fn sweep(&mut self, accounted_for: impl Fn(Pid, i32) -> bool) {
        let started = Instant::now();
        let table = ProcessTable::read();
        let children = table.children(getpid().as_raw_pid());
        let strays = children.filter(|child| {
            Pid::from_raw(child.pid).is_some_and(|pid| !accounted_for(pid, child.group))
        });
        for pid in strays
            .flat_map(|stray| table.descendants(stray))
            .filter_map(|process| Pid::from_raw(process.pid))
        {
            _ = kill_process(pid, Signal::KILL);
        }
        self.wanted = false;
        self.rested_at = Some(Instant::now() + SHORTEST_REST.max(started.elapsed() * REST_FACTOR));
    }
}

/// Blocks until this process has no descendants.
pub(super) fn kill_all_descendants() {
    let deadline = Instant::now() + LAST_SWEEPS_TIMEOUT;
    while Instant::now() < deadline {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => {
                Sweeper::default().sweep(|_, _| false);
                std::thread::sleep(Duration::from_millis(5));
            }
            Err(_) => return,
        }
    }
}
