//! Reaps the container's processes, and passes the keeper's SIGTERM on to them.

use std::io;

use nix::sys::signal::{SigSet, Signal, kill};
use offerd_proto::keeper::end::Outcome;
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, wait};

/// Waits until the task is over, and returns what became of its program.
///
/// As without a container, that is when the program exits. But once the task has been told to stop, all its processes
/// have the whole grace.
pub(super) fn until_end(program: Pid, signal_first_only: bool) -> io::Result<Outcome> {
    // The keeper has blocked SIGTERM for this process, so one that came during the start is still pending.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGCHLD]);
    signals.thread_block()?;
    let (mut outcome, mut is_stopping) = (None, false);
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid == program => {
                outcome = status
                    .exit_status()
                    .map(Outcome::Exited)
                    .or(status.terminating_signal().map(Outcome::Signaled));
            }
            Ok(Some(_)) => {}
            Ok(None) if outcome.is_none() || is_stopping => {
                if signals.wait()? == Signal::SIGTERM && !std::mem::replace(&mut is_stopping, true)
                {
                    // To process 1, the pid -1 means every other process of the container.
                    let target = if signal_first_only { program.as_raw_pid() } else { -1 };
                    _ = kill(nix::unistd::Pid::from_raw(target), Signal::SIGTERM);
                }
            }
            Ok(None) | Err(Errno::CHILD) => {
                return outcome.ok_or_else(|| io::Error::other("the program has vanished"));
            }
            Err(errno) => return Err(errno.into()),
        }
    }
}
