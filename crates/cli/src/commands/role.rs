use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use offerd_client::{
    ParseError, Resources, RoleChange, RoleName, Weight, format_roles, parse_duration, parse_roles,
};
use offerd_text::role::COLUMNS;

use super::role_changes::Options;
use crate::input;
use crate::render::{Format, say};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Set a role's policy. What is not named stays as it is
    Set(Box<Set>),
    /// List the roles. A role's figures include those of the roles beneath it
    List(Format),
    /// Remove a role's policy. Its tasks run on, at weight 1
    Remove { name: RoleName },
    /// Replace the policies of all roles by those of a file, all or nothing, and show the difference
    Apply {
        /// TOML as `offerd role export` prints it, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        options: Options,
    },
    /// Print the policies of all roles as TOML
    Export,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Set {
    /// Such as eng, or eng/search for a role beneath it
    name: RoleName,
    /// Its claim relative to the other roles with the same parent, from 0.001 to 1000000. A new role has 1
    #[arg(long, value_name = "W", allow_hyphen_values = true)]
    weight: Option<Weight>,
    /// What it gets whatever its fair share, and never has revoked, as cpus=4,mem=8GiB, or none
    #[arg(long, value_name = "RES", value_parser = resources_or_none)]
    guarantee: Option<Resources>,
    /// The most that it and its children may hold, or none. What it holds beyond that is revoked
    #[arg(long, value_name = "RES", value_parser = resources_or_none)]
    limit: Option<Resources>,
    /// How long its tasks yield only to guarantees. A new role has its parent's, else 0
    #[arg(long, value_name = "DUR", value_parser = parse_duration, allow_hyphen_values = true)]
    min_run: Option<Duration>,
    /// The longest that its tasks may take to stop. A new role has its parent's, else 2m
    #[arg(long, value_name = "DUR", value_parser = parse_duration, allow_hyphen_values = true)]
    max_grace: Option<Duration>,
    /// Its tasks that have run for less are revoked, though they lose work. A new role has its parent's, else the setting
    #[arg(long, value_name = "DUR", value_parser = parse_duration, allow_hyphen_values = true)]
    revoke_under: Option<Duration>,
    /// The longest that it waits for tasks that would lose work, or that others wait for its own. A new role has its
    /// parent's, else the setting
    #[arg(long, value_name = "DUR", value_parser = parse_duration, allow_hyphen_values = true)]
    max_wait: Option<Duration>,
    #[command(flatten)]
    options: Options,
}

fn resources_or_none(text: &str) -> Result<Resources, ParseError> {
    if text.trim().eq_ignore_ascii_case("none") { Ok(Resources::default()) } else { text.parse() }
}

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    match command {
        Command::Set(set) => {
            let mut change = RoleChange::default();
            (change.weight, change.guarantee, change.limit) =
                (set.weight, set.guarantee, set.limit);
            (change.min_run, change.max_grace) = (set.min_run, set.max_grace);
            (change.revoke_under, change.max_wait) = (set.revoke_under, set.max_wait);
            set.options.report_set(
                &target.connect().await?.set_role(&set.name, &change, set.options.into()).await?,
            )
        }
        Command::List(format) => {
            let if_empty = "No roles. One exists from its first use, or from `offerd role set`.";
            format.list(target.connect().await?.roles().await?, COLUMNS, if_empty).await
        }
        Command::Remove { name } => {
            target.connect().await?.remove_role(&name).await?;
            Ok(say!("Removed the policy of role {name}")?)
        }
        Command::Apply { file, options } => {
            let roles = input::parse_file(&file, parse_roles)?;
            options.report_diff(&target.connect().await?.apply_roles(&roles, options.into()).await?)
        }
        Command::Export => {
            let roles = target
                .connect()
                .await?
                .roles()
                .await?
                .all()
                .await?
                .into_iter()
                .filter(|role| role.configured);
            Ok(write!(
                io::stdout(),
                "{}",
                format_roles(&roles.map(|role| (role.name, role.policy)).collect())
            )?)
        }
    }
}
