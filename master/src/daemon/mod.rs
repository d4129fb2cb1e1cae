//! Starts and stops a master.
//!
//! A [`Leadership`](leadership::Leadership) is all that runs during one term. A `standalone` master has
//! one, on the embedded store. A `replicated` master has one whenever etcd elects it.

mod config;
mod leadership;
mod local;
mod replicated;
mod standalone;

use std::io;
use std::sync::Arc;

use offerd_proto::MasterAddress;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use self::config::Config;
use self::local::LocalMaster;
use crate::access::Addresses;
use crate::error::Error;
use crate::etcd::Etcd;
use crate::monitoring;
use crate::stores::{DataDir, ObjectPlace};
use crate::tls::Certificate;

/// Runs a master until `stop` completes. Tasks run on when it stops.
///
/// `ready` is called once the access files exist and connections are accepted. This needs tokio's
/// multi-threaded runtime.
pub async fn run(
    config: Config,
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let etcd = config.etcd.map(Etcd::new).transpose()?;
    // Nothing is created or changed until both the folder and the port are known to be free.
    let locked = DataDir::lock_if_present(&config.data_dir)?;
    let listen_error = |source| Error::Listen { address: config.listen.clone(), source };
    let listener = listen(&config.listen).await.map_err(listen_error)?;
    let bound = listener.local_addr().map_err(listen_error)?;
    let addresses = Addresses::new(config.advertise.as_deref(), bound)?;
    let certificate = match config.tls {
        Some(tls) => Some(Arc::new(Certificate::load(tls, addresses.advertised().host())?)),
        None => None,
    };
    let metrics = watch::Sender::default();
    // Dropping this stops the server.
    let mut metrics_server = JoinSet::new();
    if let Some(address) = config.metrics_listen {
        let listener = TcpListener::bind(address.to_string()).await;
        let listener = listener.map_err(|source| Error::MetricsListen { address, source })?;
        metrics_server.spawn(monitoring::serve(listener, metrics.subscribe(), certificate.clone()));
    }
    let data_dir = locked.map_or_else(|| DataDir::create(&config.data_dir), Ok)?;

    let artifacts = config.artifacts.map(|place| ObjectPlace::open(place, true)).transpose()?;
    let local = LocalMaster::new(data_dir, addresses, certificate, artifacts, metrics)?;
    match etcd {
        Some(etcd) => replicated::run(etcd, local, listener, ready, stop).await?,
        None => standalone::run(local, listener, ready, stop).await?,
    }
    tracing::info!("master has stopped");
    Ok(())
}

async fn listen(address: &MasterAddress) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address.to_string()).await?;
    // After a restart all peers connect at once, so we ask for the longest backlog. The kernel lowers
    // it to `net.core.somaxconn`.
    socket2::SockRef::from(&listener).listen(i32::MAX)?;
    Ok(listener)
}
