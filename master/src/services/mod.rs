//! The gRPC server, and one type for each service of `offerd.v1`.
//!
//! A service decodes a request, checks it against the caller's roles and users, and hands it to the
//! driver or another part of the leader. The files that are not named after a service hold what
//! several services share.

mod access;
mod admission;
mod agent;
mod artifact;
mod audit;
mod changes;
mod framework;
mod history_queries;
mod job;
mod job_watch;
mod leader;
mod operator;
mod peer_stream;
mod replies;
mod schedule;
mod secret;
mod server;
mod service;
mod service_watch;
mod stream;
mod switchboard;
mod task_results;
mod uploads;
mod volume;

use std::sync::Arc;

use offerd_model::Term;
use tokio::sync::watch;

pub(crate) use self::server::{serve, serve_refusals};
use crate::access::Keyring;
use crate::controllers::{Jobs, Services};
use crate::driver::{DriverHandle, FairShareCache};
use crate::election::LeaderStatus;
use crate::history::{Archives, EventLog};
use crate::secrets::Vault;
use crate::stores::{ArtifactStore, SharedStore};

/// Handles to the parts of a leader, for one term. Each service copies the ones that it needs.
#[derive(Debug)]
pub(crate) struct Backend {
    pub(crate) term: Term,
    pub(crate) leader: watch::Receiver<LeaderStatus>,
    pub(crate) driver: DriverHandle,
    pub(crate) fair_shares: FairShareCache,
    pub(crate) jobs: Jobs,
    pub(crate) services: Services,
    pub(crate) store: SharedStore,
    pub(crate) artifacts: Arc<ArtifactStore>,
    pub(crate) archives: Archives,
    pub(crate) events: Arc<EventLog>,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) vault: Arc<Vault>,
}
