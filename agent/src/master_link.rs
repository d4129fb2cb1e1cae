//! One stream to the master.

use futures_util::stream::{self, StreamExt};
use offerd_model::limits;
use offerd_proto::v1::agent_service_client::AgentServiceClient;
use offerd_proto::{Access, ConnectError, v1};
use tokio::sync::mpsc;
use tonic::{Code, Streaming};

/// Why there is no stream any more.
#[derive(Debug)]
pub(crate) enum Broken {
    /// Trying again may help.
    Lost(String),
    /// The master will not have this agent as it is set up.
    Refused(String),
    /// An agent with a copy of its work folder has taken its place.
    Replaced(String),
}

impl From<tonic::Status> for Broken {
    fn from(status: tonic::Status) -> Self {
        let message = offerd_proto::describe(&status);
        match status.code() {
            Code::Unauthenticated
            | Code::PermissionDenied
            | Code::InvalidArgument
            | Code::FailedPrecondition => Self::Refused(message),
            Code::Aborted => {
                Self::Replaced(format!("{message}: give each agent its own --name and --work-dir"))
            }
            _ => Self::Lost(message),
        }
    }
}

#[derive(Debug)]
pub(crate) struct MasterLink {
    reports: mpsc::Sender<v1::AgentReport>,
    orders: Streaming<v1::AgentOrders>,
}

impl MasterLink {
    pub(crate) async fn connect(access: &Access) -> Result<offerd_proto::Connection, Broken> {
        offerd_proto::connect(access).await.map_err(|error| match error {
            ConnectError::Unreachable(_) => Broken::Lost(error.to_string()),
            ConnectError::Untrusted(_) => Broken::Refused(error.to_string()),
        })
    }

    pub(crate) async fn open(
        connection: offerd_proto::Connection,
        registration: Vec<v1::AgentReport>,
    ) -> Result<Self, Broken> {
        let (reports, mut queue) = mpsc::channel(limits::OUTBOX_MESSAGES);
        let outbound = stream::iter(registration)
            .chain(stream::poll_fn(move |context| queue.poll_recv(context)));
        let batches = offerd_proto::batched(outbound).map(|reports| v1::AgentReports { reports });
        let orders =
            AgentServiceClient::new(connection).attach(batches.boxed()).await?.into_inner();
        Ok(Self { reports, orders })
    }

    /// If the stream has ended, [`MasterLink::orders`] says why.
    pub(crate) fn send(&self, reports: Vec<v1::AgentReport>) -> Result<(), Broken> {
        let full = |report| {
            matches!(self.reports.try_send(report), Err(mpsc::error::TrySendError::Full(_)))
        };
        if reports.into_iter().any(full) {
            Err(Broken::Lost("the master has stopped reading".into()))
        } else {
            Ok(())
        }
    }

    pub(crate) fn sender(&self) -> mpsc::Sender<v1::AgentReport> {
        self.reports.clone()
    }

    /// Safe to cancel.
    pub(crate) async fn orders(&mut self) -> Result<Vec<v1::AgentOrder>, Broken> {
        let batch = self.orders.message().await?;
        batch
            .map(|batch| batch.orders)
            .ok_or_else(|| Broken::Lost("the master ended the stream".into()))
    }
}
