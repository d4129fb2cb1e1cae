//! Starts the process that serves `exec`, `cp` or `forward` within a task. The module `enter` is the other side.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicI32;

use super::container::INIT;
use super::spawn::Order;
use super::vfork::{self, Program};
use crate::keeper::protocol::{Enter, Entry};
use crate::{enter, init};

/// `processes` are the task's first process, and then for a container its program. This can block.
pub(in crate::keeper) fn start(
    order: &Order,
    enter: Enter,
    stream: &UnixStream,
    processes: &[OwnedFd],
) -> io::Result<()> {
    let request = &order.request;
    let procs = request
        .cgroup
        .as_ref()
        .map(|cgroup| File::options().write(true).open(cgroup.join("cgroup.procs")));
    let (procs, (own_end, its_end)) = (procs.transpose()?, UnixStream::pair()?);
    let null = File::options().write(true).open("/dev/null")?;
    let streams = [its_end.as_fd(), null.as_fd(), null.as_fd()];
    let program = Program::new(vec![enter::NAME.into()], Vec::new(), streams).replaced_by(INIT, 0);
    #[expect(unsafe_code, reason = "there is no safe way to act before exec")]
    // SAFETY: `join_task` only makes system calls, and asks for no signal.
    let started = unsafe {
        vfork::start(&program, &AtomicI32::default(), &|| order.join_task(procs.as_ref()))
    };
    started.map_err(|failure| failure.errno)?;
    drop(its_end);

    let has_own_mounts = request.container.is_some()
        || request.sandbox_mount.is_some()
        || !request.volumes.is_empty();
    let entry = Entry {
        enter: Some(enter),
        env: request.env.clone(),
        account: request.account.clone(),
        container: request.container.clone(),
        sandbox: request
            .sandbox_mount
            .as_ref()
            .unwrap_or(&request.sandbox)
            .as_os_str()
            .as_bytes()
            .into(),
        folder: order.plan.folder().into(),
    };
    let processes = processes.iter().filter(|_| has_own_mounts).map(AsFd::as_fd);
    init::send(&own_end, &entry)?;
    init::send_files(&own_end, &Vec::from_iter([stream.as_fd()].into_iter().chain(processes)))
}
