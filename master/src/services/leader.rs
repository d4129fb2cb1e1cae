//! `LeaderService`, through which a peer learns who leads and notices when that master falls silent.

use futures_util::stream::{self, StreamExt};
use offerd_model::{Term, VERSION};
use offerd_proto::v1::leader_service_server::LeaderService;
use offerd_proto::{HEARTBEAT_EVERY, v1};
use tokio::sync::watch;
use tonic::{Request, Response};

use super::Backend;
use super::replies::{Replies, Reply};
use crate::driver::DriverHandle;
use crate::election::LeaderStatus;

#[derive(Debug, Clone)]
pub(super) struct LeaderApi {
    term: Term,
    status: watch::Receiver<LeaderStatus>,
    driver: DriverHandle,
}

impl LeaderApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self { term: backend.term, status: backend.leader.clone(), driver: backend.driver.clone() }
    }

    fn describe(&self) -> v1::Leader {
        let status = self.status.borrow();
        v1::Leader {
            term: self.term.0,
            master: Some(v1::Master {
                address: status.address().to_string(),
                version: VERSION.into(),
            }),
            suspended: status.suspension().is_some(),
            capabilities: offerd_model::Capabilities::KNOWN.names(),
            elected: status.is_elected(),
            standbys: status.standbys().iter().cloned().map(Into::into).collect(),
        }
    }
}

#[tonic::async_trait]
impl LeaderService for LeaderApi {
    type WatchLeaderStream = Replies<v1::Leader>;

    /// A standalone master answers once. An elected one repeats its answer until its term ends.
    async fn watch_leader(
        &self,
        _: Request<v1::WatchLeaderRequest>,
    ) -> Reply<Self::WatchLeaderStream> {
        let first = self.describe();
        let heartbeats = stream::unfold(first.elected.then(|| self.clone()), async |this| {
            let this = this?;
            let has_stopped =
                tokio::time::timeout(HEARTBEAT_EVERY, this.driver.stopped()).await.is_ok();
            if has_stopped { None } else { Some((this.describe(), Some(this))) }
        });
        Ok(Response::new(stream::iter([first]).chain(heartbeats).map(Ok).boxed()))
    }
}
