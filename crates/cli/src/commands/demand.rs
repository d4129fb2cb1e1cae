use anyhow::Result;
use offerd_client::Shortage;

use crate::render::{Column, Format, listed, resources};
use crate::target::Target;

const COLUMNS: &[Column<Shortage>] = &[
    ("ROLE", |shortage| shortage.role.to_string()),
    ("TASKS", |shortage| shortage.count.to_string()),
    ("EACH", |shortage| resources(&shortage.shape)),
    ("IN ALL", |shortage| resources(&shortage.total())),
    ("GANGS OF", |shortage| listed(shortage.gang)),
    ("CONSTRAINTS", |shortage| {
        Vec::from_iter(shortage.constraints.iter().map(ToString::to_string)).join("; ")
    }),
    ("NEEDS", |shortage| listed(&shortage.needs)),
];

pub(crate) async fn execute(format: Format, target: &Target) -> Result<()> {
    let shortages = target.connect().await?.shortages().await?;
    format.list(shortages, COLUMNS, "Nothing waits that more machines would help.").await
}
