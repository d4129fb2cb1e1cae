use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use offerd_client::{Invalid, MasterAddress, parse_duration};
use offerd_dashboard::{Dashboard, Tls};
use tokio::net::TcpListener;

use crate::logging::Logging;
use crate::render::{remark, say};
use crate::signals::StopSignals;
use crate::target::Target;

const SHARED_PORT: u16 = 7053;
/// How often the certificate is read again, so that renewing it signs nobody out.
const RELOAD_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Without --shared it is for you alone: whoever has the address that it prints can do what your \
    access file allows. To see it from another machine, forward its port with ssh -L.\n\n\
    With --shared it uses its access file only to find the cluster and to chart its totals, so give it a read-only one."
)]
pub(crate) struct Args {
    /// Where to listen [default: 127.0.0.1, on any port, or with --shared on 7053]. Beyond loopback it needs --shared and TLS
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Serve everyone at one address. Each person signs in with their own credential
    #[arg(long)]
    shared: bool,
    /// Serve HTTPS with this certificate, in PEM, followed by any intermediate ones
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "shared"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long a sign-in lasts
    #[arg(long, value_name = "DUR", default_value = "12h", value_parser = lifetime, requires = "shared")]
    sign_in_for: Duration,
    #[command(flatten)]
    logging: Logging,
}

fn lifetime(text: &str) -> Result<Duration, Invalid> {
    let lasts = parse_duration(text)?;
    if lasts.is_zero() {
        Err(Invalid::text(text, "would end at once: give it some time, as 12h"))
    } else {
        Ok(lasts)
    }
}

pub(crate) async fn execute(args: Args, target: &Target) -> Result<()> {
    let files = args.tls_cert.zip(args.tls_key);
    let tls = files.as_ref().map(|(cert, key)| Tls::load(cert, key)).transpose()?;
    let port = if args.shared { SHARED_PORT } else { 0 };
    let listen =
        MasterAddress::with_default_port(args.listen.as_deref().unwrap_or("127.0.0.1"), port)?;
    let listener = bind(&listen, tls.is_some()).await?;
    args.logging.start();
    let dashboard = if args.shared {
        // Each credential that is signed in has a connection to the master.
        super::master::allow_many_files();
        Dashboard::shared(target.access()?, args.sign_in_for).await?
    } else {
        Dashboard::new(target.connect().await?).await?
    };
    let (mut stop, address) = (StopSignals::catch()?, listener.local_addr()?);
    if address.ip().is_unspecified() {
        remark!(
            "Open this port under the name that the certificate has. Ctrl-C stops the dashboard."
        );
    } else {
        remark!("Open this address in a browser. Ctrl-C stops the dashboard.");
    }
    say!("{}://{address}{}", if tls.is_some() { "https" } else { "http" }, dashboard.path())?;
    let serve = async {
        let Some((tls, files)) = tls.zip(files) else { return dashboard.serve(listener).await };
        tokio::select! {
            served = dashboard.serve_tls(listener, tls.clone()) => served,
            never = keep_reloading(tls, files) => match never {},
        }
    };
    tokio::select! {
        served = serve => Ok(served?),
        _ = stop.next() => Ok(()),
    }
}

async fn bind(listen: &MasterAddress, has_tls: bool) -> Result<TcpListener> {
    let cannot_listen =
        |error| anyhow!("cannot listen on {listen} ({error}): name another address with --listen");
    let addresses: Vec<_> =
        tokio::net::lookup_host(listen.to_string()).await.map_err(cannot_listen)?.collect();
    ensure!(
        has_tls || addresses.iter().all(|address| address.ip().is_loopback()),
        "without TLS the dashboard listens only on loopback, and not on {listen}: add --shared, --tls-cert and --tls-key, \
        or forward its port with ssh -L"
    );
    TcpListener::bind(&addresses[..]).await.map_err(cannot_listen)
}

async fn keep_reloading(tls: Tls, (cert, key): (PathBuf, PathBuf)) -> Infallible {
    let mut last_problem = None;
    loop {
        tokio::time::sleep(RELOAD_EVERY).await;
        let problem = tokio::task::block_in_place(|| tls.reload(&cert, &key)).err();
        if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
            tracing::warn!("the dashboard keeps the certificate that it has, since {problem}");
        }
        last_problem = problem;
    }
}
