use std::io::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};
use offerd_client::{
    Client, CredentialKind, CredentialSpec, CredentialView, MasterAddress, RoleName, parse_duration,
};
use tempfile::NamedTempFile;

use crate::render::{self, Column, Format, ago, remark, say};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Make a credential, and write its access file
    ///
    /// By default it is a team's: it can run, see and stop work in its roles, and can change no policy.
    Create(Create),
    /// List the credentials
    List {
        /// Also those that agents have of their own
        #[arg(long)]
        agents: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show what the access file in use allows
    Show(Format),
    /// End a credential's open calls, and refuse new ones. Its tasks and jobs run on
    Revoke {
        /// As listed. An agent's is agent/NAME, and the master's own are operator and join
        name: String,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Create {
    /// Events name it
    name: String,
    /// The access file to write, or - for standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// A role that it covers, with those beneath it. The first is its default. Can be repeated [default: all]
    #[arg(long, value_name = "R", value_delimiter = ',')]
    role: Vec<RoleName>,
    /// A Unix user that its tasks may run as. The first is their default. Can be repeated [default: nobody]
    #[arg(long, value_name = "U", value_delimiter = ',')]
    user: Vec<String>,
    /// It stops working after so long, as 90d
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    expires: Option<Duration>,
    /// It can stop and retry only the jobs that it has itself submitted. It still sees all in its roles
    #[arg(long, conflicts_with_all = ["read_only", "operator", "join"])]
    own_jobs_only: bool,
    /// It can only look
    #[arg(long, conflicts_with = "user")]
    read_only: bool,
    /// It can do all that operator.access can
    #[arg(long, conflicts_with_all = ["role", "user", "read_only"])]
    operator: bool,
    /// It lets agents join, as agent.access does
    #[arg(long, conflicts_with_all = ["role", "user", "read_only", "operator"])]
    join: bool,
}

const COLUMNS: &[Column<CredentialView>] = &[
    ("NAME", |credential| credential.name.clone()),
    ("KIND", |credential| credential.kind.to_string()),
    ("ROLES", roles),
    ("USERS", users),
    ("AGE", |credential| credential.created_at.map(ago).unwrap_or_default()),
    ("STOPS", stops),
    ("EXPIRES", expires),
    ("REVOKED", |credential| {
        credential.revoked_at.map(|at| format!("{} ago", ago(at))).unwrap_or_default()
    }),
];

const FIELDS: &[Column<CredentialView>] = &[
    ("Name", |credential| credential.name.clone()),
    ("Kind", |credential| credential.kind.to_string()),
    ("Roles", roles),
    ("Users", users),
    ("Stops", stops),
    ("Expires", expires),
];

fn stops(credential: &CredentialView) -> String {
    if credential.own_jobs_only { "its own jobs".into() } else { String::new() }
}

fn expires(credential: &CredentialView) -> String {
    match credential.expires_at {
        Some(at) if at <= SystemTime::now().into() => format!("expired {} ago", ago(at)),
        at => render::listed(at),
    }
}

fn roles(credential: &CredentialView) -> String {
    match credential.kind {
        CredentialKind::Join | CredentialKind::Agent => String::new(),
        _ if credential.roles.is_empty() => "(all)".into(),
        _ => Vec::from_iter(credential.roles.iter().map(RoleName::as_str)).join(","),
    }
}

fn users(credential: &CredentialView) -> String {
    if credential.kind == CredentialKind::Operator {
        "(all)".into()
    } else {
        credential.users.join(",")
    }
}

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    let client = target.connect().await?;
    match command {
        Command::Create(args) => create(args, &client).await,
        Command::Show(format) => format.show(&client.credential().await?, FIELDS),
        Command::List { agents, format } => {
            let mut all = client.credentials().await?.all().await?;
            all.retain(|each| {
                agents || each.kind != CredentialKind::Agent || each.revoked_at.is_some()
            });
            if format.json { render::json(&all) } else { render::table(&all, COLUMNS) }
        }
        Command::Revoke { name } => {
            let revoked = client.revoke_credential(&name).await?;
            say!("Revoked {}", revoked.name)?;
            match (revoked.kind, revoked.name.strip_prefix("agent/")) {
                (_, Some(agent)) => remark!(
                    "`offerd agent remove {agent}` gives its tasks up. If its host still has a join token, revoke that too, or it can join under another name."
                ),
                (CredentialKind::Team, _) => remark!(
                    "Its tasks and jobs run on: see `offerd framework list` and `offerd job list`."
                ),
                _ => {}
            }
            Ok(())
        }
    }
}

async fn create(args: Create, client: &Client) -> Result<()> {
    let kind = match args {
        Create { operator: true, .. } => CredentialKind::Operator,
        Create { join: true, .. } => CredentialKind::Join,
        Create { read_only: true, .. } => CredentialKind::ReadOnly,
        _ => CredentialKind::Team,
    };
    let mut spec = CredentialSpec::new(args.name, kind);
    (spec.roles, spec.users) = (args.role, args.user);
    (spec.expires_after, spec.own_jobs_only) = (args.expires, args.own_jobs_only);
    // The master gives out the token only once, so make sure first that the file can be written.
    let (out, cannot_write) = (&args.out, |error| {
        anyhow!("cannot write {:?} ({error}): name another file with --out", args.out)
    });
    ensure!(
        out == "-" || !out.exists(),
        "{out:?} is there already: remove it, or name another file with --out"
    );
    let folder = out.parent().unwrap_or(Path::new("."));
    let draft =
        (out != "-").then(|| NamedTempFile::new_in(folder)).transpose().map_err(cannot_write)?;

    let (credential, mut access) = client.create_credential(&spec).await?;
    if !access.masters.iter().all(is_loopback) {
        access.masters.retain(|master| !is_loopback(master));
    }
    let written = match draft {
        Some(mut file) => file
            .write_all(access.to_toml().as_bytes())
            .and_then(|()| Ok(file.persist_noclobber(out).map(drop)?)),
        None => std::io::stdout().write_all(access.to_toml().as_bytes()),
    };
    if let Err(error) = written {
        client.revoke_credential(&credential.name).await?;
        return Err(cannot_write(error));
    }
    let scope = [
        ("roles", roles(&credential)),
        ("users", users(&credential)),
        ("stops", stops(&credential)),
        ("expires", expires(&credential)),
    ];
    let scope = scope
        .iter()
        .filter(|(_, list)| !list.is_empty())
        .map(|(what, list)| format!(", {what} {list}"));
    remark!(
        "Made credential {}: {}{}",
        credential.name,
        credential.kind,
        scope.collect::<String>()
    );
    Ok(())
}

/// An access file is usually for another host, where a loopback address is of no use.
fn is_loopback(master: &MasterAddress) -> bool {
    master.host() == "localhost"
        || master.host().parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
