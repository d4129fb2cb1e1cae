//! What a program gives to [`super::run`].

use std::net::SocketAddr;
use std::path::PathBuf;

use offerd_proto::{DEFAULT_PORT, MasterAddress};

use crate::etcd::EtcdConfig;
use crate::stores::ArtifactPlace;
use crate::tls::TlsConfig;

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
    /// Where to keep outputs, checkpoints and the files of tasks. `None` is a folder in the data folder, or with etcd
    /// the cluster's own store, which takes nothing large.
    pub artifacts: Option<ArtifactPlace>,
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
            artifacts: None,
        }
    }
}
