//! The store as the tasks of a leader share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Mutex, watch};

use super::{Extent, Store};
use crate::election::LeaderStatus;
use crate::error::Error;
use crate::records::{Entries, Write};

/// Serves one caller at a time, and takes no write while the leader is suspended.
#[derive(Debug, Clone)]
pub(crate) struct SharedStore {
    store: Arc<Mutex<Store>>,
    leader: watch::Receiver<LeaderStatus>,
    health: StoreHealth,
}

/// Tells how a store is doing, without keeping it open.
#[derive(Debug, Clone, Default)]
pub(crate) struct StoreHealth(Arc<AtomicBool>);

impl StoreHealth {
    /// Whether the last write failed.
    pub(crate) fn is_failing(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl SharedStore {
    pub(crate) fn new(store: Store, leader: watch::Receiver<LeaderStatus>) -> Self {
        Self { store: Arc::new(Mutex::new(store)), leader, health: StoreHealth::default() }
    }

    pub(crate) fn health(&self) -> StoreHealth {
        self.health.clone()
    }

    pub(super) async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        self.store.lock().await.read(key).await
    }

    pub(crate) async fn read_whole(&self) -> Result<Entries, Error> {
        self.store.lock().await.read_all(Extent::Whole).await
    }

    /// See [`Store::write`]. The error is a message for whoever asked for the change.
    pub(crate) async fn write(&self, writes: &[Write]) -> Result<(), String> {
        if writes.is_empty() {
            return Ok(());
        }
        if let Some(why) = self.leader.borrow().suspension() {
            return Err(why);
        }
        let outcome = self.store.lock().await.write(writes).await;
        self.health.0.store(outcome.is_err(), Ordering::Relaxed);
        outcome.map_err(|error| error.to_string())
    }
}
