//! The only master of a cluster, on the embedded store.

use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::transport::server::TcpIncoming;

use super::LocalMaster;
use super::leadership::Leadership;
use crate::access::OwnTokens;
use crate::election::LeaderStatus;
use crate::error::Error;
use crate::records::{Contents, FORMAT};
use crate::stores::{Extent, Store};

pub(super) async fn run(
    mut local: LocalMaster,
    listener: TcpListener,
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    local.data_dir().check_not_on_etcd()?;
    let store = local.data_dir().store();
    let entries = store.read_all(Extent::WithoutPieces)?;
    let contents = if entries.is_empty() {
        Contents::new()?
    } else {
        Contents::decode(&entries).map_err(|problem| problem.at(store.place()))?
    };
    local.default_to_own_artifacts()?;
    let (data_dir, addresses) = (local.data_dir(), local.addresses());
    if contents.format < FORMAT {
        let copy = data_dir.copy_store(&format!("store.format-{}.redb", contents.format))?;
        tracing::info!(
            ?copy,
            "upgrading the store's format, and keeping a copy for the earlier release"
        );
    }
    let tokens = OwnTokens::kept_or_new(data_dir, |hash| contents.credentials.get(hash).cloned())?;
    let trust = local.trust(&contents.authority);
    let status = watch::Sender::new(LeaderStatus::standalone(addresses.advertised().clone()));
    let mut leadership = Leadership::begin(
        Store::Embedded(store),
        contents,
        &tokens.credentials(),
        status.subscribe(),
        &local,
        TcpIncoming::from(listener).with_nodelay(Some(true)),
    )
    .await?;

    let serve = async {
        tokens.write_files(data_dir, &trust, addresses, None)?;
        let (address, term) = (addresses.bound(), leadership.term().0);
        tracing::info!(%address, data_dir = ?data_dir.path(""), term, "master is ready");
        ready();
        tokio::select! {
            () = stop => Ok(()),
            error = leadership.failure() => Err(error),
        }
    };
    let outcome = serve.await;
    leadership.store_last().await;
    leadership.end().await;
    outcome
}
