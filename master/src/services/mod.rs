//! The services of `offerd.v1`.

mod agent;
mod changes;
mod framework;
mod job;
mod leader;
mod operator;
mod past;
mod peer;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use offerd_cluster::Cluster;
use offerd_model::{Invalid, Term};
use tokio::sync::{Mutex, watch};
use tonic::{Response, Status};

use crate::driver::Handle;
use crate::history::Archive;
use crate::jobs::{Jobs, Shelf};
use crate::leadership::Office;
use crate::store::SharedStore;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Debug, Clone)]
pub(crate) struct Services {
    driver: Handle,
    store: SharedStore,
    jobs: Jobs,
    shelf: Arc<Shelf>,
    archive: Archive,
    /// Locked from the planning of a change until it is applied.
    changing: Arc<Mutex<()>>,
    /// Locked while a copy of the allocator exists, which may be large.
    dry_run: Arc<Mutex<()>>,
    term: Term,
    office: watch::Receiver<Office>,
}

impl Services {
    pub(crate) fn new(
        driver: Handle,
        store: SharedStore,
        term: Term,
        office: watch::Receiver<Office>,
        jobs: Jobs,
        shelf: Arc<Shelf>,
        archive: Archive,
    ) -> Self {
        Self {
            driver,
            store,
            jobs,
            shelf,
            archive,
            changing: Arc::default(),
            dry_run: Arc::default(),
            term,
            office,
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
        offerd_cluster::Error::Unavailable(message) => Status::unavailable(message),
        offerd_cluster::Error::TakenOver => Status::aborted(error.to_string()),
    }
}

fn internal(error: impl std::fmt::Display) -> Status {
    tracing::error!(%error, "a call failed");
    Status::internal(error.to_string())
}
