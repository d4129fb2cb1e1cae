//! The store as the tasks of a leader share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, watch};

use super::{Extent, HighWaterMark, Store};
use crate::election::LeaderStatus;
use crate::error::Error;
use crate::records::{Contents, Entries, Position, Write};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Serves one caller at a time, and takes no write while the leader is suspended.
#[derive(Debug, Clone)]
pub(crate) struct SharedStore {
    writer: Arc<Mutex<Writer>>,
    leader: watch::Receiver<LeaderStatus>,
    health: StoreHealth,
}

/// Numbers the writes of one term.
#[derive(Debug)]
struct Writer {
    store: Store,
    cluster: String,
    high_water: HighWaterMark,
    /// The last write that was begun, and the last that succeeded.
    begun: Position,
    stored: Position,
}

impl Writer {
    async fn write(&mut self, mut writes: Vec<Write>) -> Result<(), Error> {
        writes.push(self.begun.advance());
        self.store.write(&writes, self.stored).await?;
        self.stored = self.begun;
        self.high_water.raise(&self.cluster, self.stored);
        Ok(())
    }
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
    /// Stores `writes`, which begin the term of `contents`.
    pub(crate) async fn begin(
        store: Store,
        contents: &Contents,
        writes: Vec<Write>,
        high_water: HighWaterMark,
        leader: watch::Receiver<LeaderStatus>,
    ) -> Result<Self, Error> {
        let (cluster, begun) = (contents.authority.cluster_id(), Position::start_of(contents.term));
        let mut writer = Writer { store, cluster, high_water, begun, stored: Position::default() };
        writer.write(writes).await?;
        Ok(Self { writer: Arc::new(Mutex::new(writer)), leader, health: StoreHealth::default() })
    }

    pub(crate) fn health(&self) -> StoreHealth {
        self.health.clone()
    }

    pub(super) async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        self.writer.lock().await.store.read(key).await
    }

    pub(crate) async fn read_whole(&self) -> Result<Entries, Error> {
        self.writer.lock().await.store.read_all(Extent::Whole).await
    }

    /// See [`Store::write`]. The error is a message for whoever asked for the change.
    pub(crate) async fn write(&self, writes: &[Write]) -> Result<(), String> {
        if writes.is_empty() {
            return Ok(());
        }
        if let Some(why) = self.leader.borrow().suspension() {
            return Err(why);
        }
        let outcome = self.writer.lock().await.write(writes.to_vec()).await;
        self.health.0.store(outcome.is_err(), Ordering::Relaxed);
        outcome.map_err(|error| error.to_string())
    }

    /// Returns once the store is found to have gone back, even if nothing is being written.
    pub(crate) async fn until_gone_back(self) -> Error {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let Writer { store, stored, .. } = &mut *self.writer.lock().await;
            if let Err(error @ Error::WentBack(_)) = store.check(*stored).await {
                return error;
            }
        }
    }
}
