//! Ends what is left of the tasks of a keeper that has died.
//!
//! If the agent died with the keeper, nobody knows the tasks' pids, and a pid that had been written
//! down could belong to another process by now. So they are found by `OFFERD_SANDBOX` in their environment.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpgrp, kill_process, kill_process_group};

use super::environment::{HOST_SANDBOX, SANDBOX};
use crate::disk::WorkDir;

/// The search is repeated up to this often, since a process can fork between being found and killed.
const SWEEPS: usize = 5;
/// How long the search may take. Reading the environment of a process that hangs can hang too.
const PATIENCE: Duration = Duration::from_secs(10);

/// Kills every process of a task of this work folder. Call it only when the keeper has no tasks.
pub(super) async fn kill_all(work_dir: &Arc<WorkDir>) {
    let deadline = Instant::now() + PATIENCE;
    let search = work_dir.run(move |work_dir| kill_until(work_dir, deadline));
    _ = tokio::time::timeout_at(deadline.into(), search).await;
}

/// After the deadline new tasks may have started, so nothing more is killed.
fn kill_until(work_dir: &WorkDir, deadline: Instant) {
    let sandboxes = work_dir.sandboxes();
    if !std::fs::read_dir(&sandboxes).is_ok_and(|mut entries| entries.next().is_some()) {
        return;
    }
    let is_orphan = |process: &procfs::process::Process| {
        let variables = process.environ().unwrap_or_default();
        let sandbox = [HOST_SANDBOX, SANDBOX].iter().find_map(|key| variables.get(OsStr::new(key)));
        sandbox.is_some_and(|sandbox| Path::new(sandbox).parent() == Some(&sandboxes))
    };
    for _ in 0..SWEEPS {
        let orphans =
            procfs::process::all_processes().into_iter().flatten().flatten().filter(is_orphan);
        let mut has_killed = false;
        for process in orphans {
            let group = process.stat().ok().and_then(|stat| Pid::from_raw(stat.pgrp));
            if let Some(group) = group.filter(|&group| group != getpgrp())
                && let Some(pid) = Pid::from_raw(process.pid)
                && Instant::now() < deadline
            {
                _ = kill_process_group(group, Signal::KILL);
                has_killed |= kill_process(pid, Signal::KILL).is_ok();
            }
        }
        if !has_killed {
            return;
        }
    }
}
