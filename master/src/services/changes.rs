//! Operators' changes, which are answered once they are stored, and dry runs of them.

use offerd_cluster::{Change, Cluster, DryRun};
use offerd_model::Time;
use offerd_model::outcome::{RoleDiff, RolesChanged, RolesChangedParts};
use tonic::Status;

use super::{Services, internal, refused};
use crate::driver::State;

impl Services {
    pub(super) async fn change_roles(
        &self,
        plan: impl FnOnce(&Cluster) -> Result<Vec<RoleDiff>, offerd_cluster::Error> + Send + 'static,
        dry_run: bool,
    ) -> Result<RolesChanged, Status> {
        if !dry_run {
            let plan = |cluster: &Cluster, _| {
                plan(cluster).map(|diffs| (Change::Roles(diffs.clone()), diffs))
            };
            return Ok(RolesChangedParts {
                changes: self.change(plan, |_, diffs| diffs).await?,
                forecast: None,
            }
            .into());
        }
        let alone = self.dry_run.clone().lock_owned().await;
        let (changes, mut copy) =
            self.ask(|cluster, _| Ok((plan(cluster)?, cluster.begin_copy()))).await?;
        let copied_at = loop {
            let step = move |cluster: &mut Cluster, now| {
                Ok((cluster.copy_more(&mut copy).then_some(now), copy))
            };
            let finished_at;
            (finished_at, copy) = self.ask(step).await?;
            if let Some(now) = finished_at {
                break now;
            }
        };
        let diffs = changes.clone();
        let rehearse = move || (DryRun::of(copy, diffs, copied_at).run(), alone);
        let (rehearsed, _) = tokio::task::spawn_blocking(rehearse).await.map_err(internal)?;
        let forecast = self.ask(|cluster, _| Ok(cluster.forecast(rehearsed))).await?;
        Ok(RolesChangedParts { changes, forecast: Some(forecast) }.into())
    }

    /// Plans a change of policy, stores it, applies it, and reports on the cluster that results.
    /// Allocation goes on while the disk works.
    pub(super) async fn change<P: Send + 'static, T: Send + 'static>(
        &self,
        plan: impl FnOnce(&Cluster, Time) -> Result<(Change, P), offerd_cluster::Error> + Send + 'static,
        report: impl FnOnce(&Cluster, P) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (this, alone) = (self.clone(), self.changing.clone().lock_owned().await);
        let steps = async move {
            let propose = |state: &mut State, now| {
                let (change, planned) = plan(&state.cluster, now).map_err(refused)?;
                let (words, ticket) = (change.to_string(), state.cluster.propose(change));
                Ok::<_, Status>((words, planned, state.outcome_of(ticket)))
            };
            let (change, planned, stored) = this.driver.ask(propose).await??;
            stored.await.map_err(Status::unavailable)?;
            tracing::info!(change, "policy changed");
            let report = this.ask(|cluster, _| Ok(report(cluster, planned))).await;
            drop(alone);
            report
        };
        // In a task of its own: a caller that hangs up must not let the next change be planned too soon.
        tokio::spawn(steps).await.map_err(internal)?
    }

    /// For stopping tasks, which must work even when the disk is full: it acts first, and then stores.
    pub(super) async fn act<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Cluster, Time) -> Result<T, offerd_cluster::Error> + Send + 'static,
    ) -> Result<T, Status> {
        let act = |state: &mut State, now| {
            let done = action(&mut state.cluster, now).map_err(refused)?;
            let ticket = state.cluster.checkpoint();
            Ok::<_, Status>((done, state.outcome_of(ticket)))
        };
        let (done, stored) = self.driver.ask(act).await??;
        let unstored = |why| {
            Status::unavailable(format!(
                "it is being done, but a change of master could undo it: {why}"
            ))
        };
        stored.await.map(|()| done).map_err(unstored)
    }
}
