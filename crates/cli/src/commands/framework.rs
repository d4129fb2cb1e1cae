use anyhow::Result;
use offerd_client::{FrameworkId, FrameworkView, Kind};

use crate::render::{Column, Format, beside, others, resources, say};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the frameworks that are connected, or within their failover timeout
    List(Format),
    /// Kill a framework's tasks and remove it
    Teardown { id: FrameworkId },
}

const COLUMNS: &[Column<FrameworkView>] = &[
    ("ID", |framework| framework.id.to_string()),
    ("NAME", |framework| framework.name.clone()),
    ("ROLES", |framework| {
        framework.roles.iter().map(|role| role.as_str()).collect::<Vec<_>>().join(",")
    }),
    ("STATE", |framework| {
        framework.removed_at.map_or("connected".into(), |at| format!("away, to be removed at {at}"))
    }),
    ("TASKS", |framework| framework.tasks.to_string()),
    ("WAITING", |framework| {
        let waiting = framework
            .demands
            .iter()
            .try_fold(0_u64, |sum, demand| Some(sum.saturating_add(demand.waiting?)));
        waiting.map_or("open-ended".into(), |waiting| waiting.to_string())
    }),
    ("CPUS USED / ALLOCATED", |framework| {
        beside([&framework.used.into(), &framework.allocated], &Kind::CPUS)
    }),
    ("MEM USED / ALLOCATED", |framework| {
        beside([&framework.used.into(), &framework.allocated], &Kind::MEM)
    }),
    ("ALSO ALLOCATED", |framework| others(&framework.allocated)),
    ("BORROWED", |framework| resources(&framework.borrowed)),
    ("VERSION", |framework| framework.version.clone()),
];

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    let client = target.connect().await?;
    match command {
        Command::List(format) => {
            format.list(client.frameworks().await?, COLUMNS, "No frameworks.").await
        }
        Command::Teardown { id } => {
            client.teardown_framework(id).await?;
            Ok(say!("Tore down framework {id}. Its tasks are being killed")?)
        }
    }
}
