//! The services, and one service with its copies and versions.

use maud::html;
use offerd_client::ServiceView;
use offerd_text::service::{COLUMNS, COPY_COLUMNS, FIELDS, VERSION_COLUMNS};

use super::searched_list;
use crate::data::Visit;
use crate::params::Params;
use crate::view::controls::paged;
use crate::view::{Outcome, Page, Table, badge, fields, id_link, prose, sentence};

pub(crate) async fn list(visit: Visit) -> Outcome {
    let (query, all) = (visit.query(), visit.services().await?);
    let found = Vec::from_iter(
        all.iter()
            .filter(|each| query.finds(|| format!("{} {} {}", each.name, each.role, each.state))),
    );
    let (shown, pager) = paged(&found, "services", query)?;
    let link = |service: &ServiceView| {
        Params::default().with("name", &service.name).with("role", &service.role).link("service")
    };
    let table = Table::new("services", shown.iter().copied(), link)
        .column("Name", |service| html! { a href=(link(service)) { (service.name) } })
        .shared(COLUMNS, &["STATE", "HEALTHY", "ROLE", "VERSION", "AGE", "COMMAND", "NOTE"]);
    let if_empty = if all.is_empty() {
        "There are no services. `offerd service apply FILE` makes one."
    } else {
        "No service matches."
    };
    Ok(searched_list(&visit, "Services", "name, role or state", table.or(prose(if_empty)), pager))
}

pub(crate) async fn show(visit: Visit) -> Outcome {
    let query = visit.query();
    let service = visit.service(query.required("name")?, query.required("role")?).await?;
    let (shown, pager) = paged(&service.tasks, "service", query)?;
    let copies = Table::new("copies", shown, |copy| {
        format!("{:?} {} {}", copy.id, copy.version, copy.index)
    })
    .shared(COPY_COLUMNS, &["TASK", "STATE", "VERSION", "INDEX", "AGENT", "PORTS", "NOTE"]);
    let versions = Table::new("versions", &service.versions, |each| each.version.to_string())
        .shared(VERSION_COLUMNS, &["VERSION", "STATE", "BY", "AGE", "COMMAND", "CHANGED", "NOTE"]);
    let content = html! {
        .title { h1 { (service.name) } (badge(service.state)) span.faint { "service" } }
        section #service {
            p.lead { (service.healthy) " of " (service.copies) " healthy. " @if !service.message.is_empty() { (sentence(&service.message)) } }
            @if let Some(last) = &service.last_failure { p { "The last copy to fail was task " (id_link("task", last.task)) ": " (prose(&last.status.message)) } }
            (copies.or(html! { "It has no copies." }))
            (pager)
        }
        section #history { h2 { "Versions" } (versions.or_nothing()) }
        section #details { h2 { "Details" } (fields(&*service, FIELDS, &["Name", "State", "Note", "Last failure"])) }
    };
    Ok(Page::new(format!("Service {}", service.name), content))
}
