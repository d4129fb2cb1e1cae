use anyhow::Result;
use offerd_client::{AgentName, Constraint, Kind, RoleName, VolumeName, VolumeSpec, VolumeView};
use offerd_text::volume::COLUMNS;

use super::amount_of;
use crate::render::{Format, json, say, size};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Make a volume: a folder on one agent, which stays until it is removed
    #[command(
        after_help = "Tasks get it with `offerd run --volume NAME:PATH`, and then run on its agent."
    )]
    Create {
        #[command(flatten)]
        volume: Named,
        /// How much of its agent's disk it holds, as 10GiB
        #[arg(long, value_name = "SIZE", value_parser = amount_of(Kind::DISK), allow_hyphen_values = true)]
        size: u64,
        /// The agent to put it on [default: the one with most disk free]
        #[arg(long, value_name = "NAME")]
        agent: Option<AgentName>,
        /// What its agent must meet, as rack=a or 'has gpu-model'. Can be repeated
        #[arg(long = "where", alias = "constraint", value_name = "RULE")]
        constraints: Vec<Constraint>,
        #[command(flatten)]
        format: Format,
    },
    /// List the volumes
    List(Format),
    /// Delete a volume, with all its files
    Remove(Named),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Named {
    name: VolumeName,
    /// The role whose tasks can have it [default: the credential's first, else default]
    #[arg(long)]
    role: Option<RoleName>,
}

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    let client = target.connect().await?;
    match command {
        Command::Create {
            volume: Named { name, role },
            size: bytes,
            agent,
            mut constraints,
            format,
        } => {
            constraints.extend(agent.as_ref().map(Constraint::on_agent));
            let mut spec = VolumeSpec::new(name, bytes);
            (spec.role, spec.constraints) = (role, constraints);
            let volume = client.create_volume(&spec).await?;
            if format.json {
                return json(&volume);
            }
            let VolumeView { name, role, agent, .. } = volume;
            Ok(say!("Made volume {name} of role {role}, with {} on agent {agent}", size(bytes))?)
        }
        Command::List(format) => {
            format
                .list(
                    client.volumes().await?,
                    COLUMNS,
                    "There are no volumes. `offerd volume create` makes one.",
                )
                .await
        }
        Command::Remove(Named { name, role }) => {
            let VolumeView { name, role, agent, .. } =
                client.remove_volume(&name, role.as_ref()).await?;
            Ok(say!("Removed volume {name} of role {role}. Agent {agent} deletes its files")?)
        }
    }
}
