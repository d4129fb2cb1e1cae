//! The data folder, which one master holds at a time.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::Embedded;
use crate::error::Error;
use crate::high_water::HighWaterMark;

const STORE: &str = "store.redb";
const HIGH_WATER_MARK: &str = "store-position";
/// This file marks the folder of a cluster that is on etcd. An embedded store beside it is out of date.
const ON_ETCD: &str = "on-etcd";

#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    /// Holds the lock.
    _folder: File,
}

impl DataDir {
    pub(crate) fn lock_if_present(path: &Path) -> Result<Option<Self>, Error> {
        path.exists().then(|| Self::lock(path)).transpose()
    }

    pub(crate) fn create(path: &Path) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::file(path))?;
        Self::lock(path)
    }

    fn lock(path: &Path) -> Result<Self, Error> {
        let folder = File::open(path.join(".")).map_err(Error::file(path))?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _folder: folder }),
            Err(TryLockError::WouldBlock) => Err(Error::DataDirInUse(path.into())),
            Err(TryLockError::Error(source)) => Err(Error::file(path)(source)),
        }
    }

    pub(crate) fn store(&self) -> Embedded {
        Embedded::at(self.path(STORE))
    }

    pub(crate) fn high_water_mark(&self) -> HighWaterMark {
        HighWaterMark::load(self.path(HIGH_WATER_MARK))
    }

    /// Copies the embedded store to a file beside it, and returns the path of the copy.
    pub(crate) fn copy_store(&self, name: &str) -> Result<PathBuf, Error> {
        let path = self.path(STORE);
        self.write_secret(name, fs::read(&path).map_err(Error::file(&path))?)?;
        Ok(self.path(name))
    }

    pub(crate) fn is_on_etcd(&self) -> bool {
        self.path(ON_ETCD).exists()
    }

    /// If one of several masters were started without `--etcd`, it would lead at the same time as the
    /// elected one, and agents would trust both.
    pub(crate) fn check_not_on_etcd(&self) -> Result<(), Error> {
        if self.is_on_etcd() { Err(Error::OnEtcd(self.path.clone())) } else { Ok(()) }
    }

    pub(crate) fn mark_on_etcd(&self) -> Result<(), Error> {
        if self.is_on_etcd() {
            return Ok(());
        }
        self.write_secret(ON_ETCD, "The state of this cluster is in etcd.\n")
    }

    pub(super) fn unmark_on_etcd(&self) -> Result<(), Error> {
        let path = self.path(ON_ETCD);
        if self.is_on_etcd() { fs::remove_file(&path).map_err(Error::file(&path)) } else { Ok(()) }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Replaces a file whole and durably, with mode 0600.
    pub(crate) fn write_secret(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<(), Error> {
        let path = self.path(name);
        offerd_proto::write_secret(&path, bytes.as_ref()).map_err(Error::file(&path))
    }
}
