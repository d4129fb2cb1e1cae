//! One output stream of a task on disk, in segments of which only the newest are kept.
//!
//! The first segment is the file `ID.out`, made at the first byte, so a task that prints nothing costs
//! no file. Later ones are `ID.out.d/N`, with N their position in the stream. So a position means the
//! same however often the stream has rotated, and a reader knows what it has missed. Bytes that could not be
//! written have positions too, and leave a gap between two segments.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// A stream is kept in this many segments. Dropping the oldest leaves three quarters of the cap.
const SEGMENTS: usize = 4;
/// The most segments of a stream that has gaps. A reader lists them all.
const MOST_SEGMENTS: usize = 1024;

pub(super) fn later_segments(first: &Path) -> PathBuf {
    first.with_added_extension("d")
}

fn segment(first: &Path, start: u64) -> PathBuf {
    if start == 0 { first.into() } else { later_segments(first).join(start.to_string()) }
}

/// Writes a stream, and drops its oldest segment when it is full. It keeps no file open.
#[derive(Debug)]
pub(crate) struct Rotating {
    first: PathBuf,
    segment_bytes: u64,
    position: u64,
    /// The positions in each segment that is kept.
    segments: VecDeque<Range<u64>>,
}

/// The end of a write, which could not be stored.
#[derive(Debug)]
pub(crate) struct Loss {
    pub(crate) bytes: u64,
    pub(crate) error: io::Error,
}

impl Rotating {
    /// It keeps up to `most` bytes. Zero keeps all.
    pub(crate) fn new(first: PathBuf, most: u64) -> Self {
        let segment_bytes = if most == 0 { u64::MAX } else { most.div_ceil(SEGMENTS as u64) };
        Self { first, segment_bytes, position: 0, segments: VecDeque::new() }
    }

    pub(crate) fn append(&mut self, mut bytes: &[u8]) -> Result<(), Loss> {
        while !bytes.is_empty() {
            match self.write_some(bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(error) => {
                    self.position += bytes.len() as u64;
                    return Err(Loss { bytes: bytes.len() as u64, error });
                }
            }
        }
        Ok(())
    }

    fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let has_room = |last: &Range<u64>| {
            last.end == self.position && last.end - last.start < self.segment_bytes
        };
        let last = self.segments.pop_back_if(|last| has_room(last));
        let mut current = last.unwrap_or_else(|| self.make_room());
        let path = segment(&self.first, current.start);
        let room = self.segment_bytes - (current.end - current.start);
        let written = self.open(&path, &current).and_then(|mut file| {
            let written = file.write(&bytes[..room.min(bytes.len() as u64) as usize])?;
            if written == 0 { Err(ErrorKind::WriteZero.into()) } else { Ok(written) }
        });
        self.position += written.as_ref().map_or(0, |&written| written as u64);
        current.end = self.position;
        if current.is_empty() {
            _ = fs::remove_file(path);
        } else {
            self.segments.push_back(current);
        }
        written
    }

    /// Only a new segment is created. If an older one has been deleted, its bytes would land at wrong positions.
    fn open(&self, path: &Path, current: &Range<u64>) -> io::Result<File> {
        if current.is_empty() && current.start > 0 {
            match DirBuilder::new().mode(0o700).create(later_segments(&self.first)) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        File::options().append(true).create(current.is_empty()).mode(0o600).open(path)
    }

    /// Drops old segments until a new one fits, and returns that.
    fn make_room(&mut self) -> Range<u64> {
        let most = self.segment_bytes.saturating_mul(SEGMENTS as u64 - 1);
        let mut kept: u64 = self.segments.iter().map(|each| each.end - each.start).sum();
        while (kept > most || self.segments.len() >= MOST_SEGMENTS)
            && let Some(oldest) = self.segments.pop_front()
        {
            _ = fs::remove_file(segment(&self.first, oldest.start));
            kept -= oldest.end - oldest.start;
        }
        self.position..self.position
    }
}

