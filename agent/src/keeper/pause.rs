//! Freezing a task's processes, and letting them run again.
//!
//! A task that has a cgroup is frozen by the cgroup's freezer, which its processes cannot see or escape. Any other gets
//! SIGSTOP in every process group of its tree.

use std::time::Duration;

use rustix::process::{Pid, Signal};

use super::plan::signal_groups;
use crate::cgroup::TaskCgroup;
use crate::lineage::Lineage;
use crate::measure::ProcessTable;

/// A process can start a new group between the reading of `/proc` and its signal. So the tree is read again until it
/// has no new group, up to this many times.
const LOOKS: usize = 16;

/// A pause that is under way.
#[derive(Debug, Default)]
pub(super) struct Pause {
    /// What was left of the task's timeout.
    pub(super) time_left: Option<Duration>,
    /// The process groups that have had SIGSTOP, parents first.
    stopped: Vec<Pid>,
}

impl Pause {
    pub(super) fn with_time_left(time_left: Option<Duration>) -> Self {
        Self { time_left, stopped: Vec::new() }
    }

    /// Children go on first. A shell with job control would otherwise see its child stopped, and move on without it.
    pub(super) fn end(mut self, cgroup: Option<&TaskCgroup>) {
        if let Some(cgroup) = cgroup {
            _ = cgroup.freeze(false);
        }
        self.stopped.reverse();
        signal_groups(&self.stopped, Signal::CONT);
    }

    /// Returns whether it found any group that it had not stopped yet.
    fn stop_new_groups(&mut self, lineage: Lineage, table: &ProcessTable) -> bool {
        let known = self.stopped.len();
        for group in table.tree(lineage).iter().filter_map(|process| Pid::from_raw(process.group)) {
            if !self.stopped.contains(&group) {
                self.stopped.push(group);
            }
        }
        signal_groups(&self.stopped[known..], Signal::STOP);
        self.stopped.len() > known
    }
}

/// Stops the trees of several tasks. Each look reads all of `/proc`, so they share it.
pub(super) fn stop_trees(mut tasks: Vec<(Lineage, &mut Pause)>) {
    for _ in 0..LOOKS {
        if tasks.is_empty() {
            return;
        }
        let table = ProcessTable::read();
        tasks.retain_mut(|(lineage, pause)| pause.stop_new_groups(*lineage, &table));
    }
}
