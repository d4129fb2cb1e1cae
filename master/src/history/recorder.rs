//! Takes entries from the driver, and appends them to the archive in batches.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use offerd_model::{Settings, Term};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::encoding::encode_frame;
use super::{Archive, Bounds, Recorded};
use crate::driver::Handle;

/// How long entries gather before they are written.
const BATCH_TIME: Duration = Duration::from_millis(200);
/// With nothing to write, the bounds are looked at this often.
const PRUNE_EVERY: Duration = Duration::from_secs(30);
/// If the disk is so slow that more than these wait, the newest are dropped.
const WAITING_ENTRIES: usize = 200_000;
const FRAME_ENTRIES: usize = 500;
/// A segment is read whole, and dropped whole. So it is small, and a small part of the bounds.
const SEGMENT_ENTRIES: usize = 20_000;
const SEGMENT_BYTES: u64 = 1 << 20;
const SEGMENTS_AT_LEAST: u32 = 16;

#[derive(Debug)]
pub(crate) struct Recorder<T> {
    waiting: Mutex<Vec<T>>,
    added: Notify,
    writer: Mutex<Writer>,
}

#[derive(Debug)]
struct Writer {
    archive: Archive,
    bounds: Bounds,
    term: Term,
    segments: u64,
    open: Option<Open>,
    is_failing: bool,
}

/// The segment that is being written.
#[derive(Debug)]
struct Open {
    bytes: u64,
    entries: usize,
    since: Instant,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T: Recorded> Recorder<T> {
    pub(crate) fn new(archive: Archive, term: Term, settings: &Settings) -> Self {
        let writer = Writer {
            archive,
            bounds: T::bounds(settings),
            term,
            segments: 0,
            open: None,
            is_failing: false,
        };
        Self { waiting: Mutex::default(), added: Notify::new(), writer: writer.into() }
    }

    /// It never waits for the disk.
    pub(crate) fn add(&self, entry: T) {
        let mut waiting = lock(&self.waiting);
        if waiting.is_empty() {
            self.added.notify_one();
        }
        if waiting.len() < WAITING_ENTRIES {
            waiting.push(entry);
        }
    }

    pub(crate) async fn keep_writing(self: Arc<Self>, driver: Handle) {
        while let Ok(bounds) = driver.ask(|state, _| T::bounds(state.cluster.settings())).await {
            let this = self.clone();
            _ = spawn_blocking(move || this.write(Some(bounds))).await;
            _ = timeout(PRUNE_EVERY, self.added.notified()).await;
            sleep(BATCH_TIME).await;
        }
    }

    /// At the end of a term.
    pub(crate) async fn flush(self: Arc<Self>) {
        _ = spawn_blocking(move || self.write(None)).await;
    }

    fn write(&self, bounds: Option<Bounds>) {
        let mut writer = lock(&self.writer);
        writer.bounds = bounds.unwrap_or(writer.bounds);
        let mut entries = std::mem::take(&mut *lock(&self.waiting)).into_iter();
        if entries.len() == WAITING_ENTRIES {
            tracing::error!(archive = ?writer.archive, "the disk is too slow, so the archive will have a gap");
        }
        while entries.len() > 0 {
            let outcome = writer.append(entries.by_ref().take(FRAME_ENTRIES));
            if let (Err(error), false) =
                (&outcome, std::mem::replace(&mut writer.is_failing, outcome.is_err()))
            {
                tracing::error!(%error, archive = ?writer.archive, "cannot write to the archive, which will have a gap");
            }
        }
        if writer.archive.prune(writer.bounds) == Some((writer.term, writer.segments)) {
            writer.open = None;
        }
    }
}

impl Writer {
    /// After an error the segment may end in a torn frame, so the next frame starts another.
    fn append(&mut self, entries: impl ExactSizeIterator<Item = impl Recorded>) -> io::Result<()> {
        let Bounds { age, bytes } = self.bounds;
        let has_room = |open: &Open| {
            open.bytes < SEGMENT_BYTES.min(bytes / u64::from(SEGMENTS_AT_LEAST))
                && open.entries < SEGMENT_ENTRIES
                && open.since.elapsed() < age / SEGMENTS_AT_LEAST
        };
        let mut open = self.open.take().filter(has_room).unwrap_or_else(|| {
            self.segments += 1;
            Open { bytes: 0, entries: 0, since: Instant::now() }
        });
        open.entries += entries.len();
        let frame = encode_frame(entries)?;
        self.archive.write((self.term, self.segments), open.bytes, &frame, SystemTime::now())?;
        open.bytes += frame.len() as u64;
        self.open = Some(open);
        Ok(())
    }
}
