//! Child processes that end with the test, and what they printed.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait::until;

/// Whether the process exists and is not a zombie.
pub(crate) fn is_alive(pid: i32) -> bool {
    procfs::process::Process::new(pid)
        .and_then(|process| process.stat())
        .is_ok_and(|stat| stat.state != 'Z')
}

/// How a process ended. If a signal killed it, `code` is minus the signal's number.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn succeeded(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    /// Checks the exit code, and that the only output is one line of error with all of `parts` in it.
    #[track_caller]
    pub(crate) fn failed(&self, code: i32, parts: &[&str]) {
        let one_line = self.stderr.starts_with("error: ")
            && self.stderr.lines().count() == 1
            && self.stdout.is_empty();
        assert!(
            self.code == code && one_line && parts.iter().all(|part| self.stderr.contains(part)),
            "{self:?}"
        );
    }
}

/// A process, which is ended when this is dropped.
pub(crate) struct Process {
    child: Child,
    output: [NamedTempFile; 2],
}

impl Process {
    pub(crate) fn start(mut command: Command) -> Self {
        let output = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::piped())
            .stdout(output[0].reopen().unwrap())
            .stderr(output[1].reopen().unwrap());
        Self { child: command.spawn().unwrap(), output }
    }

    /// Gives it these bytes as all of its standard input. It need not read them.
    pub(crate) fn feed(mut self, bytes: impl AsRef<[u8]>) -> Self {
        _ = self.child.stdin.take().unwrap().write_all(bytes.as_ref());
        self
    }

    /// Its standard input, which ends when this is dropped.
    pub(crate) fn input(&mut self) -> std::process::ChildStdin {
        self.child.stdin.take().unwrap()
    }

    pub(crate) fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub(crate) fn stdout(&self) -> String {
        read(self.output[0].path())
    }

    pub(crate) fn stderr(&self) -> String {
        read(self.output[1].path())
    }

    pub(crate) fn signal(&self, signal: Signal) -> &Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    /// Sends SIGSTOP and waits for it. Until one thread has been scheduled to take the signal, the others run on.
    pub(crate) fn freeze(&self) {
        let process = procfs::process::Process::new(self.signal(Signal::STOP).pid()).unwrap();
        let states = || process.tasks().unwrap().filter_map(|thread| thread.ok()?.stat().ok());
        until(|| states().all(|thread| thread.state == 'T').then_some(()));
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> Outcome {
        let status = until(|| self.child.try_wait().unwrap());
        Outcome {
            code: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    #[track_caller]
    pub(crate) fn end_with(&mut self, signal: Signal) -> Outcome {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- standard error of process {}:\n{}", self.pid(), self.stderr());
        }
        // The signal is repeated because `offerd run` stops waiting for its tasks at the second one.
        for _ in 0..200 {
            if self.child.try_wait().unwrap().is_some() {
                return;
            }
            self.signal(Signal::TERM).signal(Signal::CONT);
            std::thread::sleep(Duration::from_millis(25));
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A command whose process the kernel kills when the thread that started it ends.
pub(crate) fn dying_with_the_test(program: &str) -> Command {
    let mut command = Command::new(program);
    #[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
    // SAFETY: it is one system call.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?))
    };
    command
}

fn read(path: &Path) -> String {
    let mut bytes = Vec::new();
    File::open(path).unwrap().read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
