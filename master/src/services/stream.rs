//! `StreamService`: joins a client's stream to one that the task's agent makes.
//!
//! What one side sends is itself the other side's reply. So nothing is read from one before the other can take it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use offerd_cluster::Cluster;
use offerd_model::events::EventKind;
use offerd_model::{TaskRecord, limits};
use offerd_proto::v1::open_stream::Purpose;
use offerd_proto::v1::stream_service_server::StreamService;
use offerd_proto::v1::{self, Frame};
use tokio::sync::oneshot;
use tonic::{Request, Status, Streaming};

use super::Backend;
use super::audit::Audit;
use super::history_queries::HistoryQueries;
use super::replies::{Replies, Reply, parse, while_leading};
use super::switchboard::{Switchboard, Waiting};
use crate::access::{Caller, Keyring, caller};
use crate::driver::{DriverHandle, DriverState};
use crate::error::status::refused;
use crate::history::event;

const ANSWER_WITHIN: Duration = Duration::from_secs(20);
/// How much of a command or a path an event has.
const EVENT_BYTES: usize = 200;

#[derive(Debug)]
pub(super) struct StreamApi {
    driver: DriverHandle,
    history: HistoryQueries,
    keyring: Arc<Keyring>,
    switchboard: Arc<Switchboard<Streaming<Frame>>>,
    audit: Audit,
}

impl StreamApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            driver: backend.driver.clone(),
            history: HistoryQueries::new(backend.driver.clone(), &backend.archives, backend.term),
            keyring: backend.keyring.clone(),
            switchboard: Arc::default(),
            audit: Audit::new(backend),
        }
    }

    fn record(&self, by: &Caller, task: &TaskRecord, purpose: &Purpose) {
        let cut = |text: String| {
            offerd_model::Invalid::new(&text[..text.floor_char_boundary(EVENT_BYTES)])
        };
        let what = match purpose {
            Purpose::Input(_) => "its input was opened".into(),
            Purpose::Exec(exec) => format!("exec of {}", cut(exec.command.join(" "))),
            Purpose::Copy(path) => format!("cp of {}", cut(path.clone())),
            // No connection is made to port 0. A client asks for it to learn whether it may forward.
            Purpose::Forward(0) => return,
            Purpose::Forward(port) => format!("forward of port {port}"),
        };
        let mut event =
            event(EventKind::Stream, format!("task {} of {}: {what}", task.id, task.role));
        (event.task, event.role, event.agent) =
            (Some(task.id), Some(task.role.clone()), Some(task.agent.clone()));
        // A browser makes a connection for each picture.
        if !matches!(purpose, Purpose::Forward(_))
            || self.switchboard.is_news(by.name(), &event.summary)
        {
            self.audit.record(by, event);
        }
    }
}

#[tonic::async_trait]
impl StreamService for StreamApi {
    type OpenStream = Replies<Frame>;
    type AnswerStream = Replies<Frame>;

    async fn open(&self, request: Request<Streaming<Frame>>) -> Reply<Self::OpenStream> {
        let (by, mut from_client) = (caller(&request), request.into_inner());
        let open = from_client.message().await?.and_then(|frame| frame.open).unwrap_or_default();
        let purpose = open
            .purpose
            .clone()
            .ok_or_else(|| Status::invalid_argument("the first frame must say what to open"))?;
        if prost::Message::encoded_len(&open) > limits::COMMAND_BYTES {
            return Err(Status::invalid_argument(format!(
                "the command is over {} KiB",
                limits::COMMAND_BYTES >> 10
            )));
        }
        let task = self.history.find_task(parse(&open.task_id)?, &by).await?.record;
        if !by.is_operator() && task.submitted_by.as_deref() != Some(by.name()) {
            return Err(by.denied(format_args!(
                "did not submit task {}: only its owner and operators can reach into it",
                task.id
            )));
        }
        by.check_user(task.user.as_deref())?;

        let agent = task.agent.clone();
        let is_back = move |cluster: &Cluster| cluster.stream_link(&agent).is_ok();
        self.driver.wait_for_returning_agent(is_back).await?;

        let ((answer, answered), agent) = (oneshot::channel(), task.agent.clone());
        let line = self
            .switchboard
            .wait(by.name(), Waiting { agent: agent.clone(), from_client, answer })?;
        let order = v1::StreamOrder { ticket: line.ticket(), open: Some(open) };
        let tell = move |state: &mut DriverState, now| state.order_stream(&agent, order, now);
        self.driver.ask(tell).await?.map_err(refused)?;
        self.record(&by, &task, &purpose);
        let from_agent =
            tokio::time::timeout(ANSWER_WITHIN, answered).await.ok().and_then(Result::ok);
        let from_agent = from_agent
            .ok_or_else(|| Status::unavailable(format!("agent {} does not answer", task.agent)))?;
        while_leading(
            &self.driver,
            from_agent.map_err(move |_| {
                let _line = &line;
                Status::unavailable(format!("the connection to agent {} broke", task.agent))
            }),
        )
    }

    async fn answer(&self, request: Request<Streaming<Frame>>) -> Reply<Self::AnswerStream> {
        let (by, mut from_agent) = (caller(&request), request.into_inner());
        let ticket = from_agent.message().await?.unwrap_or_default().ticket;
        let gone = || Status::not_found("no client waits with that ticket");
        let Waiting { agent, from_client, answer } =
            self.switchboard.take(ticket).ok_or_else(gone)?;
        self.keyring.check_agent(&agent, &by)?;
        answer.send(from_agent).map_err(|_| gone())?;
        while_leading(&self.driver, from_client.boxed())
    }
}
