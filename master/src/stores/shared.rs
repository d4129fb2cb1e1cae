//! The store as the tasks of a leader share it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};

use super::space::SpaceGauge;
use super::{Extent, Store, StoreHealth, fenced};
use crate::election::LeaderStatus;
use crate::error::Error;
use crate::etcd::Etcd;
use crate::high_water::HighWaterMark;
use crate::records::{Contents, Entries, Position, Write};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// If a write has failed and nobody tries again for this long, an empty write finds out whether the store is back.
const PROBE_AFTER: Duration = Duration::from_secs(2);

/// Takes one write at a time, and none while the leader is suspended.
#[derive(Debug, Clone)]
pub(crate) struct SharedStore {
    writer: Arc<Mutex<Writer>>,
    /// A connection for reading, if the store is in etcd. Writes never wait for a read of it.
    etcd: Option<Arc<Mutex<Etcd>>>,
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
    async fn check(&mut self) -> Result<(), Error> {
        self.store.check(self.stored).await
    }

    async fn write(&mut self, mut writes: Vec<Write>) -> Result<(), Error> {
        writes.push(self.begun.advance());
        self.store.write(&writes, self.stored).await?;
        self.stored = self.begun;
        self.high_water.raise(&self.cluster, self.stored);
        Ok(())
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
        let (health, mut gauge) = (StoreHealth::new(store.place()), store.gauge());
        let etcd = store.etcd().map(|etcd| Arc::new(Mutex::new(etcd)));
        let mut writer = Writer { store, cluster, high_water, begun, stored: Position::default() };
        writer.write(writes).await?;
        // etcd is measured only later, so that a takeover does not wait for it.
        if let SpaceGauge::Disk(_) = gauge {
            health.note_space(gauge.measure().await.unwrap_or_default());
        }
        Ok(Self { writer: Arc::new(Mutex::new(writer)), etcd, leader, health })
    }

    pub(crate) fn health(&self) -> StoreHealth {
        self.health.clone()
    }

    pub(super) async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        match &self.etcd {
            Some(etcd) => Ok(fenced::read_some(&mut *etcd.lock().await, &[key]).await?.remove(key)),
            None => self.writer.lock().await.store.read(key).await,
        }
    }

    pub(crate) async fn read_whole(&self) -> Result<Entries, Error> {
        match &self.etcd {
            Some(etcd) => {
                let mut etcd = etcd.lock().await.apart();
                fenced::read_all(&mut etcd, Extent::Whole).await
            }
            None => self.writer.lock().await.store.read_all(Extent::Whole).await,
        }
    }

    /// See [`Store::write`]. The error is a message for whoever asked for the change.
    pub(crate) async fn write(&self, writes: &[Write]) -> Result<(), String> {
        if writes.is_empty() { Ok(()) } else { self.commit(writes.to_vec()).await }
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<(), String> {
        if let Some(why) = self.leader.borrow().suspension() {
            return Err(why);
        }
        let mut writer = self.writer.lock().await;
        let outcome = writer.write(writes).await.map_err(|error| error.to_string());
        self.health.note_write(&outcome);
        outcome
    }

    /// Keeps the store's health up to date, even if nothing is being written. Returns once the store is found
    /// to have gone back.
    pub(crate) async fn watch(self) -> Error {
        let mut gauge = self.writer.lock().await.store.gauge();
        loop {
            if let Some(space) = gauge.measure().await {
                self.health.note_space(space);
            }
            tokio::time::sleep(CHECK_EVERY).await;
            if let Err(error @ Error::WentBack(_)) = self.writer.lock().await.check().await {
                return error;
            }
            if self.health.since_failure().is_some_and(|time| time >= PROBE_AFTER) {
                _ = self.commit(Vec::new()).await;
            }
        }
    }
}
