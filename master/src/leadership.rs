//! One term of a master: the driver, the writers of its store and history, its jobs, and the server.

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

use crate::access::{Credentials, Keyring};
use crate::driver::{Driver, Handle};
use crate::events::Journal;
use crate::history::Recorder;
use crate::jobs::{Runner, Shelf};
use crate::records::{self, Contents};
use crate::services::Services;
use crate::site::Site;
use crate::store::{SharedStore, Store};
use crate::{Error, metrics, server};
use offerd_model::history::Entry;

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
    recorder: Arc<Recorder<Entry>>,
    journal: Arc<Journal>,
    keyring: Arc<Keyring>,
    workers: JoinSet<()>,
    serving: JoinHandle<String>,
    stop_serving: oneshot::Sender<()>,
}

impl Leadership {
    /// Stores the next term, and then serves `incoming`.
    pub(crate) async fn begin(
        mut store: Store,
        mut contents: Contents,
        own_credentials: &Credentials,
        office: watch::Receiver<Office>,
        site: &Site,
        incoming: impl Stream<Item = io::Result<TcpStream>> + Send + 'static,
    ) -> Result<Self, Error> {
        let (identity, archives) = (site.identity(&contents.authority)?, site.data_dir.archives());
        let mut writes = contents.begin_term(SystemTime::now().into());
        let keyring = Arc::new(Keyring::new(contents.credentials));
        writes.extend(keyring.honour(own_credentials));
        store.write(&writes).await?;

        let (term, settings) = (contents.term, &contents.cluster.policy.settings);
        let store = SharedStore::new(store, office.clone());
        let recorder = Arc::new(Recorder::new(archives.history.clone(), term, settings));
        let journal = Arc::new(Journal::new(archives.events.clone(), term, settings));
        let (to_store, writes) = mpsc::channel(1);
        let (driver, handle) = Driver::new(
            term,
            contents.cluster,
            office.clone(),
            to_store,
            recorder.clone(),
            journal.clone(),
        );
        let mut workers = JoinSet::new();
        workers.spawn(driver.run());
        workers.spawn(keep_stored(store.clone(), writes, handle.clone()));
        workers.spawn(recorder.clone().keep_writing(handle.clone()));
        workers.spawn(journal.recorder.clone().keep_writing(handle.clone()));
        workers.spawn(keyring.clone().keep_stored(store.clone()));
        let shelf = Arc::new(Shelf::new(store.clone(), contents.files));
        let (runner, jobs) =
            Runner::new(term, contents.jobs, store.clone(), shelf.clone(), handle.clone())?;
        workers.spawn(runner.run());
        let (stop_serving, stopped) = oneshot::channel();
        let fair_shares = Arc::default();
        site.leader.send_replace(Some(metrics::Leader {
            driver: handle.clone(),
            fair_shares: Arc::clone(&fair_shares),
            office: office.clone(),
            is_store_failing: store.is_failing(),
        }));
        let services = Services {
            driver: handle,
            store,
            jobs,
            shelf,
            archives,
            keyring: keyring.clone(),
            journal: journal.clone(),
            fair_shares,
            changing: Arc::default(),
            dry_run: Arc::default(),
            term,
            office,
        };
        let serve = server::serve(incoming, identity, services, stopped);
        let serving = tokio::spawn(async { format!("{:?}", serve.await) });
        Ok(Self { term, recorder, journal, keyring, workers, serving, stop_serving })
    }

    /// Makes the tokens of a standby's access files valid. It says that it is ready once they are stored.
    pub(crate) fn honour(&self, credentials: &Credentials) {
        self.keyring.honour(credentials);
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
        let Self { mut workers, mut serving, stop_serving, recorder, journal, keyring, .. } = self;
        keyring.close();
        drop(stop_serving);
        workers.abort_all();
        async move {
            tokio::join!(recorder.flush(), journal.recorder.clone().flush());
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
