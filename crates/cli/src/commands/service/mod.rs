//! `offerd service`.

mod discovery;
mod logs;
mod show;
mod wait;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use offerd_client::{
    Client, Endpoint, RoleName, ServiceChange, ServiceFile, ServiceName, ServiceSpec, ServiceView,
    format_duration, parse_duration, parse_service,
};
use offerd_files::{Files, Packer, Tier};
use offerd_model::limits::TEXT_FILE_BYTES;

use super::retry_while_unavailable;
use crate::input::{in_file, read_text};
use crate::render::{Format, json, remark, say};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Make the service that a file describes, or update it one copy at a time
    #[command(after_help = EXAMPLE)]
    Apply {
        /// A service file, or - for standard input
        file: PathBuf,
        /// Change nothing, and say what would change
        #[arg(long, conflicts_with = "wait")]
        dry_run: bool,
        #[command(flatten)]
        outcome: Outcome,
    },
    /// List the services
    List(Format),
    /// Show a service, with its copies and its versions
    Show {
        #[command(flatten)]
        service: Named,
        #[command(flatten)]
        format: Format,
    },
    /// Print the output of its copies, and of the last one that failed
    Logs(logs::Args),
    /// Set the number of copies, until the file is next applied
    Scale {
        #[command(flatten)]
        service: Named,
        #[arg(allow_negative_numbers = true)]
        copies: u32,
        #[command(flatten)]
        outcome: Outcome,
    },
    /// Update it to an earlier version
    Rollback {
        #[command(flatten)]
        service: Named,
        /// A version from `service show` [default: the last one before this that succeeded]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        to: Option<u32>,
        #[command(flatten)]
        outcome: Outcome,
    },
    /// Replace its copies one at a time, so that they have new secrets and whatever its image's tag means now
    Restart {
        #[command(flatten)]
        service: Named,
        #[command(flatten)]
        outcome: Outcome,
    },
    /// Stop its copies, and forget it with all its versions. Its volumes stay
    Remove {
        #[command(flatten)]
        service: Named,
        /// Return once its copies have stopped
        #[arg(long)]
        wait: bool,
    },
    /// Print HOST:PORT of each healthy copy
    Endpoints {
        #[command(flatten)]
        service: Named,
        /// Keep printing them, all on one line, whenever they change
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Serve the endpoints over HTTP, for Traefik and Prometheus
    Discovery(Box<discovery::Args>),
}

const EXAMPLE: &str = r#"A service file:

  name = "web"
  copies = 3
  command = ["sh", "-c", "exec python3 -m http.server $OFFERD_PORTS"]
  cpus = 0.5
  mem = "256MiB"
  ports = 1

  [health]
  http = "/"    # or tcp = true, or command = [...]"#;

