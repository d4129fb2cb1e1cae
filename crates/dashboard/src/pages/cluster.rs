//! The cluster as a whole: who has what, what is wasted, and who waits.

use std::time::{Duration, SystemTime};

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::future::join_all;
use maud::{Markup, html};
use offerd_client::{ClusterView, EventView, Explanation, FrameworkView, Kind, Resources, Time};
use offerd_text::amount;

use super::{roles, waiting};
use crate::RoleShare;
use crate::data::{Part, Totals, Visit};
use crate::overview::neediest;
use crate::params::link;
use crate::view::chart::{self, Series, Span};
use crate::view::{Outcome, Page, count, sentence, since, value, when_read};

const ROLES: usize = 12;
const DEMANDS: usize = 6;
const REVOCATIONS: usize = 8;

pub(crate) async fn show(visit: Visit) -> Outcome {
    let (cluster, roles, revocations, frameworks) = tokio::join!(
        visit.status(),
        visit.roles(),
        visit.part(visit.revocations(REVOCATIONS as u32 + 1)),
        visit.part(visit.frameworks()),
    );
    let (cluster, roles) = (cluster?, roles?);
    let needy = neediest(&roles, visit.viewer().credential());
    let explanations =
        join_all(needy.map(|role| visit.part(visit.explanation(role.to_string())))).await;
    let content = html! {
        (summary(&cluster))
        #resources .row { (resources(&cluster, visit.totals())) }
        section #shares { h2 { "Roles" } (largest(&roles)) }
        section #maps { (heat_maps()) }
        .row {
            section #waiting { h2 { "Waiting" } (when_read(&frameworks, |all| waits(all, &explanations))) }
            section #revocations { h2 { "Revoked in the last hour" } (when_read(&revocations, |events| revoked(events))) }
        }
    };
    Ok(Page::new("Cluster", content))
}

/// The figures for the heat maps, which the script paints. A header has their age in milliseconds.
pub(crate) async fn heat(visit: Visit) -> Outcome<impl IntoResponse> {
    let heat = visit.fleet().await?.heat.clone();
    let age = visit.freshness().oldest.map_or(0, |at| at.elapsed().as_millis());
    Ok(([(CONTENT_TYPE, "application/json")], [("offerd-age", age.to_string())], heat))
}

