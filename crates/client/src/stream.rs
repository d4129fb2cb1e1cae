//! Keeps a framework's stream open, in a task of its own. It only moves messages.

use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt};
use offerd_model::framework::{Event, Subscription};
use offerd_proto::convert::EventDecoder;
use offerd_proto::v1::framework_service_client::FrameworkServiceClient;
use offerd_proto::{Access, Backoff, Connection, v1};
use tokio::sync::mpsc;

use crate::operator::call;
use crate::{Error, ErrorKind};

/// Where to put calls for one stream. Sending cannot wait, as a framework's methods do not. What
/// can pile up is bounded by its offers and tasks.
pub(crate) type Calls = mpsc::UnboundedSender<v1::FrameworkCall>;

#[derive(Debug)]
pub(crate) enum Arrival {
    /// A new stream, and its first event. What is sent on an older one goes nowhere.
    Opened(Calls, Event),
    Event(Event),
    Broke(Error),
    /// The last arrival.
    Ended(Result<(), Error>),
}

/// A failure of the first stream is final, so that a program says at once that it cannot start.
pub(crate) async fn keep_open(
    access: Arc<Access>,
    first: Connection,
    mut subscription: Subscription,
    arrivals: mpsc::Sender<Arrival>,
) {
    let (mut connection, mut backoff, mut subscribed) = (Ok(first), Backoff::default(), false);
    let end = loop {
        let mut opened = false;
        let end = match connection {
            Ok(connection) => relay(connection, &mut subscription, &arrivals, &mut opened).await,
            Err(error) => Err(error),
        };
        subscribed |= opened;
        match end {
            Err(error) if subscribed && error.kind() == ErrorKind::Unavailable => {
                if opened {
                    backoff = Backoff::default();
                    _ = arrivals.send(Arrival::Broke(error)).await;
                }
            }
            end => break end,
        }
        tokio::time::sleep(backoff.next_pause()).await;
        connection = offerd_proto::connect(&access).await.map_err(Error::from_connect);
    };
    _ = arrivals.send(Arrival::Ended(end)).await;
}

fn outbound() -> (Calls, impl Stream<Item = v1::FrameworkCalls> + Send) {
    let (calls, mut queue) = mpsc::unbounded_channel();
    let batches = offerd_proto::batched(stream::poll_fn(move |context| queue.poll_recv(context)));
    (calls, batches.map(|calls| v1::FrameworkCalls { calls }))
}

async fn relay(
    connection: Connection,
    subscription: &mut Subscription,
    arrivals: &mpsc::Sender<Arrival>,
    opened: &mut bool,
) -> Result<(), Error> {
    let (calls, outbound) = outbound();
    _ = calls.send((&*subscription).into());
    let mut inbound = call(FrameworkServiceClient::new(connection).subscribe(outbound)).await?;

    let (mut calls, mut decoder) = (Some(calls), EventDecoder::default());
    while let Some(batch) = inbound.message().await.map_err(Error::from_status)? {
        for wire in batch.events {
            let Some(event) = decoder.decode(wire).map_err(Error::garbled)? else { continue };
            let arrival = match (&event, calls.take()) {
                (&Event::Subscribed { framework, .. }, Some(calls)) => {
                    (subscription.resume, *opened) = (Some(framework), true);
                    Arrival::Opened(calls, event)
                }
                _ => Arrival::Event(event),
            };
            _ = arrivals.send(arrival).await;
        }
    }
    Ok(())
}
