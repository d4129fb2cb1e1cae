use std::path::PathBuf;

use anyhow::Result;
use offerd_client::MasterAddress;
use offerd_master::TlsConfig;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::backup::{Store, backup, restore};
use super::etcd_flags::EtcdFlags;
use crate::configuration::ConfigFlag;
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

#[derive(Debug, clap::Args)]
pub(crate) struct Start {
    /// Where to listen. Use 0.0.0.0:7050 to serve other machines
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7050")]
    listen: MasterAddress,
    /// The address to put in the access files [default: the one listened on, or this host's name]
    #[arg(long, value_name = "ADDR")]
    advertise: Option<String>,
    /// The folder for the store and the access files [default: $OFFERD_DATA_DIR, else ~/.local/share/offerd]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to serve Prometheus metrics, at /metrics. They need no token
    #[arg(long, value_name = "ADDR", value_parser = |text: &str| MasterAddress::with_default_port(text, METRICS_PORT))]
    metrics_listen: Option<MasterAddress>,
    #[command(flatten)]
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

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Your own certificate")]
struct TlsFlags {
    /// The master's certificate and any intermediate ones, in PEM [default: from the cluster's own authority]
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authority that peers are to trust
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// A name that the certificates of all the masters have [default: the advertised host]
    #[arg(long, value_name = "NAME", requires = "tls_cert")]
    tls_name: Option<String>,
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

async fn serve(start: Start) -> Result<()> {
    start.logging.start();
    // Every agent takes a file descriptor, and the soft limit is often 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let mut config = offerd_master::Config::new(
        start.data_dir.map_or_else(|| default_data_dir("--data-dir"), Ok)?,
    );
    (config.listen, config.advertise, config.etcd) =
        (start.listen, start.advertise, start.etcd.resolve()?);
    (config.metrics_listen, config.tls) = (start.metrics_listen, start.tls.resolve());
    let ready = || {
        _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        _ = start.tethered.then(|| say!("ready"));
    };
    Ok(offerd_master::run(config, ready, StopSignals::catch()?.or_tether(start.tethered)).await?)
}
