//! The list of tasks, with those that have ended. The master chooses each page of it.

use maud::{Markup, html};
use offerd_client::{Error, Invalid, JobId, TaskSearch, TaskState, TaskView, parse_duration};

use super::task_table;
use crate::data::{Found, Period, Visit};
use crate::params::Params;
use crate::view::controls::{ROWS, any_of, checkbox, input, pager, select};
use crate::view::{Outcome, Page, gaps, when_read};

const PERIODS: [(&str, &str); 5] = [
    ("", "none"),
    ("1h", "in the last hour"),
    ("24h", "in the last day"),
    ("7d", "in the last week"),
    ("all", "at any time"),
];

pub(crate) async fn show(visit: Visit) -> Outcome {
    let mut search = search_for(&visit)?;
    search.job = job_in_query(&visit).await?;
    let query = with_period(visit.query(), &search);
    let ended = query.read("ended", |text| {
        if text == "all" { Ok(Period::All) } else { parse_duration(text).map(Period::Last) }
    })?;
    let found = visit.patiently(visit.tasks(search, ended)).await?;
    let content = html! {
        h1 { "Tasks" }
        section #list {
            form.filters action="tasks" role="search" {
                (input("Search", "q", "name or command", &query))
                (select("State", "state", any_of(TaskState::ALL), &query))
                (select("Also ended", "ended", PERIODS, &query))
                (input("Job", "job", "name or id", &query))
                (input("Index", "index", "any", &query))
                (input("Role", "role", "any", &query))
                (input("Agent", "agent", "any", &query))
                @if query.has("framework") { (input("Framework", "framework", "any id", &query)) }
                (checkbox("Only mine", "mine", &query))
                button { "Show" }
            }
            (when_read(&found, |found| list(found, &query)))
        }
    };
    Ok(Page::new("Tasks", content))
}

fn list(found: &Found<TaskView>, query: &Params) -> Markup {
    let shown = &found.items[..found.items.len().min(ROWS)];
    let from = |before: String| query.with("before", before).link("tasks");
    let older = shown
        .last()
        .filter(|_| found.items.len() > ROWS)
        .map(|last| from(last.record.id.to_string()));
    let newest = query.has("before").then(|| from(String::new()));
    html! {
        (task_table::table("tasks", shown, &[]).or(html! { @if query.has("ended") { "No task matches." } @else { "No task that is under way matches. " a href=(query.with("ended", "all").link("tasks")) { "Look at those that have ended too" } } }))
        (pager(&format!("{} tasks, newest first", shown.len()), ("Newest", newest), ("Older", older)))
        (gaps(&found.gaps))
    }
}

fn search_for(visit: &Visit) -> Result<TaskSearch, Invalid> {
    let (query, mut search) = (visit.query(), TaskSearch::default());
    (search.role, search.agent) = (query.optional("role")?, query.optional("agent")?);
    search.framework = query.optional("framework")?;
    (search.index, search.before) = (query.number("index")?, query.optional("before")?);
    search.states.extend(query.choice("state", TaskState::ALL)?);
    search.submitted_by = query.is_on("mine").then(|| visit.viewer().credential().name.clone());
    // The one more tells whether there is another page.
    (search.text, search.limit) = (query.text("q").into(), ROWS as u32 + 1);
    search.validate().map(|()| search)
}

/// A name means the latest job that has it.
async fn job_in_query(visit: &Visit) -> Result<Option<JobId>, Error> {
    if let Ok(id) = visit.query().optional("job") {
        return Ok(id);
    }
    let name = visit.query().text("job");
    let found = visit.jobs().await?.iter().rfind(|job| job.name == name).map(|job| job.id);
    Ok(Some(found.ok_or_else(|| Invalid::text(name, "is not the name or the id of a job"))?))
}

/// Whoever asks for failed tasks, or for those of a job, means those that have ended too.
fn with_period(query: &Params, search: &TaskSearch) -> Params {
    let is_about_the_past =
        search.job.is_some() || search.states.iter().any(|state| state.is_terminal());
    match query.text("ended") {
        "" | "false" => query.with("ended", if is_about_the_past { "all" } else { "" }),
        // Release 0.2 had a checkbox for those that ended lately.
        "true" => query.with("ended", "1h"),
        _ => query.clone(),
    }
}
