//! `FrameworkService`: the stream of a framework.

use futures_util::TryStreamExt;
use offerd_model::framework::{Call, Subscription};
use offerd_model::limits;
use offerd_proto::convert::encode_event;
use offerd_proto::v1;
use offerd_proto::v1::framework_service_server::FrameworkService;
use tonic::{Request, Response, Status, Streaming};

use super::Backend;
use super::peer_stream::{Inbound, outbound};
use super::replies::{Replies, Reply};
use crate::access::{Caller, caller};
use crate::driver::{DriverHandle, DriverState, Outbox};
use crate::error::status::invalid;

#[derive(Debug)]
pub(super) struct FrameworkApi {
    driver: DriverHandle,
}

impl FrameworkApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self { driver: backend.driver.clone() }
    }
}

#[tonic::async_trait]
impl FrameworkService for FrameworkApi {
    type SubscribeStream = Replies<v1::FrameworkEvents>;

    async fn subscribe(
        &self,
        request: Request<Streaming<v1::FrameworkCalls>>,
    ) -> Reply<Self::SubscribeStream> {
        let by = caller(&request);
        let mut inbound = Inbound::new(request.into_inner().map_ok(|batch| batch.calls));
        let mut subscription = Subscription::try_from(inbound.item().await?).map_err(invalid)?;
        (subscription.reach, subscription.person) = (by.reach().clone(), Some(by.name().into()));
        if let Some(id) = subscription.resume.filter(|_| by.is_for_own_jobs_only())
            && let Some(person) =
                self.driver.read(move |cluster, _| cluster.person_of(id).map(String::from)).await?
        {
            by.check_own(Some(&person), format_args!("framework {id}"))?;
        }
        let (outbox, events) = Outbox::new(limits::OUTBOX_MESSAGES);
        let connect =
            |state: &mut DriverState, now| state.subscribe_framework(subscription, outbox, now);
        let handle = |state: &mut DriverState, link, call, now| {
            state.cluster_mut().handle_call(link, call, now)
        };
        inbound.attach(self.driver.clone(), connect, move |wire| decode(wire, &by), handle).await?;
        Ok(Response::new(outbound(events, encode_event, |events| v1::FrameworkEvents { events })))
    }
}

/// The cluster lets a framework touch only its own demands, offers and tasks. So all that is left to
/// check against the credential is the role of a demand and the user of a task.
fn decode(wire: v1::FrameworkCall, by: &Caller) -> Result<Call, Status> {
    let mut call = Call::try_from(wire).map_err(invalid)?;
    match &mut call {
        Call::SetDemand(demand) => by.admit_role(&mut demand.role)?,
        Call::Accept(accept) => {
            for spec in accept.launches.iter_mut().map(|launch| &mut launch.spec) {
                by.admit_task(spec)?;
                if spec.job.is_some() || !spec.keep.is_empty() || !spec.inputs.is_empty() {
                    return Err(Status::invalid_argument(
                        "only the task of a detached job can have a job's id, outputs, a checkpoint or inputs",
                    ));
                }
            }
        }
        _ => {}
    }
    Ok(call)
}