#[derive(Debug, clap::Args)]
pub(crate) struct Named {
    name: ServiceName,
    /// Its role, if several have a service of that name
    #[arg(long)]
    role: Option<RoleName>,
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct Outcome {
    /// Exit with 0 once every copy is up to date and healthy, or with 1 if that has failed
    #[arg(long)]
    wait: bool,
    /// With --wait: exit with 1 after this long. The update goes on
    #[arg(long, value_name = "DUR", value_parser = parse_duration, requires = "wait")]
    timeout: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    let (client, change, outcome) = match command {
        Command::Apply { file, dry_run, outcome } => {
            let ((spec, files), client) = (load(&file)?, target.connect().await?);
            if dry_run {
                return report(&client.check_service(&spec).await?, outcome.format, true);
            }
            if let Some(files) = files {
                client.upload_for(&files, None, spec.role.as_ref()).await?;
            }
            let change = client.apply_service(&spec).await?;
            (client, change, outcome)
        }
        Command::Scale { service: Named { name, role }, copies, outcome } => {
            let client = target.connect().await?;
            let change = client.scale_service(&name, role.as_ref(), copies).await?;
            (client, change, outcome)
        }
        Command::Rollback { service: Named { name, role }, to, outcome } => {
            let client = target.connect().await?;
            let change = client.roll_back_service(&name, role.as_ref(), to).await?;
            (client, change, outcome)
        }
        Command::Restart { service: Named { name, role }, outcome } => {
            let client = target.connect().await?;
            let change = client.restart_service(&name, role.as_ref()).await?;
            (client, change, outcome)
        }
        Command::Remove { service, wait } => {
            return remove(&target.connect().await?, service, wait).await;
        }
        Command::List(format) => return show::list(&target.connect().await?, format).await,
        Command::Show { service, format } => {
            return show::one(&target.connect().await?, service, format).await;
        }
        Command::Logs(args) => return logs::print(&target.connect().await?, args).await,
        Command::Endpoints { service, watch, format } => {
            return endpoints(&target.connect().await?, service, watch, format).await;
        }
        Command::Discovery(args) => return discovery::serve(*args, target).await,
    };
    report(&change, outcome.format, false)?;
    if !outcome.wait {
        return Ok(());
    }
    let settled = wait::until_settled(&client, &change.service, outcome.format);
    let (Some(limit), name) = (outcome.timeout, &change.service.name) else { return settled.await };
    tokio::time::timeout(limit, settled).await.map_err(|_| {
        anyhow!("service {name} is not healthy after {}, and keeps trying: see `offerd service show {name}`", format_duration(limit))
    })?
}

/// Reads a service file, and packs the files that it names.
fn load(file: &Path) -> Result<(ServiceSpec, Option<Files>)> {
    let ServiceFile { mut spec, files, exclude, .. } =
        parse_service(&read_text(file, TEXT_FILE_BYTES)?).map_err(|error| in_file(file, &error))?;
    let user = spec.task.user.take();
    super::run::set_user(&mut spec.task, user);
    if files.is_empty() {
        return Ok((spec, None));
    }
    let pack = || {
        Packer::new(&exclude, false)?
            .starting_at(file.parent().unwrap_or(file))
            .find(&files, Tier::Small)?
            .pack()
    };
    let packed = pack().map_err(|error| in_file(file, &error))?;
    packed.add_to(&mut spec.task);
    Ok((spec, Some(packed)))
}

fn report(change: &ServiceChange, format: Format, is_dry_run: bool) -> Result<()> {
    if change.is_ruled_out {
        remark!(
            "offerd: warning: as things stand no copy of {} can start, since no agent could take it or its role's limit forbids it",
            change.service.shape
        );
    }
    if format.json {
        return json(change);
    }
    let ServiceChange {
        service: ServiceView { name, role, version, copies, .. },
        created,
        replaces_copies,
        changed,
        ..
    } = change;
    let (copies, verb) = (show::copies(*copies), |done, dry| if is_dry_run { dry } else { done });
    let keys = if changed.is_empty() {
        String::new()
    } else {
        format!(". Changed: {}", changed.join(", "))
    };
    Ok(match (created, replaces_copies) {
        (true, _) => {
            say!("{} service {name} in role {role}, with {copies}", verb("Made", "Would make"))
        }
        (_, true) => say!(
            "{} service {name} to version {version}, with {copies}{keys}",
            verb("Updating", "Would update")
        ),
        _ if changed.is_empty() => say!("Service {name} is unchanged, at version {version}"),
        _ => say!(
            "Service {name} {} {copies} of version {version}{keys}",
            verb("is to have", "would have")
        ),
    }?)
}

async fn remove(client: &Client, Named { name, role }: Named, wait: bool) -> Result<()> {
    let service = client.remove_service(&name, role.as_ref()).await?.service;
    if wait {
        wait::until_gone(client, &service).await?;
    }
    let rest = if wait || service.tasks.is_empty() {
        ""
    } else {
        ". It is listed until its copies have stopped"
    };
    Ok(say!("Removed service {name} of role {}{rest}", service.role)?)
}

async fn endpoints(
    client: &Client,
    Named { name, role }: Named,
    watch: bool,
    format: Format,
) -> Result<()> {
    let mut news = client.watch_endpoints(Some(&name), role.as_ref());
    let mut service = news.next().await?.pop();
    if !watch {
        let endpoints = service.map(|service| service.endpoints).unwrap_or_default();
        if format.json {
            return json(&endpoints);
        } else if endpoints.is_empty() {
            remark!("Service {name} has no healthy copy. `offerd service show {name}` says why.");
        }
        return Ok(endpoints.iter().try_for_each(|endpoint| say!("{endpoint}"))?);
    }
    let mut printed = None::<Vec<Endpoint>>;
    loop {
        let endpoints =
            service.as_ref().map(|service| service.endpoints.clone()).unwrap_or_default();
        match printed.replace(endpoints.clone()) {
            Some(old) if old == endpoints => {}
            _ if format.json => say!("{}", serde_json::to_string(&endpoints)?)?,
            _ => say!("{}", Vec::from_iter(endpoints.iter().map(ToString::to_string)).join(" "))?,
        }
        anyhow::ensure!(service.is_some(), "service {name} has been removed");
        service = retry_while_unavailable(async || news.next().await).await?.pop();
    }
}
