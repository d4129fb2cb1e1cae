//! One term of a master: the driver, the writers of its store and history, its controllers, and the server.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::Stream;
use offerd_cluster::Cluster;
use offerd_model::Term;
use offerd_model::events::EventKind;
use offerd_model::history::Entry;
use tokio::net::TcpStream;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet, block_in_place};

use super::LocalMaster;
use crate::access::Keyring;
use crate::controllers::{JobController, ServiceController};
use crate::driver::{Driver, DriverHandle, FairShareCache};
use crate::election::LeaderStatus;
use crate::error::Error;
use crate::history::{ArchiveKind, EventLog, Recorder, event};
use crate::monitoring::LeaderMetrics;
use crate::records::{Contents, Credentials, Position};
use crate::secrets::Vault;
use crate::services::{self, Backend};
use crate::stores::{ArtifactStore, SharedStore, Store};

/// How long calls that are under way have to finish when a term ends.
const DRAIN: Duration = Duration::from_secs(2);
/// How long a master that is told to stop waits for its last write.
const LAST_WRITE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Leadership {
    term: Term,
    driver: DriverHandle,
    history: Arc<Recorder<Entry>>,
    events: Arc<EventLog>,
    keyring: Arc<Keyring>,
    workers: JoinSet<()>,
    store_check: JoinSet<Error>,
    /// Its result says why the server ended.
    server: JoinHandle<String>,
    stop_server: oneshot::Sender<()>,
}

impl Leadership {
    /// Stores the next term and `own_credentials`, and then serves `incoming`.
    pub(super) async fn begin(
        store: Store,
        mut contents: Contents,
        own_credentials: &Credentials,
        leader: watch::Receiver<LeaderStatus>,
        local: &LocalMaster,
        incoming: impl Stream<Item = io::Result<TcpStream>> + Send + 'static,
    ) -> Result<Self, Error> {
        let identity = local.identity(&contents.authority)?;
        let (archives, seen) =
            (local.archives(), local.high_water().of(&contents.authority.cluster_id()));
        block_in_place(|| {
            archives.begin_term(contents.term, seen.term(), SystemTime::now().into())
        });
        let warnings = check_store(&mut contents, seen);
        let mut writes = contents.begin_term(SystemTime::now().into());
        let keyring = Arc::new(Keyring::new(std::mem::take(&mut contents.credentials)));
        writes.extend(keyring.add_built_in(own_credentials));
        let high_water = local.high_water().clone();
        let store =
            SharedStore::begin(store, &contents, writes, high_water, leader.clone()).await?;

        let (term, settings) = (contents.term, &contents.cluster.policy.settings);
        let history = Arc::new(Recorder::new(&archives, ArchiveKind::History, term, settings));
        let events = Arc::new(EventLog::new(&archives, term, settings));
        for warning in warnings {
            tracing::warn!("{warning}");
            events.add(event(EventKind::Store, warning));
        }
        let (driver_task, driver, cluster_writer) =
            Driver::new(term, contents.cluster, leader.clone(), history.clone(), events.clone());
        let objects =
            local.artifacts().map(|place| place.of_cluster(&contents.authority.cluster_id()));
        let spool = local.data_dir().path("");
        let artifacts =
            Arc::new(ArtifactStore::new(store.clone(), objects, contents.artifacts, spool));
        let vault =
            Arc::new(Vault::new(store.clone(), local.secret_keys().clone(), contents.secrets));
        let (job_controller, jobs) = JobController::new(
            term,
            contents.jobs,
            contents.schedules,
            store.clone(),
            artifacts.clone(),
            driver.clone(),
            events.clone(),
        )?;
        let (service_controller, services) = ServiceController::new(
            contents.services,
            store.clone(),
            driver.clone(),
            events.clone(),
        );

        let mut workers = JoinSet::new();
        workers.spawn(driver_task.run());
        workers.spawn(cluster_writer.run(store.clone()));
        workers.spawn(history.clone().keep_writing(driver.settings()));
        let handle = driver.clone();
        workers.spawn(events.clone().keep_writing(move || handle.settings()));
        workers.spawn(keyring.clone().keep_stored(store.clone()));
        workers.spawn(job_controller.run(services.clone()));
        workers.spawn(service_controller.run());
        workers.spawn(jobs.clone().expire_results(artifacts.clone(), driver.clone()));
        let mut store_check = JoinSet::new();
        store_check.spawn(store.clone().watch());

        let fair_shares = FairShareCache::new(driver.clone());
        local.publish_metrics(LeaderMetrics::new(
            driver.clone(),
            fair_shares.clone(),
            leader.clone(),
            store.health(),
            services.directory(),
        ));
        let backend = Backend {
            term,
            leader,
            driver: driver.clone(),
            fair_shares,
            jobs,
            services,
            store,
            artifacts,
            archives,
            events: events.clone(),
            keyring: keyring.clone(),
            vault,
        };
        let (stop_server, stopped) = oneshot::channel();
        let serve = services::serve(incoming, identity, backend, stopped);
        let server = tokio::spawn(async { format!("{:?}", serve.await) });
        Ok(Self {
            term,
            driver,
            history,
            events,
            keyring,
            workers,
            store_check,
            server,
            stop_server,
        })
    }

