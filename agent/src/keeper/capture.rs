//! Copies one of a task's output streams from a pipe or a terminal to its files.
//!
//! The task is not handed the file itself, because `echo > /dev/stderr` opens it again and would
//! truncate it. What cannot be written is dropped and counted, as a full disk should not block or kill a task.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::disk::segments::Rotating;
use crate::pool::Pool;
use crate::terminal;

const READ_BYTES: usize = 64 << 10;
/// The most reads once a task has ended. They are enough to empty the largest pipe or a terminal, and few enough
/// that a stray process which keeps writing cannot hold the end up.
const LAST_READS: usize = 64;
/// How long the end of a task waits for a disk that does not answer.
const LAST_WRITES_TIMEOUT: Duration = Duration::from_secs(30);
const WRITES_AT_ONCE: usize = 2;

/// What the captures of all tasks share.
#[derive(Debug, Clone)]
pub(super) struct Writers {
    pool: Pool,
    has_lost: Arc<Notify>,
}

#[derive(Debug)]
pub(super) struct Capture {
    shared: Arc<Shared>,
    copying: JoinHandle<()>,
}

#[derive(Debug)]
struct Shared {
    pipe: Receiver,
    /// A terminal cannot say how much it holds.
    is_terminal: bool,
    /// Is told of the next write to the files.
    reader: Mutex<Option<oneshot::Sender<()>>>,
    ended: Notify,
    read: AtomicU64,
    written: AtomicU64,
    lost: AtomicU64,
    first_error: OnceLock<String>,
}

/// How much a task has printed, and what of that is lost.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) bytes: u64,
    pub(super) lost: u64,
    pub(super) error: String,
}

impl Tally {
    pub(super) fn plus(self, other: Self) -> Self {
        let error = if self.error.is_empty() { other.error } else { self.error };
        Self { bytes: self.bytes + other.bytes, lost: self.lost + other.lost, error }
    }
}

impl Writers {
    pub(super) fn new() -> Self {
        Self { pool: Pool::new("offerd-output", WRITES_AT_ONCE), has_lost: Arc::default() }
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Completes once some output has been lost since the last time.
    pub(super) fn next_loss(&self) -> impl Future<Output = ()> + Send + use<> {
        self.has_lost.clone().notified_owned()
    }

    pub(super) fn capture(
        &self,
        pipe: OwnedFd,
        is_terminal: bool,
        files: Rotating,
    ) -> io::Result<Capture> {
        let (reader, ended, read, written, lost, first_error) = Default::default();
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let pipe = Receiver::from_owned_fd_unchecked(pipe)?;
        let shared =
            Arc::new(Shared { pipe, is_terminal, reader, ended, read, written, lost, first_error });
        Ok(Capture { copying: tokio::spawn(shared.clone().copy(files, self.clone())), shared })
    }
}

impl Capture {
    pub(super) fn tally(&self) -> Tally {
        let Shared { read, lost, first_error, .. } = &*self.shared;
        let error = first_error.get().cloned().unwrap_or_default();
        Tally { bytes: read.load(Relaxed), lost: lost.load(Relaxed), error }
    }

    /// Whether all that the task has printed has been dealt with.
    pub(super) fn is_flushed(&self) -> bool {
        !self.shared.is_terminal && self.unwritten() == 0
    }

    /// The bytes that have been dealt with.
    pub(super) fn position(&self) -> u64 {
        self.shared.written.load(Relaxed) + self.shared.lost.load(Relaxed)
    }

    /// Succeeds after the next write. It fails if this is called again first, or the task ends.
    pub(super) fn next_write(&self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        *self.shared.reader.lock().unwrap_or_else(PoisonError::into_inner) = Some(sender);
        receiver
    }

    /// Copies what is left in the pipe, once the task has ended.
    pub(super) async fn finish(mut self) -> Tally {
        self.shared.ended.notify_one();
        if timeout(LAST_WRITES_TIMEOUT, &mut self.copying).await.is_ok() {
            return self.tally();
        }
        let in_pipe = rustix::io::ioctl_fionread(&self.shared.pipe).unwrap_or(0);
        let error = "the disk does not answer".into();
        self.tally().plus(Tally { bytes: in_pipe, lost: self.unwritten(), error })
    }

    fn unwritten(&self) -> u64 {
        let Shared { pipe, read, written, lost, .. } = &*self.shared;
        let in_pipe = rustix::io::ioctl_fionread(pipe).unwrap_or(0);
        in_pipe + read.load(Relaxed) - written.load(Relaxed) - lost.load(Relaxed)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.copying.abort();
    }
}

impl Shared {
    async fn copy(self: Arc<Self>, mut files: Rotating, writers: Writers) {
        loop {
            tokio::select! {
                biased;
                () = self.ended.notified() => break,
                ready = self.pipe.readable() => match ready.and_then(|()| self.pipe.try_io(|| self.read_some())) {
                    Ok(bytes) if !bytes.is_empty() => files = self.write(bytes, files, &writers).await,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Ok(_) | Err(_) => return,
                },
            }
        }
        for _ in 0..LAST_READS {
            match self.read_some() {
                Ok(bytes) if !bytes.is_empty() => files = self.write(bytes, files, &writers).await,
                _ => return,
            }
        }
    }

    fn read_some(&self) -> io::Result<Vec<u8>> {
        let bytes = terminal::read(&self.pipe, READ_BYTES)?;
        self.read.fetch_add(bytes.len() as u64, Relaxed);
        Ok(bytes)
    }

    async fn write(&self, bytes: Vec<u8>, mut files: Rotating, writers: &Writers) -> Rotating {
        let count = bytes.len() as u64;
        let (outcome, files) = writers.pool.run(move || (files.append(&bytes), files)).await;
        let lost = outcome.as_ref().map_or_else(|loss| loss.bytes, |()| 0);
        self.written.fetch_add(count - lost, Relaxed);
        if let Err(loss) = outcome {
            self.lost.fetch_add(lost, Relaxed);
            self.first_error.get_or_init(|| loss.error.to_string());
            writers.has_lost.notify_one();
        }
        if let Some(reader) = self.reader.lock().unwrap_or_else(PoisonError::into_inner).take() {
            _ = reader.send(());
        }
        files
    }
}
