//! `service list` and `service show`.

use anyhow::Result;
use offerd_client::Client;
use offerd_text::service::{COLUMNS, COPY_COLUMNS, FIELDS, VERSION_COLUMNS};

use super::Named;
use crate::render::{Format, say, table};

pub(super) fn copies(count: u32) -> String {
    if count == 1 { "1 copy".into() } else { format!("{count} copies") }
}

pub(super) async fn list(client: &Client, format: Format) -> Result<()> {
    format
        .list(
            client.services().await?,
            COLUMNS,
            "There are no services. `offerd service apply FILE` makes one.",
        )
        .await
}

pub(super) async fn one(
    client: &Client,
    Named { name, role }: Named,
    format: Format,
) -> Result<()> {
    let service = client.service(&name, role.as_ref()).await?;
    format.show(&service, FIELDS)?;
    if format.json {
        return Ok(());
    }
    if !service.tasks.is_empty() {
        say!()?;
        table(&service.tasks, COPY_COLUMNS)?;
    }
    say!()?;
    table(&service.versions, VERSION_COLUMNS)
}
