//! Collects a child that has exited, with the kernel's count of what it used.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use offerd_model::{Consumed, ConsumedParts};
use rustix::process::Pid;

use super::protocol::Outcome;

/// The unit of `ru_inblock` and `ru_oublock`.
const BLOCK_BYTES: u64 = 512;

pub(super) enum Reaped {
    /// A child has exited. What it consumed includes the descendants that it has waited for, and its
    /// peak memory is that of the largest of them.
    Child(Pid, Option<Outcome>, Consumed),
    NoneHasExited,
    Childless,
}

#[expect(unsafe_code, reason = "neither rustix nor nix has wait4")]
pub(super) fn reap() -> Reaped {
    let (mut status, mut used) = (0, libc::rusage::default());
    // SAFETY: both pointers are to live values of the types that the call fills in.
    let pid = unsafe { libc::wait4(-1, &raw mut status, libc::WNOHANG, &raw mut used) };
    let Some(pid) = Pid::from_raw(pid.max(0)) else {
        return if pid == 0 { Reaped::NoneHasExited } else { Reaped::Childless };
    };
    let status = ExitStatus::from_raw(status);
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let consumed = ConsumedParts {
        cpu_time: time(used.ru_utime) + time(used.ru_stime),
        peak_mem: if used.ru_maxrss > own_peak() { (used.ru_maxrss as u64) << 10 } else { 0 },
        read: used.ru_inblock as u64 * BLOCK_BYTES,
        written: used.ru_oublock as u64 * BLOCK_BYTES,
    };
    let outcome = status.code().map(Outcome::Exited).or(status.signal().map(Outcome::Signaled));
    Reaped::Child(pid, outcome, consumed.into())
}

/// The keeper's own peak memory, in KiB. A child begins in the keeper's memory and inherits this
/// figure, so a child's peak that is no higher says nothing about the child.
#[expect(unsafe_code, reason = "rustix has no getrusage")]
fn own_peak() -> libc::c_long {
    let mut used = libc::rusage::default();
    // SAFETY: the pointer is to a live value of the type that the call fills in.
    unsafe { libc::getrusage(libc::RUSAGE_SELF, &raw mut used) };
    used.ru_maxrss
}
