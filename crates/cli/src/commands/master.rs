use std::path::PathBuf;

use anyhow::Result;
use offerd_client::MasterAddress;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::logging::Logging;
use crate::render::say;
use crate::signals::StopSignals;
use crate::target::default_data_dir;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Serve until SIGTERM or Ctrl-C
    ///
    /// Once it is ready, the data folder has operator.access and agent.access. Tasks run on while
    /// the master is down.
    Start(Start),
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
    #[command(flatten)]
    logging: Logging,
    /// Print a line when ready, and stop when standard input ends
    #[arg(long, hide = true)]
    tethered: bool,
}

pub(crate) async fn execute(Command::Start(start): Command) -> Result<()> {
    start.logging.start();
    // Every agent takes a file descriptor, and the soft limit is often 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let mut config = offerd_master::Config::new(
        start.data_dir.map_or_else(|| default_data_dir("--data-dir"), Ok)?,
    );
    (config.listen, config.advertise) = (start.listen, start.advertise);
    let ready = || _ = start.tethered.then(|| say!("ready"));
    Ok(offerd_master::run(config, ready, StopSignals::catch()?.or_tether(start.tethered)).await?)
}
