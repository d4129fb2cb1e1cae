//! The embedded store: keys and bytes, written all or nothing. `records.rs` says what they mean.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, TableError};

use crate::Error;
use crate::data_dir::file_error;

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
/// The store is read once, at the start. redb's default is 1 GiB.
const CACHE_BYTES: usize = 1 << 20;

/// A key and its new value, or `None` to delete it.
pub(crate) type Write = (String, Option<Vec<u8>>);

#[derive(Debug)]
pub(crate) struct Store {
    path: PathBuf,
    database: Database,
}

impl Store {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        // Created here for its mode: it holds the key of the cluster's CA.
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path);
        file.map_err(file_error(path))?;
        match Database::builder().set_cache_size(CACHE_BYTES).create(path) {
            Ok(database) => Ok(Self { path: path.into(), database }),
            Err(error) => Err(Error::Store { path: path.into(), problem: error.to_string() }),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn read_all(&self) -> Result<BTreeMap<String, Vec<u8>>, Error> {
        let read = || -> Result<_, redb::Error> {
            let table = match self.database.begin_read()?.open_table(RECORDS) {
                Err(TableError::TableDoesNotExist(_)) => return Ok(BTreeMap::new()),
                table => table?,
            };
            table
                .iter()?
                .map(|entry| {
                    Ok(entry.map(|(key, value)| (key.value().into(), value.value().into()))?)
                })
                .collect()
        };
        read().map_err(|error| self.error(error))
    }

    /// Blocks until the writes are on disk.
    pub(crate) fn write(&self, writes: &[Write]) -> Result<(), Error> {
        let write = || -> Result<(), redb::Error> {
            let transaction = self.database.begin_write()?;
            let mut table = transaction.open_table(RECORDS)?;
            for (key, value) in writes {
                match value {
                    Some(value) => table.insert(key.as_str(), value.as_slice())?,
                    None => table.remove(key.as_str())?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        };
        write().map_err(|error| self.error(error))
    }

    pub(crate) fn error(&self, problem: impl ToString) -> Error {
        Error::Store { path: self.path.clone(), problem: problem.to_string() }
    }
}
