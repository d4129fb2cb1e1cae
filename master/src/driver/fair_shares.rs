//! Calculates fair shares outside the driver, since with thousands of roles that takes seconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offerd_cluster::FairShares;
use tokio::sync::Mutex;
use tonic::Status;

use super::DriverHandle;
use crate::error::status::internal;

/// If a calculation takes longer than this, its result is reused for [`REUSE_FACTOR`] times as long as it
/// took. So callers together get only a small part of one core.
const SLOW: Duration = Duration::from_millis(250);
const REUSE_FACTOR: u32 = 10;

#[derive(Debug, Clone)]
pub(crate) struct FairShareCache {
    driver: DriverHandle,
    /// Locked during a calculation.
    last: Arc<Mutex<Option<Cached>>>,
}

#[derive(Debug)]
struct Cached {
    shares: Arc<FairShares>,
    until: Instant,
}

impl FairShareCache {
    pub(crate) fn new(driver: DriverHandle) -> Self {
        Self { driver, last: Arc::default() }
    }

    pub(crate) async fn get(&self) -> Result<Arc<FairShares>, Status> {
        // This runs in a task of its own. Otherwise a caller that hung up would release the lock, and
        // the next would start a second calculation on a second core.
        tokio::spawn(self.clone().reuse_or_calculate()).await.map_err(internal)?
    }

    async fn reuse_or_calculate(self) -> Result<Arc<FairShares>, Status> {
        let mut last = self.last.lock().await;
        if let Some(Cached { shares, until }) = &*last
            && Instant::now() < *until
        {
            return Ok(shares.clone());
        }
        let inputs = self.driver.ask(|state, _| state.cluster_mut().fair_share_inputs()).await?;
        let calculate = || {
            let started = Instant::now();
            (Arc::new(inputs.compute()), started.elapsed())
        };
        let (shares, took) = tokio::task::spawn_blocking(calculate).await.map_err(internal)?;
        let until = Instant::now() + took * REUSE_FACTOR;
        *last = (took > SLOW).then(|| Cached { shares: shares.clone(), until });
        Ok(shares)
    }
}
