//! One role: where it stands, why it waits, and what it has had.

use maud::{Markup, html};
use offerd_client::{PastExplanation, RoleName};
use offerd_text::explanation::ROLE_FIELDS;
use offerd_text::{past, span};

use super::{roles, waiting};
use crate::data::Visit;
use crate::params::link;
use crate::view::controls::paged;
use crate::view::{Outcome, Page, fields, grid, time, when_read};

pub(crate) async fn show(visit: Visit) -> Outcome {
    let query = visit.query();
    let (name, period): (RoleName, _) = (query.required("name")?, roles::period(query)?);
    let all = visit.roles().await?;
    let own = all.iter().find(|each| each.role.name == name);
    let explain = async { visit.part(visit.explanation(own?.role.name.to_string())).await };
    let (past, explanation) = tokio::join!(visit.past(name.clone(), period), explain);
    let past = past?;
    let within = Vec::from_iter(all.iter().filter(|each| each.role.name.is_within(&name)));
    let (shown, pager) = paged(&within, "role", query)?;
    let covered = &visit.viewer().credential().roles;
    let is_seen =
        covered.is_empty() || covered.iter().any(|own| name.is_within(own) || own.is_within(&name));
    let content = html! {
        .title {
            h1 { (name) } span.faint { "role" }
            @if is_seen { @for (page, words) in [("jobs", "Jobs"), ("tasks", "Tasks"), ("events", "Events")] { a href=(link(page, "role", &name)) { (words) } } }
            @if covered.is_empty() {
                .actions { a #edit .button href=(link("policy", "role", &name)) { @if visit.viewer().is_operator() { "Change its policy" } @else { "Try another policy" } } }
            }
        }
        section #now {
            @if let Some(own) = own { p { b { "Policy: " } (own.role.policy) } }
            (roles::table(shown).or(html! { "It has no policy, and holds and wants nothing now." }))
            (pager)
        }
        section #past {
            .title { h2 { "Share against fair share" } (roles::period_tabs("role", query)) }
            (roles::shares_over_time(&past, 0.0))
            (sums(&past))
        }
        @if let Some(own) = own {
            (when_read(&explanation, |explanation| html! {
                @if let Some(standing) = explanation.roles.iter().find(|role| role.name == name) {
                    section #standing {
                        h2 { "Where it stands" @if within.len() > 1 { ", without the roles beneath it" } }
                        (fields(standing, ROLE_FIELDS, &[]))
                    }
                }
                @if own.role.waiting > 0 && is_seen { section #why { h2 { "What waits" } (waiting::in_full(explanation, true)) } }
            }))
        }
    };
    Ok(Page::new(format!("Role {name}"), content))
}

fn sums(past: &PastExplanation) -> Markup {
    let seconds = (past.until - past.from).as_secs_f64();
    // The role itself comes first.
    let own = &past.roles[..past.roles.len().min(1)];
    let estimated = own.first().map_or(0.0, |role| role.estimated_seconds);
    html! {
        @if let Some(from) = past.whole_from { p.note { "The record runs only from " (time(from)) "." } }
        @if estimated >= 1.0 { p.note { "The figures are estimates for " (span(estimated)) ", between a master's last write and the next master's start." } }
        (grid("totals", &past::totals(own, seconds)))
        (grid("waits", &past::waits(own, seconds)))
    }
}
