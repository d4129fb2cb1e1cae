//! The offerd master: gRPC, access and storage around the `offerd-cluster` state machine.
//!
//! One task, in `driver.rs`, owns the cluster. The services decode and check what peers send, hand
//! it to that task, and encode what comes back. So the task does nothing but decide.

mod access;
mod authority;
mod data_dir;
mod driver;
mod error;
mod notices;
mod outbox;
mod output_reads;
mod records;
mod server;
mod services;
mod store;

use std::future::Future;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use offerd_proto::{DEFAULT_PORT, MasterAddress};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

pub use error::Error;

use crate::data_dir::DataDir;
use crate::driver::Driver;
use crate::store::Store;

/// How long calls that are under way have to finish when the master stops.
const DRAIN: Duration = Duration::from_secs(2);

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
}

impl Config {
    /// A master that listens on loopback, at the default port.
    pub fn new(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            listen: SocketAddr::from(([127, 0, 0, 1], DEFAULT_PORT)).into(),
            advertise: None,
        }
    }
}

/// Runs a master until `stop` completes. Tasks run on when it stops.
///
/// `ready` is called once the access files exist and connections are accepted.
pub async fn run(
    config: Config,
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    // Nothing is created or changed until both the folder and the port are known to be free.
    let locked = DataDir::lock_if_present(&config.data_dir)?;
    let listen_error = |source| Error::Listen { address: config.listen.clone(), source };
    let listener = TcpListener::bind(config.listen.to_string()).await.map_err(listen_error)?;
    let bound = listener.local_addr().map_err(listen_error)?;
    let advertised = access::advertised_address(config.advertise.as_deref(), bound)?;
    let data_dir = locked.map_or_else(|| DataDir::create(&config.data_dir), Ok)?;

    let store = Store::open(&data_dir.store_path())?;
    let mut stored = records::begin_term(&store)?;
    access::issue_files(&data_dir, &store, &mut stored, &advertised, bound)?;
    let identity = stored.authority.certify(advertised.host())?;

    let (driver, handle) = Driver::new(stored.term, stored.policy, stored.is_new);
    let mut driving = tokio::spawn(driver.run());
    let (stop_serving, stopped) = oneshot::channel();
    let services = services::Services::new(handle.clone(), store, advertised.to_string());
    let mut serving =
        tokio::spawn(server::serve(listener, identity, stored.credentials, services, stopped));
    tracing::info!(address = %bound, data_dir = ?config.data_dir, term = stored.term.0, "master is ready");
    ready();

    tokio::select! {
        () = stop => {}
        ended = &mut driving => return Err(Error::Internal(format!("the cluster's task ended: {ended:?}"))),
        ended = &mut serving => return Err(Error::Internal(format!("the server ended: {ended:?}"))),
    }
    drop(stop_serving);
    driving.abort();
    _ = tokio::time::timeout(DRAIN, &mut serving).await;
    serving.abort();
    tracing::info!("master has stopped");
    Ok(())
}
