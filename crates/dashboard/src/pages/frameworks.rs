//! Frameworks. Each job and each service is one too while it runs, so their list has all that waits.

use futures_util::future::OptionFuture;
use maud::html;
use offerd_client::{FrameworkId, FrameworkView, TaskSearch};
use offerd_text::framework::COLUMNS;

use super::{task_table, waiting};
use crate::data::{Period, Visit};
use crate::params::{Params, link};
use crate::view::controls::{checkbox, input, paged};
use crate::view::{Outcome, Page, Table, fields, id_link, name, when_read};

const NEWEST_TASKS: usize = 20;

pub(crate) async fn list(visit: Visit) -> Outcome {
    let (query, all) = (visit.query(), visit.frameworks().await?);
    let found = Vec::from_iter(all.iter().rev().filter(|each| {
        (!query.is_on("waiting") || waits(each))
            && query
                .finds(|| format!("{} {} {}", each.id, each.name, offerd_text::listed(&each.roles)))
    }));
    let (shown, pager) = paged(&found, "frameworks", query)?;
    let content = html! {
        h1 { "Frameworks" }
        p.faint { "Each job and each service is a framework too, for as long as it runs." }
        section #list {
            form.filters role="search" {
                (input("Search", "q", "name, role or id", query))
                (checkbox("Only those that wait", "waiting", query))
                button { "Show" }
            }
            (table(shown.iter().copied()).or(html! { "No framework matches." }))
            (pager)
        }
    };
    Ok(Page::new("Frameworks", content))
}

fn waits(framework: &FrameworkView) -> bool {
    framework.demands.iter().any(|demand| demand.waiting != Some(0))
}

pub(super) fn table<'a>(
    frameworks: impl Iterator<Item = &'a FrameworkView>,
) -> Table<'a, FrameworkView> {
    Table::new("frameworks", frameworks, |each| each.id.to_string())
        .column("Name", |each| html! {
            a href=(link("framework", "id", each.id)) { @if each.name.trim().is_empty() { (each.id) } @else { (name(&each.name)) } }
        })
        .shared(COLUMNS, &["ROLES", "TASKS", "WAITING", "CPUS USED / ALLOCATED", "MEM USED / ALLOCATED", "ALSO ALLOCATED"])
        .column("Id", |each| html! { span.id.faint { (each.id) } })
}

pub(crate) async fn show(visit: Visit) -> Outcome {
    let id: FrameworkId = visit.query().required("id")?;
    let all = visit.frameworks().await?;
    let framework = all.iter().find(|each| each.id == id);
    let mut search = TaskSearch::default();
    (search.framework, search.limit) = (Some(id), NEWEST_TASKS as u32 + 1);
    let why =
        framework.filter(|each| waits(each)).map(|_| visit.part(visit.explanation(id.to_string())));
    let (tasks, why, jobs) = tokio::join!(
        visit.part(visit.tasks(search, Some(Period::All))),
        OptionFuture::from(why),
        visit.part(visit.jobs())
    );
    let job = jobs
        .and_then(Result::ok)
        .and_then(|jobs| Some(jobs.iter().find(|job| job.frameworks.contains(&id))?.id));
    let all_tasks = Params::default().with("framework", id).with("ended", "all").link("tasks");
    let content = html! {
        .title {
            h1 { (name(framework.map(|each| each.name.trim()).filter(|own| !own.is_empty()).unwrap_or("Framework"))) }
            span.faint { "framework " span.id { (id) } @if let Some(job) = job { ", which runs job " (id_link("job", job)) } }
        }
        @if let Some(why) = &why { section #why { h2 { "Why it waits" } (when_read(why, |why| waiting::in_full(why, false))) } }
        section #details {
            @match framework {
                Some(framework) => (fields(framework, COLUMNS, &["ID", "NAME"])),
                None => p.faint { "It has ended, or is not in your roles." },
            }
        }
        section #newest { h2 { "Tasks" } (when_read(&tasks, |found| task_table::newest(found, NEWEST_TASKS, &all_tasks, &["By"]))) }
    };
    Ok(Page::new(format!("Framework {id}"), content))
}
