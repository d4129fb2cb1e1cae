//! What the keeper's main thread can see of a start that another thread is making, and how it calls that off.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8};

use rustix::process::Pid;

/// How far a start has come. It decides who is blamed if the start fails or hangs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Making the sandbox, the cgroup and the process.
    SetUp,
    MountSandbox,
    EnterFolder,
    Exec,
    /// The first process of a container has been started, and is making the container.
    Contain,
}

/// The new process shares the keeper's memory until `exec`, so it can use this too.
#[derive(Debug, Default)]
pub(super) struct Attempt {
    pid: AtomicI32,
    step: AtomicU8,
    is_called_off: AtomicBool,
}

impl Attempt {
    /// The new process, once there is one.
    pub(super) fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.pid.load(SeqCst))
    }

    /// Where the kernel is to write the pid, which it does before the process runs.
    pub(super) fn pid_slot(&self) -> &AtomicI32 {
        &self.pid
    }

    pub(super) fn step(&self) -> Step {
        [Step::SetUp, Step::MountSandbox, Step::EnterFolder, Step::Exec, Step::Contain]
            [usize::from(self.step.load(SeqCst))]
    }

    pub(super) fn begin(&self, step: Step) {
        self.step.store(step as u8, SeqCst);
    }

    /// Returns the process that must be signalled. If there is none yet, no program will be run, since a new process
    /// looks at [`Self::is_called_off`] first.
    pub(super) fn call_off(&self) -> Option<Pid> {
        self.is_called_off.store(true, SeqCst);
        self.pid()
    }

    pub(super) fn is_called_off(&self) -> bool {
        self.is_called_off.load(SeqCst)
    }
}
