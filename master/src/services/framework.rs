use offerd_model::framework::{Call, Subscription};
use offerd_model::limits;
use offerd_proto::convert::encode_event;
use offerd_proto::v1;
use offerd_proto::v1::framework_service_server::FrameworkService;
use tonic::{Request, Response, Status, Streaming};

use super::peer::{Inbound, outbound};
use super::{Replies, Reply, Services, invalid, refused};
use crate::access::{Caller, caller};
use crate::driver::State;
use crate::outbox::Outbox;

#[tonic::async_trait]
impl FrameworkService for Services {
    type SubscribeStream = Replies<v1::FrameworkEvents>;

    async fn subscribe(
        &self,
        request: Request<Streaming<v1::FrameworkCalls>>,
    ) -> Reply<Self::SubscribeStream> {
        let by = caller(&request);
        let mut inbound = Inbound::new(request.into_inner(), |batch| batch.calls);
        let mut subscription = Subscription::try_from(inbound.item().await?).map_err(invalid)?;
        subscription.reach = by.reach.clone();
        let (outbox, events) = Outbox::new(limits::OUTBOX_MESSAGES);
        let admit = move |state: &mut State, link, now| {
            state.admit_framework(link, subscription, outbox, now).map_err(refused)
        };
        let handle =
            |state: &mut State, link, call, now| state.cluster.handle_call(link, call, now);
        inbound.attach(self.driver.clone(), admit, move |wire| decode(wire, &by), handle).await?;
        Ok(Response::new(outbound(events, encode_event, |events| v1::FrameworkEvents { events })))
    }
}

/// The cluster lets a framework touch only its own demands, offers and tasks, so this is all that is left to check.
fn decode(wire: v1::FrameworkCall, by: &Caller) -> Result<Call, Status> {
    let mut call = Call::try_from(wire).map_err(invalid)?;
    match &mut call {
        Call::SetDemand(demand) => by.admit_role(&mut demand.role)?,
        Call::Accept(accept) => {
            accept.launches.iter_mut().try_for_each(|launch| by.admit_task(&mut launch.spec))?
        }
        _ => {}
    }
    Ok(call)
}
