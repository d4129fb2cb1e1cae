//! Words a failed start, and decides whether the task or the machine is at fault.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::io::Errno;

use super::attempt::Step;
use super::spawn::Order;
use super::vfork::Failure;
use crate::disk::health;
use crate::keeper::protocol::Outcome;

/// If a start runs out of memory in a cgroup with less than this, the task is blamed, not the machine.
const ENOUGH_TO_START: u64 = 16 << 20;
/// The kernel reads no more of a script's first line.
const FIRST_LINE_BYTES: u64 = 256;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) fn blame(failure: &Failure<'_>, order: &Order) -> Outcome {
    let (sandbox, cause) = (&order.request.sandbox, io::Error::from(failure.errno));
    match (order.attempt.step(), order.plan.cwd()) {
        _ if order.request.container.is_some()
            && is_short_of_memory(order)
            && failure.errno == Errno::NOMEM =>
        {
            Outcome::NotRunnable(format!(
                "cannot start its container ({cause}): give it more memory"
            ))
        }
        _ if let Some(container) = &order.request.container => Outcome::Fault(format!(
            "cannot start a process in new namespaces ({cause}): {}",
            if container.user_namespace {
                "the agent is not root, so the host must allow it user namespaces"
            } else {
                "the agent needs the capability CAP_SYS_ADMIN"
            }
        )),
        (Step::MountSandbox, _) if !order.request.volumes.is_empty() => Outcome::Fault(format!(
            "cannot mount a volume for another user than the agent's ({cause}): the agent needs the capability CAP_SYS_ADMIN"
        )),
        (Step::SetUp | Step::Contain, _) => {
            Outcome::Fault(format!("cannot set up a process ({cause})"))
        }
        (Step::MountSandbox, _) => Outcome::Fault(format!(
            "the task's user cannot reach the sandbox {sandbox:?}, and it cannot be mounted elsewhere ({cause}): \
             give the agent a --work-dir that all users can reach"
        )),
        (Step::EnterFolder, None) => {
            Outcome::Fault(format!("cannot enter the sandbox {sandbox:?} ({cause})"))
        }
        (Step::EnterFolder, Some(cwd)) => {
            Outcome::NotRunnable(format!("cannot enter {cwd:?} ({cause})"))
        }
        (Step::Exec, _) => blame_exec(failure, order),
    }
}

fn is_short_of_memory(Order { request, .. }: &Order) -> bool {
    request.cgroup.is_some() && (1..ENOUGH_TO_START).contains(&request.limits.mem)
}

fn blame_exec(&Failure { errno, found, unreadable }: &Failure<'_>, order: &Order) -> Outcome {
    let Order { request, plan, .. } = order;
    let (program, cause) = (&plan.command()[0], io::Error::from(errno));
    match (errno, found.map(|place| order.resolve(place))) {
        (Errno::NOMEM, _) if is_short_of_memory(order) => {
            Outcome::NotRunnable(format!("cannot run {program:?} ({cause}): give it more memory"))
        }
        (Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE, _) => {
            Outcome::Fault(format!("cannot start a process ({cause})"))
        }
        (Errno::ACCESS, Some(file))
            if file.starts_with(&request.sandbox) && health::is_noexec(&request.sandbox) =>
        {
            Outcome::Fault(format!("cannot run {program:?}: {}", health::NOEXEC))
        }
        (Errno::ACCESS, Some(file)) if lacks_execute_bit(&file) => Outcome::NotRunnable(format!(
            "cannot run {program:?} ({cause}): it is not executable, which `chmod +x` mends"
        )),
        (Errno::NOENT, Some(file)) => {
            let why = script_fault(&file).unwrap_or_else(|| missing_interpreter(&file));
            Outcome::NotFound(format!("cannot run {program:?}: {why}"))
        }
        (Errno::NOENT, None) if program.contains('/') && Path::new(program).is_relative() => {
            let folder = plan.cwd().map_or(&*request.sandbox, Path::new);
            Outcome::NotFound(format!(
                "there is no program {program:?} in {folder:?} on the agent: give its full path, or name a folder with --cwd, or send it with --file"
            ))
        }
        (Errno::NOENT, None) => {
            let folder =
                unreadable.and_then(|place| Some(order.resolve(place).parent()?.to_owned()));
            let aside =
                folder.map(|folder| format!(" (its user may not look in {folder:?} of PATH)"));
            Outcome::NotFound(format!(
                "there is no program {program:?} on the agent{}: give its full path, or use sh -c for a shell command",
                aside.unwrap_or_default()
            ))
        }
        _ => Outcome::NotRunnable(format!("cannot run {program:?} ({cause})")),
    }
}

/// Says so if `file` is a script that was saved in a form which breaks its `#!` line.
pub(in crate::keeper) fn script_fault(file: &Path) -> Option<String> {
    let line = first_line(file);
    if line.strip_prefix(BYTE_ORDER_MARK).is_some_and(|rest| rest.starts_with(b"#!")) {
        Some("the script begins with a byte-order mark, which hides its #! line: save it without one".into())
    } else if line.starts_with(b"#!") && line.ends_with(b"\r") {
        Some(
            "the script has Windows line ends (CRLF): save it with LF, or convert it with dos2unix"
                .into(),
        )
    } else {
        None
    }
}

fn lacks_execute_bit(file: &Path) -> bool {
    file.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 == 0)
}

/// The file is there, so what the kernel could not find is the program that runs it.
fn missing_interpreter(file: &Path) -> String {
    let line = String::from_utf8_lossy(&first_line(file)).into_owned();
    match line.strip_prefix("#!").and_then(|rest| rest.split_whitespace().next()) {
        Some(interpreter) => {
            format!("its #! line names {interpreter:?}, which is not on the agent")
        }
        None => {
            "it needs a dynamic loader that is not on the agent: build it for that system".into()
        }
    }
}

fn first_line(file: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    // The task may have put a pipe in the file's place, which would block.
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file);
    _ = opened.and_then(|file| file.take(FIRST_LINE_BYTES).read_to_end(&mut bytes));
    bytes.split(|&byte| byte == b'\n').next().unwrap_or_default().into()
}
