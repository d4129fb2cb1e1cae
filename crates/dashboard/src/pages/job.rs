//! One job: how far it has come, why it waits or fails, and what it has used.

use axum::response::Response;
use futures_util::future::OptionFuture;
use maud::{Markup, html};
use offerd_client::{
    Account, Error, JobChanges, JobId, JobState, JobView, Kind, TaskSearch, parse_duration,
};
use offerd_text::job::{FIELDS, Report, progress};
use offerd_text::{count_of, figure, percent};

use super::{after_action, failures, jobs, task_table, waiting};
use crate::data::{Part, Period, Visit};
use crate::params::link;
use crate::view::controls::{action, input};
use crate::view::{Outcome, Page, badge, chart, count, fields, gaps, when_read};

const NEWEST_TASKS: usize = 10;
/// The fields that the page shows in other ways.
const LEFT_OUT: [&str; 7] = ["Id", "Name", "State", "Tasks", "Waiting", "Used", "Failed indices"];

pub(crate) async fn show(visit: Visit) -> Outcome {
    let job = visit.job(visit.query().required("id")?).await?;
    let mut newest = TaskSearch::default();
    (newest.job, newest.limit) = (Some(job.id), NEWEST_TASKS as u32 + 1);
    let (account, tasks, status, why, failed, outputs) = tokio::join!(
        visit.part(visit.account(job.id)),
        visit.part(visit.tasks(newest, Some(Period::All))),
        visit.part(visit.status()),
        OptionFuture::from(
            (jobs::waiting(&job) > 0).then(|| visit.part(visit.explanation(job.id.to_string())))
        ),
        OptionFuture::from(
            (job.failed > 0)
                .then(|| visit.part(visit.tasks(failures::search(&job), Some(Period::All))))
        ),
        OptionFuture::from(
            (!job.keep.outputs.is_empty()).then(|| visit.part(visit.outputs(job.id)))
        ),
    );
    let accounts = ready(&account).cloned().unwrap_or_default();
    let report = Report::new(
        (*job).clone(),
        None,
        ready(&status).and_then(|status| status.store.clone()),
        ready(&tasks).map_or(&[], |found| &found.items),
        accounts,
    );
    let content = html! {
        .title { h1 { (jobs::title(&job)) } (badge(job.state)) span.id.faint { "job " (job.id) } (actions(&visit, &job)) }
        section #progress { p.lead { (progress(&job)) } (jobs::bar(&job)) }
        @if let Some(failed) = &failed {
            section #failures { h2 { "Failures" } (when_read(failed, |found| failures::by_reason(&job, found))) }
        }
        @if let Some(why) = &why {
            section #why { h2 { "Why it waits" } (when_read(why, |why| waiting::in_full(why, false))) }
        }
        @if let Some(outputs) = &outputs {
            section #outputs { h2 { "Outputs" } (when_read(outputs, |indices| downloads(&job, indices))) }
        }
        section #used {
            h2 { "Used of what it asked for" }
            (when_read(&account, |accounts| html! { (used(accounts.roles.first())) (gaps(&accounts.gaps)) }))
        }
        section #newest {
            h2 { "Tasks" }
            (when_read(&tasks, |found| task_table::newest(found, NEWEST_TASKS, &link("tasks", "job", job.id), &["Name", "Role", "By"])))
        }
        section #details { h2 { "Details" } (fields(&report, FIELDS, &LEFT_OUT)) }
    };
    Ok(Page::new(format!("Job {} {}", job.id, job.name), content))
}

fn ready<T>(part: &Part<T>) -> Option<&T> {
    part.as_ref()?.as_deref().ok()
}

