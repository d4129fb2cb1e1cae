use anyhow::Result;
use offerd_client::{Offer, OfferId};

use crate::render::{Column, Format, resources, say};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the offers that await an answer
    List(Format),
    /// Take an offer back. It goes to other frameworks first
    Rescind { id: OfferId },
}

const COLUMNS: &[Column<Offer>] = &[
    ("ID", |offer| offer.id.to_string()),
    ("FRAMEWORK", |offer| offer.framework.to_string()),
    ("ROLE", |offer| offer.role.to_string()),
    ("AGENT", |offer| offer.agent.to_string()),
    ("CLASS", |offer| offer.class.to_string()),
    ("RESOURCES", |offer| resources(&offer.resources)),
    ("EXPIRES", |offer| offer.expires_at.to_string()),
];

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    let client = target.connect().await?;
    match command {
        Command::List(format) => {
            format.list(client.offers().await?, COLUMNS, "No offer awaits an answer.").await
        }
        Command::Rescind { id } => {
            client.rescind_offer(id).await?;
            Ok(say!("Rescinded offer {id}")?)
        }
    }
}
