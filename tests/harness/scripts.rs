//! Shell scripts for tasks, and reading what they leave in `$T`, the folder shared with the test.

use std::fs;

use super::cluster::Cluster;
use super::wait::until;

/// Appends its pid to the file `pidINDEX`, and runs until the test writes the file `go`. It also ends
/// once the test's folder is gone, since an agent without `--tethered` leaves its tasks running.
pub(crate) const UNTIL_GO: &str =
    "echo $$ >> $T/pid$OFFERD_TASK_INDEX; until test -e $T/go || ! test -d $T; do sleep 0.05; done";

/// Appends the task's index to the file that [`Cluster::marks`] reads.
pub(crate) const MARK: &str = "echo $OFFERD_TASK_INDEX >> $T/marks";

impl Cluster {
    /// Waits for a task to write a whole line to a file in `$T`, and reads it as a number.
    #[track_caller]
    pub(crate) fn number_in(&self, name: &str) -> i32 {
        until(|| fs::read_to_string(self.path(name)).ok()?.strip_suffix('\n')?.parse().ok())
    }

    /// The pid of the keeper of a cluster that has one agent.
    pub(crate) fn keeper(&self) -> rustix::process::Pid {
        let pid = self.ok("run --mem 1MiB $ echo $PPID").trim().parse().unwrap();
        rustix::process::Pid::from_raw(pid).unwrap()
    }

    /// The numbers that tasks have appended to the file `marks`, sorted.
    pub(crate) fn marks(&self) -> Vec<u64> {
        let text = fs::read_to_string(self.path("marks")).unwrap_or_default();
        let mut marks: Vec<_> = text.lines().map(|line| line.parse().unwrap()).collect();
        marks.sort();
        marks
    }
}
