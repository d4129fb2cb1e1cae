//! An archive is a folder of *segments*. A segment is a file `TERM-NUMBER.gz` of frames. It only grows,
//! until it is dropped whole.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream::{self, Stream, StreamExt};
use offerd_model::gap::{Gap, GapCause};
use offerd_model::{Term, Time};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::catalog::{Catalog, Contents};
use super::frames::{Flaw, decode_frames};
use super::marks::Marks;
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

/// Which segments to read, and in which order.
#[derive(Debug)]
pub(crate) struct Scan {
    /// Those that were last written before this are skipped.
    pub(crate) since: Time,
    /// The terms in which they were written. The last must be the present one.
    pub(crate) terms: RangeInclusive<Term>,
    pub(crate) is_backwards: bool,
}

/// What a scan has found in one segment, or in all.
#[derive(Debug)]
pub(crate) struct Scanned<T> {
    pub(crate) entries: Vec<T>,
    /// What is missing from the segment, or just before it.
    pub(crate) gaps: Vec<Gap>,
}

impl<T> Default for Scanned<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), gaps: Vec::new() }
    }
}

/// A segment that is to be read, and what its place in the archive says about it.
#[derive(Debug, Clone, Copy)]
struct Listed {
    segment: Segment,
    /// When the segment before it was last written.
    begins_at: Time,
    follows_a_hole: bool,
    /// The leader may be writing to it, so a torn end is no loss.
    is_open: bool,
}

/// The scans and [`Archive::marked_gaps`] are asynchronous. All other methods block on the disk.
#[derive(Clone)]
pub(crate) struct Archive {
    folder: Arc<Path>,
    marks: Marks,
    catalog: Catalog,
}

/// Log lines name an archive by its folder.
impl std::fmt::Debug for Archive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.folder.fmt(f)
    }
}

impl Archive {
    pub(super) fn at(data_dir: &Path, name: &str) -> Self {
        Self {
            folder: data_dir.join(name).into(),
            marks: Marks::at(data_dir.join("gaps").join(name)),
            catalog: Catalog::default(),
        }
    }

    pub(super) fn marks(&self) -> &Marks {
        &self.marks
    }

    /// Yields the `wanted` entries of each segment that `scan` chooses. Within a segment they are in the order of
    /// writing.
    ///
    /// It skips a segment unless that `may_have` any. That is asked just before the segment would be read, with the
    /// time of its last write, and its contents if they are known.
    pub(crate) fn scan<T: Archived, M, F>(
        &self,
        Scan { since, terms, is_backwards }: Scan,
        may_have: M,
        wanted: F,
    ) -> impl Stream<Item = Scanned<T>> + use<T, M, F>
    where
        M: Fn(Time, Option<&Contents>) -> bool + Send + 'static,
        F: Fn(&T) -> bool + Clone + Send + Sync + 'static,
    {
        let (lister, archive, catalog) = (self.clone(), self.clone(), self.catalog.clone());
        let (first_term, term) = terms.into_inner();
        let listed = stream::once(async move {
            let mut listed = spawn_blocking(move || lister.listed(term)).await.unwrap_or_default();
            listed.retain(|Listed { segment, .. }| {
                segment.modified_at >= since && segment.name.0 >= first_term
            });
            if is_backwards {
                listed.reverse();
            }
            listed
        });
        // Only a read tells of the hole before a segment.
        let is_needed = move |each: &Listed| {
            let contents = catalog.get(each.segment).filter(|_| !each.follows_a_hole);
            std::future::ready(may_have(each.segment.modified_at, contents.as_deref()))
        };
        listed.flat_map(stream::iter).filter(is_needed).then(move |each| {
            let (archive, wanted) = (archive.clone(), wanted.clone());
            async move {
                let permit = READING.acquire().await;
                let read = move || {
                    // The permit moves here, so that it is held even if the reader goes away.
                    let _permit = permit;
                    archive.read_segment(each, wanted)
                };
                spawn_blocking(read).await.unwrap_or_default()
            }
        })
    }

    fn listed(&self, term: Term) -> Vec<Listed> {
        // A standby that came after the leader had dropped segments knows of that cut only by a mark.
        let cuts = self.lasting_gaps().into_iter().filter(|gap| gap.cause == GapCause::Retention);
        let (segments, cut) =
            (self.segments(), cuts.map(|gap| gap.until).max().unwrap_or_default());
        let each = |(index, &segment): (usize, &Segment)| {
            let (own_term, number) = segment.name;
            let before = index.checked_sub(1).map(|index| segments[index]);
            let follows_a_hole = match before {
                Some(before) if before.name.0 == own_term => before.name.1 + 1 < number,
                Some(_) => number > 1,
                None => number > 1 && cut == Time::default(),
            };
            let begins_at = before.map_or(cut, |before| before.modified_at);
            let is_last = segments.get(index + 1).is_none_or(|next| next.name.0 > own_term);
            Listed { segment, begins_at, follows_a_hole, is_open: own_term == term && is_last }
        };
        segments.iter().enumerate().map(each).collect()
    }

