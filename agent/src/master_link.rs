//! The way to the master: dialling it, and then one stream.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use offerd_model::limits;
use offerd_proto::v1::agent_service_client::AgentServiceClient;
use offerd_proto::{Connection, Leader, Masters, v1};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tonic::{Code, Streaming};

use crate::pass::Pass;

/// Why there is no stream any more.
#[derive(Debug)]
pub(crate) enum Broken {
    /// Trying again may help.
    Lost(String),
    /// The master will not have this agent as it is set up.
    Refused(String),
    /// It has been removed, or an agent with a copy of its work folder has taken its place.
    Dismissed(String),
}

impl From<tonic::Status> for Broken {
    fn from(status: tonic::Status) -> Self {
        let message = offerd_proto::describe(&status);
        match status.code() {
            Code::Unauthenticated
            | Code::PermissionDenied
            | Code::InvalidArgument
            | Code::FailedPrecondition => Self::Refused(message),
            Code::Aborted => Self::Dismissed(message),
            _ => Self::Lost(message),
        }
    }
}

pub(crate) enum MasterLink {
    Dialling(BoxFuture<'static, Result<Leader, Broken>>),
    Open {
        reports: mpsc::Sender<v1::AgentReport>,
        orders: BoxStream<'static, tonic::Result<v1::AgentOrders>>,
        successor: BoxFuture<'static, Leader>,
        /// They end with the stream.
        answers: JoinSet<()>,
    },
}

pub(crate) enum Heard {
    /// By the first master, or by a later one than the present. [`MasterLink::open`] must follow.
    Answered(Box<Leader>),
    Orders(Vec<v1::AgentOrder>),
}

impl MasterLink {
    pub(crate) fn dial_after(pause: Duration, pass: Arc<Pass>) -> Self {
        let later = async move {
            tokio::time::sleep(pause).await;
            pass.dial().await
        };
        Self::Dialling(later.boxed())
    }

    /// Reports can be sent at once, and follow the registration.
    pub(crate) fn open(
        leader: Leader,
        masters: Masters,
        registration: Vec<v1::AgentReport>,
    ) -> Self {
        let (reports, mut queue) = mpsc::channel(limits::OUTBOX_MESSAGES);
        let outbound = stream::iter(registration)
            .chain(stream::poll_fn(move |context| queue.poll_recv(context)));
        let batches = offerd_proto::batched(outbound).map(|reports| v1::AgentReports { reports });

        Self::Open {
            reports,
            orders: stream::once(attach(leader.connection.clone(), batches)).try_flatten().boxed(),
            successor: async move { masters.successor(&leader).await }.boxed(),
            answers: JoinSet::new(),
        }
    }

    /// With no stream they are dropped, as the next registration tells all. If the stream has ended,
    /// [`MasterLink::next`] says why.
    pub(crate) fn send(&self, new: Vec<v1::AgentReport>) -> Result<(), Broken> {
        let Self::Open { reports, .. } = self else { return Ok(()) };
        let full =
            |report| matches!(reports.try_send(report), Err(mpsc::error::TrySendError::Full(_)));
        if new.into_iter().any(full) {
            Err(Broken::Lost("the master has stopped reading".into()))
        } else {
            Ok(())
        }
    }

    /// Sends a report when it is ready, if this stream is still open then.
    pub(crate) fn send_later(
        &mut self,
        report: impl Future<Output = v1::AgentReport> + Send + 'static,
    ) {
        let Self::Open { reports, answers, .. } = self else { return };
        while answers.try_join_next().is_some() {}
        let reports = reports.clone();
        answers.spawn(async move { _ = reports.send(report.await).await });
    }

    /// Safe to cancel. After an error, the link must be replaced.
    pub(crate) async fn next(&mut self) -> Result<Heard, Broken> {
        match self {
            Self::Dialling(dial) => dial.await.map(|leader| Heard::Answered(leader.into())),
            Self::Open { orders, successor, .. } => tokio::select! {
                batch = orders.try_next() => match batch? {
                    Some(batch) => Ok(Heard::Orders(batch.orders)),
                    None => Err(Broken::Lost("the master ended the stream".into())),
                },
                leader = successor => Ok(Heard::Answered(leader.into())),
            },
        }
    }
}

async fn attach(
    connection: Connection,
    reports: impl Stream<Item = v1::AgentReports> + Send + 'static,
) -> tonic::Result<Streaming<v1::AgentOrders>> {
    Ok(AgentServiceClient::new(connection).attach(reports).await?.into_inner())
}
