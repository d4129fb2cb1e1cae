//! The only master of a cluster, on the embedded store.

use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::transport::server::TcpIncoming;

use crate::Error;
use crate::access::Tokens;
use crate::leadership::{Leadership, Office};
use crate::records::{Contents, FORMAT};
use crate::site::Site;
use crate::store::{Extent, Store};

pub(crate) async fn run(
    site: Site,
    listener: TcpListener,
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let Site { data_dir, addresses, .. } = &site;
    data_dir.check_not_on_etcd()?;
    let store = data_dir.store();
    let entries = store.read_all(Extent::WithoutPieces)?;
    let contents = if entries.is_empty() {
        Contents::new()?
    } else {
        Contents::decode(&entries).map_err(|problem| Error::unreadable(store.place(), problem))?
    };
    if contents.format < FORMAT {
        let copy = data_dir.copy_store(&format!("store.format-{}.redb", contents.format))?;
        tracing::info!(
            ?copy,
            "upgrading the store's format, and keeping a copy for the earlier release"
        );
    }
    let tokens = Tokens::kept_or_new(data_dir, |access, kind| {
        let known = contents.credentials.get(&offerd_proto::sha256(&access.token));
        known.is_some_and(|known| known.is_masters_own(kind))
    })?;
    let trust = site.trust(&contents.authority.certificate);
    let office = Office {
        address: addresses.advertised.clone(),
        standbys: Vec::new(),
        sure_until: None,
        trouble: None,
    };
    let (_office, office) = watch::channel(office);
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let mut leadership = Leadership::begin(
        Store::Embedded(store),
        contents,
        &tokens.credentials(),
        office,
        &site,
        incoming,
    )
    .await?;

    let serve = async {
        tokens.write_files(data_dir, &trust, addresses, None)?;
        tracing::info!(address = %addresses.bound, data_dir = ?data_dir.path(""), term = leadership.term.0, "master is ready");
        ready();
        tokio::select! {
            () = stop => Ok(()),
            error = leadership.failure() => Err(error),
        }
    };
    let outcome = serve.await;
    leadership.end().await;
    outcome
}
