//! One agent, which an operator can drain.

use std::time::{Duration, SystemTime};

use axum::response::Response;
use maud::{Markup, html};
use offerd_client::{
    AgentName, AgentView, DrainPlan, Error, TaskSearch, Time, format_duration, parse_duration,
    parse_future,
};
use offerd_text::agent::FIELDS;
use offerd_text::listed;

use super::{after_action, task_table};
use crate::data::{Visit, condition};
use crate::params::{Params, link};
use crate::view::controls::{action, input};
use crate::view::{Outcome, Page, badge, fields, when_read};

const NEWEST_TASKS: usize = 20;

pub(crate) async fn show(visit: Visit) -> Outcome {
    let name: AgentName = visit.query().required("name")?;
    let mut search = TaskSearch::default();
    (search.agent, search.limit) = (Some(name.clone()), NEWEST_TASKS as u32 + 1);
    let (agent, tasks) =
        tokio::join!(visit.agent(name.clone()), visit.part(visit.tasks(search, None)));
    let agent = agent?;
    let content = html! {
        .title {
            h1 { (name) } (badge(condition(&agent))) span.faint { "agent" }
            @if visit.viewer().is_operator() { (actions(&visit, &agent)) }
        }
        section #agent { (fields(&*agent, FIELDS, &["Name", "State"])) }
        section #newest {
            h2 { @if visit.viewer().credential().roles.is_empty() { "Tasks" } @else { "Tasks of your roles" } }
            (when_read(&tasks, |found| task_table::newest(found, NEWEST_TASKS, &link("tasks", "agent", &name), &["Agent"])))
        }
    };
    Ok(Page::new(format!("Agent {name}"), content))
}

fn actions(visit: &Visit, agent: &AgentView) -> Markup {
    let (is_refused, token) = (visit.form().text("do") == "drain", visit.session().form_field());
    let form = &if is_refused { visit.form().clone() } else { present_drain(agent) };
    let has_drain = agent.draining || agent.drain_at.is_some();
    html! {
        .actions {
            @if has_drain || agent.fault.is_some() {
                form #resume method="post" { (token) button name="do" value="resume" { @if agent.draining || !has_drain { "Put back in service" } @else { "Call off the drain" } } }
            }
            (action("drain", if has_drain { "Change the drain" } else { "Drain" }, is_refused, html! {
                (token)
                p {
                    @if has_drain { "This replaces its present drain. " }
                    "It gets no new tasks. If the drain begins later, it takes until then those that will end in time."
                }
                (input("Begin: now, so long from now, or at a time in UTC", "begin", "now, 3h or 2026-03-01 18:00", form))
                (input("Deadline: so long after it begins, the tasks that are left are revoked. If it is empty, a drain from now lets them finish, and a later one revokes them as it begins", "deadline", "as 30m", form))
                (input("For: so long after it begins, it is back in service", "for", "not by itself, or as 2h", form))
                (input("Reason", "reason", "", form))
                button.danger name="do" value="drain" { "Drain " (agent.name) }
            }))
        }
    }
}

/// The fields of the form for a drain like the one that it has.
fn present_drain(agent: &AgentView) -> Params {
    let now = Time::from(SystemTime::now());
    let planned = agent.drain_at.filter(|&at| at > now);
    let after = |end: Option<Time>| {
        let seconds = end.map(|end| (end - planned.unwrap_or(now)).as_secs_f64().round());
        listed(seconds.map(|seconds| format_duration(Duration::from_secs_f64(seconds))))
    };
    let form = Params::default()
        .with("begin", listed(planned))
        .with("reason", listed(&agent.drain_reason));
    form.with("deadline", after(agent.drain_deadline)).with("for", after(agent.drain_until))
}

pub(crate) async fn act(visit: Visit) -> Response {
    let done = visit.change(change(&visit)).await;
    after_action(&visit, "agent", done, show(visit.clone())).await
}

async fn change(visit: &Visit) -> Result<(), Error> {
    let (client, form) = (visit.viewer().client(), visit.form());
    let name: AgentName = visit.query().required("name")?;
    if form.required_choice("do", &["drain", "resume"])? == "resume" {
        return client.resume_agent(&name).await.map(drop);
    }
    let mut plan = DrainPlan::default();
    if !form.text("begin").eq_ignore_ascii_case("now") {
        plan.at = form.read("begin", |text| parse_future(text, SystemTime::now().into()))?;
    }
    plan.deadline = form.read("deadline", parse_duration)?.or(plan.at.map(|_| Duration::ZERO));
    (plan.lasts, plan.reason) = (form.read("for", parse_duration)?, form.text("reason").into());
    client.drain_agents(&[name], &plan).await
}
