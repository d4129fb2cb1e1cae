//! Finds the newest few tasks that match, in the cluster and then in the history.
//!
//! The history is in the order in which tasks ended, and the answer is in the order of their launch. But a task ends
//! after its launch. So once enough have been found, a segment that was written before the oldest of them was launched
//! has no newer one, and need not be read.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use offerd_cluster::Cluster;
use offerd_model::gap::Gap;
use offerd_model::history::{Entry, Happening};
use offerd_model::job::JobView;
use offerd_model::views::TaskView;
use offerd_model::{TaskId, TaskSearch, Time};
use offerd_proto::v1;
use tokio::sync::watch;
use tonic::{Response, Status};

use super::{HistoryQueries, Scope, listed_view, page_of};
use crate::access::Caller;
use crate::history::{Contents, Scan, Scanned, shorten};
use crate::services::replies::{Replies, Reply};

struct Question {
    search: TaskSearch,
    scope: Scope,
    by: Arc<Caller>,
}

/// The newest tasks that have been found so far.
struct Newest {
    tasks: BTreeMap<TaskId, TaskView>,
    limit: usize,
}

impl HistoryQueries {
    /// `job` is the job that `search` names.
    pub(in crate::services) async fn search_tasks(
        &self,
        search: TaskSearch,
        job: Option<JobView>,
        by: Arc<Caller>,
    ) -> Reply<Replies<v1::TaskPage>> {
        let scope = self.scope(search.since.filter(|&at| at > Time::default()), job).await?;
        let (this, question) = (self.clone(), Arc::new(Question { search, scope, by }));
        let answer = async move {
            let (tasks, gaps) = this.answer(question).await?;
            let pages = offerd_proto::batches(tasks.into_iter().map(v1::Task::from));
            let pages = pages.map(|tasks| Ok(v1::TaskPage { tasks, gaps: Vec::new() }));
            Ok::<_, Status>(stream::iter(pages).chain(page_of(gaps)))
        };
        // The work is done within the stream, since a long history may take longer than a call may.
        Ok(Response::new(stream::once(answer).try_flatten().boxed()))
    }

    async fn answer(&self, question: Arc<Question>) -> Result<(Vec<TaskView>, Vec<Gap>), Status> {
        let mut newest = Newest { tasks: BTreeMap::new(), limit: question.search.limit as usize };
        let asked = question.clone();
        let mut pages = self.driver.pages(move |cluster: &Cluster, before, _| {
            cluster.search_tasks(
                &asked.search,
                asked.scope.frameworks.as_deref(),
                asked.by.reach(),
                before,
            )
        });
        while newest.oldest().is_none()
            && let Some(page) = pages.try_next().await?
        {
            newest.add(page);
        }
        let mut gaps = Vec::new();
        if question.search.since.is_some() {
            self.search_history(&question, &mut newest).await;
            // A gap that ended before the oldest of them was launched can hide none that belongs in this answer.
            let launched_at = newest.oldest().map(|(_, at)| at).unwrap_or_default();
            gaps.extend(question.scope.gaps().into_iter().filter(|gap| gap.until >= launched_at));
        }
        Ok((newest.tasks.into_values().rev().collect(), gaps))
    }

    async fn search_history(&self, question: &Arc<Question>, newest: &mut Newest) {
        let (oldest, to_beat) = watch::channel(newest.oldest());
        let (for_segments, for_entries) = (question.clone(), question.clone());
        let may_have = move |written_at, contents: Option<&Contents>| {
            let (id, launched_at) = (*to_beat.borrow()).unzip();
            launched_at.is_none_or(|at| at <= written_at)
                && contents.is_none_or(|known| for_segments.may_be_in(known, id))
        };
        let scan = Scan { is_backwards: true, ..question.scope.scan(self.term) };
        let mut segments =
            pin!(self.archive.scan(scan, may_have, move |entry| for_entries.chooses(entry)));
        while let Some(Scanned { entries, gaps }) = segments.next().await {
            question.scope.note(gaps);
            newest.add(entries.into_iter().rev().filter_map(listed_view));
            oldest.send_replace(newest.oldest());
        }
    }
}

impl Question {
    fn chooses(&self, entry: &Entry) -> bool {
        let Happening::Task { record, status, .. } = &entry.event else { return false };
        self.scope.has_entry(entry)
            && self.by.reach().covers(&record.role)
            && self.search.chooses(record, status)
            && self.search.finds_text_in(record)
    }

    /// Whether a segment may have a task that matches, and that is newer than `oldest`.
    fn may_be_in(&self, contents: &Contents, oldest: Option<TaskId>) -> bool {
        let TaskSearch { before, framework, states, .. } = &self.search;
        let Some(ids) = contents.tasks() else { return false };
        self.scope.may_be_in(contents)
            && oldest.is_none_or(|oldest| *ids.end() > oldest)
            && before.is_none_or(|before| *ids.start() < before)
            && framework.is_none_or(|id| contents.may_have_framework(id))
            && (states.is_empty() || states.iter().any(|&state| contents.has_state(state)))
    }
}

impl Newest {
    /// Once there are enough: the id and the launch of the oldest, which any other must be newer than.
    fn oldest(&self) -> Option<(TaskId, Time)> {
        let (&id, task) =
            self.tasks.first_key_value().filter(|_| self.tasks.len() == self.limit)?;
        Some((id, task.record.launched_at))
    }

    /// Of two views of one task it keeps the first, since the cluster is asked first and knows best.
    fn add(&mut self, tasks: impl IntoIterator<Item = TaskView>) {
        for mut task in tasks {
            if self.oldest().is_none_or(|(oldest, _)| task.record.id > oldest) {
                shorten(&mut Arc::make_mut(&mut task.record).command);
                self.tasks.entry(task.record.id).or_insert(task);
                if self.tasks.len() > self.limit {
                    self.tasks.pop_first();
                }
            }
        }
    }
}
