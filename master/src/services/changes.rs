//! Changes of policy, for real or as a dry run.

use offerd_cluster::{Change, Cluster};
use offerd_model::outcome::{RoleDiff, RolesChanged, RolesChangedParts};
use tonic::Status;

use super::{Services, internal};
use crate::records;

impl Services {
    pub(super) async fn change_roles(
        &self,
        plan: impl FnOnce(&Cluster) -> Result<Vec<RoleDiff>, offerd_cluster::Error> + Send + 'static,
        dry_run: bool,
    ) -> Result<RolesChanged, Status> {
        if !dry_run {
            let plan = |cluster: &Cluster| {
                plan(cluster).map(|diffs| (Change::Roles(diffs.clone()), diffs))
            };
            return Ok(RolesChangedParts {
                changes: self.change(plan, |_, diffs| diffs).await?,
                forecast: None,
            }
            .into());
        }
        let alone = self.dry_run.clone().lock_owned().await;
        let (copy, changes) = self
            .ask(|cluster, now| {
                plan(cluster).map(|diffs| (cluster.dry_run(diffs.clone(), now), diffs))
            })
            .await?;
        let (rehearsed, _) =
            tokio::task::spawn_blocking(move || (copy.run(), alone)).await.map_err(internal)?;
        let forecast = self.ask(|cluster, _| Ok(cluster.forecast(rehearsed))).await?;
        Ok(RolesChangedParts { changes, forecast: Some(forecast) }.into())
    }

    /// Plans a change of policy, stores it, applies it, and reports on the cluster that results.
    /// Allocation goes on while the disk works.
    pub(super) async fn change<P: Send + 'static, T: Send + 'static>(
        &self,
        plan: impl FnOnce(&Cluster) -> Result<(Change, P), offerd_cluster::Error> + Send + 'static,
        report: impl FnOnce(&Cluster, P) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (this, store) = (self.clone(), self.store.clone().lock_owned().await);
        let steps = async move {
            let (change, planned) = this.ask(|cluster, _| plan(cluster)).await?;
            let writes = records::put_change(&change);
            let stored = tokio::task::spawn_blocking(move || store.write(&writes).map(|()| store));
            let _store = stored.await.map_err(internal)?.map_err(internal)?;
            tracing::info!(%change, "policy changed");
            this.ask(|cluster, now| {
                cluster.apply(change, now);
                Ok(report(cluster, planned))
            })
            .await
        };
        // In a task of its own: a caller that hangs up must not leave a change stored and unapplied.
        tokio::spawn(steps).await.map_err(internal)?
    }
}
