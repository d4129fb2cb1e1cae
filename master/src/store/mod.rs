//! The two stores: keys and bytes, written all or nothing. `records` says what they mean.

mod embedded;
mod fenced;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Mutex, watch};
use tokio::task::block_in_place;

pub(crate) use self::embedded::Embedded;
pub(crate) use self::fenced::{Fenced, read_all as read_etcd, read_some as read_some_of_etcd};
use crate::Error;
use crate::leadership::Office;
use crate::records::{Entries, Write};

/// How much of a store to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    WithoutPieces,
    Whole,
}

/// A leader's store. One caller uses it at a time.
#[derive(Debug, Clone)]
pub(crate) struct SharedStore {
    store: Arc<Mutex<Store>>,
    office: watch::Receiver<Office>,
    is_failing: Arc<AtomicBool>,
}

impl SharedStore {
    pub(crate) fn new(store: Store, office: watch::Receiver<Office>) -> Self {
        Self { store: Arc::new(Mutex::new(store)), office, is_failing: Arc::default() }
    }

    /// Whether the last write failed.
    pub(crate) fn is_failing(&self) -> Arc<AtomicBool> {
        self.is_failing.clone()
    }

    pub(crate) async fn lock(&self) -> tokio::sync::MutexGuard<'_, Store> {
        self.store.lock().await
    }

    /// It fails at once if the leader is suspended.
    pub(crate) async fn write(&self, writes: &[Write]) -> Result<(), String> {
        let doubt = self.office.borrow().doubt();
        match doubt {
            _ if writes.is_empty() => Ok(()),
            Some(doubt) => Err(doubt),
            None => {
                let outcome = self.lock().await.write(writes).await;
                self.is_failing.store(outcome.is_err(), Ordering::Relaxed);
                outcome.map_err(|error| error.to_string())
            }
        }
    }
}

#[derive(Debug)]
pub(crate) enum Store {
    Embedded(Embedded),
    Etcd(Box<Fenced>),
}

impl Store {
    pub(crate) async fn read_all(&mut self, extent: Extent) -> Result<Entries, Error> {
        match self {
            Self::Embedded(store) => block_in_place(|| store.read_all(extent)),
            Self::Etcd(store) => store.read_all(extent).await,
        }
    }

    pub(crate) async fn read(&mut self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Embedded(store) => block_in_place(|| store.read(key)),
            Self::Etcd(store) => store.read(key).await,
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
