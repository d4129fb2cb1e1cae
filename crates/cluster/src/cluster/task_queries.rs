//! Questions about the tasks that the cluster has in memory.

use offerd_model::history::Entry;
use offerd_model::views::{TaskFilter, TaskView};
use offerd_model::{FrameworkId, TaskId, TaskRecord, TaskSearch, Time};

use super::Cluster;
use crate::error::Error;
use crate::page::{PAGE_COMMAND_BYTES, PAGE_ENTRIES, Page};
use crate::views;

impl Cluster {
    /// One task, if it is under way or has lately ended.
    pub fn task(&self, id: TaskId) -> Result<TaskView, Error> {
        let task = self.tasks.find(id)?;
        let mut view = views::task(task, task.whole_record());
        view.usage_history = task.usage_history();
        Ok(self.to_dates().of(view))
    }

    /// The tasks that `filter` chooses, oldest first.
    pub fn tasks(&self, filter: &TaskFilter, after: Option<TaskId>) -> Page<TaskView, TaskId> {
        // Each task in a page has its own copy of its command.
        let mut bytes = 0;
        let fills_page = self.tasks.list(after).take(PAGE_ENTRIES).position(|(_, task)| {
            bytes += task.long_command_bytes();
            bytes >= PAGE_COMMAND_BYTES
        });
        Page::of(
            fills_page.map_or(PAGE_ENTRIES, |last| last + 1),
            self.tasks.list(after),
            |_, task| {
                let is_chosen =
                    (filter.include_ended || task.is_live()) && filter.chooses(task.record());
                is_chosen.then(|| self.to_dates().of(views::task(task, task.whole_record())))
            },
        )
    }

    /// The tasks that `search` chooses and that `is_wanted`, newest first, with long commands cut short. The job that
    /// `search` names is left to `is_wanted`.
    pub fn search_tasks(
        &self,
        search: &TaskSearch,
        is_wanted: impl Fn(&TaskRecord) -> bool,
        before: Option<TaskId>,
    ) -> Page<TaskView, TaskId> {
        let mut search = search.clone();
        search.since = search.since.map(|since| self.clock_offset.steady(since));
        // A group lacks the tasks that have ended.
        let group = match (&search.agent, search.framework) {
            _ if search.since.is_some() => None,
            (Some(name), _) => self.agents.find(name).ok().map(|key| self.tasks.on_agent(key)),
            (None, framework) => framework.map(|id| self.tasks.of_framework(id)),
        };
        let (mut items, mut bytes) = (Vec::new(), 0);
        for (seen, task) in (1..).zip(self.tasks.newest_first(group, before.or(search.before))) {
            if search.chooses(task.record(), task.status()) && is_wanted(task.record()) {
                let record = task.brief_record();
                bytes += task.long_command_bytes();
                if search.finds_text_in(&record) {
                    items.push(self.to_dates().of(views::task(task, record)));
                }
            }
            if seen == PAGE_ENTRIES
                || items.len() == search.limit as usize
                || bytes >= PAGE_COMMAND_BYTES
            {
                return Page { items, next: Some(task.record().id) };
            }
        }
        Page { items, next: None }
    }

    /// Since when it remembers every task that has ended, and whether it may have forgotten any of this term.
    pub fn remembered_ends(&self) -> (Time, bool) {
        let ended = || self.tasks.list(None).map(|(_, task)| task).filter(|task| !task.is_live());
        if !self.tasks.has_forgotten() {
            return (self.clock_offset.date(self.info.started_at), false);
        }
        let first = ended().map(|task| task.status().since).min();
        (self.clock_offset.date(first.unwrap_or(self.info.started_at)), true)
    }

    /// The tasks that are under way or have lately ended, which the history may not have yet.
    pub fn recent_entries(&self, after: Option<TaskId>, now: Time) -> Page<Entry, TaskId> {
        self.recent_entries_of(|_| true, after, now)
    }

    /// As [`Cluster::recent_entries`], for only some frameworks.
    pub fn recent_entries_of(
        &self,
        is_wanted: impl Fn(FrameworkId) -> bool,
        after: Option<TaskId>,
        now: Time,
    ) -> Page<Entry, TaskId> {
        self.to_dates().of(Page::of(PAGE_ENTRIES, self.tasks.list(after), |_, task| {
            is_wanted(task.record().framework).then(|| task.history_entry(now))?
        }))
    }
}
