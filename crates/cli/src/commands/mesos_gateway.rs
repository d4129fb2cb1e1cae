use anyhow::{Context, Result, ensure};
use offerd_client::{Client, Demand, MasterAddress, Resources};
use tokio::net::TcpListener;

use crate::logging::Logging;
use crate::render::say;
use crate::signals::StopSignals;
use crate::target::Target;

const MESOS_PORT: u16 = 5050;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "A framework gives the token of an offerd access file as its Basic password. The gateway's \
                        own access file only finds the masters."
)]
pub(crate) struct Args {
    /// Where to listen. The API has no TLS, so beyond loopback put a proxy in front
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5050", value_parser = |text: &str| MasterAddress::with_default_port(text, MESOS_PORT))]
    listen: MasterAddress,
    /// The least that a framework is offered, and what one revocation frees for it. Best is the size of its tasks
    #[arg(long, value_name = "RES", default_value = "cpus=0.1,mem=32MiB")]
    shape: Resources,
    /// Let a request with no password use the gateway's own token. Anyone on this machine can then run tasks
    #[arg(long)]
    allow_anonymous: bool,
    #[command(flatten)]
    logging: Logging,
}

pub(crate) async fn execute(args: Args, target: &Target) -> Result<()> {
    let Args { listen, shape, allow_anonymous, logging } = args;
    Demand::open_ended("any".parse()?, shape.clone()).validate()?;
    let (access, mut stop) = (target.access()?, StopSignals::catch()?);
    let listener = TcpListener::bind(listen.to_string()).await.map_err(|error| {
        anyhow::anyhow!("cannot listen on {listen} ({error}): name another address with --listen")
    })?;
    let address = listener.local_addr().context("the socket has no address")?;
    let is_local = address.ip().is_loopback();
    ensure!(
        is_local || !allow_anonymous,
        "--allow-anonymous would let anyone run tasks from {address}: listen on loopback"
    );

    logging.start();
    if !is_local {
        tracing::warn!("tokens reach {address} in the clear: put a proxy with TLS in front");
    }
    if let Err(error) = Client::connect(access.clone()).await {
        tracing::warn!(%error, "frameworks are told to try again until a master answers");
    }
    say!("Serving the Mesos scheduler API at http://{address}")?;
    tokio::select! {
        served = offerd_mesos::serve(listener, offerd_mesos::Config { access, allow_anonymous, shape }) => Ok(served?),
        _ = stop.next() => Ok(()),
    }
}
