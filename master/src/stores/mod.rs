//! Where the cluster's state is kept.
//!
//! A [`Store`] holds keys and bytes, and writes a batch of them whole or not at all. It is a file in
//! the [`DataDir`], or keys in etcd. The module `records` says what the keys and bytes mean. A leader's
//! tasks reach it through a [`SharedStore`], and the [`ArtifactStore`] and backups are built on it.

mod artifacts;
mod backup;
mod data_dir;
mod embedded;
mod fenced;
mod health;
mod shared;
mod space;

use tokio::task::block_in_place;

pub use self::artifacts::ArtifactPlace;
pub(crate) use self::artifacts::{ArtifactStore, Blob, Charge, ObjectPlace, ResultKey};
pub(crate) use self::backup::encode as encode_backup;
pub use self::backup::{Backup, Place, back_up};
pub(crate) use self::data_dir::DataDir;
pub(crate) use self::embedded::Embedded;
pub(crate) use self::fenced::{Fenced, read_some as read_from_etcd};
pub(crate) use self::health::StoreHealth;
pub(crate) use self::shared::SharedStore;
use self::space::SpaceGauge;
use crate::error::Error;
use crate::etcd::Etcd;
use crate::records::{Entries, Position, Write};

/// How much of a store to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// Leaves out the bytes of artifacts, which a master does not need in order to start.
    WithoutPieces,
    Whole,
}

#[derive(Debug)]
pub(crate) enum Store {
    Embedded(Embedded),
    Etcd(Box<Fenced>),
}

impl Store {
    /// Describes the store in a message.
    fn place(&self) -> String {
        match self {
            Self::Embedded(store) => store.place(),
            Self::Etcd(store) => store.etcd().place(),
        }
    }

    /// A new connection to etcd, if the store is there.
    fn etcd(&self) -> Option<Etcd> {
        match self {
            Self::Embedded(_) => None,
            Self::Etcd(store) => Some(store.etcd().apart()),
        }
    }

    fn gauge(&self) -> SpaceGauge {
        match self {
            Self::Embedded(store) => SpaceGauge::Disk(store.path().into()),
            Self::Etcd(store) => SpaceGauge::of_etcd(store.etcd().apart()),
        }
    }

    pub(crate) async fn read_all(&mut self, extent: Extent) -> Result<Entries, Error> {
        match self {
            Self::Embedded(store) => block_in_place(|| store.read_all(extent)),
            Self::Etcd(store) => store.read_all(extent).await,
        }
    }

    async fn read(&mut self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Embedded(store) => block_in_place(|| store.read(key)),
            Self::Etcd(store) => store.read(key).await,
        }
    }

    /// Fails with [`Error::WentBack`] if the store has lost a write. `stored` is the last that succeeded.
    async fn check(&mut self, stored: Position) -> Result<(), Error> {
        match self {
            Self::Embedded(store) => block_in_place(|| store.check(stored)),
            Self::Etcd(store) => store.check().await,
        }
    }

    /// Returns once the writes are durable. After an error the store may hold all of them, or none.
    /// It writes nothing to a store that [`Store::check`] would fail.
    pub(crate) async fn write(&mut self, writes: &[Write], stored: Position) -> Result<(), Error> {
        match self {
            Self::Embedded(store) => {
                block_in_place(|| store.check(stored).and_then(|()| store.write(writes)))
            }
            Self::Etcd(store) => store.write(writes).await,
        }
    }
}