    pub(super) fn term(&self) -> Term {
        self.term
    }

    /// Makes the tokens of a standby's access files valid. The standby is ready once they are stored.
    pub(super) fn add_standby_credentials(&self, credentials: &Credentials) {
        self.keyring.add_built_in(credentials);
    }

    /// Waits until one of the term's tasks ends, which only a bug can cause, or until the store is found to
    /// have gone back. Safe to cancel.
    pub(super) async fn failure(&mut self) -> Error {
        Error::Internal(tokio::select! {
            Some(Ok(went_back)) = self.store_check.join_next() => return went_back,
            ended = self.workers.join_next() => format!("the cluster's task ended: {ended:?}"),
            ended = &mut self.server => format!("the server ended: {ended:?}"),
        })
    }

    /// Stores what roles have had until now, for a master that is about to stop. If that fails, the next master
    /// goes on as it does after a crash.
    pub(super) async fn store_last(&self) {
        _ = tokio::time::timeout(LAST_WRITE, self.driver.store(Cluster::last_checkpoint)).await;
    }

    /// Stops acting as the leader at once. The future then writes the last of the history, and waits
    /// for the calls that are under way.
    pub(super) fn end(self) -> impl Future<Output = ()> {
        let Self { mut workers, mut server, stop_server, history, events, keyring, .. } = self;
        keyring.close();
        drop(stop_server);
        workers.abort_all();
        async move {
            tokio::join!(history.flush(), events.flush());
            if !server.is_finished() {
                _ = tokio::time::timeout(DRAIN, &mut server).await;
            }
            server.abort();
        }
    }
}

/// Allows for a store that is not as the last leader left it, and returns what operators must be told of that.
fn check_store(contents: &mut Contents, seen: Position) -> Vec<String> {
    let mut warnings = Vec::new();
    if contents.allow_for(seen) {
        warnings.push(
            "the store has gone back in time, as after a restore: the changes, credentials and jobs that came later are gone, and must be made again".into(),
        );
    }
    if !contents.orphans.is_empty() {
        warnings.push(format!(
            "the store had the progress of a job that it does not have, so these records are deleted: {}",
            contents.orphans.join(", ")
        ));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use offerd_model::credential::{CredentialKind, CredentialSpec};

    use super::*;
    use crate::access::Addresses;
    use crate::error::status::stopping;
    use crate::stores::DataDir;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_call_that_reaches_the_keyring_after_the_term_fails_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let addresses = Addresses::new(None, ([127, 0, 0, 1], 1).into()).unwrap();
        let status = watch::Sender::new(LeaderStatus::standalone(addresses.advertised().clone()));
        let data_dir = DataDir::create(folder.path()).unwrap();
        let store = Store::Embedded(data_dir.store());
        let local =
            LocalMaster::new(data_dir, addresses, None, None, watch::Sender::default()).unwrap();
        let (contents, own) = (Contents::new().unwrap(), Credentials::new());
        let begin =
            Leadership::begin(store, contents, &own, status.subscribe(), &local, stream::pending());
        let leadership = begin.await.unwrap();
        let keyring = leadership.keyring.clone();
        let create = |name| keyring.create(CredentialSpec::new(name, CredentialKind::Operator));
        create("early").await.unwrap();

        leadership.end().await;
        let outcome = create("late").now_or_never().expect("it must not wait for a write");
        assert_eq!(outcome.unwrap_err().message(), stopping().message());
        assert_eq!(Vec::from_iter(keyring.page(None).into_iter().map(|view| view.name)), ["early"]);
    }
}
