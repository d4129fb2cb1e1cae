//! The two stores: keys and bytes, written all or nothing. `records` says what they mean.

mod embedded;
mod fenced;

use tokio::task::block_in_place;

pub(crate) use self::embedded::Embedded;
pub(crate) use self::fenced::{Fenced, read_all as read_etcd, read_some as read_some_of_etcd};
use crate::Error;
use crate::records::{Entries, Write};

#[derive(Debug)]
pub(crate) enum Store {
    Embedded(Embedded),
    Etcd(Box<Fenced>),
}

impl Store {
    pub(crate) async fn read_all(&mut self) -> Result<Entries, Error> {
        match self {
            Self::Embedded(store) => block_in_place(|| store.read_all()),
            Self::Etcd(store) => store.read_all().await,
        }
    }

    /// Returns once the writes are durable. After an error the store may hold all of them, or none.
    pub(crate) async fn write(&mut self, writes: &[Write]) -> Result<(), Error> {
        match self {
            _ if writes.is_empty() => Ok(()),
            Self::Embedded(store) => block_in_place(|| store.write(writes)),
            Self::Etcd(store) => store.write(writes).await,
        }
    }
}
