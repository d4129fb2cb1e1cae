//! The history's folder. A *segment* is a file `TERM-NUMBER.gz` of frames, which only grows, until it
//! is dropped whole. The file `cut` says up to when segments have been dropped.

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

use super::encoding::decode_frames;
use super::{Bounds, Recorded};

/// However many ask, reading takes one core at most.
static READING: Semaphore = Semaphore::const_new(1);

pub(super) type Name = (Term, u64);

#[derive(Debug, Clone, Copy)]
pub(super) struct Segment {
    pub(super) name: Name,
    pub(super) bytes: u64,
    /// Nothing in it is later.
    pub(super) modified_at: Time,
}

/// All but the scans block.
#[derive(Debug, Clone)]
pub(crate) struct Archive(Arc<Path>);

impl Archive {
    pub(crate) fn at(folder: PathBuf) -> Self {
        Self(folder.into())
    }

    /// The entries that are `wanted`, in the order of writing. It skips segments before `since` or `first_term`.
    pub(crate) fn scan<T: Recorded, F>(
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

    /// As [`Archive::scan`], but the last segment comes first. Each is still in the order of writing.
    pub(crate) fn scan_back<T: Recorded, F>(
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

    fn read_segments<T: Recorded, C, F>(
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
                let turn = READING.acquire().await;
                let read = move || {
                    let mut found = Vec::new();
                    // It may have been dropped meanwhile.
                    decode_frames(&fs::read(path).unwrap_or_default(), |entry| {
                        found.extend(Some(entry).filter(&wanted))
                    });
                    (found, turn).0
                };
                spawn_blocking(read).await.unwrap_or_default()
            }
        })
    }

    /// Entries from before then may have been dropped.
    pub(crate) fn cut_at(&self) -> Time {
        Time::from_micros(
            fs::read_to_string(self.0.join("cut"))
                .ok()
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
        )
    }

    /// Oldest first.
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
        name: Name,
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

    pub(super) fn read(&self, name: Name, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        File::open(self.path(name))?.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    /// Drops the oldest segments until the rest are within bounds, and returns the last of those.
    pub(super) fn prune(&self, bounds: Bounds) -> Option<Name> {
        let (segments, oldest) = (self.segments(), bounds.oldest(SystemTime::now().into()));
        let (mut bytes, mut last) =
            (segments.iter().map(|segment| segment.bytes).sum::<u64>(), None);
        for segment in segments {
            if bytes <= bounds.bytes && segment.modified_at >= oldest {
                break;
            }
            _ = fs::remove_file(self.path(segment.name));
            (bytes, last) = (bytes - segment.bytes, Some(segment));
        }
        last.inspect(|last| {
            _ = fs::write(self.0.join("cut"), last.modified_at.as_micros().to_string())
        })
        .map(|last| last.name)
    }

    fn path(&self, (term, number): Name) -> PathBuf {
        self.0.join(format!("{}-{number:06}.gz", term.0))
    }
}
