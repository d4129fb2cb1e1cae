//! Works fair shares out beside the driver, since with thousands of roles that takes seconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offerd_cluster::FairShares;
use tokio::sync::Mutex;
use tonic::Status;

use crate::driver::Handle;
use crate::status::internal;

/// A result that took longer is used again, for `REST` times as long. So askers get a small part of one core.
const SLOW: Duration = Duration::from_millis(250);
const REST: u32 = 10;

/// The last result, and until when it will do.
#[derive(Debug, Default)]
pub(crate) struct FairShareCache(Mutex<Option<(Arc<FairShares>, Instant)>>);

impl FairShareCache {
    pub(crate) async fn get(self: &Arc<Self>, driver: &Handle) -> Result<Arc<FairShares>, Status> {
        let (this, driver) = (self.clone(), driver.clone());
        let work = async move {
            let mut last = this.0.lock().await;
            if let Some((shares, _)) = last.as_ref().filter(|(_, until)| Instant::now() < *until) {
                return Ok(shares.clone());
            }
            let inputs = driver.ask(|state, _| state.cluster.fair_share_inputs()).await?;
            let settle = || {
                let started = Instant::now();
                (Arc::new(inputs.settle()), started.elapsed())
            };
            let (shares, took) = tokio::task::spawn_blocking(settle).await.map_err(internal)?;
            *last = (took > SLOW).then(|| (shares.clone(), Instant::now() + took * REST));
            Ok(shares)
        };
        // In a task of its own: a caller that hangs up must not let another start on a second core.
        tokio::spawn(work).await.map_err(internal)?
    }
}
