//! Questions about the tasks that the cluster has in memory.

use offerd_model::credential::Reach;
use offerd_model::history::Entry;
use offerd_model::views::{TaskFilter, TaskView};
use offerd_model::{FrameworkId, TaskId, TaskSearch, Time};

use super::Cluster;
use crate::error::Error;
use crate::page::{PAGE_COMMAND_BYTES, PAGE_ENTRIES, Page};
use crate::views;

impl Cluster {
    /// One task, if it is under way or has lately ended.
    pub fn task(&self, id: TaskId) -> Result<TaskView, Error> {
        let task = self.tasks.find(id)?;
        let mut view = views::task(task, task.whole_record());
        view.usage_history = self.tasks.usage_history(task);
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

    /// The tasks that `search` chooses and that `reach` covers, newest first, with long commands cut short.
    /// `frameworks` are those of the job that `search` names.
    pub fn search_tasks(
        &self,
        search: &TaskSearch,
        frameworks: Option<&[FrameworkId]>,
        reach: &Reach,
        before: Option<TaskId>,
    ) -> Page<TaskView, TaskId> {
        let mut search = search.clone();
        search.since = search.since.map(|since| self.clock_offset.steady(since));
        let before = before.or(search.before);
        // An agent's group lacks the tasks that have ended.
        let agent = search
            .agent
            .as_ref()
            .filter(|_| search.since.is_none())
            .and_then(|name| self.agents.find(name).ok());
        let candidates = match frameworks.or(search.framework.as_ref().map(std::slice::from_ref)) {
            Some(frameworks) => Box::new(self.tasks.newest_of(frameworks, before, PAGE_ENTRIES)),
            None => self.tasks.newest_first(agent.map(|key| self.tasks.on_agent(key)), before),
        };
        let (mut items, mut bytes) = (Vec::new(), 0);
        for (seen, task) in (1..).zip(candidates) {
            if search.chooses(task.record(), task.status()) && reach.covers(&task.record().role) {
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
        self.to_dates()
            .of(Page::of(PAGE_ENTRIES, self.tasks.list(after), |_, task| task.history_entry(now)))
    }

    /// As [`Cluster::recent_entries`], for only some frameworks. The pages go from the newest tasks to the oldest, and
    /// each is in the order of launch.
    pub fn recent_entries_of(
        &self,
        frameworks: &[FrameworkId],
        before: Option<TaskId>,
        now: Time,
    ) -> Page<Entry, TaskId> {
        let tasks = self
            .tasks
            .newest_of(frameworks, before, PAGE_ENTRIES)
            .map(|task| (&task.record().id, task));
        let mut page = Page::of(PAGE_ENTRIES, tasks, |_, task| task.history_entry(now));
        page.items.reverse();
        self.to_dates().of(page)
    }
}
