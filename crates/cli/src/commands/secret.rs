use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use offerd_client::{Registry, RoleName, SecretName, SecretSpec, SecretValue, SecretView};
use offerd_model::limits::SECRET_BYTES;

use crate::render::{Column, Format, ago, remark, say};
use crate::signals::StopSignals;
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Make or replace a secret. Its value is read from standard input
    #[command(
        after_help = "Tasks get it with `offerd run --secret NAME` or `--secret-file NAME`. No command shows it again."
    )]
    Set {
        #[command(flatten)]
        secret: Named,
        /// Make it the role's login for this registry of images. The value is then USER:PASSWORD
        #[arg(long, value_name = "HOST")]
        registry: Option<Registry>,
    },
    /// List the secrets, without their values
    List(Format),
    /// Remove a secret. Tasks that are running keep it
    Remove(Named),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Named {
    name: SecretName,
    /// The role whose tasks can have it [default: the credential's first, else default]
    #[arg(long)]
    role: Option<RoleName>,
}

const COLUMNS: &[Column<SecretView>] = &[
    ("NAME", |secret| secret.name.to_string()),
    ("ROLE", |secret| secret.role.to_string()),
    ("LOGIN FOR", |secret| secret.registry.as_ref().map(ToString::to_string).unwrap_or_default()),
    ("SET", |secret| format!("{} ago", ago(secret.set_at))),
    ("BY", |secret| secret.set_by.clone()),
    ("PROBLEM", |secret| if secret.readable { "" } else { "the master lacks its key" }.into()),
];

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    let client = target.connect().await?;
    match command {
        Command::Set { secret: Named { name, role }, registry } => {
            let value = if io::stdin().is_terminal() { ask(&name).await } else { read_whole() };
            let mut spec =
                SecretSpec::new(name, SecretValue::new(value.context("cannot read the value")?));
            (spec.role, spec.registry) = (role, registry);
            let SecretView { name, role, registry, .. } = client.set_secret(&spec).await?;
            let login = registry.map(|registry| format!(", its login for {registry}"));
            Ok(say!("Set secret {name} of role {role}{}", login.unwrap_or_default())?)
        }
        Command::List(format) => {
            format
                .list(
                    client.secrets().await?,
                    COLUMNS,
                    "There are no secrets. `offerd secret set` makes one.",
                )
                .await
        }
        Command::Remove(Named { name, role }) => {
            let SecretView { name, role, .. } = client.remove_secret(&name, role.as_ref()).await?;
            Ok(say!("Removed secret {name} of role {role}")?)
        }
    }
}

/// It reads one byte more than a secret may have, so that a longer one is refused and not cut.
fn read_whole() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().take(SECRET_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// Reads one line from the terminal without showing it. The terminal is put right even after Ctrl-C.
async fn ask(name: &SecretName) -> io::Result<Vec<u8>> {
    let (usual, mut signals) =
        (tcgetattr(io::stdin())?, StopSignals::catch().map_err(io::Error::other)?);
    let mut hidden = usual.clone();
    hidden.local_flags.remove(LocalFlags::ECHO);
    tcsetattr(io::stdin(), SetArg::TCSANOW, &hidden)?;
    remark!(
        "Type the value of {name}, which is not shown, and press Enter. Give a longer one with `< FILE`"
    );
    let line = tokio::select! {
        line = tokio::task::spawn_blocking(|| io::stdin().lines().next()) => line?.unwrap_or(Ok(String::new())),
        _ = signals.next() => Err(io::ErrorKind::Interrupted.into()),
    };
    // Further lines of a paste are thrown away, or the shell would run them.
    tcsetattr(io::stdin(), SetArg::TCSAFLUSH, &usual)?;
    line.map(Into::into)
}
