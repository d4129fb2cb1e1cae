//! What the keeper does with each field of a task's spec.
//!
//! This is the only file of the keeper that reads a spec. A field that affects how a process starts
//! belongs in [`StartPlan`], and one that affects how it is stopped belongs in [`StopPlan`].

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use offerd_model::{TaskSpec, TaskSpecParts, TerminalSize};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, chdir, kill_process, kill_process_group};

/// How to start a task's first process.
#[derive(Debug)]
pub(super) struct StartPlan {
    command: Vec<String>,
    cwd: Option<String>,
    /// The folder to start in, as the task knows it.
    folder: CString,
    /// For a container these two are unset, since its first process sees to them.
    has_input: bool,
    terminal: Option<TerminalSize>,
}

/// When and how to stop a task. The default is for a task that never started.
#[derive(Debug, Default)]
pub(super) struct StopPlan {
    timeout: Option<Duration>,
    grace: Duration,
    signal_first_only: bool,
}

/// Every field is named, so that a keeper cannot claim a new capability and then ignore its field.
#[deny(unused_variables)]
pub(super) fn from_spec(
    spec: TaskSpec,
    sandbox: &Path,
    is_container: bool,
) -> (StartPlan, StopPlan) {
    let TaskSpecParts {
        command,
        cwd,
        timeout,
        grace,
        signal_first_only,
        has_input,
        terminal,
        // The agent has turned these into the other fields of the request.
        image: _,
        skip_entrypoint: _,
        mounts: _,
        volumes: _,
        secrets: _,
        index: _,
        env: _,
        user: _,
        discard_output: _,
        cap_cpus: _,
        files: _,
        more_files: _,
        inputs: _,
        ports: _,
        resources: _,
        // These do not concern the task's processes.
        name: _,
        user_is_default: _,
        priority: _,
        lends: _,
        preemption: _,
        job: _,
        attempt: _,
        keep: _,
        health_check: _,
        shutdown_delay: _,
    } = spec.into();
    if is_container {
        // The container's first process does the rest, and passes SIGTERM on as the spec says.
        let start = StartPlan {
            command: vec![crate::init::NAME.to_string_lossy().into()],
            cwd: None,
            folder: c"/".into(),
            has_input: false,
            terminal: None,
        };
        return (start, StopPlan { timeout, grace, signal_first_only: true });
    }
    let folder = cwd.as_ref().map_or(sandbox.as_os_str().as_bytes(), String::as_bytes);
    // A name with a NUL byte becomes the empty name, which no process can enter.
    let folder = CString::new(folder).unwrap_or_default();
    (
        StartPlan { command, cwd, folder, has_input, terminal },
        StopPlan { timeout, grace, signal_first_only },
    )
}

impl StartPlan {
    pub(super) fn command(&self) -> &[String] {
        &self.command
    }

    /// The folder to start in, if that is not the sandbox.
    pub(super) fn cwd(&self) -> Option<&str> {
        self.cwd.as_deref()
    }

    pub(super) fn folder(&self) -> &[u8] {
        self.folder.as_bytes()
    }

    pub(super) fn has_input(&self) -> bool {
        self.has_input
    }

    pub(super) fn terminal(&self) -> Option<TerminalSize> {
        self.terminal
    }

    /// The last steps of the new process before `exec`, when it already runs as the task's user.
    ///
    /// The process shares the keeper's memory until then, so this must only make system calls. It
    /// must not allocate or panic.
    pub(super) fn before_exec(&self) -> Result<(), Errno> {
        if self.terminal.is_some() {
            crate::terminal::take_control()?;
        }
        chdir(self.folder.as_c_str())
    }
}

impl StopPlan {
    /// How long the task may run.
    pub(super) fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// The time from SIGTERM to SIGKILL after a timeout. Any other stop brings a grace of its own.
    pub(super) fn grace(&self) -> Duration {
        self.grace
    }

    /// Asks a task to stop, given its first process and all its process groups.
    pub(super) fn terminate(&self, first: Option<Pid>, groups: &[Pid]) {
        match first {
            Some(first) if self.signal_first_only => _ = kill_process(first, Signal::TERM),
            _ => signal_groups(groups, Signal::TERM),
        }
        // A suspended process would not see the signal otherwise.
        signal_groups(groups, Signal::CONT);
    }
}

pub(super) fn signal_groups(groups: &[Pid], signal: Signal) {
    for &group in groups {
        _ = kill_process_group(group, signal);
    }
}
