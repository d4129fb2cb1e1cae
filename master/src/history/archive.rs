//! An archive is a folder of *segments*. A segment is a file `TERM-NUMBER.gz` of frames. It only grows,
//! until it is dropped whole.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream::{self, Stream, StreamExt};
use offerd_model::{Term, Time};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::frames::decode_frames;
use super::{Archived, Retention};

/// The file that says up to when segments have been dropped, in microseconds since the Unix epoch.
const CUT: &str = "cut";

/// Segments are read one at a time, so that scans take one core at most however many there are.
static READING: Semaphore = Semaphore::const_new(1);

pub(super) type SegmentName = (Term, u64);

#[derive(Debug, Clone, Copy)]
pub(super) struct Segment {
    pub(super) name: SegmentName,
    pub(super) bytes: u64,
    /// No entry in the segment is later than this.
    pub(super) modified_at: Time,
}

/// The scans are asynchronous. All other methods block on the disk.
#[derive(Debug, Clone)]
pub(crate) struct Archive(Arc<Path>);

impl Archive {
    pub(super) fn at(folder: PathBuf) -> Self {
        Self(folder.into())
    }

    /// Yields the `wanted` entries of each segment, in the order of writing. It skips the segments that
    /// were last written before `since`, or in a term before `first_term`.
    pub(crate) fn scan<T: Archived, F>(
        &self,
        since: Time,
        first_term: Term,
        wanted: F,
    ) -> impl Stream<Item = Vec<T>> + use<T, F>
    where
        F: Fn(&T) -> bool + Clone + Send + Sync + 'static,
    {
        let choose = move |segments: &mut Vec<Segment>| {
            segments.retain(|segment| segment.modified_at >= since && segment.name.0 >= first_term);
        };
        self.read_segments(choose, wanted)
    }

    /// As [`Archive::scan`], but the last segment comes first. Within a segment, entries are still in
    /// the order of writing.
    pub(super) fn scan_back<T: Archived, F>(
        &self,
        since: Time,
        wanted: F,
    ) -> impl Stream<Item = Vec<T>> + use<T, F>
    where
        F: Fn(&T) -> bool + Clone + Send + Sync + 'static,
    {
        let choose = move |segments: &mut Vec<Segment>| {
            segments.retain(|segment| segment.modified_at >= since);
            segments.reverse();
        };
        self.read_segments(choose, wanted)
    }

    fn read_segments<T: Archived, C, F>(
        &self,
        choose: C,
        wanted: F,
    ) -> impl Stream<Item = Vec<T>> + use<T, C, F>
    where
        C: FnOnce(&mut Vec<Segment>),
        F: Fn(&T) -> bool + Clone + Send + Sync + 'static,
    {
        let (lister, archive) = (self.clone(), self.clone());
        let segments = stream::once(async {
            let mut segments = spawn_blocking(move || lister.segments()).await.unwrap_or_default();
            choose(&mut segments);
            segments
        });
        segments.flat_map(stream::iter).then(move |segment| {
            let (path, wanted) = (archive.path(segment.name), wanted.clone());
            async move {
                let permit = READING.acquire().await;
                let read = move || {
                    // The permit moves here, so that it is held even if the reader goes away.
                    let _permit = permit;
                    // The segment may have been dropped since it was listed.
                    let bytes = fs::read(path).unwrap_or_default();
                    let mut found = Vec::new();
                    decode_frames(&bytes, |entry| {
                        if wanted(&entry) {
                            found.push(entry);
                        }
                    });
                    found
                };
                spawn_blocking(read).await.unwrap_or_default()
            }
        })
    }

    /// Entries from before this time may have been dropped.
    pub(crate) fn cut_at(&self) -> Time {
        Time::from_micros(
            fs::read_to_string(self.0.join(CUT))
                .ok()
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
        )
    }

    /// Lists the segments, oldest first.
    pub(super) fn segments(&self) -> Vec<Segment> {
        let segment = |entry: fs::DirEntry| {
            let (file_name, file) = (entry.file_name(), entry.metadata().ok()?);
            let (term, number) = file_name.to_str()?.strip_suffix(".gz")?.split_once('-')?;
            Some(Segment {
                name: (Term(term.parse().ok()?), number.parse().ok()?),
                bytes: file.len(),
                modified_at: file.modified().ok()?.into(),
            })
        };
        let mut segments: Vec<_> =
            fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(segment).collect();
        segments.sort_by_key(|segment| segment.name);
        segments
    }

    pub(super) fn write(
        &self,
        name: SegmentName,
        offset: u64,
        bytes: &[u8],
        modified_at: SystemTime,
    ) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(self.path(name))?;
        file.write_all_at(bytes, offset)?;
        file.set_modified(modified_at)
    }

    pub(super) fn read(
        &self,
        name: SegmentName,
        offset: u64,
        length: usize,
    ) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        File::open(self.path(name))?.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    /// Drops the oldest segments until the rest are within `retention`. Returns the last one dropped.
    pub(super) fn prune(&self, retention: Retention) -> Option<SegmentName> {
        let segments = self.segments();
        let oldest = retention.oldest(SystemTime::now().into());
        let mut bytes: u64 = segments.iter().map(|segment| segment.bytes).sum();
        let mut last_dropped = None;
        for segment in segments {
            if bytes <= retention.bytes && segment.modified_at >= oldest {
                break;
            }
            _ = fs::remove_file(self.path(segment.name));
            bytes -= segment.bytes;
            last_dropped = Some(segment);
        }
        let Segment { name, modified_at, .. } = last_dropped?;
        _ = fs::write(self.0.join(CUT), modified_at.as_micros().to_string());
        Some(name)
    }

    fn path(&self, (term, number): SegmentName) -> PathBuf {
        self.0.join(format!("{}-{number:06}.gz", term.0))
    }
}
