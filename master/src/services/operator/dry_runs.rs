//! Forecasts what a change of roles would do, on a copy of the allocator.

use std::sync::Arc;

use offerd_cluster::{Cluster, DryRun, Error};
use offerd_model::outcome::{RoleDiff, RolesChanged, RolesChangedParts};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tonic::Status;

use crate::driver::DriverHandle;
use crate::error::status::internal;

#[derive(Debug)]
pub(super) struct DryRuns {
    driver: DriverHandle,
    /// Held while a copy of the allocator exists, since a copy may be large.
    copying: Arc<Mutex<()>>,
}

impl DryRuns {
    pub(super) fn new(driver: DriverHandle) -> Self {
        Self { driver, copying: Arc::default() }
    }

    /// The copy is made a page at a time, between the driver's other work, and is then played forward
    /// on another thread.
    pub(super) async fn forecast(
        &self,
        plan: impl FnOnce(&Cluster) -> Result<Vec<RoleDiff>, Error> + Send + 'static,
    ) -> Result<RolesChanged, Status> {
        let copying = self.copying.clone().lock_owned().await;
        let (changes, mut copy) =
            self.driver.request(|cluster, _| Ok((plan(cluster)?, cluster.begin_copy()))).await?;
        let copied_at = loop {
            let step = move |cluster: &mut Cluster, now| {
                Ok((cluster.copy_more(&mut copy).then_some(now), copy))
            };
            let finished_at;
            (finished_at, copy) = self.driver.request(step).await?;
            if let Some(now) = finished_at {
                break now;
            }
        };
        let diffs = changes.clone();
        let play = move || {
            let _copying = copying;
            DryRun::of(copy, diffs, copied_at).run()
        };
        let outcome = spawn_blocking(play).await.map_err(internal)?;
        let forecast = self.driver.request(|cluster, _| Ok(cluster.forecast(outcome))).await?;
        Ok(RolesChangedParts { changes, forecast: Some(forecast) }.into())
    }
}
