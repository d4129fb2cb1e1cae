//! The three services of `offerd.v1`.

mod agent;
mod framework;
mod operator;
mod peer;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use offerd_cluster::{Change, Cluster};
use offerd_model::Invalid;
use tokio::sync::Mutex;
use tonic::{Response, Status};

use crate::driver::Handle;
use crate::records;
use crate::store::Store;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Debug, Clone)]
pub(crate) struct Services {
    driver: Handle,
    /// Locked from the planning of a change until it is applied.
    store: Arc<Mutex<Store>>,
    address: Arc<str>,
}

impl Services {
    pub(crate) fn new(driver: Handle, store: Store, address: String) -> Self {
        Self { driver, store: Arc::new(Mutex::new(store)), address: address.into() }
    }

    /// Runs a request that the cluster may refuse.
    async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Cluster, offerd_model::Time) -> Result<T, offerd_cluster::Error>
        + Send
        + 'static,
    ) -> Result<T, Status> {
        self.driver.ask(|state, now| request(&mut state.cluster, now)).await?.map_err(refused)
    }

    /// Plans a change of policy, stores it, applies it, and reports on the cluster that results.
    /// Allocation goes on while the disk works.
    async fn change<P: Send + 'static, T: Send + 'static>(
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

fn invalid(error: Invalid) -> Status {
    Status::invalid_argument(error.to_string())
}

fn refused(error: offerd_cluster::Error) -> Status {
    match error {
        offerd_cluster::Error::Invalid(error) => invalid(error),
        offerd_cluster::Error::NotFound(message) => Status::not_found(message),
        offerd_cluster::Error::Conflict(message) => Status::failed_precondition(message),
    }
}

fn internal(error: impl std::fmt::Display) -> Status {
    tracing::error!(%error, "a call failed");
    Status::internal(error.to_string())
}
