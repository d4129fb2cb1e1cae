//! Ends what is left of the tasks of a keeper that has died.
//!
//! If the agent died with it, nobody knows their pids, and any that was written down may be another
//! process's by now. But each has its sandbox in its environment.

use std::ffi::OsStr;
use std::path::Path;

use rustix::process::{Pid, Signal, getpgrp, kill_process, kill_process_group};

use crate::work_dir::WorkDir;

/// A process can fork between being found and being killed.
const PASSES: usize = 5;

/// Only for when the work folder's keeper has no tasks.
pub(crate) fn kill_all(work_dir: &WorkDir) {
    let [sandboxes, _] = work_dir.task_folders();
    if !std::fs::read_dir(&sandboxes).is_ok_and(|mut entries| entries.next().is_some()) {
        return;
    }
    let is_orphan = |process: &procfs::process::Process| {
        let variables = process.environ().unwrap_or_default();
        let sandbox = variables.get(OsStr::new("OFFERD_SANDBOX"));
        sandbox.is_some_and(|sandbox| Path::new(sandbox).parent() == Some(&sandboxes))
    };
    for _ in 0..PASSES {
        let orphans =
            procfs::process::all_processes().into_iter().flatten().flatten().filter(is_orphan);
        let found = orphans.filter_map(|process| {
            let group =
                Pid::from_raw(process.stat().ok()?.pgrp).filter(|&group| group != getpgrp())?;
            _ = kill_process_group(group, Signal::KILL);
            kill_process(Pid::from_raw(process.pid)?, Signal::KILL).ok()
        });
        if found.count() == 0 {
            return;
        }
    }
}
