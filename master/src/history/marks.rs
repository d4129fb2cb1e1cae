//! The marks that say what an archive lacks.
//!
//! A mark is most needed when the disk is full, so it is an empty file, and its name says it all. An *open* mark
//! is made before anything is lost, and is removed once the entries are safe. If the master stops first, the next
//! one finds it and closes it.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use offerd_model::Time;
use offerd_model::gap::{Gap, GapCause};

/// With this many closed marks of one cause, a new one is merged with the last.
const MARKS_OF_A_CAUSE: usize = 100;

/// The marks of one archive. Every method blocks on the disk.
#[derive(Debug, Clone)]
pub(super) struct Marks(Arc<Path>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Mark {
    cause: GapCause,
    from: Time,
    /// `None` while it is open.
    until: Option<Time>,
}

impl Mark {
    fn closed(Gap { cause, from, until, .. }: Gap) -> Self {
        Self { cause, from, until: Some(until) }
    }

    fn parse(name: &str) -> Option<Self> {
        let mut numbers = name.split('-').map(|number| number.parse::<u64>().ok());
        let cause = GapCause::from_code(numbers.next()?? as i32).unwrap_or(GapCause::Other);
        let from = Time::from_micros(numbers.next()??);
        Some(Self { cause, from, until: numbers.next().flatten().map(Time::from_micros) })
    }

    fn gap(self) -> Option<Gap> {
        Some(Gap::new(self.cause, self.from, self.until?))
    }
}

impl Marks {
    pub(super) fn at(folder: PathBuf) -> Self {
        Self(folder.into())
    }

    /// The closed marks.
    pub(super) fn gaps(&self) -> Vec<Gap> {
        self.list().into_iter().filter_map(Mark::gap).collect()
    }

    /// The cause and the start of the open mark.
    pub(super) fn open_mark(&self) -> Option<(GapCause, Time)> {
        self.list()
            .into_iter()
            .find(|mark| mark.until.is_none())
            .map(|mark| (mark.cause, mark.from))
    }

    /// Replaces or removes the open mark.
    pub(super) fn set_open(&self, new: Option<(GapCause, Time)>) {
        let [old, new] = [self.open_mark(), new]
            .map(|open| open.map(|(cause, from)| Mark { cause, from, until: None }));
        self.replace(old, new);
    }

    /// Closes the open mark if its cause is one of those chosen.
    ///
    /// This also makes the folder, since that may not be possible by the time that a mark is needed.
    pub(super) fn close(&self, is_chosen: impl Fn(GapCause) -> bool, now: Time) {
        _ = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        if let Some((cause, from)) = self.open_mark().filter(|&(cause, _)| is_chosen(cause)) {
            self.add(Gap::new(cause, from, now));
            self.set_open(None);
        }
    }

    /// It does nothing if a mark already covers the gap.
    pub(super) fn add(&self, gap: Gap) {
        let mut alike = self.gaps();
        alike.retain(|old| old.cause == gap.cause);
        if alike.iter().any(|old| old.from <= gap.from && old.until >= gap.until) {
            return;
        }
        let is_crowded = alike.len() >= MARKS_OF_A_CAUSE;
        let last = alike.into_iter().max_by_key(|old| old.until).filter(|_| is_crowded);
        let merged = Gap::merge(last.into_iter().chain([gap]).collect())[0];
        self.replace(last.map(Mark::closed), Some(Mark::closed(merged)));
    }

    pub(super) fn drop_before(&self, oldest: Time) {
        for gap in self.gaps().into_iter().filter(|gap| gap.until < oldest) {
            self.replace(Some(Mark::closed(gap)), None);
        }
    }

    fn replace(&self, old: Option<Mark>, new: Option<Mark>) {
        let outcome = match (old, new) {
            (Some(old), Some(new)) if old != new => fs::rename(self.path(old), self.path(new)),
            (Some(old), None) => fs::remove_file(self.path(old)),
            (None, Some(new)) => File::create(self.path(new)).map(drop),
            _ => Ok(()),
        };
        if let (Err(error), Some(gap)) = (outcome, new.and_then(Mark::gap)) {
            tracing::error!(%error, folder = ?self.0, "cannot leave a mark that {gap}");
        }
    }

    fn list(&self) -> Vec<Mark> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        files.filter_map(|file| Mark::parse(file.file_name().to_str()?)).collect()
    }

    fn path(&self, Mark { cause, from, until }: Mark) -> PathBuf {
        let until = until.map(|until| format!("-{}", until.as_micros())).unwrap_or_default();
        self.0.join(format!("{}-{}{until}", cause.code(), from.as_micros()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_bounded_and_still_cover_every_gap() {
        let folder = tempfile::tempdir().unwrap();
        let (marks, at) = (Marks::at(folder.path().join("gaps")), Time::from_micros);
        marks.close(|_| true, at(0));
        for number in 1..=150 {
            marks.set_open(Some((GapCause::Crash, at(10 * number))));
            marks.close(|_| true, at(10 * number + 1));
        }
        assert_eq!((marks.gaps().len(), marks.open_mark()), (MARKS_OF_A_CAUSE, None));
        assert_eq!(Gap::merge(marks.gaps()), [Gap::new(GapCause::Crash, at(10), at(1501))]);
    }
}
