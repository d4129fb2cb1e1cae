//! One output stream of a task on disk, in segments of which only the newest are kept.
//!
//! The first segment is the file `ID.out`, made at the first byte, so a task that prints nothing costs
//! no file. Later ones are `ID.out.d/N`, with N their position in the stream. So a position means the
//! same however often the stream has rotated, and a reader knows what it has missed.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// A stream is kept in this many segments. Dropping the oldest leaves three quarters of the cap.
const SEGMENTS: usize = 4;

pub(super) fn later_segments(first: &Path) -> PathBuf {
    first.with_added_extension("d")
}

fn segment(first: &Path, start: u64) -> PathBuf {
    if start == 0 { first.into() } else { later_segments(first).join(start.to_string()) }
}

/// Writes a stream, and drops its oldest segment when it is full.
#[derive(Debug)]
pub(crate) struct Rotating {
    first: PathBuf,
    segment_bytes: u64,
    position: u64,
    starts: VecDeque<u64>,
    file: Option<File>,
}

impl Rotating {
    /// It keeps up to `most` bytes. Zero keeps all.
    pub(crate) fn new(first: PathBuf, most: u64) -> Self {
        let segment_bytes = if most == 0 { u64::MAX } else { most.div_ceil(SEGMENTS as u64) };
        Self { first, segment_bytes, position: 0, starts: VecDeque::new(), file: None }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.first
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    fn room(&self) -> u64 {
        self.starts.back().map_or(0, |start| self.segment_bytes - (self.position - start))
    }

    /// Starts a new segment. The oldest is removed first, which may make room on a full disk.
    fn rotate(&mut self) -> io::Result<()> {
        if self.starts.len() == SEGMENTS
            && let Some(oldest) = self.starts.pop_front()
        {
            _ = fs::remove_file(segment(&self.first, oldest));
        }
        if self.position > 0 {
            DirBuilder::new().recursive(true).mode(0o700).create(later_segments(&self.first))?;
        }
        let path = segment(&self.first, self.position);
        self.file = Some(File::options().append(true).create(true).mode(0o600).open(path)?);
        self.starts.push_back(self.position);
        Ok(())
    }
}

impl Write for Rotating {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.room() == 0 {
            self.rotate()?;
        }
        let bytes = &bytes[..self.room().min(bytes.len() as u64) as usize];
        let written = self.file.as_ref().expect("a segment with room is open").write(bytes)?;
        self.position += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A piece of a stream.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Piece {
    /// Bytes before it that are no longer kept.
    pub(super) skipped: u64,
    pub(super) bytes: Vec<u8>,
    /// Whether there is more after it.
    pub(super) more: bool,
}

/// Reads up to `most` bytes from `position`, or from the oldest byte after it that is still kept.
pub(super) fn read(first: &Path, position: u64, most: usize) -> io::Result<Piece> {
    loop {
        let later = fs::read_dir(later_segments(first)).into_iter().flatten().flatten();
        let mut starts: Vec<u64> =
            later.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        starts.extend(first.exists().then_some(0));
        starts.sort_unstable();
        let index = starts.partition_point(|&start| start <= position).saturating_sub(1);
        let Some(&start) = starts.get(index) else { return Ok(Piece::default()) };
        let file = match File::open(segment(first, start)) {
            // It has just been rotated away.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file?,
        };
        let offset = position.saturating_sub(start);
        let left = file.metadata()?.len().saturating_sub(offset);
        let mut bytes = vec![0; left.min(most as u64) as usize];
        file.read_exact_at(&mut bytes, offset)?;
        let more = left > most as u64 || index + 1 < starts.len();
        return Ok(Piece { skipped: start.saturating_sub(position), bytes, more });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_keeps_up_misses_nothing_and_a_late_one_is_told_how_much() {
        let folder = tempfile::tempdir().unwrap();
        let first = folder.path().join("t1-1.out");
        let read_from = |mut position: u64| {
            let (mut skipped, mut bytes) = (0, Vec::new());
            loop {
                let piece = read(&first, position, 7).unwrap();
                position += piece.skipped + piece.bytes.len() as u64;
                skipped += piece.skipped;
                bytes.extend(piece.bytes);
                if !piece.more {
                    return (skipped, bytes);
                }
            }
        };
        assert_eq!(read_from(0), (0, vec![]));
        let (all, mut stream) = (Vec::from_iter(0..=254_u8), Rotating::new(first.clone(), 40));
        for part in all.chunks(15) {
            let position = stream.position();
            stream.write_all(part).unwrap();
            assert_eq!(read_from(position), (0, part.to_vec()));
        }
        assert_eq!(read_from(0), (220, all[220..].to_vec()));
        assert_eq!(fs::read_dir(later_segments(&first)).unwrap().count(), SEGMENTS);
        assert!(!first.exists());
    }
}
