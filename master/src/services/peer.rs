//! What the streams of agents and frameworks have in common.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt};
use offerd_cluster::Link;
use offerd_model::Time;
use prost::Message;
use tokio::sync::{Mutex, oneshot};
use tonic::{Status, Streaming};

use super::Replies;
use crate::driver::{Handle, State, stopping};

/// A peer's stream of batches, from which single items can be taken too.
pub(super) struct Inbound<Batch, Item> {
    stream: Streaming<Batch>,
    unpack: fn(Batch) -> Vec<Item>,
    rest: VecDeque<Item>,
}

impl<Batch: Send + 'static, Item: Send + 'static> Inbound<Batch, Item> {
    pub(super) fn new(stream: Streaming<Batch>, unpack: fn(Batch) -> Vec<Item>) -> Self {
        Self { stream, unpack, rest: VecDeque::new() }
    }

    /// One item of the peer's opening.
    pub(super) async fn item(&mut self) -> Result<Item, Status> {
        loop {
            if let Some(item) = self.rest.pop_front() {
                return Ok(item);
            }
            let batch = self.stream.message().await?;
            self.rest = (self.unpack)(
                batch.ok_or_else(|| Status::invalid_argument("the stream ended too soon"))?,
            )
            .into();
        }
    }

    /// Has `admit` take the peer in, and then passes on all that it sends until its stream ends.
    ///
    /// That is all one task of its own, so a link that was admitted is always dropped again.
    pub(super) async fn attach<Input: Send + 'static>(
        self,
        driver: Handle,
        admit: impl FnOnce(&mut State, Link, Time) -> Result<(), Status> + Send + 'static,
        decode: impl Fn(Item) -> Result<Input, Status> + Send + Sync + 'static,
        handle: fn(&mut State, Link, Input, Time),
    ) -> Result<(), Status> {
        let (verdict, admitted) = oneshot::channel();
        tokio::spawn(async move {
            let admit = |state: &mut State, now| {
                let link = state.new_link();
                admit(state, link, now).map(|()| link)
            };
            let link = driver.ask(admit).await.flatten();
            _ = verdict.send(link.clone().map(drop));
            if let Ok(link) = link {
                let end = self.pass_on(&driver, link, decode, handle).await;
                _ = driver.send(move |state, now| state.drop_link(link, end, now)).await;
            }
        });
        admitted.await.map_err(|_| stopping())?
    }

    async fn pass_on<Input: Send + 'static>(
        mut self,
        driver: &Handle,
        link: Link,
        decode: impl Fn(Item) -> Result<Input, Status> + Send + Sync + 'static,
        handle: fn(&mut State, Link, Input, Time),
    ) -> Result<(), Status> {
        let mut items = Vec::from(self.rest);
        // A batch can be megabytes, so one peer has just one in the driver's queue.
        let turn = Arc::new(Mutex::new(()));
        loop {
            let inputs = items.into_iter().map(&decode).collect::<Result<Vec<_>, _>>()?;
            let turn = turn.clone().lock_owned().await;
            driver
                .send(move |state, now| {
                    inputs.into_iter().for_each(|input| handle(state, link, input, now));
                    drop(turn);
                })
                .await?;
            let batch = tokio::select! {
                batch = self.stream.message() => batch?,
                stopping = driver.stopped() => return Err(stopping),
            };
            match batch {
                Some(batch) => items = (self.unpack)(batch),
                None => return Err(Status::cancelled("the caller ended its side of the stream")),
            }
        }
    }
}

/// Encodes what comes out of an outbox, in as few messages as will hold it.
pub(super) fn outbound<T: 'static, Item: Message + 'static, Batch: Send + 'static>(
    bursts: impl Stream<Item = Result<Vec<T>, Status>> + Send + 'static,
    encode: fn(T, &mut Vec<Item>),
    pack: fn(Vec<Item>) -> Batch,
) -> Replies<Batch> {
    let messages = move |burst: Result<Vec<T>, Status>| match burst {
        Ok(burst) => {
            let mut items = Vec::with_capacity(burst.len());
            burst.into_iter().for_each(|each| encode(each, &mut items));
            offerd_proto::batches(items).map(pack).map(Ok).collect()
        }
        Err(status) => vec![Err(status)],
    };
    bursts.map(messages).flat_map(stream::iter).boxed()
}