/// A piece of a stream.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Piece {
    /// Bytes before it that are no longer kept, or were never written.
    pub(super) skipped: u64,
    pub(super) bytes: Vec<u8>,
    /// Whether there is more after it.
    pub(super) more: bool,
}

/// The positions at which the segments that are kept begin, in order.
fn starts(first: &Path) -> Vec<u64> {
    let later = fs::read_dir(later_segments(first)).into_iter().flatten().flatten();
    let mut starts: Vec<u64> =
        later.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    starts.extend(first.exists().then_some(0));
    starts.sort_unstable();
    starts
}

/// The position after the last byte that is kept.
pub(super) fn size(first: &Path) -> u64 {
    let end = |start| Some(start + segment(first, start).metadata().ok()?.len());
    starts(first).into_iter().rev().find_map(end).unwrap_or(0)
}

/// Reads up to `most` bytes from `position`, or from the oldest byte after it that is still kept.
pub(super) fn read(first: &Path, position: u64, most: usize) -> io::Result<Piece> {
    let mut from = position;
    loop {
        let starts = starts(first);
        let index = starts.partition_point(|&start| start <= from).saturating_sub(1);
        let Some(&start) = starts.get(index) else { return Ok(Piece::default()) };
        let file = match File::open(segment(first, start)) {
            // It has just been rotated away.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file?,
        };
        let offset = from.saturating_sub(start);
        let left = file.metadata()?.len().saturating_sub(offset);
        if left == 0
            && let Some(&after_gap) = starts.get(index + 1)
        {
            from = after_gap;
            continue;
        }
        let mut bytes = vec![0; left.min(most as u64) as usize];
        file.read_exact_at(&mut bytes, offset)?;
        let more = left > most as u64 || index + 1 < starts.len();
        return Ok(Piece { skipped: from.max(start) - position, bytes, more });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_from(first: &Path, mut position: u64) -> (u64, Vec<u8>) {
        let (mut skipped, mut bytes) = (0, Vec::new());
        loop {
            let piece = read(first, position, 7).unwrap();
            position += piece.skipped + piece.bytes.len() as u64;
            skipped += piece.skipped;
            bytes.extend(piece.bytes);
            if !piece.more {
                return (skipped, bytes);
            }
        }
    }

    #[test]
    fn a_reader_that_keeps_up_misses_nothing_and_a_late_one_is_told_how_much() {
        let folder = tempfile::tempdir().unwrap();
        let first = folder.path().join("t1-1.out");
        assert_eq!(read_from(&first, 0), (0, vec![]));
        let (all, mut stream) = (Vec::from_iter(0..=254_u8), Rotating::new(first.clone(), 40));
        for (position, part) in (0..).step_by(15).zip(all.chunks(15)) {
            stream.append(part).unwrap();
            assert_eq!(read_from(&first, position), (0, part.to_vec()));
        }
        assert_eq!(read_from(&first, 0), (220, all[220..].to_vec()));
        assert_eq!(fs::read_dir(later_segments(&first)).unwrap().count(), SEGMENTS);
        assert!(!first.exists());
        assert_eq!(size(&first), 255);
    }

    #[test]
    fn what_cannot_be_written_leaves_a_gap_and_costs_nothing_that_was_written() {
        let folder = tempfile::tempdir().unwrap();
        let [output, away] = ["output", "away"].map(|name| folder.path().join(name));
        fs::create_dir(&output).unwrap();
        let first = output.join("t1-1.out");
        let mut stream = Rotating::new(first.clone(), 400);
        for _ in 0..10 {
            stream.append(b"ab").unwrap();
            fs::rename(&output, &away).unwrap();
            assert_eq!([b"123", b"456"].map(|part| stream.append(part).unwrap_err().bytes), [3, 3]);
            fs::rename(&away, &output).unwrap();
        }
        assert_eq!(read_from(&first, 0), (9 * 6, b"ab".repeat(10)));
        assert_eq!(read_from(&first, 4), (4 + 8 * 6, b"ab".repeat(9)));
    }
}