fn summary(cluster: &ClusterView) -> Markup {
    let counts = [
        ("Agents", cluster.agents, "agents"),
        ("Frameworks", cluster.frameworks, "frameworks"),
        ("Tasks", cluster.tasks, "tasks"),
        ("Revocations", cluster.revocations, "events?kind=revocation"),
    ];
    let troubles = [
        ("Unreachable agents", cluster.unreachable_agents, "unreachable"),
        ("Agents set aside", cluster.set_aside_agents, "set_aside"),
    ];
    html! {
        .title { h1 { "Cluster" } span.faint { "Leader " (cluster.leader) ", offerd " (cluster.version) ", started " (since(cluster.started_at)) } }
        @if let Some(why) = &cluster.suspended { p #suspended .alert { "Suspended. " (sentence(why)) } }
        @if let Some(problem) = cluster.store.as_ref().and_then(|store| store.problem.as_ref()) { p #store .alert { (sentence(problem)) } }
        dl #summary .counts {
            @for (name, number, link) in counts { div { dt { (name) } dd { a href=(link) { (count(number)) } } } }
            @for (name, number, state) in troubles.into_iter().filter(|&(_, number, _)| number > 0) {
                div { dt { (name) } dd { a.bad href={ "agents?state=" (state) } { (count(number)) } } }
            }
        }
    }
}

fn resources(cluster: &ClusterView, totals: &Totals) -> Markup {
    let (used, samples) = (Resources::from(cluster.used), totals.samples());
    let idle = cluster.allocated.saturating_add(&cluster.borrowed).saturating_sub(&used);
    let is_shown =
        |kind: &Kind| ![Kind::DISK, Kind::PORTS].contains(kind) || cluster.allocated.get(kind) > 0;
    // Until the next sample is overdue, the time since the last is no gap.
    let (now, last) = (Time::from(SystemTime::now()), samples.back().map(|(time, _)| time.end));
    let end = last.filter(|&last| now - last < Duration::from_secs(5)).unwrap_or(now);
    let start = samples.front().map_or(end, |(time, _)| time.start);
    let figure = |all: &Resources, kind, words| html! { @if all.names(kind) || words != " used" { b { (amount(all, kind)) } (words) } };
    html! {
        @for (kind, _) in cluster.capacity.iter().filter(|(kind, _)| is_shown(kind)) {
            @let spans = samples.iter().map(|(time, each)| {
                Span { time: time.clone(), figures: [&each.allocated, &each.used, &each.capacity].map(|all| all.get(kind) as f64) }
            });
            section data-key=(kind) {
                h2 { (kind) }
                (chart::legend([
                    ("used", figure(&used, kind, " used")),
                    ("allocated", figure(&cluster.allocated, kind, " allocated")),
                    ("capacity", figure(&cluster.capacity, kind, " capacity")),
                ]))
                (chart::over_time(kind.name(), start..end, 0.0, spans, [Series::Area("allocated"), Series::Area("used"), Series::Line("capacity")], |top| kind.format_rounded(top as u64)))
                @if used.names(kind) {
                    p.faint {
                        (amount(&idle, kind)) " held and idle"
                        @if cluster.borrowed.get(kind) > 0 { ", " (amount(&cluster.borrowed, kind)) " borrowed" }
                    }
                }
            }
        }
    }
}

fn largest(all: &[RoleShare]) -> Markup {
    html! {
        (roles::table(&Vec::from_iter(all.iter().take(ROLES))).or(html! { "There are none. One exists from its first use." }))
        @if all.len() > ROLES { p.note { "These are the " (ROLES) " largest of " (count(all.len() as u64)) ". " a href="roles" { "All roles" } } }
    }
}

fn heat_maps() -> Markup {
    let maps = [
        ("allocated", "Allocated", "of its scarcest resource"),
        ("used", "Used", "by its tasks"),
        ("stranded", "Stranded", "free, but no waiting shape fits"),
        ("pressure", "Pressure", "stalled on cpu, memory or disk"),
    ];
    html! {
        .title { h2 { "Agents" } a href="agents" { "As a list" } }
        .maps data-painted {
            @for (id, name, meaning) in maps {
                figure {
                    figcaption { b { (name) } " " span.faint { (meaning) } }
                    canvas id=(id) tabindex="0" role="application" aria-describedby="pointed" aria-label={ (name) " on each agent" } {}
                }
            }
        }
        p #pointed .faint data-painted aria-live="polite" {
            "Each square is an agent, and a stronger colour is more. A dot marks one that is out of service or has stopped lending. \
             Click one, or choose it with the arrow keys and Enter."
        }
    }
}

fn waits(frameworks: &[FrameworkView], explanations: &[Part<Explanation>]) -> Markup {
    let explained = explanations.iter().flatten().flatten();
    let shown = Vec::from_iter(
        explained.flat_map(|each| &each.demands).filter(waiting::is_waiting).take(DEMANDS),
    );
    let demands = frameworks
        .iter()
        .flat_map(|each| &each.demands)
        .filter(|demand| demand.waiting != Some(0))
        .count();
    html! {
        @if shown.is_empty() && demands == 0 { p.faint { "Nothing waits." } }
        ul.lines { @for demand in &shown { (waiting::in_brief(demand)) } }
        @if explanations.iter().any(Option::is_none) { (when_read::<()>(&None, |()| html! {})) }
        @if demands > shown.len() { p.note { (count((demands - shown.len()) as u64)) " more not shown. " (waiting::all_that_wait()) } }
    }
}

fn revoked(events: &[EventView]) -> Markup {
    html! {
        @if events.is_empty() { p.faint { "Nothing was." } }
        ul.lines {
            @for event in events.iter().take(REVOCATIONS) {
                li data-key=(event.at.as_micros()) {
                    a href=[event.task.map(|task| link("task", "id", task))] { (since(event.at)) } ", " (value("What", &event.summary))
                }
            }
        }
        @if events.len() > REVOCATIONS { p.note { "These are the latest " (REVOCATIONS) ". " a href="events?kind=revocation" { "All revocations" } } }
    }
}
