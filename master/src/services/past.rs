//! Questions about the past. The history is read first, and then what the cluster has, which covers
//! whatever has ended meanwhile.

use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use offerd_model::history::{Entry, Happening};
use offerd_model::job::JobView;
use offerd_model::views::{TaskFilter, TaskView, TaskViewParts};
use offerd_model::{FrameworkId, JobId, TaskId, Time, Usage};
use offerd_proto::{convert, v1};
use tonic::{Response, Status};

use super::{Replies, Reply, Services, internal};
use crate::access::Caller;
use crate::history::{Accounts, Bounds, Seen};

/// `--since 30d` is reckoned by the asker's clock, and must not seem to pass a `history-age` of as much.
const CLOCK_SLACK: std::time::Duration = std::time::Duration::from_secs(60);

/// Which entries a question is about.
#[derive(Clone)]
struct Scope {
    since: Time,
    /// `None` is all.
    frameworks: Option<Vec<FrameworkId>>,
    /// If the history does not reach back to what was asked for: from when it is whole.
    whole_from: Option<Time>,
}

impl Scope {
    fn has(&self, framework: FrameworkId, until: Time) -> bool {
        until >= self.since && self.frameworks.as_ref().is_none_or(|all| all.contains(&framework))
    }

    fn has_entry(&self, entry: &Entry) -> bool {
        match &entry.event {
            Happening::Task { record, .. } => self.has(record.framework, entry.until),
            Happening::Wait { framework, .. } => self.has(*framework, entry.until),
        }
    }
}

fn task_view(entry: Entry) -> Option<TaskView> {
    let Happening::Task { record, status, .. } = entry.event else { return None };
    Some(TaskViewParts { record, status: *status, used: Usage::default() }.into())
}

impl Services {
    pub(super) async fn find_task(&self, id: TaskId, by: &Caller) -> Result<TaskView, Status> {
        let task = self.find_any_task(id, by).await?;
        by.check_role(&task.record.role, format_args!("task {id}")).map(|()| task)
    }

    async fn find_any_task(&self, id: TaskId, by: &Caller) -> Result<TaskView, Status> {
        let missing = match self.ask(move |cluster, _| cluster.task(id)).await {
            Err(missing) if missing.code() == tonic::Code::NotFound => missing,
            found => return found,
        };
        let (_turn, scope) = (by.turn().await, self.scope(None, None).await?);
        let is_it = move |entry: &Entry| {
            entry.until >= scope.since
                && matches!(&entry.event, Happening::Task { record, .. } if record.id == id)
        };
        let mut found = std::pin::pin!(
            self.archives.history.scan(Time::default(), id.term(), is_it).flat_map(stream::iter)
        );
        found.next().await.and_then(task_view).ok_or(missing)
    }

    pub(super) async fn list_past_tasks(
        &self,
        mut filter: TaskFilter,
        by: Arc<Caller>,
    ) -> Reply<Replies<v1::TaskPage>> {
        let scope = self
            .scope(filter.since, filter.job.map(|id| self.find_job(id, &by)).transpose()?)
            .await?;
        filter.include_ended = true;
        let past = self
            .past(&scope)
            .map(|entries| Ok(entries.into_iter().filter_map(task_view).collect::<Vec<_>>()));
        let chosen = filter.clone();
        let present = self.driver.pages(move |cluster, after, _| cluster.tasks(&chosen, after));
        let mut seen = Seen::default();
        let pack = move |mut tasks: Vec<TaskView>| {
            tasks.retain(|TaskView { record, status, .. }| {
                let until = if status.state.is_terminal() { status.since } else { scope.since };
                by.reach.covers(&record.role)
                    && filter.chooses(record)
                    && scope.has(record.framework, until)
                    && seen.is_new(record.id)
            });
            stream::iter(
                offerd_proto::batches(tasks.into_iter().map(v1::Task::from))
                    .map(|tasks| Ok(v1::TaskPage { tasks })),
            )
        };
        Ok(Response::new(past.chain(present).map_ok(pack).try_flatten().boxed()))
    }

    pub(super) async fn sum_up(
        &self,
        since: Option<Time>,
        job: Option<JobId>,
        by: Arc<Caller>,
    ) -> Reply<Replies<v1::AccountPage>> {
        let scope = self.scope(since, job.map(|id| self.find_job(id, &by)).transpose()?).await?;
        let entries = self
            .past(&scope)
            .map(Ok)
            .chain(self.driver.pages(offerd_cluster::Cluster::recent_entries));
        let pack = async move {
            let (mut entries, mut accounts) =
                (std::pin::pin!(entries), Accounts::since(scope.since));
            while let Some(some) = entries.try_next().await? {
                some.into_iter()
                    .filter(|entry| scope.has_entry(entry))
                    .for_each(|entry| accounts.add(entry));
            }
            let mut pages: Vec<_> = offerd_proto::batches(
                accounts.finish().filter(|role| by.reach.covers(&role.name)).map(v1::Account::from),
            )
            .collect();
            pages.resize(pages.len().max(1), Vec::new());
            let whole_from = scope.whole_from.and_then(convert::put_time);
            Ok::<_, Status>(
                stream::iter(pages)
                    .map(move |accounts| Ok(v1::AccountPage { accounts, whole_from })),
            )
        };
        // As a stream, since a long history may take more time than a call has.
        Ok(Response::new(stream::once(pack).try_flatten().boxed()))
    }

    fn past(&self, scope: &Scope) -> impl Stream<Item = Vec<Entry>> + use<> {
        let (scope, first_term) =
            (scope.clone(), scope.frameworks.iter().flatten().map(|id| id.term()).min());
        self.archives
            .history
            .scan(scope.since, first_term.unwrap_or_default(), move |entry| scope.has_entry(entry))
    }

    async fn scope(&self, since: Option<Time>, job: Option<JobView>) -> Result<Scope, Status> {
        let (bounds, now) =
            self.ask(|cluster, now| Ok((Bounds::from(cluster.settings()), now))).await?;
        let archive = self.archives.history.clone();
        let cut = tokio::task::spawn_blocking(move || archive.cut_at()).await.map_err(internal)?;
        let (asked, oldest) =
            (since.max(job.as_ref().map(|job| job.submitted_at)), bounds.oldest(now));
        Ok(Scope {
            // A job's frameworks say what is its own, whatever the clocks of agents do.
            since: since.unwrap_or_default().max(oldest),
            frameworks: job.map(|job| job.frameworks),
            whole_from: Some(cut.max(oldest))
                .filter(|_| asked.is_some_and(|asked| asked < cut || asked + CLOCK_SLACK < oldest)),
        })
    }
}
