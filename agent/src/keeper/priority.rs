//! Makes a borrower give way to every other process.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use tokio::time::Instant;

/// For `ioprio_set`, from `linux/ioprio.h`.
const IOPRIO_WHO_PROCESS: libc::c_long = 1;
const IOPRIO_IDLE: libc::c_long = 3 << 13;
/// From Linux 6.12, a process that wakes can interrupt one that has a longer time slice. Between autogroups idle priority
/// gives no such right, so a borrower takes a slice that is just longer than the default, which is 3 ms at most. A much
/// longer one would risk its being left to run for that long.
const SLICE: Duration = Duration::from_millis(4);
/// Without root, the kernel changes one autogroup in each tenth of a second.
const AUTOGROUP_EVERY: Duration = Duration::from_millis(110);

/// Gives this process the lowest priority for cpus, disks and memory. A child calls it before
/// `exec`, and all its descendants inherit the result.
///
/// Only a failure to set the CPU priority is an error, since a sandbox around the agent often forbids
/// the rest.
#[expect(unsafe_code, reason = "neither rustix nor nix has these calls")]
pub(super) fn yield_to_all() -> Result<(), Errno> {
    if let Ok(file) = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty()) {
        _ = rustix::io::write(file, b"1000");
    }
    let priority: libc::c_int = 0;
    // The kernel takes a slice only with the ordinary policy, and keeps it when that changes.
    let slice = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: 19,
        sched_priority: 0,
        sched_runtime: SLICE.as_nanos() as u64,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the first takes only numbers. The second reads `slice`, and the third the kernel's `sched_param`, which is
    // one int.
    let failed = unsafe {
        libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_IDLE);
        libc::syscall(libc::SYS_sched_setattr, 0, &raw const slice, 0);
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_IDLE, &raw const priority) < 0
    };
    if failed { Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())) } else { Ok(()) }
}

/// Borrowers whose sessions are yet to be given the lowest weight.
///
/// Outside any cpu cgroup, a kernel with autogroups shares cpus evenly between sessions, and a
/// process's own priority counts only within its session.
#[derive(Debug, Default)]
pub(super) struct Autogroups {
    /// Each is a task's first process, and a process in one of its sessions.
    waiting: VecDeque<(Pid, Pid)>,
    retry_at: Option<Instant>,
}

impl Autogroups {
    pub(super) fn lower_later(&mut self, leader: Pid, sessions: Vec<Pid>) {
        self.waiting.extend(sessions.into_iter().map(|member| (leader, member)));
    }

    pub(super) fn due_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Lowers as many as the kernel allows now. `is_running` guards against a pid that has been reused.
    pub(super) fn advance(&mut self, is_running: impl Fn(Pid) -> bool, now: Instant) {
        self.retry_at.take_if(|at| *at <= now);
        while let Some(&(leader, pid)) = self.waiting.front().filter(|_| self.retry_at.is_none()) {
            let path = format!("/proc/{}/autogroup", pid.as_raw_pid());
            if is_running(leader)
                && let Err(error) = std::fs::write(path, "19")
                && error.kind() == ErrorKind::WouldBlock
            {
                self.retry_at = Some(now + AUTOGROUP_EVERY);
            } else {
                self.waiting.pop_front();
            }
        }
    }
}
