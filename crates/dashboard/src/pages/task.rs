//! One task: its output, what it has used over time, and the other attempts at its index.

use std::time::SystemTime;

use axum::response::Response;
use futures_util::future::OptionFuture;
use maud::{Markup, html};
use offerd_client::{Kind, TaskRecord, TaskSearch, TaskState, TaskView, UsageHistory, UsageStep};
use offerd_text::task::{FIELDS, state_in_a_word};
use offerd_text::{amount, span};

use super::{after_action, output, task_table};
use crate::data::{Period, Stream, Visit};
use crate::params::Params;
use crate::view::chart::{self, Series, Span};
use crate::view::controls::action;
use crate::view::{Outcome, Page, badge, fields, id_link, name, sentence, time, value, when_read};

const ATTEMPTS: usize = 10;
/// The fields that the head of the page has.
const LEFT_OUT: [&str; 7] = ["Id", "Name", "Job", "Index", "Attempt", "State", "Since"];

pub(crate) async fn show(visit: Visit) -> Outcome {
    let task = visit.task(visit.query().required("id")?).await?;
    let record = &task.record;
    let attempts =
        record.is_job.then(|| visit.part(visit.tasks(attempts_at(record), Some(Period::All))));
    let job = record
        .job
        .filter(|_| task.status.state == TaskState::Finished)
        .map(|id| visit.part(visit.outputs(id)));
    let (output, attempts, stored) = tokio::join!(
        output::show(&visit, &task, None),
        OptionFuture::from(attempts),
        OptionFuture::from(job)
    );
    let has_outputs =
        matches!(&stored, Some(Some(Ok(indices))) if indices.binary_search(&record.index).is_ok());
    let of_index = match record.job {
        Some(job) => Params::default().with("job", job),
        None => Params::default().with("framework", record.framework).with("ended", "all"),
    };
    let of_index = of_index.with("index", record.index);
    let content = html! {
        (head(&visit, &task))
        @if has_outputs { p #outputs { a.button href=(of_index.link("outputs")) download { "Download its outputs" } } }
        (output)
        (usage(&task))
        @if let Some(attempts) = attempts.filter(|found| !matches!(found, Some(Ok(found)) if found.items.len() < 2)) {
            section #attempts {
                h2 { "Attempts at this index" }
                (when_read(&attempts, |found| task_table::newest(found, ATTEMPTS, &of_index.link("tasks"), &["Name", "Index", "Role", "By"])))
            }
        }
        section #details { h2 { "Details" } (fields(&*task, FIELDS, &LEFT_OUT)) }
    };
    Ok(Page::new(format!("Task {} {}", record.id, record.name), content))
}

/// One stream of its output alone, or an earlier part of that.
pub(crate) async fn log(visit: Visit) -> Outcome {
    let query = visit.query();
    let (stream, until) = (query.required_choice("stream", &Stream::ALL)?, query.number("until")?);
    let task = visit.task(query.required("id")?).await?;
    let content =
        html! { (head(&visit, &task)) (output::show(&visit, &task, Some((stream, until))).await) };
    Ok(Page::new(format!("{stream} of task {}", task.record.id), content))
}

fn attempts_at(record: &TaskRecord) -> TaskSearch {
    let mut search = TaskSearch::default();
    (search.job, search.framework) = (record.job, record.job.is_none().then_some(record.framework));
    (search.index, search.limit) = (Some(record.index), ATTEMPTS as u32 + 1);
    search
}

fn head(visit: &Visit, task: &TaskView) -> Markup {
    let TaskView { record, status, .. } = task;
    let may_kill =
        !status.state.is_terminal() && visit.viewer().may_stop(record.submitted_by.as_deref());
    html! {
        .title {
            h1 { @if record.name.trim().is_empty() { "Task" } @else { (name(&record.name)) } @if record.is_job { ", index " (record.index) } }
            (badge(state_in_a_word(task)))
            span.faint { "task " (id_link("task", record.id)) }
            @if may_kill {
                .actions { (action("kill", "Kill", false, html! {
                    (visit.session().form_field())
                    p { "It is told to stop, and ends as killed." }
                    button.danger formaction=(crate::params::link("task", "id", record.id)) { "Kill this task" }
                })) }
            }
        }
        section #task {
            @if !status.message.is_empty() { p.lead { (sentence(&status.message)) } }
            dl.facts {
                @if let Some(job) = record.job { div { dt { "Job" } dd { (id_link("job", job)) } } }
                @if record.attempt > 0 { div { dt { "Attempt" } dd { (record.attempt) } } }
                div { dt { "Agent" } dd { (value("Agent", record.agent.as_str())) } }
                div { dt { "Started" } dd { (time(record.launched_at)) } }
                @if status.state.is_terminal() { div { dt { "Ended" } dd { (time(status.since)) } } }
                div { dt { "Ran for" } dd { (span(task_table::run_time(task).as_secs_f64())) } }
            }
        }
    }
}

fn usage(task: &TaskView) -> Markup {
    let Some(history) = &task.usage_history else {
        let why = if task.status.state.is_terminal() {
            "Too little of it was measured for a chart."
        } else {
            "Too little of it has been measured yet for a chart."
        };
        return html! { section #usage { h2 { "Use over time" } p.faint { (why) } } };
    };
    html! {
        #usage .row {
            (usage_chart(task, history, "Cpus", &Kind::CPUS, |step| step.cpus))
            (usage_chart(task, history, "Memory", &Kind::MEM, |step| step.mem))
        }
    }
}

fn usage_chart(
    task: &TaskView,
    history: &UsageHistory,
    title: &str,
    kind: &Kind,
    figure: fn(&UsageStep) -> u64,
) -> Markup {
    let TaskView { record, status, .. } = task;
    let start_of = |index: usize| record.launched_at + history.step * index as u32;
    let end = if status.state.is_terminal() { status.since } else { SystemTime::now().into() };
    let asked = record.allocated.get(kind) as f64;
    let spans = history.steps.iter().enumerate().filter_map(|(index, step)| {
        Some(Span {
            time: start_of(index)..start_of(index + 1),
            figures: [figure(step.as_ref()?) as f64, asked],
        })
    });
    let period = record.launched_at..end.min(start_of(history.steps.len()));
    html! {
        section {
            h2 { (title) }
            (chart::legend([("used", html! { "used" }), ("capacity", html! { b { (amount(&record.allocated, kind)) } " asked for" })]))
            (chart::over_time(title, period, 0.0, spans, [Series::Area("used"), Series::Line("capacity")], |top| kind.format_rounded(top as u64)))
        }
    }
}

pub(crate) async fn kill(visit: Visit) -> Response {
    let kill = async {
        visit.viewer().client().kill_task(visit.query().required("id")?, None).await.map(drop)
    };
    let done = visit.change(kill).await;
    after_action(&visit, "task", done, show(visit.clone())).await
}
