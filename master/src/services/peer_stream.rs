//! What the streams of agents and frameworks have in common.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use offerd_cluster::Link;
use offerd_model::Time;
use prost::Message;
use tokio::sync::{Mutex, oneshot};
use tonic::Status;

use super::replies::Replies;
use crate::driver::{DriverHandle, DriverState};
use crate::error::status::{refused, stopping};

/// What a peer sends. It comes in batches, and the items that open the stream can be taken singly.
pub(super) struct Inbound<Item> {
    batches: BoxStream<'static, Result<Vec<Item>, Status>>,
    /// What is left of the batch that [`Inbound::item`] last took from.
    rest: VecDeque<Item>,
}

impl<Item: Send + 'static> Inbound<Item> {
    pub(super) fn new(
        batches: impl Stream<Item = Result<Vec<Item>, Status>> + Send + 'static,
    ) -> Self {
        Self { batches: batches.boxed(), rest: VecDeque::new() }
    }

    pub(super) async fn item(&mut self) -> Result<Item, Status> {
        loop {
            if let Some(item) = self.rest.pop_front() {
                return Ok(item);
            }
            let batch = self.batches.try_next().await?;
            self.rest =
                batch.ok_or_else(|| Status::invalid_argument("the stream ended too soon"))?.into();
        }
    }

    /// Connects the peer with `connect`, and returns how that went. From then on, each item that the
    /// peer sends is decoded and given to `handle` in the driver, until the stream ends.
    ///
    /// All of that is one task of its own, so a peer that was connected is always disconnected again.
    pub(super) async fn attach<Input: Send + 'static>(
        self,
        driver: DriverHandle,
        connect: impl FnOnce(&mut DriverState, Time) -> Result<Link, offerd_cluster::Error>
        + Send
        + 'static,
        decode: impl Fn(Item) -> Result<Input, Status> + Send + Sync + 'static,
        handle: fn(&mut DriverState, Link, Input, Time),
    ) -> Result<(), Status> {
        let (verdict, connected) = oneshot::channel();
        tokio::spawn(async move {
            let link = driver.ask(connect).await.and_then(|link| link.map_err(refused));
            _ = verdict.send(link.clone().map(drop));
            if let Ok(link) = link {
                let end = self.forward(&driver, link, decode, handle).await;
                _ = driver.send(move |state, now| state.disconnect(link, end, now)).await;
            }
        });
        connected.await.map_err(|_| stopping())?
    }

    async fn forward<Input: Send + 'static>(
        mut self,
        driver: &DriverHandle,
        link: Link,
        decode: impl Fn(Item) -> Result<Input, Status> + Send + Sync + 'static,
        handle: fn(&mut DriverState, Link, Input, Time),
    ) -> Result<(), Status> {
        let mut items = Vec::from(self.rest);
        // A batch can be megabytes, and the driver's queue has room for a thousand. So each batch holds
        // this lock until the driver has handled it, and a peer has only one in the queue.
        let queue_slot = Arc::new(Mutex::new(()));
        loop {
            let inputs = items.into_iter().map(&decode).collect::<Result<Vec<_>, _>>()?;
            let slot = queue_slot.clone().lock_owned().await;
            let handle_all = move |state: &mut DriverState, now| {
                for input in inputs {
                    handle(state, link, input, now);
                }
                drop(slot);
            };
            driver.send(handle_all).await?;
            let batch = tokio::select! {
                batch = self.batches.try_next() => batch?,
                stopping = driver.stopped() => return Err(stopping),
            };
            items = batch
                .ok_or_else(|| Status::cancelled("the caller ended its side of the stream"))?;
        }
    }
}

/// Encodes what comes out of an outbox, in as few messages as will hold it. Each is encoded only when the peer is
/// ready for it, since messages that share one long command in memory do not share it on the wire.
pub(super) fn outbound<T: Send + 'static, Item: Message + 'static, Batch: Send + 'static>(
    bursts: impl Stream<Item = Result<Vec<T>, Status>> + Send + 'static,
    encode: impl Fn(T, &mut Vec<Item>) + Clone + Send + 'static,
    pack: fn(Vec<Item>) -> Batch,
) -> Replies<Batch> {
    let messages = move |burst: Vec<T>| {
        let encode = encode.clone();
        let items = burst.into_iter().flat_map(move |message| {
            let mut items = Vec::with_capacity(1);
            encode(message, &mut items);
            items
        });
        stream::iter(offerd_proto::batches(items).map(pack).map(Ok))
    };
    bursts.map_ok(messages).try_flatten().boxed()
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::FutureExt;

    use super::*;
    use crate::driver::Driver;
    use crate::history::Archives;

    #[tokio::test]
    async fn a_peer_is_not_read_further_while_its_batch_waits_for_the_driver() {
        let folder = tempfile::tempdir().unwrap();
        let (driver, handle) = Driver::for_tests(&Archives::in_folder(folder.path()));
        let read = Arc::new(AtomicUsize::new(0));
        let counter = read.clone();
        let mut inbound = Inbound::new(stream::iter(0..10).map(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            Ok(vec![(), ()])
        }));
        inbound.item().await.unwrap();
        let mut forwarding = pin!(inbound.forward(&handle, Link(1), Ok, |_, _, (), _| {}));

        // The driver is not running yet. The rest of the first batch is in its queue, and the second waits.
        assert!(forwarding.as_mut().now_or_never().is_none());
        assert_eq!(read.load(Ordering::Relaxed), 2);

        tokio::spawn(driver.run());
        assert_eq!(forwarding.await.unwrap_err().code(), tonic::Code::Cancelled);
        assert_eq!(read.load(Ordering::Relaxed), 10);
    }
}
