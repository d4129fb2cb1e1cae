//! Services. One task, the [`ServiceController`], runs them all, and the gRPC server reaches it through [`Services`].
//!
//! The logic of a single service is the crate `offerd_services`, which does no I/O.

mod controller;
mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;

use offerd_model::FilesId;
use offerd_model::service::{ServiceChange, ServiceEndpoints, ServiceView};
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

pub(crate) use self::controller::ServiceController;
pub(crate) use self::requests::ServiceRequest;
use crate::error::status::stopping;
use crate::records::services::ServiceKey;

type Reply = oneshot::Sender<Result<ServiceChange, Status>>;

/// Each service as it was after the last round. A value is replaced only when it changes, so a watcher can compare pointers.
pub(crate) type Directory = BTreeMap<ServiceKey, (Arc<ServiceView>, Arc<ServiceEndpoints>)>;

#[derive(Debug, Clone)]
pub(crate) struct Services {
    requests: mpsc::Sender<(ServiceRequest, Reply)>,
    directory: watch::Receiver<Directory>,
}

impl Services {
    /// Returns once the request is carried out and stored.
    pub(crate) async fn request(&self, request: ServiceRequest) -> Result<ServiceChange, Status> {
        let (reply, answer) = oneshot::channel();
        self.requests.send((request, reply)).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())?
    }

    /// The archives of all the versions that are kept.
    pub(crate) fn files(&self) -> Vec<FilesId> {
        let directory = self.directory.borrow();
        let versions = directory.values().flat_map(|(service, _)| &service.versions);
        versions.filter_map(|version| version.files.clone()).collect()
    }

    /// Reading it never waits for the controller or a write.
    pub(crate) fn directory(&self) -> watch::Receiver<Directory> {
        self.directory.clone()
    }
}
