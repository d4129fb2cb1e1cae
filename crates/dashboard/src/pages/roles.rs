//! The list of roles, and each one's share against its fair share.

use std::time::Duration;

use futures_util::future::join_all;
use maud::{Markup, html};
use offerd_client::{Invalid, Kind, PastExplanation, RoleView};
use offerd_text::{amount, beside, percent};

use crate::RoleShare;
use crate::data::{Period, Visit};
use crate::params::Params;
use crate::view::chart::{self, Series, Span};
use crate::view::controls::{hidden, input, paged, tabs};
use crate::view::{Outcome, Page, Table, count, prose, role_link, when_read};

/// How many roles of a page have a chart.
const CHARTS: usize = 6;
const PERIODS: [(&str, &str); 4] =
    [("1h", "An hour"), ("24h", "A day"), ("", "A week"), ("30d", "30 days")];

pub(crate) async fn show(visit: Visit) -> Outcome {
    let (query, all) = (visit.query(), visit.roles().await?);
    let (period, own) = (period(query)?, &visit.viewer().credential().roles);
    let mut found =
        Vec::from_iter(all.iter().filter(|each| query.finds(|| each.role.name.to_string())));
    found.sort_by_key(|each| !own.contains(&each.role.name));
    let (shown, pager) = paged(&found, "roles", query)?;
    let pasts = shown
        .iter()
        .take(CHARTS)
        .map(|each| visit.part(visit.past(each.role.name.clone(), period)));
    let pasts = join_all(pasts).await;
    let periods = pasts.iter().flatten().flatten().flat_map(|past| &past.periods);
    let top = periods.map(|each| each.share.max(each.fair_share)).fold(0.0, f64::max);
    let if_empty = if all.is_empty() {
        "There are no roles. One exists from its first use."
    } else {
        "No role matches."
    };
    let content = html! {
        .title { h1 { "Roles" } @if visit.viewer().is_operator() { .actions { a.button href="policy" { "New role" } } } }
        section #list {
            form.filters role="search" { (input("Search", "q", "name", query)) (hidden(&["over"], query)) button { "Show" } }
            (table(shown).or(prose(if_empty)))
            (pager)
        }
        @if !shown.is_empty() {
            .title { h2 { "Share against fair share" } (period_tabs("roles", query)) }
            #charts .row {
                @for (each, past) in shown.iter().zip(&pasts) {
                    section data-key=(each.role.name) { h2 { (role_link(&each.role.name)) } (when_read(past, |past| shares_over_time(past, top))) }
                }
            }
            @if shown.len() > CHARTS { p.note { "Only " (CHARTS) " of these roles have a chart here. Each role's own page has one." } }
        }
    };
    Ok(Page::new("Roles", content))
}

pub(super) fn period(query: &Params) -> Result<Period, Invalid> {
    Ok(Period::Last(
        query.read("over", offerd_client::parse_duration)?.unwrap_or(Duration::from_hours(7 * 24)),
    ))
}

pub(super) fn period_tabs(page: &str, query: &Params) -> Markup {
    tabs(page, "over", PERIODS, query)
}

/// Each role comes after its parent.
pub(super) fn table<'a>(roles: &[&'a RoleShare]) -> Table<'a, RoleShare> {
    let mut roles = roles.to_vec();
    roles.sort_by_key(|each| Vec::from_iter(each.role.name.as_str().split('/')));
    let scale = roles.iter().map(|each| each.role.share.max(each.fair_share)).fold(0.01, f64::max);
    let has_gpus = roles.iter().any(|each| each.role.allocated.get(&Kind::GPUS) > 0);
    let used = |role: &RoleView, kind| beside([&role.used.into(), &role.allocated], &kind);
    Table::new("roles", roles, |each| each.role.name.to_string())
        .column("Role", |each| role_link(&each.role.name))
        .figure("Weight", |each| each.role.policy.weight.to_string())
        .long("Share, and a mark at the fair share", |each| {
            chart::share_bar(each.role.share, each.fair_share, scale)
        })
        .figure("Share", |each| percent(each.role.share))
        .figure("Fair", |each| percent(each.fair_share))
        .figure("Tasks", |each| count(each.role.tasks))
        .figure("Waiting", |each| count(each.role.waiting))
        .figure("Cpus used / allocated", |each| used(&each.role, Kind::CPUS))
        .figure("Memory used / allocated", |each| used(&each.role, Kind::MEM))
        .figure("GPUs", |each| {
            if has_gpus { amount(&each.role.allocated, &Kind::GPUS) } else { String::new() }
        })
}

/// The scale reaches `top` at least, so that charts can be compared.
pub(super) fn shares_over_time(past: &PastExplanation, top: f64) -> Markup {
    let spans = past
        .periods
        .iter()
        .map(|each| Span { time: each.from..each.until, figures: [each.share, each.fair_share] });
    html! {
        (chart::legend([("used", html! { "share" }), ("fair", html! { "fair share" })]))
        (chart::over_time("Share against fair share", past.from..past.until, top, spans, [Series::Area("used"), Series::Line("fair")], percent))
    }
}
