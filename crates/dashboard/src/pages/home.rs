//! The first page: who has what, what is wasted, and who waits.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};
use offerd_client::{ClusterView, DemandExplanation, EventView, Kind, Resources};

use super::{Page, age, amount, frame, percent, use_cells};
use crate::history::History;
use crate::{Dashboard, Overview, RoleShare, chart};

const ROLES: usize = 30;
const DEMANDS: usize = 8;

pub(crate) async fn show(State(dashboard): State<Arc<Dashboard>>) -> Page {
    let overview = dashboard.overview.get(Overview::read(&dashboard.client)).await?;
    let content = html! {
        header #summary data-live { (summary(&overview.cluster, &dashboard.credential.name)) }
        #resources .row data-live { (resources(&overview.cluster, &dashboard.history)) }
        section #roles data-live { (roles(&overview.roles)) }
        section #agents { (heat_maps()) }
        .row {
            section #waiting data-live { (waiting(&overview.waiting)) }
            section #revocations data-live { (revocations(&overview.revocations)) }
        }
    };
    Ok(frame("Cluster", &content))
}

fn summary(cluster: &ClusterView, credential: &str) -> Markup {
    html! {
        @if let Some(why) = &cluster.suspended { p.alert { "Suspended: " (why) } }
        @if let Some(problem) = cluster.store.as_ref().and_then(|store| store.problem.as_ref()) { p.alert { "Store: " (problem) } }
        dl.counts {
            @for (name, count) in [("Agents", cluster.agents), ("Frameworks", cluster.frameworks), ("Tasks", cluster.tasks), ("Revocations", cluster.revocations)] {
                div { dt { (name) } dd { (count) } }
            }
            @if cluster.unreachable_agents > 0 { .bad { dt { "Unreachable agents" } dd { (cluster.unreachable_agents) } } }
        }
        p.faint { "Leader " (cluster.leader) ", offerd " (cluster.version) ", up " (age(cluster.started_at)) ". You are " (credential) "." }
    }
}

fn resources(cluster: &ClusterView, history: &History) -> Markup {
    let (used, samples) = (Resources::from(cluster.used), history.samples());
    let idle = cluster.allocated.saturating_add(&cluster.borrowed).saturating_sub(&used);
    let is_shown =
        |kind: &Kind| ![Kind::DISK, Kind::PORTS].contains(kind) || cluster.allocated.get(kind) > 0;
    html! {
        @for (kind, _) in cluster.capacity.iter().filter(|(kind, _)| is_shown(kind)) {
            section {
                h2 { (kind) }
                p.legend {
                    @if used.names(kind) { span.used { b { (amount(&used, kind)) } " used" } }
                    span.allocated { b { (amount(&cluster.allocated, kind)) } " allocated" }
                    span.capacity { b { (amount(&cluster.capacity, kind)) } " capacity" }
                }
                (chart::over_time(&samples, kind))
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

fn roles(all: &[RoleShare]) -> Markup {
    let mut shown: Vec<_> = all.iter().take(ROLES).collect();
    shown.sort_by_key(|each| Vec::from_iter(each.role.name.as_str().split('/')));
    let scale = shown.iter().map(|each| each.role.share.max(each.fair_share)).fold(0.01, f64::max);
    html! {
        h2 { "Roles" }
        @if all.is_empty() { p.faint { "There are none. One exists from its first use." } } @else {
            table {
                tr {
                    th { "Role" } th.number { "Weight" } th.wide { "Share, and a mark at the fair share" }
                    @for name in ["Share", "Fair", "Tasks", "Waiting", "Cpus used / allocated", "Memory used / allocated"] { th.number { (name) } }
                }
                @for RoleShare { role, fair_share } in shown {
                    tr {
                        td { a href={ "tasks?role=" (role.name) } { (role.name) } }
                        td.number { a href={ "weight?role=" (role.name) } title="Change" { (role.policy.weight) } }
                        td { (chart::share_bar(role.share, *fair_share, scale)) }
                        td.number { (percent(role.share)) }
                        td.number { (percent(*fair_share)) }
                        td.number { (role.tasks) }
                        td.number { (role.waiting) }
                        (use_cells(&role.used.into(), &role.allocated))
                    }
                }
            }
        }
        @if all.len() > ROLES { p.faint { (all.len() - ROLES) " smaller roles are left out. `offerd role list` has them." } }
    }
}

fn heat_maps() -> Markup {
    let maps = [
        ("allocated", "Allocated", "of its scarcest resource"),
        ("used", "Used", "by its tasks"),
        ("stranded", "Stranded", "free, but no waiting shape fits"),
        ("pressure", "Pressure", "time stalled on cpu, memory or disk"),
    ];
    html! {
        h2 { "Agents" }
        .maps {
            @for (id, name, meaning) in maps {
                figure { figcaption { b { (name) } " " span.faint { (meaning) } } canvas id=(id) role="img" aria-label={ (name) " on each agent" } {} }
            }
        }
        p #pointed .faint { "Each square is an agent, and a stronger colour is more. A dot marks one that is out of service or has stopped lending. Click one for its tasks." }
    }
}

fn waiting(demands: &[DemandExplanation]) -> Markup {
    html! {
        h2 { "Waiting" }
        @if demands.is_empty() { p.faint { "Nothing waits." } }
        ul {
            @for demand in demands.iter().take(DEMANDS) {
                li {
                    (demand.owner()) " in role " b { (demand.role) } " wants "
                    @if let Some(count) = demand.waiting { (count) " more of " } @else { "any number of " }
                    (format!("{:#}", demand.shape)) br;
                    (demand.summary)
                    @for line in demand.advice.iter().take(1) { br; span.faint { "What would help: " (line) } }
                }
            }
        }
    }
}

fn revocations(events: &[EventView]) -> Markup {
    html! {
        h2 { "Revoked in the last hour" }
        @if events.is_empty() { p.faint { "Nothing was." } }
        ul {
            @for event in events {
                li {
                    @if let Some(task) = event.task { a href={ "task?id=" (task) } { (age(event.at)) " ago" } ", " }
                    (event.summary)
                }
            }
        }
    }
}
