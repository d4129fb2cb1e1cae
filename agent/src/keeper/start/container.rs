//! The keeper's side of a container's start. The module `init` is the other.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::signal::{SigSet, Signal};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};

use crate::init;
use crate::keeper::protocol::{Container, End, Outcome};

/// This path leads to the keeper's own binary even after an upgrade has replaced the file.
pub(super) const INIT: &CStr = c"/proc/self/exe";

/// A container whose first process is about to be started.
pub(super) struct ContainerStart<'a> {
    container: &'a Container,
    own_end: UnixStream,
    init_end: UnixStream,
    /// For a user namespace: its maps of users and of groups. They make the agent's user root there.
    maps: Option<[String; 2]>,
}

/// The socket on which a container's first process says, as it exits, what has become of the task's program.
#[derive(Debug)]
pub(in crate::keeper) struct InitSocket {
    socket: UnixStream,
    /// A descriptor of that program's process.
    program: Option<OwnedFd>,
}

impl<'a> ContainerStart<'a> {
    pub(super) fn new(container: &'a Container) -> io::Result<Self> {
        let (own_end, init_end) = UnixStream::pair()?;
        let maps = || [geteuid().as_raw(), getegid().as_raw()].map(|id| format!("0 {id} 1"));
        Ok(Self { container, own_end, init_end, maps: container.user_namespace.then(maps) })
    }

    /// The flags of `clone` for the first process's namespaces.
    pub(super) fn namespaces(&self) -> libc::c_int {
        libc::CLONE_NEWNS
            | libc::CLONE_NEWPID
            | self.maps.as_ref().map_or(0, |_| libc::CLONE_NEWUSER)
    }

    pub(super) fn stdin(&self) -> BorrowedFd<'_> {
        self.init_end.as_fd()
    }

    /// The new process calls this, so it must only make system calls.
    pub(super) fn before_exec(&self) -> Result<(), Errno> {
        // The kernel would drop a SIGTERM for process 1 that is neither blocked nor handled.
        SigSet::from(Signal::SIGTERM)
            .thread_block()
            .map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
        if let Some([users, groups]) = &self.maps {
            for (file, text) in [
                (c"/proc/self/setgroups", "deny"),
                (c"/proc/self/uid_map", users),
                (c"/proc/self/gid_map", groups),
            ] {
                rustix::io::write(
                    rustix::fs::open(file, OFlags::WRONLY, Mode::empty())?,
                    text.as_bytes(),
                )?;
            }
        }
        Ok(())
    }

    /// Tells the first process what to run, and waits until that has started.
    ///
    /// A first process that says nothing has been killed. That counts as a start, whose end then tells why.
    /// It also returns the keeper's end of the task's terminal or standard input.
    pub(super) fn finish(self) -> Result<(InitSocket, Option<OwnedFd>), Outcome> {
        let Self { container, own_end, init_end, .. } = self;
        drop(init_end);
        match init::send(&own_end, container).and_then(|()| init::receive(&own_end)) {
            Ok(End { outcome: Some(failure), .. }) => Err(failure),
            Ok(_) | Err(_) => {
                let mut files = init::receive_files(&own_end).unwrap_or_default().into_iter();
                let input =
                    if container.has_input || container.has_terminal { files.next() } else { None };
                Ok((InitSocket { socket: own_end, program: files.next() }, input))
            }
        }
    }
}

impl InitSocket {
    /// Call this once the first process has exited. It does not block.
    pub(in crate::keeper) fn outcome(&self) -> Option<Outcome> {
        self.socket.set_nonblocking(true).ok()?;
        init::receive::<End>(&self.socket).ok()?.outcome
    }

    pub(in crate::keeper) fn program(&self) -> Option<&OwnedFd> {
        self.program.as_ref()
    }
}
