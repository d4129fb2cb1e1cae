use futures_util::stream::{self, StreamExt};
use offerd_cluster::Link;
use offerd_model::agent::{AgentSpec, KnownTask, Report};
use offerd_model::events::EventKind;
use offerd_model::{AgentName, Time, limits};
use offerd_proto::v1;
use offerd_proto::v1::agent_order::Order as WireOrder;
use offerd_proto::v1::agent_report::Report as WireReport;
use offerd_proto::v1::agent_service_server::AgentService;
use tonic::{Request, Response, Status, Streaming};

use super::peer::{Inbound, outbound};
use super::{Replies, Reply, Services, internal, invalid, parse, refused};
use crate::access::caller;
use crate::driver::{AgentLink, AgentMail, State};
use crate::events::event;
use crate::outbox::Outbox;
use crate::output_reads::OutputReads;

/// Small, since every agent may be fetching at once.
const PIECE_BYTES: usize = 64 << 10;

enum Input {
    Report(Report),
    Output(v1::OutputReport),
    /// A report of a later release.
    Unknown,
}

#[tonic::async_trait]
impl AgentService for Services {
    type AttachStream = Replies<v1::AgentOrders>;
    type FetchFilesStream = Replies<v1::FilesPiece>;

    async fn join(&self, request: Request<v1::JoinRequest>) -> Reply<v1::JoinResponse> {
        let (name, instance): (AgentName, _) =
            (parse(&request.get_ref().name)?, request.get_ref().instance);
        let name =
            self.ask(move |cluster, _| cluster.check_name(&name, instance).map(|()| name)).await?;
        let (this, by) = (self.clone(), caller(&request));
        let join = async move {
            let token = this.keyring.join(&name, &by).await?;
            let mut event = event(EventKind::Access, format!("agent {name} joined"));
            event.agent = Some(name);
            this.record(&by, event);
            Ok(Response::new(v1::JoinResponse { token }))
        };
        // In a task of its own: a caller that hangs up must not escape the event.
        tokio::spawn(join).await.map_err(internal)?
    }

    async fn fetch_files(
        &self,
        request: Request<v1::FetchFilesRequest>,
    ) -> Reply<Self::FetchFilesStream> {
        let files = self.shelf.fetch(&request.get_ref().sha256.parse().map_err(invalid)?).await?;
        let starts = (0..files.bytes().len()).step_by(PIECE_BYTES);
        let piece = move |start| {
            Ok(v1::FilesPiece {
                data: files.bytes()[start..].iter().take(PIECE_BYTES).copied().collect(),
            })
        };
        Ok(Response::new(stream::iter(starts).map(piece).boxed()))
    }

    async fn attach(
        &self,
        request: Request<Streaming<v1::AgentReports>>,
    ) -> Reply<Self::AttachStream> {
        let by = caller(&request);
        let mut inbound = Inbound::new(request.into_inner(), |batch| batch.reports);
        let (spec, known) = read_registration(&mut inbound).await?;
        self.keyring.check_agent(&spec.name, &by)?;
        let (outbox, mail) = Outbox::new(limits::OUTBOX_MESSAGES + known.len());
        let admit = move |state: &mut State, link, now| {
            state.cluster.register(link, spec, known, now).map_err(refused)?;
            state.agents.insert(link, AgentLink { outbox, reads: OutputReads::default() });
            Ok(())
        };
        inbound.attach(self.driver.clone(), admit, decode, handle).await?;
        Ok(Response::new(outbound(mail, encode, |orders| v1::AgentOrders { orders })))
    }
}

async fn read_registration(
    inbound: &mut Inbound<v1::AgentReports, v1::AgentReport>,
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

fn handle(state: &mut State, link: Link, input: Input, now: Time) {
    match input {
        Input::Report(report) => state.cluster.handle_report(link, report, now),
        Input::Output(output) => {
            if let Some(agent) = state.agents.get_mut(&link) {
                agent.reads.answer(output);
            }
        }
        Input::Unknown => {}
    }
}

fn encode(mail: AgentMail, wire: &mut Vec<v1::AgentOrder>) {
    let order = match mail {
        AgentMail::Order(order) => order.into(),
        AgentMail::Read(read) => WireOrder::Output(read),
    };
    wire.push(v1::AgentOrder { order: Some(order) });
}
