//! The stream of reports to the master and orders from it.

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
use tonic::Streaming;

use super::{Broken, Dialer};

/// The connection to the master, which is either being dialled or open.
pub(crate) enum MasterLink {
    Dialling(BoxFuture<'static, Result<Leader, Broken>>),
    Open {
        reports: mpsc::Sender<v1::AgentReport>,
        orders: BoxStream<'static, tonic::Result<v1::AgentOrders>>,
        /// Completes if a master of a later term appears.
        successor: BoxFuture<'static, Leader>,
        /// The reads of output that are under way. They are cancelled with the stream.
        answers: JoinSet<()>,
    },
}

pub(crate) enum LinkEvent {
    /// A leader has answered the dial, or has replaced the present one. The caller must now call
    /// [`MasterLink::open`].
    Answered(Box<Leader>),
    Orders(Vec<v1::AgentOrder>),
}

impl MasterLink {
    pub(crate) fn dial_after(pause: Duration, dialer: Arc<Dialer>) -> Self {
        let later = async move {
            tokio::time::sleep(pause).await;
            dialer.dial().await
        };
        Self::Dialling(later.boxed())
    }

    /// Opens a stream that begins with `registration`. Reports can be sent at once, and queue behind it.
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

    /// Queues reports. With no stream they are dropped, since the next registration lists every task.
    /// A stream that has ended is no error here: [`MasterLink::next`] says why it ended.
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

    /// Waits for the master. It is safe to cancel. After an error, the link must be replaced.
    pub(crate) async fn next(&mut self) -> Result<LinkEvent, Broken> {
        match self {
            Self::Dialling(dial) => dial.await.map(|leader| LinkEvent::Answered(leader.into())),
            Self::Open { orders, successor, .. } => tokio::select! {
                batch = orders.try_next() => match batch? {
                    Some(batch) => Ok(LinkEvent::Orders(batch.orders)),
                    None => Err(Broken::Lost("the master ended the stream".into())),
                },
                leader = successor => Ok(LinkEvent::Answered(leader.into())),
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
