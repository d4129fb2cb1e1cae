//! Takes entries from the driver, and appends them to an archive in batches.

use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use futures_util::{Stream, StreamExt};
use offerd_model::{Settings, Term};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::frames::encode_frame;
use super::{Archive, Archived, Archives, Retention};

/// How long entries gather before they are written.
const BATCH_TIME: Duration = Duration::from_millis(200);
/// How often old segments are dropped while there is nothing to write.
const PRUNE_EVERY: Duration = Duration::from_secs(30);
/// If the disk is so slow that this many entries wait, newer ones are dropped.
const WAITING_ENTRIES: usize = 200_000;
const FRAME_ENTRIES: usize = 500;
/// A segment is read whole and dropped whole. So these three keep it small, and a small part of what
/// the archive retains.
const SEGMENT_ENTRIES: usize = 20_000;
const SEGMENT_BYTES: u64 = 1 << 20;
const SEGMENTS_AT_LEAST: u32 = 16;

#[derive(Debug)]
pub(crate) struct Recorder<T> {
    waiting: Mutex<Vec<T>>,
    added: Notify,
    writer: Mutex<SegmentWriter>,
}

impl<T: Archived> Recorder<T> {
    pub(crate) fn new(archives: &Archives, term: Term, settings: &Settings) -> Self {
        let writer = SegmentWriter {
            archive: archives.get(T::KIND),
            retention: Retention::of(T::KIND, settings),
            term,
            segments: 0,
            open: None,
            is_failing: false,
        };
        Self { waiting: Mutex::default(), added: Notify::new(), writer: writer.into() }
    }

    /// Queues an entry. This never waits for the disk.
    pub(crate) fn add(&self, entry: T) {
        let mut waiting = lock(&self.waiting);
        if waiting.is_empty() {
            self.added.notify_one();
        }
        if waiting.len() < WAITING_ENTRIES {
            waiting.push(entry);
        }
    }

    /// Writes batches until `settings` ends. It takes the present settings from there before each batch.
    pub(crate) async fn keep_writing(self: Arc<Self>, settings: impl Stream<Item = Settings>) {
        let mut settings = pin!(settings);
        while let Some(settings) = settings.next().await {
            let this = self.clone();
            _ = spawn_blocking(move || this.write(Some(Retention::of(T::KIND, &settings)))).await;
            _ = timeout(PRUNE_EVERY, self.added.notified()).await;
            sleep(BATCH_TIME).await;
        }
    }

    /// Writes what is still queued at the end of a term.
    pub(crate) async fn flush(self: Arc<Self>) {
        _ = spawn_blocking(move || self.write(None)).await;
    }

    fn write(&self, retention: Option<Retention>) {
        // The writer is locked before the entries are taken, so that batches are written in order.
        let mut writer = lock(&self.writer);
        let entries = std::mem::take(&mut *lock(&self.waiting));
        writer.write(entries, retention);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Appends frames to the segments of one term.
#[derive(Debug)]
struct SegmentWriter {
    archive: Archive,
    retention: Retention,
    term: Term,
    /// How many segments it has begun, which is also the number of the last.
    segments: u64,
    open: Option<OpenSegment>,
    is_failing: bool,
}

#[derive(Debug)]
struct OpenSegment {
    bytes: u64,
    entries: usize,
    since: Instant,
}

impl SegmentWriter {
    fn write(&mut self, entries: Vec<impl Archived>, retention: Option<Retention>) {
        self.retention = retention.unwrap_or(self.retention);
        if entries.len() == WAITING_ENTRIES {
            tracing::error!(archive = ?self.archive, "the disk is too slow, so the archive will have a gap");
        }
        let mut entries = entries.into_iter();
        while entries.len() > 0 {
            let outcome = self.append(entries.by_ref().take(FRAME_ENTRIES));
            if let Err(error) = &outcome
                && !self.is_failing
            {
                tracing::error!(%error, archive = ?self.archive, "cannot write to the archive, which will have a gap");
            }
            self.is_failing = outcome.is_err();
        }
        if self.archive.prune(self.retention) == Some((self.term, self.segments)) {
            self.open = None;
        }
    }

    /// After an error the segment may end in a torn frame, so the next frame starts a new segment.
    fn append(&mut self, entries: impl ExactSizeIterator<Item = impl Archived>) -> io::Result<()> {
        let Retention { age, bytes } = self.retention;
        let has_room = |open: &OpenSegment| {
            open.bytes < SEGMENT_BYTES.min(bytes / u64::from(SEGMENTS_AT_LEAST))
                && open.entries < SEGMENT_ENTRIES
                && open.since.elapsed() < age / SEGMENTS_AT_LEAST
        };
        let mut open = self.open.take().filter(has_room).unwrap_or_else(|| {
            self.segments += 1;
            OpenSegment { bytes: 0, entries: 0, since: Instant::now() }
        });
        open.entries += entries.len();
        let frame = encode_frame(entries)?;
        self.archive.write((self.term, self.segments), open.bytes, &frame, SystemTime::now())?;
        open.bytes += frame.len() as u64;
        self.open = Some(open);
        Ok(())
    }
}
