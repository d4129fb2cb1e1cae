//! `service discovery`: the endpoints over HTTP.

use anyhow::{Result, anyhow};
use offerd_client::{Client, MasterAddress, RoleName};
use tokio::net::TcpListener;

use crate::logging::Logging;
use crate::render::say;
use crate::signals::StopSignals;
use crate::target::Target;

const PORT: u16 = 7052;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Point Traefik's HTTP provider at /traefik, and Prometheus's http_sd_configs at /prometheus. \
    Run it beside them, with a read-only credential. While no master answers, it serves the endpoints as they last were."
)]
pub(crate) struct Args {
    /// Where to listen. It asks for no password, and has no TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7052", value_parser = |text: &str| MasterAddress::with_default_port(text, PORT))]
    listen: MasterAddress,
    /// Only the services of this role, and of those beneath it
    #[arg(long)]
    role: Option<RoleName>,
    #[command(flatten)]
    logging: Logging,
}

pub(super) async fn serve(Args { listen, role, logging }: Args, target: &Target) -> Result<()> {
    let (client, mut stop) = (Client::unconnected(target.access()?), StopSignals::catch()?);
    let cannot_listen =
        |error| anyhow!("cannot listen on {listen} ({error}): name another address with --listen");
    let listener = TcpListener::bind(listen.to_string()).await.map_err(cannot_listen)?;
    let address = listener.local_addr()?;
    logging.start();
    if !address.ip().is_loopback() {
        tracing::warn!(
            "anyone who reaches {address} can read the names and addresses of the services"
        );
    }
    say!("Serving endpoints at http://{address}/traefik and http://{address}/prometheus")?;
    tokio::select! {
        error = offerd_discovery::serve(listener, client.watch_endpoints(None, role.as_ref())) => Err(error.into()),
        _ = stop.next() => Ok(()),
    }
}
