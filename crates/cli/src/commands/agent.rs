use anyhow::{Result, bail};
use offerd_client::{AgentName, AgentView, Client, Invalid, Kind, Resources, RoleChange, RoleName};
use offerd_text::agent::{COLUMNS, FIELDS};

use super::agent_drain::{Chosen, Drain, drain, remove, resume};
use super::agent_start::{Start, serve};
use super::role_changes::Options;
use crate::render::Format;
use crate::target::Target;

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
    /// Give agents no new tasks, now or from a date, as for maintenance. That lasts through restarts
    Drain(Drain),
    /// Give tasks again to agents that are draining or set aside, or call off a planned drain
    Resume(Chosen),
    /// Forget an agent that is gone for good, or stop one that is drained
    ///
    /// Its tasks are reported lost. If it comes back with a valid join token, it is a new agent and they are killed.
    Remove { name: AgentName },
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
        Command::Drain(args) => drain(args, &target.connect().await?).await,
        Command::Resume(agents) => resume(agents, &target.connect().await?).await,
        Command::Remove { name } => remove(&name, &target.connect().await?).await,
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
