//! The services of `offerd.v1`.

mod access;
mod agent;
mod changes;
mod framework;
mod job;
mod leader;
mod operator;
mod output;
mod past;
mod peer;

use std::str::FromStr;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use offerd_cluster::Cluster;
use offerd_model::events::{EventKind, EventView};
use offerd_model::{Invalid, Term};
use prost::Message;
use tokio::sync::{Mutex, watch};
use tonic::{Response, Status};

use crate::access::{Caller, Keyring};
use crate::driver::Handle;
use crate::events::Journal;
use crate::fair_shares::FairShareCache;
use crate::history::Archives;
use crate::jobs::{Jobs, Shelf};
use crate::leadership::Office;
use crate::status::{internal, invalid, refused, unstored};
use crate::store::SharedStore;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Debug, Clone)]
pub(crate) struct Services {
    pub(crate) driver: Handle,
    pub(crate) store: SharedStore,
    pub(crate) jobs: Jobs,
    pub(crate) shelf: Arc<Shelf>,
    pub(crate) archives: Archives,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) fair_shares: Arc<FairShareCache>,
    /// Locked from the planning of a change until it is applied.
    pub(crate) changing: Arc<Mutex<()>>,
    /// Locked while a copy of the allocator exists, which may be large.
    pub(crate) dry_run: Arc<Mutex<()>>,
    pub(crate) term: Term,
    pub(crate) office: watch::Receiver<Office>,
}

impl Services {
    fn record(&self, by: &Caller, mut event: EventView) {
        if event.kind == EventKind::Access && by.is_operator() {
            tracing::info!(by = by.name(), "{}", event.summary);
        }
        event.by = Some(by.name().into());
        self.journal.add(event);
    }

    /// Runs a request that the cluster may refuse.
    async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Cluster, offerd_model::Time) -> Result<T, offerd_cluster::Error>
        + Send
        + 'static,
    ) -> Result<T, Status> {
        self.driver.ask(|state, now| request(&mut state.cluster, now)).await?.map_err(refused)
    }
}

/// Streams a listing, in as few messages as will hold each of its pages.
fn listing<View: Into<Item> + 'static, Item: Message + 'static, Batch: Send + 'static>(
    pages: impl Stream<Item = Result<Vec<View>, Status>> + Send + 'static,
    pack: fn(Vec<Item>) -> Batch,
) -> Reply<Replies<Batch>> {
    let batches = move |items: Vec<View>| {
        stream::iter(Vec::from_iter(
            offerd_proto::batches(items.into_iter().map(Into::into)).map(pack).map(Ok),
        ))
    };
    Ok(Response::new(pages.map_ok(batches).try_flatten().boxed()))
}

fn parse<T: FromStr<Err = Invalid>>(text: &str) -> Result<T, Status> {
    text.parse().map_err(invalid)
}
