//! Takes entries from the driver, and appends them to an archive in batches.
//!
//! What cannot be written waits in memory, compressed, and is tried again. An open mark covers all that waits, so
//! the loss is told even if the master stops before the disk has room.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use futures_util::{Stream, StreamExt};
use offerd_model::gap::{Gap, GapCause};
use offerd_model::{Settings, Term, Time, limits};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::frames::encode_frame;
use super::{Archive, ArchiveKind, Archived, Archives, Retention};

/// How long entries gather before they are written.
const BATCH_TIME: Duration = Duration::from_millis(200);
/// How often old segments are dropped while there is nothing to write.
const PRUNE_EVERY: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// If the disk hangs for so long that this many entries wait, newer ones are dropped.
const WAITING_ENTRIES: usize = 200_000;
const FRAME_ENTRIES: usize = 500;
/// A segment is read whole and dropped whole. So these three keep it small, and a small part of what
/// the archive retains.
const SEGMENT_ENTRIES: usize = 20_000;
const SEGMENT_BYTES: u64 = 1 << 20;
const SEGMENTS_AT_LEAST: u32 = 16;

#[derive(Debug)]
pub(crate) struct Recorder<T> {
    kind: ArchiveKind,
    waiting: Mutex<Waiting<T>>,
    added: Notify,
    writer: Mutex<SegmentWriter>,
}

#[derive(Debug)]
struct Waiting<T> {
    entries: Vec<T>,
    /// The time of the first entry for which there was no room.
    dropped_from: Option<Time>,
}

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), dropped_from: None }
    }
}

impl<T: Archived> Recorder<T> {
    pub(crate) fn new(
        archives: &Archives,
        kind: ArchiveKind,
        term: Term,
        settings: &Settings,
    ) -> Self {
        let writer = SegmentWriter {
            archive: archives.get(kind),
            retention: Retention::of(kind, settings),
            term,
            segments: 0,
            open: None,
            unwritten: VecDeque::new(),
        };
        Self { kind, waiting: Mutex::default(), added: Notify::new(), writer: writer.into() }
    }

    /// Queues an entry. This never waits for the disk.
    pub(crate) fn add(&self, entry: T) {
        let mut waiting = lock(&self.waiting);
        if waiting.entries.is_empty() {
            self.added.notify_one();
        }
        if waiting.entries.len() < WAITING_ENTRIES {
            waiting.entries.push(entry);
        } else {
            waiting.dropped_from.get_or_insert(entry.at());
        }
    }

    /// Writes batches until `settings` ends. It takes the present settings from there before each batch.
    pub(crate) async fn keep_writing(self: Arc<Self>, settings: impl Stream<Item = Settings>) {
        let mut settings = pin!(settings);
        while let Some(settings) = settings.next().await {
            let (this, retention) = (self.clone(), Retention::of(self.kind, &settings));
            let is_written = spawn_blocking(move || this.write(Some(retention))).await;
            let pause = if is_written.unwrap_or(true) { PRUNE_EVERY } else { RETRY_EVERY };
            _ = timeout(pause, self.added.notified()).await;
            let this = self.clone();
            _ = spawn_blocking(move || this.mark_waiting(&lock(&this.writer))).await;
            sleep(BATCH_TIME).await;
        }
    }

    /// Writes what is still queued at the end of a term.
    pub(crate) async fn flush(self: Arc<Self>) {
        _ = spawn_blocking(move || self.write(None)).await;
    }

    /// Returns whether all is written.
    fn write(&self, retention: Option<Retention>) -> bool {
        // The writer is locked before the entries are taken, so that batches are written in order.
        let mut writer = lock(&self.writer);
        let waiting = std::mem::take(&mut *lock(&self.waiting));
        writer.write(waiting, retention);
        self.mark_waiting(&writer);
        writer.unwritten.is_empty()
    }

    /// Makes the open mark cover what is only in memory.
    fn mark_waiting(&self, writer: &SegmentWriter) {
        let unwritten = writer.unwritten.front().map(|frame| (GapCause::Unwritten, frame.from));
        let gathering =
            lock(&self.waiting).entries.first().map(|first| (GapCause::Crash, first.at()));
        writer.archive.marks().set_open(unwritten.or(gathering));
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
    /// Oldest first. After a batch it is empty, unless a write has failed.
    unwritten: VecDeque<Frame>,
}

#[derive(Debug)]
struct Frame {
    bytes: Vec<u8>,
    entries: usize,
    /// The time of its earliest entry.
    from: Time,
}

#[derive(Debug)]
struct OpenSegment {
    bytes: u64,
    entries: usize,
    since: Instant,
    /// The last write failed, and may have left a part of its frame. Writing the same frame there again mends that.
    is_torn: bool,
}

impl SegmentWriter {
    fn write(&mut self, waiting: Waiting<impl Archived>, retention: Option<Retention>) {
        self.retention = retention.unwrap_or(self.retention);
        let was_failing = !self.unwritten.is_empty();
        let dropped_from = self.queue(waiting.entries).or(waiting.dropped_from);
        if let Some(from) = dropped_from {
            self.archive.marks().add(Gap::new(GapCause::Unwritten, from, SystemTime::now().into()));
        }
        match (self.append_all(), was_failing) {
            (Err(error), false) => {
                tracing::error!(%error, archive = ?self.archive, "cannot write to the archive; trying again");
            }
            (Ok(()), true) => {
                tracing::info!(archive = ?self.archive, "the archive takes writes again")
            }
            _ => {}
        }
        if self.archive.prune(self.retention) == Some((self.term, self.segments)) {
            self.open = None;
        }
    }

    /// Turns entries into frames. If some had no room, it returns the time of the first of those.
    fn queue<T: Archived>(&mut self, entries: Vec<T>) -> Option<Time> {
        let mut queued_bytes: usize = self.unwritten.iter().map(|frame| frame.bytes.len()).sum();
        let mut rest = entries.into_iter();
        loop {
            let batch = Vec::from_iter(rest.by_ref().take(FRAME_ENTRIES));
            let (entries, from) = (batch.len(), batch.iter().map(T::at).min()?);
            match encode_frame(batch.into_iter()) {
                Ok(bytes) if queued_bytes < limits::UNWRITTEN_BYTES => {
                    queued_bytes += bytes.len();
                    self.unwritten.push_back(Frame { bytes, entries, from });
                }
                _ => return Some(from),
            }
        }
    }

    fn append_all(&mut self) -> io::Result<()> {
        let Retention { age, bytes } = self.retention;
        let is_next = |open: &OpenSegment| {
            let has_room = open.bytes < SEGMENT_BYTES.min(bytes / u64::from(SEGMENTS_AT_LEAST))
                && open.entries < SEGMENT_ENTRIES
                && open.since.elapsed() < age / SEGMENTS_AT_LEAST;
            has_room || open.is_torn
        };
        while let Some(frame) = self.unwritten.front() {
            let open = self.open.take().filter(is_next).unwrap_or_else(|| {
                self.segments += 1;
                OpenSegment { bytes: 0, entries: 0, since: Instant::now(), is_torn: false }
            });
            let (open, name) = (self.open.insert(open), (self.term, self.segments));
            let outcome = self.archive.write(name, open.bytes, &frame.bytes, SystemTime::now());
            open.is_torn = outcome.is_err();
            outcome?;
            open.bytes += frame.bytes.len() as u64;
            open.entries += frame.entries;
            self.unwritten.pop_front();
        }
        Ok(())
    }
}
