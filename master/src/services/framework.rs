use offerd_model::framework::{Call, Subscription};
use offerd_model::limits;
use offerd_proto::convert::encode_event;
use offerd_proto::v1;
use offerd_proto::v1::framework_service_server::FrameworkService;
use tonic::{Request, Response, Streaming};

use super::peer::{Inbound, outbound};
use super::{Replies, Reply, Services, invalid, refused};
use crate::driver::State;
use crate::outbox::Outbox;

#[tonic::async_trait]
impl FrameworkService for Services {
    type SubscribeStream = Replies<v1::FrameworkEvents>;

    async fn subscribe(
        &self,
        request: Request<Streaming<v1::FrameworkCalls>>,
    ) -> Reply<Self::SubscribeStream> {
        let mut inbound = Inbound::new(request.into_inner(), |batch| batch.calls);
        let subscription = Subscription::try_from(inbound.item().await?).map_err(invalid)?;
        let (outbox, events) = Outbox::new(limits::OUTBOX_MESSAGES);
        let admit = move |state: &mut State, link, now| {
            state.admit_framework(link, subscription, outbox, now).map_err(refused)
        };
        let handle =
            |state: &mut State, link, call, now| state.cluster.handle_call(link, call, now);
        inbound.attach(self.driver.clone(), admit, Call::try_from, handle).await?;
        Ok(Response::new(outbound(events, encode_event, |events| v1::FrameworkEvents { events })))
    }
}
