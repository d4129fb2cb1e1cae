//! Stopping tasks, frameworks and offers.
//!
//! Unlike a change of policy, a stop takes effect first and is stored afterwards. It has to work even
//! when the master's disk is full.

use std::sync::Arc;
use std::time::Duration;

use offerd_cluster::Cluster;
use offerd_model::events::{EventKind, EventView};
use offerd_model::views::TaskView;
use offerd_model::{FrameworkId, OfferId, TaskId, Time};
use tonic::Status;

use crate::access::Caller;
use crate::driver::{DriverHandle, DriverState};
use crate::error::status::{refused, unstored};
use crate::history::event;
use crate::services::Backend;
use crate::services::audit::Audit;

#[derive(Debug, Clone, Copy)]
pub(super) enum TaskStop {
    Kill,
    Revoke,
}

#[derive(Debug)]
pub(super) struct Stops {
    driver: DriverHandle,
    audit: Audit,
}

impl Stops {
    pub(super) fn new(backend: &Backend) -> Self {
        Self { driver: backend.driver.clone(), audit: Audit::new(backend) }
    }

    pub(super) async fn stop_task(
        &self,
        id: TaskId,
        stop: TaskStop,
        grace: Option<Duration>,
        by: Arc<Caller>,
    ) -> Result<TaskView, Status> {
        let action = move |cluster: &mut Cluster, by: &Caller, now| {
            let record = cluster.task(id).map_err(refused)?.record;
            by.check_role(&record.role, format_args!("task {id}"))?;
            by.check_own(record.submitted_by.as_deref(), format_args!("task {id}"))?;
            let (stopped, done) = match stop {
                TaskStop::Kill => (cluster.kill(id, grace, now), "killed"),
                TaskStop::Revoke => (cluster.revoke(id, grace, now), "revoked"),
            };
            let task = stopped.and_then(|()| cluster.task(id)).map_err(refused)?;
            let mut event = event(EventKind::Stop, format!("task {id} of {} {done}", record.role));
            event.task = Some(id);
            event.role = Some(record.role.clone());
            event.agent = Some(record.agent.clone());
            Ok((task, event))
        };
        self.act_then_store(by, action).await
    }

    pub(super) async fn tear_down(&self, id: FrameworkId, by: Arc<Caller>) -> Result<(), Status> {
        let action = move |cluster: &mut Cluster, by: &Caller, now| {
            let role = cluster.sole_role_of(id).cloned();
            cluster.check_owner(id, by.reach()).map_err(refused)?;
            if cluster.has_framework(id) {
                by.check_own(cluster.person_of(id), format_args!("framework {id}"))?;
            }
            cluster.teardown(id, now).map_err(refused)?;
            let mut event = event(EventKind::Stop, format!("framework {id} torn down"));
            event.role = role;
            Ok(((), event))
        };
        self.act_then_store(by, action).await
    }

    /// Offers do not outlive a term, so nothing is stored.
    pub(super) async fn rescind(&self, id: OfferId, by: &Caller) -> Result<(), Status> {
        let look = move |cluster: &mut Cluster, _| {
            let (role, framework) = cluster.holder_of_offer(id)?;
            Ok((role.clone(), cluster.person_of(framework).map(String::from)))
        };
        let (role, person) = self.driver.request(look).await?;
        by.check_role(&role, format_args!("offer {id}"))?;
        by.check_own(person.as_deref(), format_args!("offer {id}"))?;
        self.driver.request(move |cluster, now| cluster.rescind(id, now)).await?;
        let mut event = event(EventKind::Stop, format!("offer {id} to {role} rescinded"));
        event.role = Some(role);
        self.audit.record(by, event);
        Ok(())
    }

    async fn act_then_store<T: Send + 'static>(
        &self,
        by: Arc<Caller>,
        action: impl FnOnce(&mut Cluster, &Caller, Time) -> Result<(T, EventView), Status>
        + Send
        + 'static,
    ) -> Result<T, Status> {
        let audit = self.audit.clone();
        let act = move |state: &mut DriverState, now| {
            let (result, event) = action(state.cluster_mut(), &by, now)?;
            audit.record(&by, event);
            let ticket = state.cluster_mut().checkpoint();
            Ok::<_, Status>((result, state.stored(ticket)))
        };
        let (result, stored) = self.driver.ask(act).await??;
        stored.await.map_err(unstored)?;
        Ok(result)
    }
}
