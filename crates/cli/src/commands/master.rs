use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use offerd_client::{Invalid, MasterAddress};
use offerd_master::{ArtifactPlace, TlsConfig};
use offerd_model::files::Text;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde::Deserialize;
use tokio::signal::unix::{SignalKind, signal};

use super::backup::{Store, backup, restore};
use super::etcd_flags::EtcdFlags;
use crate::configuration::{self, ConfigFlag, Mismatch, Options, check_needs};
use crate::logging::Logging;
use crate::render::say;
use crate::signals::StopSignals;
use crate::target::{Target, default_data_dir};

const METRICS_PORT: u16 = 7051;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Serve until SIGTERM or Ctrl-C
    ///
    /// Once it is ready, the data folder has operator.access and agent.access. Tasks run on while
    /// the master is down.
    Start(Box<Start>),
    /// Save all that the cluster stores to a file
    ///
    /// It asks the master that is running. With --data-dir or --etcd it needs none.
    Backup {
        /// The file to write, or - for standard output
        file: PathBuf,
        #[command(flatten)]
        store: Store,
    },
    /// Put a backup in a store that no master is running on
    ///
    /// That is the default data folder, unless --data-dir or --etcd is given. It also moves a cluster
    /// from one store to the other. Tasks run on meanwhile.
    Restore {
        /// The file to read, or - for standard input
        file: PathBuf,
        /// Replace a cluster that is there
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        store: Store,
    },
}

#[derive(Debug, clap::Args, Deserialize)]
pub(crate) struct Start {
    /// Where to listen. Use 0.0.0.0:7050 to serve other machines
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7050")]
    listen: Text<MasterAddress>,
    /// The address to put in the access files [default: the one listened on, or this host's name]
    #[arg(long, value_name = "ADDR")]
    advertise: Option<String>,
    /// The folder for the store and the access files [default: $OFFERD_DATA_DIR, else ~/.local/share/offerd]
    #[arg(long, value_name = "DIR")]
    #[serde(deserialize_with = "configuration::path")]
    data_dir: Option<PathBuf>,
    /// Where to keep outputs, checkpoints and --file: a folder that all masters share, or s3://BUCKET/PREFIX, which the
    /// AWS_* variables say how to reach [default: a folder in the data folder, or with --etcd there, up to 16 MiB each]
    #[arg(long, value_name = "PLACE")]
    artifacts: Option<Text<ArtifactPlace>>,
    /// Where to serve Prometheus metrics, at /metrics. They need no token
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<Text<MetricsAddress>>,
    #[command(flatten)]
    #[serde(skip)]
    config: ConfigFlag,
    #[command(flatten)]
    logging: Logging,
    /// Print a line when ready, and stop when standard input ends
    #[arg(long, hide = true)]
    tethered: bool,
    #[command(flatten)]
    etcd: EtcdFlags,
    #[command(flatten)]
    tls: TlsFlags,
}

#[derive(Debug, clap::Args, Deserialize)]
#[command(next_help_heading = "Your own certificate")]
struct TlsFlags {
    /// The master's certificate and any intermediate ones, in PEM [default: from the cluster's own authority]
    #[arg(long, value_name = "FILE")]
    #[serde(deserialize_with = "configuration::path")]
    tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE")]
    #[serde(deserialize_with = "configuration::path")]
    tls_key: Option<PathBuf>,
    /// The authority that peers are to trust
    #[arg(long, value_name = "FILE")]
    #[serde(deserialize_with = "configuration::path")]
    tls_ca: Option<PathBuf>,
    /// A name that the certificates of all the masters have [default: the advertised host]
    #[arg(long, value_name = "NAME")]
    tls_name: Option<String>,
}

#[derive(Debug, Clone)]
struct MetricsAddress(MasterAddress);

impl FromStr for MetricsAddress {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        MasterAddress::with_default_port(text, METRICS_PORT).map(Self)
    }
}

impl Options for Start {
    fn check(&self) -> Result<(), Mismatch> {
        self.etcd.check()?;
        let TlsFlags { tls_cert, tls_key, tls_ca, tls_name } = &self.tls;
        let cert = ("tls-cert", tls_cert.is_some());
        let (key, ca) = (("tls-key", tls_key.is_some()), ("tls-ca", tls_ca.is_some()));
        let name = ("tls-name", tls_name.is_some());
        check_needs(&[(cert, key), (cert, ca), (key, cert), (ca, cert), (name, cert)])
    }
}

impl TlsFlags {
    fn resolve(self) -> Option<TlsConfig> {
        let mut config = TlsConfig::new(self.tls_cert?, self.tls_key?, self.tls_ca?);
        config.name = self.tls_name;
        Some(config)
    }
}

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    // A limit on the size of files must fail one write, as a full disk does, and not end the process.
    let _caught = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let outcome = match command {
        Command::Start(start) => serve(*start).await,
        Command::Backup { file, store } => backup(&file, store, target).await,
        Command::Restore { file, force, store } => restore(&file, store, force).await,
    };
    outcome.map_err(|error| match error.downcast_ref() {
        Some(offerd_master::Error::Invalid(invalid)) => invalid.clone().into(),
        _ => error,
    })
}

/// Every connection takes a file descriptor, and the soft limit is often 1,024.
pub(super) fn allow_many_files() {
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

async fn serve(start: Start) -> Result<()> {
    start.logging.start();
    allow_many_files();
    let mut config = offerd_master::Config::new(
        start.data_dir.map_or_else(|| default_data_dir("--data-dir"), Ok)?,
    );
    config.listen = start.listen.0;
    config.advertise = start.advertise;
    config.etcd = start.etcd.resolve()?;
    config.metrics_listen = start.metrics_listen.map(|Text(MetricsAddress(address))| address);
    config.artifacts = start.artifacts.map(|Text(place)| place);
    config.tls = start.tls.resolve();
    let ready = || {
        _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        if start.tethered {
            _ = say!("ready");
        }
    };
    Ok(offerd_master::run(config, ready, StopSignals::catch()?.or_tether(start.tethered)).await?)
}
