use std::path::PathBuf;

use anyhow::{Result, bail};
use offerd_client::{
    AgentName, AgentState, AgentView, Attributes, Client, CpuSpeed, Invalid, Inventory, Kind,
    Resources, RoleChange, RoleName,
};

use super::key_value;
use super::role_changes::Options;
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
    /// Guarantee a role resources on this agent. Others use them while the role does not
    Reserve {
        name: AgentName,
        /// The role. This replaces its reservation on the agent
        #[arg(long)]
        role: RoleName,
        /// What to reserve, as cpus=4,gpus=1 [default: all the agent's cpus and memory, and so all of it]
        #[arg(long, value_name = "RES")]
        resources: Option<Resources>,
        #[command(flatten)]
        options: Options,
    },
    /// End a role's reservation on this agent. Its tasks run on
    Unreserve {
        name: AgentName,
        /// The role [default: the only one that has a reservation there]
        #[arg(long)]
        role: Option<RoleName>,
        #[command(flatten)]
        options: Options,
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
    /// An attribute for constraints to test, as rack=a. Can be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    attribute: Vec<(String, String)>,
    /// How fast its cpus are against those of other agents, for constraints such as cpu-speed>=1.5
    #[arg(long, value_name = "X", default_value_t, allow_negative_numbers = true)]
    cpu_speed: CpuSpeed,
    /// The name or IPv4 address by which other machines reach its tasks [default: this host's name]
    #[arg(long)]
    host: Option<String>,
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
    ("Reserved", |agent| {
        agent
            .reservations
            .iter()
            .map(|(role, kept)| format!("{kept:#} for {role}"))
            .collect::<Vec<_>>()
            .join(", ")
    }),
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
    let speed =
        (agent.cpu_speed != CpuSpeed::default()).then(|| format!("cpu-speed={}", agent.cpu_speed));
    let stated = agent.attributes.iter().map(|(key, value)| format!("{key}={value}"));
    stated.chain(speed).collect::<Vec<_>>().join(",")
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
        Command::Reserve { name, role, resources, options } => {
            let client = target.connect().await?;
            let kept = match resources {
                Some(kept) if kept.is_zero() => {
                    return Err(Invalid::new(
                        "--resources names nothing to reserve: use `offerd agent unreserve`",
                    )
                    .into());
                }
                Some(kept) => kept,
                None => {
                    let capacity = client.agent(&name).await?.capacity;
                    [Kind::CPUS, Kind::MEM]
                        .into_iter()
                        .map(|kind| (kind.clone(), capacity.get(&kind)))
                        .collect()
                }
            };
            reserve(&client, name, &role, kept, options).await
        }
        Command::Unreserve { name, role, options } => {
            let client = target.connect().await?;
            let role = match role {
                Some(role) => role,
                None => only_reserver(client.agent(&name).await?)?,
            };
            reserve(&client, name, &role, Resources::default(), options).await
        }
    }
}

async fn reserve(
    client: &Client,
    agent: AgentName,
    role: &RoleName,
    kept: Resources,
    options: Options,
) -> Result<()> {
    let mut change = RoleChange::default();
    change.reservations.insert(agent, kept);
    options.report_set(&client.set_role(role, &change, options.into()).await?)
}

fn only_reserver(mut agent: AgentView) -> Result<RoleName> {
    match agent.reservations.pop_first() {
        Some((role, _)) if agent.reservations.is_empty() => Ok(role),
        Some(_) => bail!("several roles have reservations on {}: name one with --role", agent.name),
        None => bail!(
            "no role has a reservation on {}: `offerd role export` shows those there are",
            agent.name
        ),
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
    (config.cpu_speed, config.tethered) = (start.cpu_speed, start.tethered);
    config.host = start.host.unwrap_or(config.host);
    Ok(offerd_agent::run(config, StopSignals::catch()?.or_tether(start.tethered)).await?)
}
