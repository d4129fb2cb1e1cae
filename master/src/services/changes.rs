//! Operators' changes, which are answered once they are stored, and dry runs of them.

use std::sync::Arc;

use offerd_cluster::{Change, Cluster, DryRun};
use offerd_model::Time;
use offerd_model::events::{EventKind, EventView};
use offerd_model::outcome::{RoleDiff, RolesChanged, RolesChangedParts};
use tonic::Status;

use super::{Services, internal, refused, unstored};
use crate::access::Caller;
use crate::driver::State;
use crate::events::event;

impl Services {
    pub(super) async fn change_roles(
        &self,
        by: Arc<Caller>,
        plan: impl FnOnce(&Cluster) -> Result<Vec<RoleDiff>, offerd_cluster::Error> + Send + 'static,
        dry_run: bool,
    ) -> Result<RolesChanged, Status> {
        if !dry_run && !by.is_operator() {
            return Err(by.denied("cannot change roles: ask an operator"));
        }
        if !by.reach.is_whole() {
            return Err(by.denied(
                "cannot have a dry run, which names the tasks of all roles: ask an operator",
            ));
        }
        if !dry_run {
            let plan = |cluster: &Cluster, _| {
                plan(cluster).map(|diffs| (Change::Roles(diffs.clone()), diffs))
            };
            return Ok(RolesChangedParts {
                changes: self.change(by, plan, |_, diffs| diffs).await?,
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
        by: Arc<Caller>,
        plan: impl FnOnce(&Cluster, Time) -> Result<(Change, P), offerd_cluster::Error> + Send + 'static,
        report: impl FnOnce(&Cluster, P) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (this, alone) = (self.clone(), self.changing.clone().lock_owned().await);
        let steps = async move {
            let propose = |state: &mut State, now| {
                let (change, planned) = plan(&state.cluster, now).map_err(refused)?;
                let ticket = state.cluster.propose(change.clone());
                Ok::<_, Status>((change, planned, state.outcome_of(ticket)))
            };
            let (change, planned, stored) = this.driver.ask(propose).await??;
            stored.await.map_err(Status::unavailable)?;
            tracing::info!(change = change.to_string(), by = by.name(), "policy changed");
            if let Change::RemoveAgent(agent) = &change {
                this.keyring.forget(agent);
            }
            events_of(change).into_iter().for_each(|event| this.record(&by, event));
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
        by: Arc<Caller>,
        action: impl FnOnce(&mut Cluster, &Caller, Time) -> Result<(T, EventView), Status>
        + Send
        + 'static,
    ) -> Result<T, Status> {
        let this = self.clone();
        let act = move |state: &mut State, now| {
            let (done, event) = action(&mut state.cluster, &by, now)?;
            this.record(&by, event);
            let ticket = state.cluster.checkpoint();
            Ok::<_, Status>((done, state.outcome_of(ticket)))
        };
        let (done, stored) = self.driver.ask(act).await??;
        stored.await.map(|()| done).map_err(unstored)
    }
}

/// One for each role that it changes, and else just one.
fn events_of(change: Change) -> Vec<EventView> {
    let of_role = |RoleDiff { name, before, after, .. }| {
        let after = after.map_or("removed".into(), |policy| policy.to_string());
        let before = before.map(|policy| format!(" (was {policy})")).unwrap_or_default();
        let mut event = event(EventKind::Policy, format!("role {name}: {after}{before}"));
        event.role = Some(name);
        event
    };
    let mut whole = event(EventKind::Policy, change.to_string());
    match change {
        Change::Roles(diffs) => return diffs.into_iter().map(of_role).collect(),
        Change::Drain(agent, _) | Change::RemoveAgent(agent) => whole.agent = Some(agent),
        Change::Setting(..) => {}
    }
    vec![whole]
}
