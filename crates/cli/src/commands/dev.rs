use std::net::TcpListener;
use std::time::Duration;

use anyhow::Result;
use offerd_client::{Inventory, MasterAddress, ParseError, parse_duration};

use crate::local_cluster::{Layout, LocalCluster};
use crate::render::{count_of, remark, resources};
use crate::signals::StopSignals;
use crate::target::default_data_dir;

const USUAL_ADDRESS: &str = "127.0.0.1:7050";

#[derive(Debug, clap::Args)]
#[command(
    after_help = "It uses the default data folder, so other commands find it with no flags, and roles and \
    settings are kept for the next time. Its tasks end with it."
)]
pub(crate) struct Args {
    /// How many agents to run. Each offers this whole machine, unless --resources is given
    #[arg(long, value_name = "N", default_value_t = 1)]
    agents: u8,
    /// What each agent offers, as cpus=4,mem=8GiB
    #[arg(long, value_name = "RES", value_parser = inventory)]
    resources: Option<String>,
    /// How long a new task counts as fully used, before what it leaves idle is lent [default: 2m]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    lend_warmup: Option<Duration>,
    /// Where the master listens [default: 127.0.0.1:7050, or any free port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<MasterAddress>,
}

fn inventory(text: &str) -> Result<String, ParseError> {
    text.parse::<Inventory>().map(|_| text.into())
}

pub(crate) async fn execute(args: Args) -> Result<()> {
    let data_dir = default_data_dir("OFFERD_DATA_DIR")?;
    let usual = || {
        if TcpListener::bind(USUAL_ADDRESS).is_ok() { USUAL_ADDRESS } else { "127.0.0.1:0" }.into()
    };
    let listen = args.listen.map_or_else(usual, |address| address.to_string());
    let layout = Layout {
        data_dir: &data_dir,
        listen,
        agents: args.agents,
        resources: args.resources.as_deref(),
        lend_warmup: args.lend_warmup,
    };

    let (mut signals, mut cluster) = (StopSignals::catch()?, LocalCluster::default());
    let serve = async {
        let status = cluster.start(&layout).await?.status().await?;
        remark!(
            "The cluster is ready at {}, with {}: {}",
            status.leader,
            count_of(status.agents, "agent"),
            resources(&status.capacity)
        );
        remark!(
            "In another terminal, try `offerd run -- echo hello` and `offerd status`. Ctrl-C stops it."
        );
        Err(cluster.failure().await)
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        _ = signals.next() => Ok(()),
    };
    cluster.stop().await;
    outcome
}
