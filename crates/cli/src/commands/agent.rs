use std::path::PathBuf;

use anyhow::Result;
use offerd_client::{AgentName, AgentState, AgentView, Attributes, Inventory, Kind, Resources};

use super::key_value;
use crate::logging::Logging;
use crate::render::{Column, Format, ago, beside, resources};
use crate::signals::StopSignals;
use crate::target::{Target, default_data_dir};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Run an agent until SIGTERM or Ctrl-C
    ///
    /// Its tasks run on when it stops, and the next agent in its work folder adopts them. Several
    /// agents can share a machine, each with its own name.
    Start(Box<Start>),
    /// List the agents
    List(Format),
    /// Show one agent
    Show {
        name: AgentName,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Start {
    /// The agent's name in the cluster [default: this host's name]
    #[arg(long)]
    name: Option<AgentName>,
    /// The folder for sandboxes and output [default: agents/NAME in the default data folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// What to offer, in place of what is detected, as cpus=8,mem=32GiB,ports=31000-32000
    #[arg(long, value_name = "RES")]
    resources: Option<Inventory>,
    /// What to keep back from what is detected, as cpus=0.5,mem=1GiB
    #[arg(long, value_name = "RES")]
    system_reserve: Option<Resources>,
    /// An attribute that offers carry, as rack=a. Can be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    attribute: Vec<(String, String)>,
    #[command(flatten)]
    logging: Logging,
    /// Stop, and kill every task, when standard input ends
    #[arg(long, hide = true)]
    tethered: bool,
}

const COLUMNS: &[Column<AgentView>] = &[
    ("NAME", |agent| agent.name.to_string()),
    ("STATE", state),
    ("TASKS", |agent| agent.tasks.to_string()),
    ("CPUS USED / ALLOCATED / TOTAL", |agent| {
        beside([&agent.used.into(), &agent.allocated, &agent.capacity], &Kind::CPUS)
    }),
    ("MEM USED / ALLOCATED / TOTAL", |agent| {
        beside([&agent.used.into(), &agent.allocated, &agent.capacity], &Kind::MEM)
    }),
    ("GPUS ALLOCATED / TOTAL", |agent| {
        if agent.capacity.names(&Kind::GPUS) {
            beside([&agent.allocated, &agent.capacity], &Kind::GPUS)
        } else {
            String::new()
        }
    }),
    ("ATTRIBUTES", attributes),
];

const FIELDS: &[Column<AgentView>] = &[
    ("Name", |agent| agent.name.to_string()),
    ("State", state),
    ("Host", |agent| agent.host.clone()),
    ("Version", |agent| agent.version.clone()),
    ("Attributes", attributes),
    ("Last heard", |agent| format!("{} ago", ago(agent.last_heard))),
    ("Tasks", |agent| agent.tasks.to_string()),
    ("Capacity", |agent| resources(&agent.capacity)),
    ("Ports", |agent| agent.ports.to_string()),
    ("Allocated", |agent| resources(&agent.allocated)),
    ("On offer", |agent| resources(&agent.offered)),
    ("Used by tasks", |agent| format!("{:#}", Resources::from(agent.used))),
    ("Used by host", |agent| format!("{:#}", Resources::from(agent.host_used))),
];

fn state(agent: &AgentView) -> String {
    if agent.connected || agent.state == AgentState::Unreachable {
        agent.state.to_string()
    } else {
        format!("{} (disconnected)", agent.state)
    }
}

fn attributes(agent: &AgentView) -> String {
    agent
        .attributes
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect::<Vec<_>>()
        .join(",")
}

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    match command {
        Command::Start(start) => serve(*start, target).await,
        Command::List(format) => {
            format
                .list(
                    target.connect().await?.agents().await?,
                    COLUMNS,
                    "No agents. Start one with `offerd agent start`.",
                )
                .await
        }
        Command::Show { name, format } => {
            format.show(&target.connect().await?.agent(&name).await?, FIELDS)
        }
    }
}

async fn serve(start: Start, target: &Target) -> Result<()> {
    start.logging.start();
    let name = start.name.map_or_else(|| offerd_agent::host_name().parse(), Ok)?;
    let work_dir = match start.work_dir {
        Some(folder) => folder,
        None => default_data_dir("--work-dir")?.join("agents").join(name.as_str()),
    };
    let mut config =
        offerd_agent::Config::new(target.agent_access()?, name, work_dir, vec!["keeper".into()]);
    config.resources = start.resources.unwrap_or_default();
    config.system_reserve = start.system_reserve.unwrap_or_default();
    config.attributes = Attributes::new(start.attribute)?;
    config.tethered = start.tethered;
    Ok(offerd_agent::run(config, StopSignals::catch()?.or_tether(start.tethered)).await?)
}
