//! The offerd master: gRPC, access and storage around the `offerd-cluster` state machine.
//!
//! One task, in `driver.rs`, owns the cluster. The services decode and check what peers send, hand
//! it to that task, and encode what comes back. So the task does nothing but decide.
//!
//! `leadership.rs` runs those for one term. `alone.rs` does so once, on the embedded store, and
//! `elected.rs` whenever etcd elects this master.

mod access;
mod alone;
mod authority;
mod backup;
mod certificate;
mod data_dir;
mod door;
mod driver;
mod elected;
mod election;
mod error;
mod etcd;
mod events;
mod fair_shares;
mod history;
mod jobs;
mod leadership;
mod metrics;
mod notices;
mod outbox;
mod output_reads;
#[doc(hidden)]
pub mod records;
mod server;
mod services;
mod site;
mod status;
mod store;

use std::future::Future;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use offerd_proto::{DEFAULT_PORT, MasterAddress};
use tokio::net::TcpListener;

pub use backup::{Backup, Place, back_up};
pub use certificate::TlsConfig;
pub use error::Error;
pub use etcd::{EtcdConfig, EtcdUrl};

use crate::access::Addresses;
use crate::certificate::Certificate;
use crate::data_dir::DataDir;
use crate::etcd::Etcd;
use crate::site::Site;

/// How to run a master.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The folder for the store and the access files.
    pub data_dir: PathBuf,
    /// Where to listen. With port 0 the system picks one.
    pub listen: MasterAddress,
    /// The `HOST` or `HOST:PORT` to write in the access files, if not the one listened on.
    pub advertise: Option<String>,
    /// With it, this is one of several masters, and the store is there.
    pub etcd: Option<EtcdConfig>,
    /// Where to serve Prometheus metrics, by plain HTTP and with no token.
    pub metrics_listen: Option<MasterAddress>,
    /// `None` uses the cluster's own authority.
    pub tls: Option<TlsConfig>,
}

impl Config {
    /// A master that listens on loopback, at the default port.
    pub fn new(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            listen: SocketAddr::from(([127, 0, 0, 1], DEFAULT_PORT)).into(),
            advertise: None,
            etcd: None,
            metrics_listen: None,
            tls: None,
        }
    }
}

/// Runs a master until `stop` completes. Tasks run on when it stops.
///
/// `ready` is called once the access files exist and connections are accepted. It needs tokio's
/// runtime with several threads.
pub async fn run(
    config: Config,
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let etcd = config.etcd.map(Etcd::new).transpose()?;
    // Nothing is created or changed until both the folder and the port are known to be free.
    let locked = DataDir::lock_if_present(&config.data_dir)?;
    let listen_error = |source| Error::Listen { address: config.listen.clone(), source };
    let listener = TcpListener::bind(config.listen.to_string()).await.map_err(listen_error)?;
    // All its peers come at once after a restart. The kernel lowers this to `net.core.somaxconn`.
    socket2::SockRef::from(&listener).listen(i32::MAX).map_err(listen_error)?;
    let bound = listener.local_addr().map_err(listen_error)?;
    let addresses = Addresses::new(config.advertise.as_deref(), bound)?;
    let certificate = config.tls.map(|tls| Certificate::load(tls, addresses.advertised.host()));
    let certificate = certificate.transpose()?.map(Arc::new);
    let (leader, mut scraping) =
        (tokio::sync::watch::Sender::default(), tokio::task::JoinSet::new());
    if let Some(address) = config.metrics_listen {
        let listener = TcpListener::bind(address.to_string()).await;
        let listener = listener.map_err(|source| Error::MetricsListen { address, source })?;
        scraping.spawn(metrics::serve(listener, leader.subscribe(), certificate.clone()));
    }
    let data_dir = locked.map_or_else(|| DataDir::create(&config.data_dir), Ok)?;

    let site = Site { data_dir, addresses, certificate, leader };
    match etcd {
        Some(etcd) => elected::run(etcd, site, listener, ready, stop).await?,
        None => alone::run(site, listener, ready, stop).await?,
    }
    tracing::info!("master has stopped");
    Ok(())
}
