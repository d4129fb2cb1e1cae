use anyhow::{Result, anyhow, ensure};
use offerd_client::MasterAddress;
use offerd_dashboard::Dashboard;
use tokio::net::TcpListener;

use crate::render::{remark, say};
use crate::signals::StopSignals;
use crate::target::Target;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Whoever has the address that it prints can do what your access file allows. To see it from \
                        another machine, forward its port with ssh -L."
)]
pub(crate) struct Args {
    /// Where to listen, on loopback. With port 0 the system picks one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = |text: &str| MasterAddress::with_default_port(text, 0))]
    listen: MasterAddress,
}

pub(crate) async fn execute(Args { listen }: Args, target: &Target) -> Result<()> {
    let cannot_listen =
        |error| anyhow!("cannot listen on {listen} ({error}): name another address with --listen");
    let addresses: Vec<_> =
        tokio::net::lookup_host(listen.to_string()).await.map_err(cannot_listen)?.collect();
    ensure!(
        addresses.iter().all(|address| address.ip().is_loopback()),
        "the dashboard has no TLS, so it cannot listen on {listen}: use loopback, and forward the port with ssh -L"
    );
    let listener = TcpListener::bind(&addresses[..]).await.map_err(cannot_listen)?;
    let (dashboard, mut stop) =
        (Dashboard::new(target.connect().await?).await?, StopSignals::catch()?);
    remark!("Open this address in a browser. Ctrl-C stops the dashboard.");
    say!("http://{}{}", listener.local_addr()?, dashboard.path())?;
    tokio::select! {
        served = dashboard.serve(listener) => Ok(served?),
        _ = stop.next() => Ok(()),
    }
}
