//! The first process of a task that has an image. It is offerd's own binary, and is process 1 of the container.
//!
//! The obvious design makes `crun run` the task's first process, and the task's program process 1. That goes wrong in
//! three ways. The kernel drops a SIGTERM for process 1 unless it has a handler, so most programs would sit out their
//! grace. Few programs reap orphans. And the runtime's exit status does not tell a signal from a status, or its own
//! failure from the program's.
//!
//! So the keeper starts this process in new namespaces for mounts and pids. It puts the image together, has the runtime
//! start the program *detached* in the same namespace of pids, and then stays as its parent. When it exits, the kernel
//! kills what is left and undoes every mount, so a crash at any point leaves nothing behind.
//!
//! It can be root, so it is given none of the task's variables. Those are only in the runtime's configuration, which
//! is in memory.

mod accounts;
mod host_paths;
mod links;
mod paths;
mod root;
mod runtime;
mod socket;
mod supervise;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use offerd_proto::keeper::end::Outcome;
use offerd_proto::keeper::{Container, End};
use rustix::process::{
    DumpableBehavior, Pid, PidfdFlags, Signal, pidfd_open, set_dumpable_behavior,
    set_parent_process_death_signal,
};

pub(crate) use self::host_paths::staged_at;
pub(crate) use self::root::ROOT;
pub(crate) use self::socket::{receive, receive_files, send, send_files};

/// The first argument by which the binary knows that it is to be this process.
pub(crate) const NAME: &std::ffi::CStr = c"offerd-init";

/// Runs the first process of a container, if that is what this process has been started as.
pub(crate) fn run_if_meant() -> Option<ExitCode> {
    let is_meant = std::env::args_os().next()?.as_encoded_bytes() == NAME.to_bytes();
    is_meant.then(|| run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// Its standard input is a socket to the keeper. If that breaks, the keeper has died.
fn run() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Through /proc/1 the container could otherwise reach the host's files.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    _ = rustix::thread::set_name(NAME);
    let keeper = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let container: Container = receive(&keeper)?;
    let outcome = match start(&container) {
        Ok((program, input)) => {
            send(&keeper, &End::default())?;
            let process = pidfd_open(program, PidfdFlags::empty()).ok();
            send_files(&keeper, &Vec::from_iter(input.iter().chain(&process).map(AsFd::as_fd)))?;
            drop((input, process));
            let signal_first_only = container.signal_first_only;
            drop(container);
            supervise::until_end(program, signal_first_only)?
        }
        Err(outcome) => outcome,
    };
    send(&keeper, &End { outcome: Some(outcome), ..End::default() })
}

fn start(container: &Container) -> Result<(Pid, Option<OwnedFd>), Outcome> {
    root::enter_bundle(container)?;
    host_paths::stage(container)?;
    // An image need not have these files, and a task that can do without them should run.
    _ = accounts::add_user(container);
    let bundle = paths::Bundle {
        root: ROOT.as_ref(),
        config: serde_json::from_str(&container.config)
            .map_err(fault("read a container's configuration"))?,
        task_mounts: container.task_mounts as usize,
        reads_accounts: container.reads_accounts,
    };
    runtime::start(container, &bundle.settle().map_err(Outcome::NotRunnable)?)
}

/// For a step whose failure is the machine's.
fn fault<E: Into<io::Error>>(what: &str) -> impl Fn(E) -> Outcome {
    move |error| Outcome::Fault(format!("cannot {what} ({})", error.into()))
}
