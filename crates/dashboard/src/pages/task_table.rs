//! A table of tasks, which may have ended.

use std::time::{Duration, SystemTime};

use maud::{Markup, html};
use offerd_client::{Kind, Resources, TaskState, TaskView};
use offerd_text::task::{COLUMNS, cause, state_in_a_word};
use offerd_text::{amount, beside, span};

use crate::data::Found;
use crate::params::link;
use crate::view::{Table, badge, gaps, id_link, name, prose, since};

/// `left_out` has the headings of the columns that would be the same in every row.
pub(super) fn table<'a>(
    id: &'a str,
    tasks: &'a [TaskView],
    left_out: &[&str],
) -> Table<'a, TaskView> {
    Table::new(id, tasks, |task| task.record.id.to_string())
        .column("Task", |task| id_link("task", task.record.id))
        .column("Name", |TaskView { record, .. }| match (record.job, record.name.trim()) {
            (Some(job), "") => id_link("job", job),
            (Some(job), own) => html! { a href=(link("job", "id", job)) { (name(own)) } },
            (None, "") => html! {},
            (None, own) => name(own),
        })
        .shared(COLUMNS, &["INDEX", "ATTEMPT"])
        .column("State", |task| badge(state_in_a_word(task)))
        .long("Reason", |TaskView { status, .. }| {
            let has_reason = status.state != TaskState::Finished && (status.reason.is_some() || !status.message.is_empty());
            html! { @if has_reason { .clipped { (prose(&if status.message.is_empty() { cause(status) } else { status.message.clone() })) } } }
        })
        .shared(COLUMNS, &["ROLE", "AGENT", "BY"])
        .column("Started", |task| since(task.record.launched_at))
        .figure("Ran for", |task| span(run_time(task).as_secs_f64()))
        .figure("Cpus used / asked", |task| used_of_asked(task, &Kind::CPUS))
        .figure("Memory used / asked", |task| used_of_asked(task, &Kind::MEM))
        .without(left_out)
}

/// The first `most` of what was found, and a link to `all`.
pub(super) fn newest(found: &Found<TaskView>, most: usize, all: &str, left_out: &[&str]) -> Markup {
    let shown = &found.items[..found.items.len().min(most)];
    html! {
        (table("tasks", shown, left_out).or(html! { "There are none." }))
        @if found.items.len() > most { p.note { "These are the newest " (most) ". " a href=(all) { "All its tasks" } } }
        (gaps(&found.gaps))
    }
}

/// Without the time in which it was paused.
pub(super) fn run_time(TaskView { record, status, .. }: &TaskView) -> Duration {
    record.run_time(if status.state.is_terminal() {
        status.since
    } else {
        SystemTime::now().into()
    })
}

/// For a task that has ended: its cpus on average, and its memory at its peak.
fn used_of_asked(task: &TaskView, kind: &Kind) -> String {
    let used = match task.status.consumed {
        _ if !task.status.state.is_terminal() => Resources::from(task.used),
        // Memory is sampled, and a short task may end before the first sample.
        Some(all) if *kind == Kind::MEM && all.peak_mem == 0 => {
            return format!("\u{2013} / {}", amount(&task.record.allocated, kind));
        }
        Some(all) => {
            let cpus = 1000.0
                * all.cpu_time.div_duration_f64(run_time(task).max(Duration::from_millis(1)));
            [(Kind::CPUS, cpus as u64), (Kind::MEM, all.peak_mem)].into_iter().collect()
        }
        None => return String::new(),
    };
    beside([&used, &task.record.allocated], kind)
}