    fn read_segment<T: Archived>(&self, each: Listed, wanted: impl Fn(&T) -> bool) -> Scanned<T> {
        let Listed { segment, begins_at, follows_a_hole, is_open } = each;
        let (mut entries, mut first_at, mut last_at) = (Vec::new(), None, begins_at);
        let mut contents = Contents::default();
        let take = |entry: T| {
            entry.note_in(&mut contents);
            last_at = entry.at();
            first_at.get_or_insert(last_at);
            if wanted(&entry) {
                entries.push(entry);
            }
        };
        let flaw = match fs::read(self.path(segment.name)) {
            Ok(bytes) if bytes.is_empty() => Some(Flaw::Torn),
            Ok(bytes) => decode_frames(&bytes, take),
            // It has been dropped since it was listed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let gap = Gap::new(GapCause::Retention, Time::default(), segment.modified_at);
                return Scanned { entries: Vec::new(), gaps: vec![gap] };
            }
            Err(_) => Some(Flaw::Garbled),
        };
        if flaw.is_none() {
            self.catalog.insert(segment, contents);
        }
        let within = match flaw {
            Some(Flaw::Torn) if !is_open => Some(last_at),
            Some(Flaw::Garbled) => Some(begins_at),
            _ => None,
        };
        let within = within.map(|from| (from, segment.modified_at));
        let before = follows_a_hole.then(|| (begins_at, first_at.unwrap_or(segment.modified_at)));
        let gaps = before.into_iter().chain(within);
        let gaps = gaps.map(|(from, until)| Gap::new(GapCause::Damaged, from, until)).collect();
        Scanned { entries, gaps }
    }

    /// The gaps that are known without a scan: the cut, the marks, and what the leader cannot write for now.
    pub(crate) async fn marked_gaps(&self) -> Vec<Gap> {
        let archive = self.clone();
        let read = move || {
            let unwritten = archive.unwritten_since();
            let unwritten =
                unwritten.map(|from| Gap::new(GapCause::Unwritten, from, SystemTime::now().into()));
            archive.lasting_gaps().into_iter().chain(unwritten).collect()
        };
        spawn_blocking(read).await.unwrap_or_default()
    }

    /// The cut and the closed marks.
    pub(super) fn lasting_gaps(&self) -> Vec<Gap> {
        let cut = Some(self.cut_at()).filter(|&cut| cut > Time::default());
        let cut = cut.map(|cut| Gap::new(GapCause::Retention, Time::default(), cut));
        self.marks.gaps().into_iter().chain(cut).collect()
    }

    pub(super) fn unwritten_since(&self) -> Option<Time> {
        let (cause, from) = self.marks.open_mark()?;
        (cause == GapCause::Unwritten).then_some(from)
    }

    /// Whether it has a segment of an earlier term than this.
    pub(crate) fn reaches_before(&self, term: Term) -> bool {
        self.segments().first().is_some_and(|first| first.name.0 < term)
    }

    /// Entries from before this time may have been dropped.
    fn cut_at(&self) -> Time {
        Time::from_micros(
            fs::read_to_string(self.folder.join(CUT))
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
        let mut segments: Vec<_> = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(segment)
            .collect();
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
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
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
        self.marks.drop_before(oldest);
        let mut bytes: u64 = segments.iter().map(|segment| segment.bytes).sum();
        let mut last_dropped = None;
        for segment in segments {
            if bytes <= retention.bytes && segment.modified_at >= oldest {
                break;
            }
            _ = fs::remove_file(self.path(segment.name));
            self.catalog.forget(segment.name);
            bytes -= segment.bytes;
            last_dropped = Some(segment);
        }
        let Segment { name, modified_at, .. } = last_dropped?;
        let cut = modified_at.max(self.cut_at());
        if fs::write(self.folder.join(CUT), cut.as_micros().to_string()).is_err() {
            self.marks.add(Gap::new(GapCause::Retention, Time::default(), cut));
        }
        Some(name)
    }

    fn path(&self, (term, number): SegmentName) -> PathBuf {
        self.folder.join(format!("{}-{number:06}.gz", term.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_first_segments_are_damage_unless_the_leader_is_known_to_have_dropped_them() {
        let data_dir = tempfile::tempdir().unwrap();
        let (archive, now) = (Archive::at(data_dir.path(), "history"), SystemTime::now());
        archive.write((Term(1), 3), 0, b"entries", now).unwrap();
        assert!(archive.listed(Term(1))[0].follows_a_hole);
        archive.marks().close(|_| false, now.into());
        archive.marks().add(Gap::new(GapCause::Retention, Time::default(), now.into()));
        assert!(!archive.listed(Term(1))[0].follows_a_hole);
    }
}
