//! `AgentService`: an agent joins, attaches its stream, and fetches the files of its tasks.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use offerd_cluster::Link;
use offerd_model::agent::{AgentSpec, KnownTask, Report};
use offerd_model::events::EventKind;
use offerd_model::{AgentName, Time, limits};
use offerd_proto::v1;
use offerd_proto::v1::agent_order::Order as WireOrder;
use offerd_proto::v1::agent_report::Report as WireReport;
use offerd_proto::v1::agent_service_server::AgentService;
use tonic::{Request, Response, Status, Streaming};

use super::Backend;
use super::audit::Audit;
use super::peer_stream::{Inbound, outbound};
use super::replies::{Replies, Reply, parse, reply, to_completion};
use crate::access::{Keyring, caller};
use crate::driver::{AgentMessage, DriverHandle, DriverState, Outbox};
use crate::error::status::invalid;
use crate::history::event;
use crate::secrets::Vault;
use crate::stores::ArtifactStore;

/// What an agent sends after it has registered.
enum Input {
    Report(Report),
    Output(v1::OutputReport),
    /// A kind of report that only a later release knows.
    Unknown,
}

#[derive(Debug)]
pub(super) struct AgentApi {
    driver: DriverHandle,
    keyring: Arc<Keyring>,
    artifacts: Arc<ArtifactStore>,
    vault: Arc<Vault>,
    audit: Audit,
}

impl AgentApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            driver: backend.driver.clone(),
            keyring: backend.keyring.clone(),
            artifacts: backend.artifacts.clone(),
            vault: backend.vault.clone(),
            audit: Audit::new(backend),
        }
    }
}

#[tonic::async_trait]
impl AgentService for AgentApi {
    type AttachStream = Replies<v1::AgentOrders>;
    type FetchFilesStream = Replies<v1::FilesPiece>;

    async fn join(&self, request: Request<v1::JoinRequest>) -> Reply<v1::JoinResponse> {
        let by = caller(&request);
        let v1::JoinRequest { name, instance } = request.into_inner();
        let name: AgentName = parse(&name)?;
        let name = self
            .driver
            .request(move |cluster, _| cluster.check_name(&name, instance).map(|()| name))
            .await?;
        let (keyring, audit) = (self.keyring.clone(), self.audit.clone());
        to_completion(async move {
            let token = keyring.join(&name, &by).await?;
            let mut event = event(EventKind::Access, format!("agent {name} joined"));
            event.agent = Some(name);
            audit.record(&by, event);
            reply(v1::JoinResponse { token })
        })
        .await
    }

    async fn fetch_files(
        &self,
        request: Request<v1::FetchFilesRequest>,
    ) -> Reply<Self::FetchFilesStream> {
        let pieces = self.artifacts.files.open(&parse(&request.get_ref().sha256)?).await?.pieces;
        Ok(Response::new(pieces.map_ok(|data| v1::FilesPiece { data }).boxed()))
    }

    async fn attach(
        &self,
        request: Request<Streaming<v1::AgentReports>>,
    ) -> Reply<Self::AttachStream> {
        let by = caller(&request);
        let mut inbound = Inbound::new(request.into_inner().map_ok(|batch| batch.reports));
        let (spec, known) = read_registration(&mut inbound).await?;
        self.keyring.check_agent(&spec.name, &by)?;
        let (outbox, messages) = Outbox::new(limits::OUTBOX_MESSAGES + known.len());
        let connect = |state: &mut DriverState, now| state.register_agent(spec, known, outbox, now);
        inbound.attach(self.driver.clone(), connect, decode, handle).await?;
        let vault = self.vault.clone();
        let encode = move |message, wire: &mut _| encode(message, &vault, wire);
        Ok(Response::new(outbound(messages, encode, |orders| v1::AgentOrders { orders })))
    }
}

/// Reads what opens an agent's stream: `Register`, and then each task that the agent has.
async fn read_registration(
    inbound: &mut Inbound<v1::AgentReport>,
) -> Result<(AgentSpec, Vec<KnownTask>), Status> {
    let Some(WireReport::Register(register)) = inbound.item().await?.report else {
        return Err(Status::invalid_argument("the first report must be Register"));
    };
    let count = register.task_count as usize;
    if count > limits::AGENT_TASKS {
        return Err(Status::invalid_argument(format!(
            "an agent can have {} tasks at most",
            limits::AGENT_TASKS
        )));
    }
    let (spec, mut known) = (register.try_into().map_err(invalid)?, Vec::new());
    while known.len() < count {
        let Some(WireReport::KnownTask(task)) = inbound.item().await?.report else {
            return Err(Status::invalid_argument("Register must be followed by task_count tasks"));
        };
        known.push(task.try_into().map_err(invalid)?);
    }
    Ok((spec, known))
}

fn decode(wire: v1::AgentReport) -> Result<Input, Status> {
    match wire.report {
        Some(WireReport::Output(output)) => Ok(Input::Output(output)),
        Some(report) => report.try_into().map(Input::Report).map_err(invalid),
        None => Ok(Input::Unknown),
    }
}

fn handle(state: &mut DriverState, link: Link, input: Input, now: Time) {
    match input {
        Input::Report(Report::Status(task, status)) => {
            let report = Report::Status(task, state.cluster().undate(status));
            state.cluster_mut().handle_report(link, report, now)
        }
        Input::Report(report) => state.cluster_mut().handle_report(link, report, now),
        Input::Output(output) => state.answer_output(link, output),
        Input::Unknown => {}
    }
}

fn encode(message: AgentMessage, vault: &Vault, wire: &mut Vec<v1::AgentOrder>) {
    let order = match message {
        AgentMessage::Order(mut order) => {
            vault.supply(&mut order);
            order.into()
        }
        AgentMessage::ReadOutput(read) => WireOrder::Output(read),
        AgentMessage::OpenStream(order) => WireOrder::Stream(order),
    };
    wire.push(v1::AgentOrder { order: Some(order) });
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    #[tokio::test]
    async fn an_agent_that_announces_too_many_tasks_is_refused_before_they_are_read() {
        let task_count = limits::AGENT_TASKS as u32 + 1;
        let report = Some(WireReport::Register(v1::Register { task_count, ..Default::default() }));
        let mut inbound = Inbound::new(stream::iter([Ok(vec![v1::AgentReport { report }])]));
        let refusal = read_registration(&mut inbound).await.unwrap_err();
        assert_eq!(refusal.message(), "an agent can have 100000 tasks at most");
    }
}
