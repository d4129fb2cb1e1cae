//! The store of a cluster with one master: a redb file.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use redb::backends::InMemoryBackend;
use redb::{Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};
use tempfile::NamedTempFile;

use super::Extent;
use crate::error::Error;
use crate::records::artifacts::PIECES;
use crate::records::{Entries, Position, Write};

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
/// A master reads little after it has started, so it has no use for redb's default cache of 1 GiB.
const CACHE_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Embedded {
    path: PathBuf,
    /// Opened by the first write, and closed by one that fails: redb takes no more writes after a failure
    /// until it is opened again.
    database: Option<Database>,
    /// The file as the last write left it.
    left_as: Option<Stamp>,
}

/// What changes when another program replaces a file, or writes to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    modified_at: SystemTime,
}

impl Stamp {
    fn of(path: &Path) -> std::io::Result<Self> {
        let file = fs::metadata(path)?;
        Ok(Self { inode: file.ino(), modified_at: file.modified()? })
    }
}

impl Embedded {
    pub(super) fn at(path: PathBuf) -> Self {
        Self { path, database: None, left_as: None }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Describes the store in a message.
    pub(crate) fn place(&self) -> String {
        format!("the store {:?}", self.path)
    }

    /// The result is empty only if there is no file. This reads a copy in memory, because redb writes to
    /// any file that it opens, and a damaged store must stay as it is.
    pub(crate) fn read_all(&self, extent: Extent) -> Result<Entries, Error> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Entries::new()),
            bytes => bytes.map_err(Error::file(&self.path))?,
        };
        let mut entries = read_copy(&bytes).map_err(|error| self.damaged(error))?;
        entries.retain(|key, _| extent == Extent::Whole || !key.starts_with(PIECES));
        if entries.is_empty() { Err(self.damaged("it is empty")) } else { Ok(entries) }
    }

    pub(super) fn read(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some(database) = &self.database else {
            return Ok(self.read_all(Extent::Whole)?.remove(key));
        };
        let read = || {
            Ok(database
                .begin_read()?
                .open_table(RECORDS)?
                .get(key)?
                .map(|value| value.value().into()))
        };
        read().map_err(|error: redb::Error| self.damaged(error))
    }

    /// Fails if the file is no longer the one that was written, up to `stored`. Otherwise writes would go to a
    /// file that has lost its name, or would mix two stores in one.
    pub(super) fn check(&mut self, stored: Position) -> Result<(), Error> {
        let Some(left_as) = self.left_as else { return Ok(()) };
        let stamp = Stamp::of(&self.path).map_err(|error| self.unwritable(error))?;
        let has_all =
            || self.read_all(Extent::WithoutPieces).is_ok_and(|all| Position::of(&all) >= stored);
        if stamp == left_as || (stamp.inode == left_as.inode && has_all()) {
            self.left_as = Some(stamp);
            return Ok(());
        }
        // redb writes to its file when it is closed, which would damage what is there now.
        std::mem::forget(self.database.take());
        Err(Error::WentBack(self.place()))
    }

    /// Blocks until the writes are on disk.
    pub(super) fn write(&mut self, writes: &[Write]) -> Result<(), Error> {
        let outcome = self.open_and_commit(writes);
        // If the file was replaced during the write, the old stamp stays, so that the next check fails.
        let is_own = |stamp: &Stamp| self.left_as.is_none_or(|old| old.inode == stamp.inode);
        self.left_as = Stamp::of(&self.path).ok().filter(is_own).or(self.left_as);
        outcome
    }

    fn open_and_commit(&mut self, writes: &[Write]) -> Result<(), Error> {
        if self.database.is_none() && !self.path.exists() {
            return self.replace(writes);
        }
        let opened = self.database.take().map_or_else(|| builder().open(&self.path), Ok);
        let database = opened.map_err(|error| self.unwritable(error))?;
        commit(&database, writes).map_err(|error| self.unwritable(error))?;
        self.database = Some(database);
        Ok(())
    }

    /// Replaces the store with one that has just these records. The new file appears whole or not at
    /// all, with mode 0600.
    pub(super) fn replace(&mut self, writes: &[Write]) -> Result<(), Error> {
        let folder = self.path.parent().unwrap_or(Path::new("."));
        let create = || -> Result<(), redb::Error> {
            let file = NamedTempFile::new_in(folder)?;
            commit(&builder().create(file.path())?, writes)?;
            file.persist(&self.path).map_err(|error| error.error)?;
            Ok(File::open(folder)?.sync_all()?)
        };
        create().map_err(|error| self.unwritable(error))
    }

    fn damaged(&self, problem: impl ToString) -> Error {
        Error::Damaged { place: self.place(), problem: problem.to_string() }
    }

    fn unwritable(&self, problem: impl ToString) -> Error {
        Error::Unwritable { path: self.path.clone(), problem: problem.to_string() }
    }
}

