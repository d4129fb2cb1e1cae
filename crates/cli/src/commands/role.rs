use std::time::Duration;

use anyhow::Result;
use offerd_client::{Kind, RoleChange, RoleName, RoleView, Weight, parse_duration};

use crate::render::{Column, Format, beside, others, percent, say};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Set a role's policy. What is not named stays as it is
    Set(Set),
    /// List the roles that have a policy, a demand or a task
    List(Format),
    /// Remove a role's policy. Its tasks run on, at weight 1
    Remove { name: RoleName },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Set {
    name: RoleName,
    /// Its claim on the cluster relative to other roles, from 0.001 to 1000000. A new role has 1
    #[arg(long, value_name = "W", allow_hyphen_values = true)]
    weight: Option<Weight>,
    /// The longest that its tasks may take to stop. A new role has 2m
    #[arg(long, value_name = "DUR", value_parser = parse_duration, allow_hyphen_values = true)]
    max_grace: Option<Duration>,
}

const COLUMNS: &[Column<RoleView>] = &[
    ("NAME", |role| role.name.to_string()),
    ("WEIGHT", |role| role.policy.weight.to_string()),
    ("SHARE", |role| percent(role.share)),
    ("TASKS", |role| role.tasks.to_string()),
    ("WAITING", |role| role.waiting.to_string()),
    ("CPUS USED / ALLOCATED", |role| beside([&role.used.into(), &role.allocated], &Kind::CPUS)),
    ("MEM USED / ALLOCATED", |role| beside([&role.used.into(), &role.allocated], &Kind::MEM)),
    ("ALSO ALLOCATED", |role| others(&role.allocated)),
];

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    let client = target.connect().await?;
    match command {
        Command::Set(set) => {
            let mut change = RoleChange::default();
            (change.weight, change.max_grace) = (set.weight, set.max_grace);
            let outcome = client.set_role(&set.name, &change).await?;
            say!(
                "{} role {}: {}",
                if outcome.created { "Created new" } else { "Updated" },
                set.name,
                outcome.role.policy
            )?;
        }
        Command::List(format) => {
            format
                .list(
                    client.roles().await?,
                    COLUMNS,
                    "No roles. One exists from its first use, or from `offerd role set`.",
                )
                .await?;
        }
        Command::Remove { name } => {
            client.remove_role(&name).await?;
            say!("Removed the policy of role {name}")?;
        }
    }
    Ok(())
}
