//! A job's failed tasks, grouped by how they ended.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use offerd_client::{IndexSet, JobView, TaskSearch, TaskState, TaskView};
use offerd_model::limits;
use offerd_text::task::cause;

use crate::data::Found;
use crate::params::{Params, link};
use crate::view::{count, gaps, sentence};

/// How many indices of one group have a link.
const LINKS: usize = 40;

pub(super) fn search(job: &JobView) -> TaskSearch {
    let mut search = TaskSearch::default();
    (search.job, search.limit) = (Some(job.id), limits::FOUND_TASKS as u32);
    search.states = vec![TaskState::Failed, TaskState::Killed, TaskState::Lost];
    search
}

pub(super) fn by_reason(job: &JobView, found: &Found<TaskView>) -> Markup {
    // A long list of indices is cut. An attempt that failed may then be of a task that has since succeeded.
    let failed = job.failed_indices.parse::<IndexSet>().ok();
    let mut seen = BTreeSet::new();
    let last_attempts = found.items.iter().filter(|task| {
        failed.as_ref().is_none_or(|failed| failed.contains(task.record.index))
            && seen.insert(task.record.index)
    });
    let mut groups = BTreeMap::<_, Vec<&TaskView>>::new();
    for task in last_attempts {
        let status = &task.status;
        groups
            .entry((status.state, status.reason, status.exit_code, status.signal))
            .or_default()
            .push(task);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|tasks| std::cmp::Reverse(tasks.len()));
    let shown = groups.iter().map(|tasks| tasks.len() as u64).sum::<u64>();
    let of_job = Params::default().with("job", job.id);
    html! {
        ul.lines { @for tasks in groups { (group(tasks, &of_job)) } }
        @if failed.is_none() || shown < job.failed {
            p.note {
                (count(job.failed)) " have failed for good"
                @if failed.is_some() { ", with the indices " (job.failed_indices) }
                ". Above are " (count(shown)) " of the latest attempts that failed. "
                a href=(of_job.with("state", "failed").link("tasks")) { "All failed attempts" }
            }
        }
        (gaps(&found.gaps))
    }
}

/// The first of `tasks` is the newest, and its words stand for all.
fn group(mut tasks: Vec<&TaskView>, of_job: &Params) -> Markup {
    let (status, total) = (tasks[0].status.clone(), tasks.len());
    tasks.sort_by_key(|task| task.record.index);
    html! {
        li {
            b { (count(total as u64)) @if total == 1 { " task" } @else { " tasks" } ": " } (sentence(&cause(&status)))
            p.indices {
                span.faint { "Index" }
                @for task in tasks.iter().take(LINKS) { " " a href=(link("task", "id", task.record.id)) { (task.record.index) } }
                @if total > LINKS {
                    " " a href=(of_job.with("state", status.state).link("tasks")) { "and " (count((total - LINKS) as u64)) " more" }
                }
            }
        }
    }
}
