//! The list of agents.

use std::collections::BTreeMap;

use maud::html;
use offerd_text::agent::{COLUMNS, attributes};
use offerd_text::{percent, rough_span};

use crate::data::{Visit, condition, pressure};
use crate::view::controls::{counted, hidden, input, paged, tabs};
use crate::view::{Outcome, Page, Table, badge, prose, value};

pub(crate) async fn show(visit: Visit) -> Outcome {
    let (query, fleet) = (visit.query(), visit.fleet().await?);
    let found = fleet.agents.iter().filter(|agent| {
        query.finds(|| format!("{} {} {}", agent.name, agent.host, attributes(agent)))
    });
    let (mut agents, state) = (Vec::from_iter(found), query.text("state"));
    let mut states = BTreeMap::from_iter(query.has("state").then_some((state, 0)));
    for agent in &agents {
        *states.entry(condition(agent)).or_default() += 1;
    }
    let all = [("", counted("All", agents.len()))];
    let states = all
        .into_iter()
        .chain(states.into_iter().map(|(state, number)| (state, counted(state, number))));
    agents.retain(|agent| state.is_empty() || state == condition(agent));
    let (shown, pager) = paged(&agents, "agents", query)?;
    let table = Table::new("agents", shown.iter().copied(), |agent| agent.name.to_string())
        .column("Name", |agent| value("Agent", agent.name.as_str()))
        .column("State", |agent| badge(condition(agent)))
        // The list may be some seconds old, and an agent has not been silent for those.
        .figure("Last heard", |agent| {
            format!("{} ago", rough_span(fleet.read_at - agent.last_heard))
        })
        .shared(
            COLUMNS,
            &[
                "TASKS",
                "CPUS USED / ALLOCATED / TOTAL",
                "MEM USED / ALLOCATED / TOTAL",
                "GPUS ALLOCATED / TOTAL",
            ],
        )
        .figure("Pressure", |agent| pressure(agent).map(percent).unwrap_or_default())
        .shared(COLUMNS, &["ATTRIBUTES", "DRAIN", "FAULT"]);
    let if_empty = if fleet.agents.is_empty() {
        "There are no agents. Start one with `offerd agent start`."
    } else {
        "No agent matches."
    };
    let content = html! {
        .title { h1 { "Agents" } a href="cluster#maps" { "As heat maps" } }
        section #list {
            form.filters role="search" { (input("Search", "q", "name, host or rack=a", query)) (hidden(&["state"], query)) button { "Show" } }
            .choices { (tabs("agents", "state", states, query)) }
            (table.or(prose(if_empty)))
            (pager)
        }
    };
    Ok(Page::new("Agents", content))
}
