//! Has crun or runc start the task's program, and words their failures.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use offerd_proto::keeper::Container;
use offerd_proto::keeper::end::Outcome;
use rustix::process::Pid;
use serde_json::Value;

use super::root::path;
use super::{fault, host_paths, receive_files};

const LOG: &str = "runtime.log";
const CONSOLE: &str = "console";
const PID_FILE: &str = "pid";
/// The runtime's hooks, such as NVIDIA's, look for programs there.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Returns the program's process, which is a child of this one once the runtime has exited, and offerd's end of its
/// terminal or its standard input.
pub(super) fn start(
    container: &Container,
    config: &Value,
) -> Result<(Pid, Option<OwnedFd>), Outcome> {
    fs::write("config.json", config.to_string()).map_err(fault("make a container's bundle"))?;
    let runtime = path(&container.runtime);
    let mut command = Command::new(runtime);
    // So that a container cannot overwrite it, crun mounts its own file read-only and starts again from that. Doing the
    // mount here saves it the second start, a quarter of its time. It still checks that the mount is read-only.
    if fs::File::open(runtime).and_then(|file| host_paths::bind(&file, true, runtime)).is_ok() {
        command.env("_LIBCONTAINER_CLONED_BINARY", "1");
    }
    command.env("PATH", PATH).stdin(Stdio::null()).args(&container.runtime_flags);
    command.arg("--root").arg(path(&container.bundle).join("state")).args(["--log", LOG]);
    // Each keyring would count toward the user's small quota of keys.
    command.args(["run", "--detach", "--no-new-keyring", "--pid-file", PID_FILE]);
    let (mut console, mut input) = (None, None);
    if container.has_terminal {
        console =
            Some(UnixListener::bind(CONSOLE).map_err(fault("make a socket for the terminal"))?);
        command.args(["--console-socket", CONSOLE]);
    } else if container.has_input {
        let (reader, writer) = std::io::pipe().map_err(fault("make a pipe for the input"))?;
        command.stdin(reader);
        input = Some(writer.into());
    }
    command.arg("task");
    // It inherits a blocked SIGTERM, which both runtimes unblock for the program.
    let status = command.status().map_err(fault(&format!("run {runtime:?}")))?;
    let pid =
        fs::read_to_string(PID_FILE).ok().and_then(|pid| Pid::from_raw(pid.trim().parse().ok()?));
    let pid = pid.filter(|_| status.success()).ok_or_else(|| {
        let log = fs::read_to_string(LOG).unwrap_or_default();
        blame(
            config["process"]["args"][0].as_str().unwrap_or_default(),
            &last_error(&log).unwrap_or_else(|| format!("{runtime:?} ended with {status}")),
        )
    })?;
    if let Some(console) = console {
        // The runtime has connected and sent it already.
        let received =
            console.set_nonblocking(true).and_then(|()| receive_files(&console.accept()?.0));
        input = received.map_err(fault("get the terminal from the runtime"))?.pop();
    }
    Ok((pid, input))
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
