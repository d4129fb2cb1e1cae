//! The data folder, which one master holds at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::Error;

#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    /// Holds the lock.
    folder: File,
}

impl DataDir {
    pub(crate) fn lock_if_present(path: &Path) -> Result<Option<Self>, Error> {
        path.exists().then(|| Self::lock(path)).transpose()
    }

    pub(crate) fn create(path: &Path) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(file_error(path))?;
        Self::lock(path)
    }

    fn lock(path: &Path) -> Result<Self, Error> {
        let folder = File::open(path.join(".")).map_err(file_error(path))?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), folder }),
            Err(TryLockError::WouldBlock) => Err(Error::DataDirInUse(path.into())),
            Err(TryLockError::Error(source)) => Err(file_error(path)(source)),
        }
    }

    pub(crate) fn store_path(&self) -> PathBuf {
        self.path("store.redb")
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Replaces a file whole and durably, with mode 0600.
    pub(crate) fn write_secret(&self, name: &str, text: &str) -> Result<(), Error> {
        let path = self.path(name);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            self.folder.sync_all()
        };
        write().map_err(file_error(&path))
    }
}

pub(crate) fn file_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |source| Error::File { path: path.into(), source }
}
