//! Keeps a framework's stream open, in a task of its own. It only moves messages.

use futures_util::stream::{self, Stream, StreamExt};
use offerd_model::framework::{Event, Subscription};
use offerd_proto::convert::EventDecoder;
use offerd_proto::v1::framework_service_client::FrameworkServiceClient;
use offerd_proto::{Backoff, Connection, Masters, v1};
use tokio::sync::mpsc;

use crate::route::{Route, in_time, replaced};
use crate::{Error, ErrorKind};

/// The queue of calls for one stream. It is unbounded, since a framework's methods never wait. Only
/// the program's own calls can pile up, and they are dropped when the keepalive finds the stream dead.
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

/// Subscribes, and subscribes again whenever the stream breaks.
///
/// The first subscription is tried only twice, so that a program can say at once that it cannot start.
pub(crate) async fn keep_open(
    route: Route,
    mut subscription: Subscription,
    arrivals: mpsc::Sender<Arrival>,
) {
    let (mut leader, mut backoff, mut subscribed) =
        (route.leader().await, Backoff::default(), false);
    let mut is_first = true;
    let end = loop {
        let (mut opened, mut successor) = (false, None);
        let end = match &leader {
            Ok(leader) => tokio::select! {
                end = relay(leader.connection.clone(), &route.masters, &mut subscription, &arrivals, &mut opened) => end,
                next = route.masters.successor(leader) => {
                    successor = Some(next);
                    Err(replaced())
                }
            },
            Err(error) => Err(error.clone()),
        };
        subscribed |= opened;
        // The client's connection may be to a master that has gone since its last call.
        let may_retry = subscribed || (std::mem::take(&mut is_first) && leader.is_ok());
        match end {
            Err(error) if may_retry && error.kind() == ErrorKind::Unavailable => {
                if opened {
                    backoff = Backoff::default();
                    _ = arrivals.send(Arrival::Broke(error)).await;
                }
            }
            end => break end,
        }
        leader = match successor {
            Some(successor) => Ok(successor),
            None => {
                tokio::time::sleep(backoff.next_pause()).await;
                route.dial().await
            }
        };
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
    masters: &Masters,
    subscription: &mut Subscription,
    arrivals: &mpsc::Sender<Arrival>,
    opened: &mut bool,
) -> Result<(), Error> {
    let (calls, outbound) = outbound();
    _ = calls.send((&subscription.next_attempt()).into());
    let mut inbound = in_time(FrameworkServiceClient::new(connection).subscribe(outbound)).await?;

    let (mut calls, mut decoder) = (Some(calls), EventDecoder::default());
    while let Some(batch) = inbound.message().await.map_err(Error::from_status)? {
        for wire in batch.events {
            let Some(event) = decoder.decode(wire).map_err(Error::garbled)? else { continue };
            let arrival = match (&event, calls.take()) {
                (&Event::Subscribed { term, .. }, _) if !masters.admit(term) => {
                    return Err(replaced());
                }
                (&Event::Subscribed { framework, incarnation, .. }, Some(calls)) => {
                    subscription.confirm(framework, incarnation);
                    *opened = true;
                    Arrival::Opened(calls, event)
                }
                _ => Arrival::Event(event),
            };
            _ = arrivals.send(arrival).await;
        }
    }
    Ok(())
}
