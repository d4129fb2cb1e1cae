//! The first page: the jobs that the viewer may see, newest first.

use std::collections::BTreeSet;
use std::time::SystemTime;

use maud::{Markup, html};
use offerd_client::{FrameworkView, JobState, JobView, ServiceView};
use offerd_text::job::{COLUMNS, next_try, progress};
use offerd_text::{rough_span, task};

use super::frameworks;
use crate::data::Visit;
use crate::params::link;
use crate::view::controls::{counted, hidden, input, paged, tabs};
use crate::view::{Outcome, Page, Table, chart, count, id_link, name, prose, since};

/// How many frameworks that are no detached jobs are named here.
const OTHERS: usize = 5;

pub(crate) async fn show(visit: Visit) -> Outcome {
    let query = visit.query();
    let state = query.choice("state", &JobState::ALL[1..])?;
    let role = query.optional("role")?;
    let (all, frameworks, services) =
        tokio::join!(visit.jobs(), visit.part(visit.frameworks()), visit.part(visit.services()));
    let (all, own) = (all?, Some(visit.viewer().credential().name.as_str()));
    let found = all.iter().rev().filter(|job| {
        role.as_ref().is_none_or(|role| job.role.is_within(role))
            && query.finds(|| searched_text(job))
    });
    let mut jobs = Vec::from_iter(found);
    let is_own = |job: &&JobView| job.submitted_by.as_deref() == own;
    let everyone =
        if visit.viewer().credential().roles.is_empty() { "Everyone's" } else { "My team's" };
    let whose = [
        ("", counted(everyone, jobs.len())),
        ("true", counted("Mine", jobs.iter().copied().filter(is_own).count())),
    ];
    jobs.retain(|job| !query.is_on("mine") || is_own(job));
    let in_state = |&each: &JobState| {
        let number = jobs.iter().filter(|job| job.state == each).count();
        (number > 0 || state == Some(each)).then(|| (each.as_str(), counted(each.as_str(), number)))
    };
    let states = Vec::from_iter(
        [("", "In any state".into())].into_iter().chain(JobState::ALL.iter().filter_map(in_state)),
    );
    jobs.retain(|job| state.is_none_or(|state| state == job.state));
    let (shown, pager) = paged(&jobs, "jobs", query)?;
    let if_empty = if all.is_empty() {
        prose("There are no jobs yet. Submit one with `offerd run --detach`.")
    } else {
        html! { "No job matches." }
    };
    let content = html! {
        .title { h1 { "Jobs" } a href="tasks?state=failed&ended=24h" { "Tasks that failed in the last day" } }
        section #list {
            form.filters action="jobs" role="search" {
                (input("Search", "q", "name, command, person or id", query))
                (input("Role", "role", "any", query))
                (hidden(&["mine", "state"], query))
                button { "Show" }
            }
            .choices { (tabs("jobs", "mine", whose, query)) (tabs("jobs", "state", states, query)) }
            (table(shown).or(if_empty))
            (pager)
        }
        @if let (Some(Ok(frameworks)), Some(Ok(services))) = (&frameworks, &services) { (others(frameworks, &all, services)) }
    };
    Ok(Page::new("Jobs", content))
}

fn searched_text(job: &JobView) -> String {
    let JobView { id, name, role, submitted_by, command, .. } = job;
    format!(
        "{id} {name} {role} {} {}",
        submitted_by.as_deref().unwrap_or_default(),
        command.join(" ")
    )
}

fn table<'a>(jobs: &[&'a JobView]) -> Table<'a, JobView> {
    Table::new("jobs", jobs.iter().copied(), |job| job.id.to_string())
        .column("Job", |job| html! { a href=(link("job", "id", job.id)) { (title(job)) } })
        .shared(COLUMNS, &["STATE"])
        .column("Progress", |job| html! { span.progress { (bar(job)) (count(job.succeeded)) " / " (count(job.count)) } })
        .long("Note", note)
        .shared(COLUMNS, &["BY", "ROLE"])
        .column("Submitted", |job| since(job.submitted_at))
        .figure("Took", |job| job.ended_at.map(|at| rough_span(at - job.submitted_at)).unwrap_or_default())
        .column("Id", |job| html! { span.id.faint { (job.id) } })
}

/// Its name, or else its id.
pub(super) fn title(job: &JobView) -> Markup {
    if job.name.trim().is_empty() {
        html! { (job.id) }
    } else {
        name(&job.name)
    }
}

pub(super) fn bar(job: &JobView) -> Markup {
    let parts = [("good", job.succeeded), ("bad", job.failed), ("used", job.running)];
    chart::stacked_bar(
        &progress(job),
        parts.map(|(class, tasks)| (class, tasks as f64 / job.count.max(1) as f64)),
    )
}

/// How many of its tasks wait.
pub(super) fn waiting(job: &JobView) -> u64 {
    if job.ended_at.is_some() {
        0
    } else {
        job.count.saturating_sub(job.succeeded + job.failed + job.running)
    }
}

/// What the viewer would most want to know of a job: how it fails, and when it should start.
fn note(job: &JobView) -> Markup {
    let why = html! { a href={ (link("job", "id", job.id)) "#why" } { "Why?" } };
    html! {
        @if let Some(last) = job.last_failure.as_ref().filter(|_| job.failed > 0 && job.state != JobState::Killed) {
            .clipped {
                @if job.count > 1 { span.bad { (count(job.failed)) " failed" } ", the last: " }
                (prose(&task::cause(last)))
            }
        }
        @if waiting(job) > 0 && job.state != JobState::Stopping {
            div {
                (count(waiting(job))) " waiting"
                @if let Some(&first) = job.waits_for.first() { " for job " (id_link("job", first)) ". " }
                @else if job.is_ruled_out { ", and " span.bad { "cannot start as things stand" } ". " }
                @else if let Some(start) = job.expected_start { ". The next starts " (start.describe(SystemTime::now().into())) ". " }
                @else if let Some(when) = next_try(job) { ". The next try is " (when) ". " }
                @else { ". " }
                (why)
            }
        }
    }
}

/// A job of `offerd run` in the foreground is a framework, and the cluster has no record of it as a job.
fn others(frameworks: &[FrameworkView], jobs: &[JobView], services: &[ServiceView]) -> Markup {
    let of_jobs = jobs.iter().filter_map(|job| job.frameworks.last().copied());
    let listed =
        BTreeSet::from_iter(of_jobs.chain(services.iter().filter_map(|service| service.framework)));
    let others = Vec::from_iter(frameworks.iter().rev().filter(|each| !listed.contains(&each.id)));
    html! {
        @if !others.is_empty() {
            section #others {
                h2 { "Jobs in the foreground, and other frameworks" }
                (frameworks::table(others.iter().copied().take(OTHERS)).or_nothing())
                @if others.len() > OTHERS {
                    p.note { "These are the newest " (OTHERS) " of " (count(others.len() as u64)) ". " a href="frameworks" { "All frameworks" } }
                }
            }
        }
    }
}
