//! The volumes.

use offerd_text::volume::COLUMNS;

use super::searched_list;
use crate::data::Visit;
use crate::view::controls::paged;
use crate::view::{Outcome, Table, prose};

pub(crate) async fn show(visit: Visit) -> Outcome {
    let (query, all) = (visit.query(), visit.volumes().await?);
    let found = Vec::from_iter(all.iter().filter(|each| {
        query.finds(|| format!("{} {} {} {}", each.name, each.role, each.agent, each.state))
    }));
    let (shown, pager) = paged(&found, "volumes", query)?;
    let table = Table::new("volumes", shown.iter().copied(), |each| each.id.to_string())
        .shared(COLUMNS, &["NAME", "STATE", "ROLE", "AGENT", "USED", "SIZE", "WRITER", "AGE"]);
    let if_empty = if all.is_empty() {
        "There are no volumes. `offerd volume create` makes one."
    } else {
        "No volume matches."
    };
    Ok(searched_list(
        &visit,
        "Volumes",
        "name, role, agent or state",
        table.or(prose(if_empty)),
        pager,
    ))
}
