//! As much of one stream of a task's output as a page shows.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use maud::Markup;
use offerd_client::{Client, Error, OutputChunk, OutputPosition, TaskRecord};
use offerd_model::limits;

use crate::view::terminal;

const MOST_BYTES: u64 = limits::OUTPUT_CHUNK_BYTES as u64;
const MOST_LINES: usize = 2000;
/// How many times [`MOST_BYTES`] are read to get past progress bars: at each refresh, and if that is done only once.
const LIVE_RUNS: usize = 4;
const FINAL_RUNS: usize = 32;
/// A position beyond the end of any stream, at which a read gets nothing.
const BEYOND: u64 = 1 << 62;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub(crate) const ALL: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// The position from which to read this stream alone.
    pub(crate) fn position(self, offset: u64) -> OutputPosition {
        let mut position = OutputPosition::default();
        (position.stdout, position.stderr) = match self {
            Self::Stdout => (offset, BEYOND),
            Self::Stderr => (BEYOND, offset),
        };
        position
    }

    fn offset(self, position: OutputPosition) -> u64 {
        match self {
            Self::Stdout => position.stdout,
            Self::Stderr => position.stderr,
        }
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        })
    }
}

#[derive(Debug)]
pub(crate) struct Excerpt {
    /// The bytes of the stream that it shows.
    pub(crate) range: Range<u64>,
    /// How many bytes just before those the agent does not have.
    pub(crate) missing: u64,
    /// As a terminal would show them.
    pub(crate) text: Markup,
}

/// Bytes that follow each other with no gap.
#[derive(Debug, Default)]
struct Run {
    start: u64,
    bytes: Vec<u8>,
    missing: u64,
}

impl Excerpt {
    /// `is_final` is whether it will be read only once.
    pub(super) async fn read(
        client: &Client,
        task: &TaskRecord,
        stream: Stream,
        until: Option<u64>,
        is_final: bool,
    ) -> Result<Self, Error> {
        let mut run = Run::read(client, task, stream, until).await?;
        for _ in 1..if is_final { FINAL_RUNS } else { LIVE_RUNS } {
            if run.start == 0 || run.missing > 0 || !run.is_mostly_overwritten() {
                break;
            }
            let mut earlier = Run::read(client, task, stream, Some(run.start)).await?;
            if earlier.end() != run.start {
                break;
            }
            earlier.bytes.append(&mut run.bytes);
            run = earlier;
        }
        run.keep_whole_lines();
        let (range, missing) = (run.start..run.end(), run.missing);
        let text = tokio::task::spawn_blocking(move || terminal::render(&run.bytes)).await;
        Ok(Self { range, missing, text: text.unwrap_or_default() })
    }
}

impl Run {
    /// Reads up to [`MOST_BYTES`] that end at `until`, or else at the end of the stream.
    async fn read(
        client: &Client,
        task: &TaskRecord,
        stream: Stream,
        mut until: Option<u64>,
    ) -> Result<Self, Error> {
        let mut run =
            Self { start: until.unwrap_or(0).saturating_sub(MOST_BYTES), ..Self::default() };
        while until.is_none_or(|until| run.end() < until) {
            let from = stream.position(run.end());
            let OutputChunk { stdout, stderr, skipped, caught_up, size, .. } =
                client.read_output(task.id, Some(&task.agent), from, Duration::ZERO).await?;
            let bytes = [stdout, stderr].concat();
            // An agent of release 0.2 does not say where the end is, so all its output is read.
            until = until.or(size.map(|size| stream.offset(size)));
            match until {
                Some(until)
                    if until.saturating_sub(MOST_BYTES)
                        > run.end() + skipped + bytes.len() as u64 =>
                {
                    run = Self { start: until - MOST_BYTES, ..Self::default() };
                    continue;
                }
                Some(until) if run.end() + skipped >= until && !run.bytes.is_empty() => break,
                _ if skipped == 0 && bytes.is_empty() => break,
                _ => run.add(skipped, &bytes, until.unwrap_or(BEYOND)),
            }
            if caught_up {
                break;
            }
        }
        Ok(run)
    }

    /// Whether a terminal would show too little of it to fill a page. Of each line it shows at most the longest piece
    /// between two carriage returns.
    fn is_mostly_overwritten(&self) -> bool {
        let lines = || self.bytes.split(|&byte| byte == b'\n');
        let shown =
            lines().filter_map(|line| line.split(|&byte| byte == b'\r').map(<[u8]>::len).max());
        lines().count() < MOST_LINES && shown.sum::<usize>() < MOST_BYTES as usize / 2
    }

    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// It begins anew after a gap, and keeps nothing beyond `until`.
    fn add(&mut self, skipped: u64, bytes: &[u8], until: u64) {
        if skipped > 0 {
            let start = self.end().saturating_add(skipped).min(until);
            *self = Self { start, bytes: Vec::new(), missing: start.saturating_sub(self.end()) };
        }
        let room = until.saturating_sub(self.end()).min(bytes.len() as u64);
        self.bytes.extend(&bytes[..room as usize]);
        self.drop_first(self.bytes.len().saturating_sub(MOST_BYTES as usize));
    }

    /// Leaves the last lines, and no first line that has lost its start, unless that is most of what there is.
    fn keep_whole_lines(&mut self) {
        let starts = (1..self.bytes.len()).rev().filter(|&at| self.bytes[at - 1] == b'\n');
        let first_half = || self.bytes.iter().take(self.bytes.len() / 2);
        let cut = match starts.into_iter().nth(MOST_LINES - 1) {
            Some(start) => start,
            None if self.start == 0 => 0,
            None => match first_half()
                .position(|byte| b"\r\n".contains(byte))
                .filter(|_| self.missing == 0)
            {
                Some(end) => end + 1,
                None => first_half().take_while(|&byte| byte & 0xc0 == 0x80).count(),
            },
        };
        self.drop_first(cut);
    }

    fn drop_first(&mut self, count: usize) {
        if count > 0 {
            self.bytes.drain(..count);
            (self.start, self.missing) = (self.start + count as u64, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(start: u64, bytes: &[u8]) -> (u64, String) {
        let mut run = Run { start, ..Run::default() };
        run.add(0, bytes, BEYOND);
        run.keep_whole_lines();
        (run.start, String::from_utf8(run.bytes).unwrap())
    }

    #[test]
    fn an_excerpt_begins_at_a_line_or_else_at_a_character() {
        assert_eq!(kept(0, b"ab\ncdefg\n"), (0, "ab\ncdefg\n".into()));
        assert_eq!(kept(10, b"ab\ncdefg\n"), (13, "cdefg\n".into()));
        assert_eq!(kept(10, &"€€€".as_bytes()[1..]), (12, "€€".into()));
        assert_eq!(kept(0, "x\n".repeat(2500).as_bytes()), (1000, "x\n".repeat(MOST_LINES)));
    }

    #[test]
    fn it_keeps_what_follows_the_last_gap_and_says_how_long_that_was() {
        let mut run = Run::default();
        run.add(0, b"before", 20);
        run.add(10, b"after it", 20);
        assert_eq!((run.start, run.missing, &run.bytes[..]), (16, 10, &b"afte"[..]));
    }
}
