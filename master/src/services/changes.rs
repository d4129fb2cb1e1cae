//! Changes of policy: roles, settings, drains, volumes and the removal of agents.
//!
//! A change is planned, stored and only then applied, so what an operator is told has been done survives
//! a crash. Allocation goes on while the disk works.

use std::sync::Arc;

use offerd_cluster::{Change, Cluster, Error};
use offerd_model::Time;
use offerd_model::events::{EventKind, EventView};
use offerd_model::outcome::RoleDiff;
use tokio::sync::Mutex;
use tonic::Status;

use super::Backend;
use super::audit::Audit;
use super::replies::to_completion;
use crate::access::{Caller, Keyring};
use crate::driver::{DriverHandle, DriverState};
use crate::error::status::refused;
use crate::history::event;

#[derive(Debug, Clone)]
pub(super) struct PolicyChanges {
    driver: DriverHandle,
    keyring: Arc<Keyring>,
    audit: Audit,
    /// Held from the planning of a change until it is applied, so that no plan rests on an old policy.
    changing: Arc<Mutex<()>>,
}

impl PolicyChanges {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            driver: backend.driver.clone(),
            keyring: backend.keyring.clone(),
            audit: Audit::new(backend),
            changing: Arc::default(),
        }
    }

    /// Makes the change that `plan` returns. `report` then makes the result from the changed cluster,
    /// and from whatever else `plan` returned.
    pub(super) async fn make<P: Send + 'static, T: Send + 'static>(
        &self,
        by: Arc<Caller>,
        plan: impl FnOnce(&Cluster, Time) -> Result<(Change, P), Error> + Send + 'static,
        report: impl FnOnce(&Cluster, P) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let Self { driver, keyring, audit, changing } = self.clone();
        let changing = changing.lock_owned().await;
        to_completion(async move {
            let _changing = changing;
            let propose = |state: &mut DriverState, now| {
                let (change, planned) = plan(state.cluster(), now).map_err(refused)?;
                let ticket = state.cluster_mut().propose(change.clone());
                Ok::<_, Status>((change, planned, state.stored(ticket)))
            };
            let (change, planned, stored) = driver.ask(propose).await??;
            stored.await.map_err(Status::unavailable)?;
            tracing::info!(change = change.to_string(), by = by.name(), "policy changed");
            if let Change::RemoveAgent(agent) = &change {
                keyring.remove_agent(agent);
            }
            for event in events_of(change) {
                audit.record(&by, event);
            }
            driver.read(|cluster, _| report(cluster, planned)).await
        })
        .await
    }
}

/// A change of roles makes one event for each role. Any other change makes one event.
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
        Change::Drain(mut agents, _) => whole.agent = agents.pop().filter(|_| agents.is_empty()),
        Change::RemoveAgent(agent) => whole.agent = Some(agent),
        Change::Volume(_, volume) => {
            (whole.kind, whole.role, whole.agent) =
                (EventKind::Volume, Some(volume.role), Some(volume.agent))
        }
        Change::Setting(..) => {}
    }
    vec![whole]
}
