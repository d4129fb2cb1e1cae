//! The tasks whose first process has exited, until their last has gone.
//!
//! A cgroup says exactly when that is. Without one, a process that has left its task's groups is found as an orphan
//! among the keeper's children, and a task ends only when the keeper has no such strays at all. A container leaves none,
//! since the kernel ends all its processes before the first.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use rustix::process::{Pid, getpgid, getpid, getsid, test_kill_process_group};
use tokio::time::Instant;

use super::strays::{DYING_TIME, Sweeper};
use super::task::Task;
use crate::lineage::Tags;
use crate::measure::Process;

/// Draining tasks are polled this often. A process group can become empty without any SIGCHLD, as
/// when its last process leaves it.
const RECHECK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Draining {
    ids: BTreeSet<String>,
    recheck_at: Option<Instant>,
    sweeper: Sweeper,
}

/// The tasks whose processes must be left alone.
pub(super) struct Living<'a> {
    pub(super) starting: &'a BTreeSet<String>,
    pub(super) by_pid: &'a HashMap<Pid, String>,
    pub(super) tags: &'a Tags,
}

impl Draining {
    pub(super) fn add(&mut self, id: String) {
        self.ids.insert(id);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.sweeper.due_at().into_iter().chain(self.recheck_at).min()
    }

    /// The keeper may have a child that no task accounts for.
    pub(super) fn suspect_strays(&mut self) {
        self.sweeper.suspect();
    }

    /// A child has exited, and its own children have passed to the keeper.
    pub(super) fn note_exit(&mut self) {
        if !self.ids.is_empty() || self.sweeper.has_killed() {
            self.sweeper.suspect();
        }
    }

    pub(super) fn note_childless(&mut self) {
        self.sweeper.note_childless();
    }

    /// Kills what is left of the draining tasks, and takes out those that have no process now.
    pub(super) fn take_gone(
        &mut self,
        tasks: &mut BTreeMap<String, Task>,
        living: &Living<'_>,
        now: Instant,
    ) -> Vec<String> {
        let Self { ids, sweeper, recheck_at } = self;
        for id in &*ids {
            let task = tasks.get_mut(id).expect("a task is kept until it has ended");
            task.groups.retain(|&group| test_kill_process_group(group).is_ok());
            if task.groups.is_empty() && task.drained_at.is_none() {
                task.drained_at = Some(now);
                task.kill();
                if task.init.is_none() {
                    sweeper.suspect();
                }
            }
        }
        if sweeper.due_at().is_some_and(|at| at <= Instant::now()) {
            let draining = || ids.iter().map(|id| &tasks[id]);
            let owners = Owners {
                tasks,
                living,
                draining_groups: draining().flat_map(|task| &task.groups).copied().collect(),
                draining_sessions: draining().map(|task| task.progress.pid).collect(),
            };
            sweeper.sweep(|pid| owners.is_stray(pid));
        }
        let is_gone = |task: &Task| {
            task.drained_at.is_some_and(|drained_at| match &task.cgroup {
                Some(confinement) => confinement.cgroup().is_empty(),
                None if task.init.is_some() => true,
                None => sweeper.is_clean(now) || drained_at + DYING_TIME <= now,
            })
        };
        let gone = ids.extract_if(.., |id| is_gone(&tasks[id])).collect();
        *recheck_at = (!ids.is_empty()).then(|| now + RECHECK_EVERY);
        gone
    }
}

/// All that a child of the keeper can belong to.
struct Owners<'a> {
    tasks: &'a BTreeMap<String, Task>,
    living: &'a Living<'a>,
    draining_groups: HashSet<Pid>,
    draining_sessions: HashSet<i32>,
}

impl Owners<'_> {
    /// Whether a child of the keeper belongs to no task that lives.
    fn is_stray(&self, pid: Pid) -> bool {
        let (tasks, &Living { starting, by_pid, tags }) = (self.tasks, self.living);
        if by_pid.contains_key(&pid) {
            return false;
        }
        let (Ok(group), Ok(session)) = (getpgid(Some(pid)), getsid(Some(pid))) else {
            return false;
        };
        // A process that is being started is in the keeper's own session at first.
        let is_accounted_for = self.draining_groups.contains(&group)
            || session == getpid()
            || by_pid.contains_key(&session)
            || starting.iter().any(|id| tasks[id].pid_of_start() == Some(session));
        let Some(orphan) = Process::read(pid).filter(|_| !is_accounted_for) else { return false };
        match orphan.tag.filter(|&tag| tags.is_own(tag)) {
            Some(tag) => !by_pid.values().chain(starting).any(|id| tasks[id].progress.tag == tag),
            None if self.draining_sessions.contains(&session.as_raw_pid()) => true,
            // It has shed both its session and its tag, so it may belong to any task that is older than it.
            None => {
                let mut leaders = by_pid.keys().filter_map(|&leader| Process::read(leader));
                !leaders.any(|leader| leader.started <= orphan.started)
            }
        }
    }
}
