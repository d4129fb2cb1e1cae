//! Has crun or runc start the task's program, and words their failures.

use std::ffi::{CStr, CString};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{fs, io};

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::{SigSet, Signal};
use offerd_proto::keeper::Container;
use offerd_proto::keeper::end::Outcome;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde_json::Value;

use super::root::path;
use super::{fault, host_paths};

const LOG: &str = "runtime.log";
const PID_FILE: &str = "pid";
/// The runtime's hooks, such as NVIDIA's, look for programs there.
const PATH: &CStr = c"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Returns the program's process, which is a child of this one once the runtime has exited.
pub(super) fn start(container: &Container, config: &Value) -> Result<Pid, Outcome> {
    fs::write("config.json", config.to_string()).map_err(fault("make a container's bundle"))?;
    let runtime = path(&container.runtime);
    let mut env = vec![PATH];
    // So that a container cannot overwrite it, crun mounts its own file read-only and starts again from that. Doing the
    // mount here saves it the second start, a quarter of its time. It still checks that the mount is read-only.
    if fs::File::open(runtime).and_then(|file| host_paths::bind(&file, true, runtime)).is_ok() {
        env.push(c"_LIBCONTAINER_CLONED_BINARY=1");
    }
    let state = [&container.bundle[..], b"/state"].concat();
    let mut words = vec![&container.runtime[..], b"--root", &state, b"--log", LOG.as_bytes()];
    words.extend(container.runtime_flags.iter().map(String::as_bytes));
    // Each keyring would count toward the user's small quota of keys.
    words.extend(
        ["run", "--detach", "--no-new-keyring", "--pid-file", PID_FILE, "task"].map(str::as_bytes),
    );
    let status = run(&words, &env).map_err(fault(&format!("run {runtime:?}")))?;
    let pid =
        fs::read_to_string(PID_FILE).ok().and_then(|pid| Pid::from_raw(pid.trim().parse().ok()?));
    pid.filter(|_| status.success()).ok_or_else(|| {
        let log = fs::read_to_string(LOG).unwrap_or_default();
        blame(
            config["process"]["args"][0].as_str().unwrap_or_default(),
            &last_error(&log).unwrap_or_else(|| format!("{runtime:?} ended with {status}")),
        )
    })
}

/// Runs a program with no signal blocked. `Command` can do that only with a `fork`, which is slower.
fn run(words: &[&[u8]], env: &[&CStr]) -> io::Result<ExitStatus> {
    let words = words.iter().map(|&word| CString::new(word)).collect::<Result<Vec<_>, _>>()?;
    let (nothing, mut files) = (fs::File::open("/dev/null")?, PosixSpawnFileActions::init()?);
    files.add_dup2(nothing.as_raw_fd(), libc::STDIN_FILENO)?;
    let mut signals = PosixSpawnAttr::init()?;
    signals.set_sigmask(&SigSet::empty())?;
    // A Rust program ignores this one, and its children would too.
    signals.set_sigdefault(&Signal::SIGPIPE.into())?;
    signals.set_flags(
        PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
    )?;
    let child = posix_spawn(&*words[0], &files, &signals, &words, env)?;
    let end = retry_on_intr(|| waitpid(Pid::from_raw(child.as_raw()), WaitOptions::empty()))?;
    Ok(ExitStatus::from_raw(end.ok_or(Errno::CHILD)?.1.as_raw()))
}

/// runc logs in JSON. crun logs in text, since it also reports a failed `exec` in that form on the task's standard error.
fn last_error(log: &str) -> Option<String> {
    let error = |line: &str| match serde_json::from_str::<Value>(line) {
        Ok(entry) => {
            Some(entry["msg"].as_str().filter(|_| entry["level"] == "error")?.trim().into())
        }
        Err(_) => Some(line.trim().into()),
    };
    log.lines().rev().find_map(error)
}

/// The agent has tried the runtime at its start. So what fails now is blamed on the task, or one odd image could have
/// every agent set aside.
fn blame(program: &str, error: &str) -> Outcome {
    let lower = error.to_lowercase();
    let is_of_program = lower.contains("executable") || lower.contains("exec:");
    if is_of_program && (lower.contains("not found") || lower.contains("no such file")) {
        let hint = if program.contains(' ') { ": use sh -c for a shell command" } else { "" };
        return Outcome::NotFound(format!("there is no program {program:?} in the image{hint}"));
    }
    Outcome::NotRunnable(
        offerd_model::Invalid::new(format!("cannot start {program:?} in its container ({error})"))
            .to_string(),
    )
}
