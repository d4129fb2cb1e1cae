//! Copies one of a task's output streams from a pipe to its files.
//!
//! The task is not handed the file itself, because `echo > /dev/stderr` opens it again and would
//! truncate it.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::net::unix::pipe::Receiver;
use tokio::task::JoinHandle;

use super::protocol::Account;
use crate::disk::segments::Rotating;

const READ_BYTES: usize = 64 << 10;
/// The most reads once a task has ended. They are enough to empty the largest pipe, and few enough
/// that a stray process which keeps writing cannot hold the keeper up.
const LAST_READS: usize = 17;

#[derive(Debug)]
pub(super) struct Capture {
    shared: Arc<Shared>,
    copying: JoinHandle<()>,
}

#[derive(Debug)]
struct Shared {
    pipe: Receiver,
    sink: Mutex<Sink>,
}

#[derive(Debug)]
struct Sink {
    files: Rotating,
    failed: bool,
}

impl Capture {
    /// Starts copying, and returns the end of the pipe that the task writes to.
    ///
    /// The task's user is made the owner of the pipe, so that it can open `/dev/stdout`.
    pub(super) fn start(files: Rotating, account: Option<&Account>) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        account.map_or(Ok(()), |account| fchown(&writer, Some(account.uid), Some(account.gid)))?;
        let shared = Arc::new(Shared {
            pipe: Receiver::from_owned_fd(reader.into())?,
            sink: Mutex::new(Sink { files, failed: false }),
        });
        Ok((Self { copying: tokio::spawn(shared.clone().copy()), shared }, writer.into()))
    }

    /// Copies what is left in the pipe, and returns the bytes written in all.
    pub(super) fn finish(self) -> u64 {
        for _ in 0..LAST_READS {
            if !matches!(self.shared.copy_once(), Ok(1..)) {
                break;
            }
        }
        let sink = self.shared.sink.lock().unwrap_or_else(PoisonError::into_inner);
        sink.files.position()
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.copying.abort();
    }
}

impl Shared {
    async fn copy(self: Arc<Self>) {
        while self.pipe.readable().await.is_ok() {
            match self.pipe.try_io(|| self.copy_once()) {
                Ok(1..) => tokio::task::yield_now().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return,
            }
        }
    }

    /// What cannot be written is dropped, as a full disk should not block or kill a task.
    fn copy_once(&self) -> io::Result<usize> {
        let mut buffer = [std::mem::MaybeUninit::uninit(); READ_BYTES];
        let (bytes, _) = rustix::io::read(&self.pipe, &mut buffer)?;
        let mut sink = self.sink.lock().unwrap_or_else(PoisonError::into_inner);
        if let Err(error) = sink.files.write_all(bytes)
            && !std::mem::replace(&mut sink.failed, true)
        {
            _ = writeln!(
                io::stderr(),
                "output is being dropped: cannot write {:?} ({error})",
                sink.files.path()
            );
        }
        Ok(bytes.len())
    }
}
