//! The schedules.

use maud::html;
use offerd_text::schedule::COLUMNS;

use super::searched_list;
use crate::data::Visit;
use crate::view::controls::paged;
use crate::view::{Outcome, Table, badge, id_link, prose, time};

pub(crate) async fn show(visit: Visit) -> Outcome {
    let (query, all) = (visit.query(), visit.schedules().await?);
    let found = Vec::from_iter(all.iter().filter(|each| {
        query.finds(|| format!("{} {} {}", each.name, each.role, each.command.join(" ")))
    }));
    let (shown, pager) = paged(&found, "schedules", query)?;
    let table = Table::new("schedules", shown.iter().copied(), |each| {
        format!("{} {}", each.role, each.name)
    })
    .shared(COLUMNS, &["NAME", "ROLE", "TIMES", "ZONE"])
    .column("Next", |each| each.next_at.map(time).unwrap_or_default())
    .column("Last job", |each| {
        html! {
            @if let Some(job) = each.last_job { (id_link("job", job)) }
            @if let Some(state) = each.last_state { " " (badge(state)) }
        }
    })
    .shared(COLUMNS, &["RUNS", "SKIPPED", "COMMAND", "LAST SKIP"]);
    let if_empty = if all.is_empty() {
        "There are no schedules. `offerd cron add` makes one."
    } else {
        "No schedule matches."
    };
    Ok(searched_list(
        &visit,
        "Schedules",
        "name, role or command",
        table.or(prose(if_empty)),
        pager,
    ))
}
