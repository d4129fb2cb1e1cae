//! Tasks, and their output.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::stream::{self, StreamExt};
use maud::{Markup, html};
use offerd_client::{AgentView, OutputChunk, OutputPosition, Resources, TaskFilter, TaskView};
use serde::Deserialize;

use super::{Failure, Page, age, frame, optional, use_cells};
use crate::Dashboard;

const ROWS: usize = 200;
const WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Choice {
    role: String,
    agent: String,
    ended: bool,
}

#[derive(Debug, Deserialize)]
pub(crate) struct One {
    id: String,
}

pub(crate) async fn list(
    State(dashboard): State<Arc<Dashboard>>,
    Query(choice): Query<Choice>,
) -> Page {
    let mut filter = TaskFilter::default();
    (filter.agent, filter.include_ended) = (optional(&choice.agent)?, choice.ended);
    let role = optional(&choice.role)?;
    let agent = match &filter.agent {
        Some(name) => Some(dashboard.client.agent(name).await?),
        None => None,
    };
    // A role's figures include its children, but the master's filter by role does not. So filter
    // here.
    let is_chosen =
        |task: &TaskView| role.as_ref().is_none_or(|role| task.record.role.is_within(role));
    let (mut pages, mut tasks) = (dashboard.client.tasks(&filter).await?, Vec::new());
    while tasks.len() <= ROWS
        && let Some(page) = pages.next_page().await?
    {
        tasks.extend(page.into_iter().filter(is_chosen));
    }
    let content = html! {
        form {
            label { "Role " input name="role" value=(choice.role); }
            label { "Agent " input name="agent" value=(choice.agent); }
            label { input type="checkbox" name="ended" value="true" checked[choice.ended]; " Also those that ended lately" }
            button { "Show" }
        }
        @if let Some(agent) = &agent { section #agent data-live { (describe_agent(agent)) } }
        section #tasks data-live { (table(&tasks)) }
    };
    Ok(frame("Tasks", &content))
}

fn fields<const N: usize>(fields: [(&str, String); N]) -> Markup {
    html! { dl.fields { @for (name, value) in fields.iter().filter(|(_, value)| !value.is_empty()) { dt { (name) } dd { (value) } } } }
}

fn rounded(resources: &Resources) -> String {
    format!("{:#}", resources.without_zeros())
}

fn describe_agent(agent: &AgentView) -> Markup {
    html! {
        h2 { "Agent " (agent.name) }
        (fields([
            ("State", agent.state.to_string()),
            ("Fault", agent.fault.clone().unwrap_or_default()),
            ("Capacity", rounded(&agent.capacity)),
            ("Allocated", rounded(&agent.allocated)),
            ("Used", rounded(&agent.used.into())),
            ("Stranded", rounded(&agent.stranded)),
            ("Lending", agent.lending.state.description().into()),
        ]))
    }
}

fn table(tasks: &[TaskView]) -> Markup {
    html! {
        h2 { "Tasks" }
        @if tasks.is_empty() { p.faint { "There are none." } } @else {
            table {
                tr {
                    @for name in ["Id", "Name", "Role", "Agent", "State", "Class"] { th { (name) } }
                    @for name in ["Age", "Cpus used / allocated", "Memory used / allocated"] { th.number { (name) } }
                }
                @for TaskView { record, status, used, .. } in tasks.iter().take(ROWS) {
                    tr {
                        td { a href={ "task?id=" (record.id) } { (record.id) } }
                        td { (record.name) }
                        td { a href={ "tasks?role=" (record.role) } { (record.role) } }
                        td { a href={ "tasks?agent=" (record.agent) } { (record.agent) } }
                        td { @if record.pauses.is_paused() { "paused" } @else { (status.state) } }
                        td { (record.class) }
                        td.number { (age(record.launched_at)) }
                        (use_cells(&(*used).into(), &record.allocated))
                    }
                }
            }
        }
        @if tasks.len() > ROWS { p.faint { "These are the oldest " (ROWS) ". Choose a role or an agent to see others." } }
    }
}

pub(crate) async fn show(
    State(dashboard): State<Arc<Dashboard>>,
    Query(One { id }): Query<One>,
) -> Page {
    let TaskView { record, status, used, .. } = dashboard.client.task(id.parse()?).await?;
    let content = html! {
        section #task data-live {
            h2 { "Task " (record.id) }
            (fields([
                ("Name", record.name.clone()),
                ("State", status.to_string()),
                ("Role", format!("{} ({})", record.role, record.class)),
                ("Agent", record.agent.to_string()),
                ("User", record.user.clone().unwrap_or_default()),
                ("Command", record.command.join(" ")),
                ("Launched", format!("{} ago", age(record.launched_at))),
                ("Allocated", rounded(&record.allocated)),
                ("Used", rounded(&used.into())),
            ]))
        }
        section {
            h2 { "Output " a #all-output .faint href={ "output?id=" (record.id) } { "as plain text" } }
            pre #output {}
        }
    };
    Ok(frame(&format!("Task {}", record.id), &content))
}

/// Streams the task's standard output and standard error as they come, until the task ends.
pub(crate) async fn output(
    State(dashboard): State<Arc<Dashboard>>,
    Query(One { id }): Query<One>,
) -> Result<impl IntoResponse, Failure> {
    let (client, task) =
        (dashboard.client.clone(), dashboard.client.task(id.parse()?).await?.record);
    let pieces = stream::unfold(Some(OutputPosition::default()), move |from| {
        let (client, task) = (client.clone(), task.clone());
        async move {
            let chunk = client.read_output(task.id, Some(&task.agent), from?, WAIT).await;
            let OutputChunk { stdout, stderr, skipped, next, end, .. } = match chunk {
                Ok(chunk) => chunk,
                Err(error) => return Some((format!("\n[{error}]\n").into(), None)),
            };
            let gap = (skipped > 0).then(|| format!("[{skipped} bytes are missing here]\n"));
            let ended = if end { client.task(task.id).await.ok() } else { None };
            let loss = ended.and_then(|task| task.status.missing_output(next));
            let loss = loss.map(|why| format!("\n[some output is missing: {why}]\n"));
            let parts =
                [gap.unwrap_or_default().into(), stdout, stderr, loss.unwrap_or_default().into()];
            Some((parts.concat(), (!end).then_some(next)))
        }
    });
    Ok((
        [(CONTENT_TYPE, "text/plain; charset=utf-8")],
        Body::from_stream(pieces.map(Ok::<_, std::convert::Infallible>)),
    ))
}
