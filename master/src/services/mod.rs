//! The three services of `offerd.v1`.

mod agent;
mod changes;
mod framework;
mod operator;
mod peer;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use offerd_cluster::Cluster;
use offerd_model::Invalid;
use tokio::sync::Mutex;
use tonic::{Response, Status};

use crate::driver::Handle;
use crate::store::Store;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Debug, Clone)]
pub(crate) struct Services {
    driver: Handle,
    /// Locked from the planning of a change until it is applied.
    store: Arc<Mutex<Store>>,
    /// Locked while a copy of the allocator exists, which may be large.
    dry_run: Arc<Mutex<()>>,
    address: Arc<str>,
}

impl Services {
    pub(crate) fn new(driver: Handle, store: Store, address: String) -> Self {
        Self {
            driver,
            store: Arc::new(Mutex::new(store)),
            dry_run: Arc::default(),
            address: address.into(),
        }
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
