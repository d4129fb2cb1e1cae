//! Pseudo-terminals, and reading and writing them and pipes without blocking.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use offerd_model::TerminalSize;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// What ends the input of a terminal: Ctrl-D, and a second in case the first only passes on an unfinished line.
pub(crate) const END_OF_INPUT: &[u8] = b"\x04\x04";

/// Returns offerd's end, and the program's.
pub(crate) fn open(size: TerminalSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let own = openpt(flags)?;
    unlockpt(&own)?;
    resize(&own, size);
    let programs = ioctl_tiocgptpeer(&own, flags)?;
    Ok((own, programs))
}

/// It does nothing to a pipe.
pub(crate) fn resize(terminal: impl AsFd, TerminalSize { rows, columns }: TerminalSize) {
    _ = tcsetwinsize(
        terminal,
        Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
    );
}

/// Makes the terminal on standard input the controlling one of a new session's leader. It is one system call.
pub(crate) fn take_control() -> rustix::io::Result<()> {
    rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())
}

/// Reads from a terminal or a pipe.
///
/// Linux passes a terminal's output on in the background. If the program writes and exits during a read, that read can
/// report the end while its last bytes are still on their way. A second read waits for them.
pub(crate) fn read(end: impl AsFd, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(most);
    match rustix::io::read(&end, spare_capacity(&mut bytes)) {
        Err(Errno::IO) => rustix::io::read(&end, spare_capacity(&mut bytes)),
        outcome => outcome,
    }?;
    Ok(bytes)
}

/// offerd's end of a terminal or a pipe.
#[derive(Debug)]
pub(crate) struct End(AsyncFd<OwnedFd>);

impl End {
    pub(crate) fn new(end: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&end, true)?;
        #[expect(unsafe_code, reason = "tokio cannot tell that the descriptor stays the same")]
        // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives, and it is never replaced.
        let end = unsafe { AsyncFd::register(end) }?;
        Ok(Self(end))
    }

    pub(crate) fn resize(&self, size: TerminalSize) {
        resize(&self.0, size);
    }

    /// Writes some of `bytes`. It is safe to cancel.
    pub(crate) async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.0.async_io(Interest::WRITABLE, |end| Ok(rustix::io::write(end, bytes)?)).await
    }

    /// `None` at the end, which for a terminal is an error. It is safe to cancel.
    pub(crate) async fn read(&self, most: usize) -> Option<Vec<u8>> {
        self.0
            .async_io(Interest::READABLE, |_| self.try_read(most))
            .await
            .ok()
            .filter(|bytes| !bytes.is_empty())
    }

    pub(crate) fn try_read(&self, most: usize) -> io::Result<Vec<u8>> {
        read(&self.0, most)
    }
}