fn actions(visit: &Visit, job: &JobView) -> Markup {
    let (form, token) = (visit.form(), visit.session().form_field());
    let is_under_way = job.ended_at.is_none();
    let again = if is_under_way { job.failed } else { job.count.saturating_sub(job.succeeded) };
    html! {
        @if visit.viewer().may_stop(job.submitted_by.as_deref()) {
            .actions {
                @if again > 0 && job.state != JobState::Stopping {
                    (action("retry", "Retry", form.text("do") == "retry", html! {
                        (token)
                        p { "This runs again the tasks that did not succeed. A change holds for every task that starts from now on." }
                        (input("Memory for each task", "mem", "unchanged, or as 4GiB", form))
                        (input("Timeout", "timeout", "unchanged, or as 2h", form))
                        button.primary name="do" value="retry" { "Run " (count_of(again, "task")) " again" }
                    }))
                }
                @if job.state == JobState::Stopping {
                    (action("kill-now", "Kill at once", false, html! {
                        (token)
                        p { "Its tasks are within their grace. This cuts that short." }
                        button.danger name="do" value="kill-now" { "Kill them now" }
                    }))
                } @else if is_under_way {
                    (action("kill", "Kill", false, html! {
                        (token)
                        p { "Its tasks are told to stop, and no more are started." }
                        button.danger name="do" value="kill" { "Kill this job" }
                    }))
                }
            }
        }
    }
}

fn downloads(job: &JobView, indices: &[u64]) -> Markup {
    html! {
        @if indices.is_empty() {
            p.faint { @if job.succeeded == 0 { "No task has stored any yet." } @else { "They are no longer stored." } }
        } @else {
            p {
                a.button href=(link("outputs", "job", job.id)) download { "Download the outputs of " (count(indices.len() as u64)) @if indices.len() == 1 { " task" } @else { " tasks" } }
                " " span.faint { "as a tar archive, with a folder for each index. A task's page has its own." }
            }
        }
    }
}

fn used(account: Option<&Account>) -> Markup {
    let Some(Account { used, allocated, .. }) = account.filter(|account| account.tasks > 0) else {
        return html! { p.faint { "Nothing, as far as the history knows." } };
    };
    let measured = [
        ("Cpus", used.cpu_hours, allocated.cpu_hours, "cpu"),
        ("Memory", used.mem_gib_hours, allocated.mem_gib_hours, "GiB"),
    ];
    html! {
        .meters {
            @for (name, used, asked, unit) in measured.into_iter().filter(|&(_, _, asked, _)| asked > 0.0) {
                @let (factor, time) = if asked < 0.1 { (3600.0, "seconds") } else { (1.0, "hours") };
                @let words = format!("{} of {} {unit}-{time}", figure(used * factor), figure(asked * factor));
                div { b { (name) " " (percent(used / asked)) } " " span.faint { (words) } (chart::stacked_bar(&words, [("used", used / asked)])) }
            }
            @if allocated.gpu_hours > 0.0 {
                div { b { "GPUs" } " " span.faint { (figure(allocated.gpu_hours)) " GPU-hours held. Their use is not measured." } }
            }
        }
    }
}

pub(crate) async fn act(visit: Visit) -> Response {
    let done = visit.change(change(&visit)).await;
    after_action(&visit, "job", done, show(visit.clone())).await
}

async fn change(visit: &Visit) -> Result<(), Error> {
    let (client, form) = (visit.viewer().client(), visit.form());
    let id: JobId = visit.query().required("id")?;
    match form.required_choice("do", &["kill", "kill-now", "retry"])? {
        // A second kill cuts the grace short, and this page may not have shown that there had been a first.
        "kill" if client.job(id).await?.state == JobState::Stopping => return Ok(()),
        "kill" | "kill-now" => return client.kill_job(id).await.map(drop),
        _ => {}
    }
    let (mut changes, mem) =
        (JobChanges::default(), form.read("mem", |text| Kind::MEM.parse_amount(text))?);
    changes.resources = mem.map(|mem| (Kind::MEM, mem)).into_iter().collect();
    changes.timeout = form.read("timeout", parse_duration)?;
    client.retry_job_with(id, &changes).await.map(drop)
}