impl Drop for Embedded {
    /// Keeps redb from writing to a file that was overwritten since the last check.
    fn drop(&mut self) {
        if Stamp::of(&self.path).ok() != self.left_as {
            std::mem::forget(self.database.take());
        }
    }
}

fn builder() -> Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn read_copy(bytes: &[u8]) -> Result<Entries, Box<dyn std::error::Error>> {
    if bytes.is_empty() {
        return Ok(Entries::new());
    }
    let copy = InMemoryBackend::new();
    copy.set_len(bytes.len() as u64)?;
    copy.write(0, bytes)?;
    let database = builder().set_check_integrity_on_open(true).create_with_backend(copy)?;
    let table = database.begin_read()?.open_table(RECORDS)?;
    let entries = table
        .iter()?
        .map(|entry| entry.map(|(key, value)| (key.value().into(), value.value().into())));
    Ok(entries.collect::<Result<_, _>>()?)
}

fn commit(database: &Database, writes: &[Write]) -> Result<(), redb::Error> {
    let mut transaction = database.begin_write()?;
    // Without this, redb would take damage to the last commit for a crash during it, and silently go
    // back to the commit before.
    transaction.set_two_phase_commit(true);
    let mut table = transaction.open_table(RECORDS)?;
    for (key, value) in writes {
        match value {
            Some(value) => table.insert(key.as_str(), value.as_slice())?,
            None => table.remove(key.as_str())?,
        };
    }
    drop(table);
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_touched_is_used_and_one_that_is_overwritten_with_an_older_copy_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let touch = |seconds| {
            let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
            File::open(&path).unwrap().set_modified(time).unwrap();
        };
        let (mut store, mut position) = (Embedded::at(path.clone()), Position::default());
        store.write(&[position.advance()]).unwrap();
        let old = fs::read(&path).unwrap();
        store.write(&[position.advance()]).unwrap();
        touch(1);
        store.check(position).unwrap();

        fs::write(&path, &old).unwrap();
        assert!(matches!(store.check(position), Err(Error::WentBack(_))));
        drop(store);
        assert!(fs::read(&path).unwrap() == old);
    }

    #[test]
    fn a_damaged_file_is_read_whole_or_refused_and_is_never_changed() {
        let folder = tempfile::tempdir().unwrap();
        let [path, copy] = ["store", "copy"].map(|name| folder.path().join(name));
        let mut store = Embedded::at(path.clone());
        for key in ["a", "b", "c"] {
            store.write(&[(key.into(), Some(key.repeat(50).into()))]).unwrap();
        }
        let (whole, as_after_a_crash) =
            (store.read_all(Extent::Whole).unwrap(), fs::read(&path).unwrap());
        assert_eq!(whole.len(), 3);
        drop(store);

        for bytes in [as_after_a_crash, fs::read(&path).unwrap()] {
            let in_use = (0..bytes.len()).filter(|&at| ![0, 0xff].contains(&bytes[at]));
            let flipped = in_use.clone().step_by(in_use.count() / 60).map(|at| {
                let mut bytes = bytes.clone();
                bytes[at] ^= 0x10;
                bytes
            });
            let cut = [0, 100, 4096, bytes.len() / 2].map(|length| bytes[..length].to_vec());
            let mut refused = 0;
            for damaged in flipped.chain(cut) {
                fs::write(&copy, &damaged).unwrap();
                match Embedded::at(copy.clone()).read_all(Extent::Whole) {
                    Ok(entries) => assert_eq!(entries, whole),
                    Err(_) => refused += 1,
                }
                assert!(fs::read(&copy).unwrap() == damaged);
            }
            assert!(refused > 10, "{refused}");
        }
    }
}
