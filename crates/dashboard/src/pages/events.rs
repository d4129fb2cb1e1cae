//! The events, newest first.

use maud::{Markup, html};
use offerd_client::{EventFilter, EventKind, EventView};
use offerd_model::limits;
use offerd_text::event::COLUMNS;

use crate::data::Visit;
use crate::view::controls::{ROWS, any_of, input, page_number, pager, select};
use crate::view::{Outcome, Page, Table, count, gaps, id_link, value};

pub(crate) async fn show(visit: Visit) -> Outcome {
    let (query, mut filter) = (visit.query(), EventFilter::default());
    let number = page_number(query)?;
    filter.kinds.extend(query.choice("kind", &EventKind::ALL[1..])?);
    filter.role = query.optional("role")?;
    // The master can only give the last so many, so a search must have all that it can give.
    filter.last =
        if query.has("q") { limits::EVENTS } else { limits::EVENTS.min(number * ROWS + 1) } as u32;
    let all = visit.events(filter).await?;
    let found = all.items.iter().filter(|event| {
        query.finds(|| format!("{} {}", event.summary, event.by.as_deref().unwrap_or_default()))
    });
    let mut shown = Vec::from_iter(found.skip((number - 1) * ROWS).take(ROWS + 1));
    let to = |number: usize| query.with("page", number).link("events");
    let (newer, older) =
        ((number > 1).then(|| to(number - 1)), (shown.len() > ROWS).then(|| to(number + 1)));
    shown.truncate(ROWS);
    let is_cut = older.is_none() && all.items.len() == limits::EVENTS;
    let table =
        Table::new("events", shown, |event| format!("{} {}", event.at.as_micros(), event.serial))
            .shared(COLUMNS, &["TIME", "KIND"])
            .column("By", |event| value("By", event.by.as_deref().unwrap_or_default()))
            .shared(COLUMNS, &["WHAT"])
            .column("See", subject);
    let content = html! {
        h1 { "Events" }
        section #list {
            form.filters role="search" {
                (input("Search", "q", "words or a person", query))
                (select("Kind", "kind", any_of(&EventKind::ALL[1..]), query))
                (input("Role", "role", "any", query))
                button { "Show" }
            }
            (table.or(html! { "No event matches." }))
            @if is_cut { p.note { "Only the last " (count(limits::EVENTS as u64)) " events are looked at. Choose a kind or a role to go further back." } }
            @if older.is_none() && !is_cut { (gaps(&all.gaps)) }
            (pager(&format!("Page {number}, newest first"), ("Newer", newer), ("Older", older)))
        }
    };
    Ok(Page::new("Events", content))
}

fn subject(event: &EventView) -> Markup {
    match (event.task, &event.agent, &event.role) {
        (Some(task), ..) => id_link("task", task),
        (_, Some(agent), _) => value("Agent", agent.as_str()),
        (.., Some(role)) => value("Role", role.as_str()),
        _ => html! {},
    }
}
