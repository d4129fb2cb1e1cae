use anyhow::Result;
use offerd_client::FrameworkId;
use offerd_text::framework::COLUMNS;

use crate::render::{Format, say};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the frameworks that are connected, or within their failover timeout
    List(Format),
    /// Kill a framework's tasks and remove it
    Teardown { id: FrameworkId },
}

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
