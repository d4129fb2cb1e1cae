//! One term of a master: the driver, the writers of its store and history, its jobs, and the server.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::Stream;
use offerd_model::Term;
use offerd_model::views::MasterView;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;

use crate::access::{Credential, SharedCredentials};
use crate::driver::{Driver, Handle};
use crate::history::{Archive, Recorder};
use crate::jobs::{Runner, Shelf};
use crate::records::{self, Contents};
use crate::services::Services;
use crate::store::{SharedStore, Store};
use crate::{Error, server};

/// How long calls that are under way have to finish when a term ends.
const DRAIN: Duration = Duration::from_secs(2);

/// How a leader stands.
#[derive(Debug, Clone)]
pub(crate) struct Office {
    pub(crate) address: offerd_proto::MasterAddress,
    pub(crate) standbys: Vec<MasterView>,
    /// If it was elected: no other master can lead before then.
    pub(crate) sure_until: Option<Instant>,
    /// What is wrong with etcd.
    pub(crate) trouble: Option<String>,
}

impl Office {
    /// Why it must not act as the leader now.
    pub(crate) fn doubt(&self) -> Option<String> {
        self.sure_until.filter(|&until| until <= Instant::now()).map(|_| {
            let cause = self
                .trouble
                .as_deref()
                .unwrap_or("its lease in etcd has run out: try again shortly");
            format!(
                "tasks run on, but the master starts nothing and takes no changes, since {cause}"
            )
        })
    }
}

#[derive(Debug)]
pub(crate) struct Leadership {
    pub(crate) term: Term,
    store: SharedStore,
    recorder: Arc<Recorder>,
    credentials: SharedCredentials,
    workers: JoinSet<()>,
    serving: JoinHandle<String>,
    stop_serving: oneshot::Sender<()>,
}

impl Leadership {
    /// Stores the next term, and then serves `incoming`.
    pub(crate) async fn begin(
        mut store: Store,
        mut contents: Contents,
        own_credentials: BTreeMap<String, Credential>,
        office: watch::Receiver<Office>,
        archive: Archive,
        incoming: impl Stream<Item = io::Result<TcpStream>> + Send + 'static,
    ) -> Result<Self, Error> {
        let identity = contents.authority.certify(office.borrow().address.host())?;
        let mut writes = contents.begin_term(SystemTime::now().into());
        for (hash, credential) in own_credentials {
            writes.push(records::put_credential(&hash, credential));
            contents.credentials.insert(hash, credential);
        }
        store.write(&writes).await?;

        let (store, credentials) = (
            SharedStore::new(store, office.clone()),
            SharedCredentials::from(contents.credentials),
        );
        let recorder = Arc::new(Recorder::new(
            archive.clone(),
            contents.term,
            &contents.cluster.policy.settings,
        ));
        let (to_store, writes) = mpsc::channel(1);
        let (driver, handle) = Driver::new(
            contents.term,
            contents.cluster,
            office.clone(),
            to_store,
            recorder.clone(),
        );
        let mut workers = JoinSet::new();
        workers.spawn(driver.run());
        workers.spawn(keep_stored(store.clone(), writes, handle.clone()));
        workers.spawn(recorder.clone().keep_writing(handle.clone()));
        let shelf = Arc::new(Shelf::new(store.clone(), contents.files));
        let (runner, jobs) = Runner::new(
            contents.term,
            contents.jobs,
            store.clone(),
            shelf.clone(),
            handle.clone(),
        )?;
        workers.spawn(runner.run());
        let (stop_serving, stopped) = oneshot::channel();
        let services =
            Services::new(handle, store.clone(), contents.term, office, jobs, shelf, archive);
        let serve = server::serve(incoming, identity, credentials.clone(), services, stopped);
        let serving = tokio::spawn(async { format!("{:?}", serve.await) });
        Ok(Self {
            term: contents.term,
            store,
            recorder,
            credentials,
            workers,
            serving,
            stop_serving,
        })
    }

    /// Makes the tokens of a standby's access files valid.
    pub(crate) async fn honour(
        &self,
        credentials: &BTreeMap<String, Credential>,
    ) -> Result<(), Error> {
        for (hash, &credential) in
            credentials.iter().filter(|(hash, _)| !self.credentials.has(hash))
        {
            let mut store = self.store.lock().await;
            // The standby says that it is ready as soon as it sees the record.
            self.credentials.set(hash, Some(credential));
            store
                .write(&[records::put_credential(hash, credential)])
                .await
                .inspect_err(|_| self.credentials.set(hash, None))?;
        }
        Ok(())
    }

    /// Waits until one of its tasks ends, which none should. Safe to cancel.
    pub(crate) async fn failure(&mut self) -> Error {
        Error::Internal(tokio::select! {
            ended = self.workers.join_next() => format!("the cluster's task ended: {ended:?}"),
            ended = &mut self.serving => format!("the server ended: {ended:?}"),
        })
    }

    /// It stops acting at once. The result waits for the calls that are under way.
    pub(crate) fn end(self) -> impl Future<Output = ()> {
        let Self { mut workers, mut serving, stop_serving, recorder, .. } = self;
        drop(stop_serving);
        workers.abort_all();
        async move {
            recorder.flush().await;
            if !serving.is_finished() {
                _ = tokio::time::timeout(DRAIN, &mut serving).await;
            }
            serving.abort();
        }
    }
}

async fn keep_stored(
    store: SharedStore,
    mut writes: mpsc::Receiver<Vec<offerd_cluster::Record>>,
    driver: Handle,
) {
    let mut is_failing = false;
    while let Some(records) = writes.recv().await {
        let writes: Vec<_> = records.iter().map(records::encode).collect();
        let outcome = store.write(&writes).await;
        match (&outcome, std::mem::replace(&mut is_failing, outcome.is_err())) {
            (Err(error), false) => tracing::error!("{error}"),
            (Ok(()), true) => tracing::info!("the store takes writes again"),
            _ => {}
        }
        _ = driver.send(move |state, now| state.cluster.written(outcome, now)).await;
    }
}
