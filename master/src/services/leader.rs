use futures_util::stream::{self, StreamExt};
use offerd_model::VERSION;
use offerd_proto::v1::leader_service_server::LeaderService;
use offerd_proto::{HEARTBEAT_EVERY, v1};
use tonic::{Request, Response};

use super::{Replies, Reply, Services};

#[tonic::async_trait]
impl LeaderService for Services {
    type WatchLeaderStream = Replies<v1::Leader>;

    async fn watch_leader(
        &self,
        _: Request<v1::WatchLeaderRequest>,
    ) -> Reply<Self::WatchLeaderStream> {
        let first = self.describe_leader();
        let heartbeats = stream::unfold(first.elected.then(|| self.clone()), async |this| {
            let this = this?;
            tokio::time::timeout(HEARTBEAT_EVERY, this.driver.stopped()).await.err()?;
            Some((this.describe_leader(), Some(this)))
        });
        Ok(Response::new(stream::iter([first]).chain(heartbeats).map(Ok).boxed()))
    }
}

impl Services {
    fn describe_leader(&self) -> v1::Leader {
        let office = self.office.borrow();
        v1::Leader {
            term: self.term.0,
            master: Some(v1::Master {
                address: office.address.to_string(),
                version: VERSION.into(),
            }),
            suspended: office.doubt().is_some(),
            elected: office.sure_until.is_some(),
            standbys: office.standbys.iter().cloned().map(Into::into).collect(),
        }
    }
}
