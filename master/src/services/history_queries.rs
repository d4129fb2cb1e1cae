//! Questions about tasks that may have ended long ago.
//!
//! A listing reads the history first and the cluster second. In that order, a task that ends meanwhile
//! is still found, because the cluster remembers recent ends.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use offerd_cluster::Cluster;
use offerd_model::history::{Entry, Happening};
use offerd_model::job::JobView;
use offerd_model::views::{TaskFilter, TaskView, TaskViewParts};
use offerd_model::{FrameworkId, TaskId, Time, Usage};
use offerd_proto::{convert, v1};
use tonic::{Code, Response, Status};

use super::replies::{Replies, Reply};
use crate::access::Caller;
use crate::driver::DriverHandle;
use crate::error::status::internal;
use crate::history::{Accounts, Archive, ArchiveKind, Archives, Retention, SeenTasks};

/// A client works `--since 30d` out by its own clock. With a `history-age` of 30 days, this slack keeps
/// a small difference between the clocks from causing a warning that the history is too short.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct HistoryQueries {
    driver: DriverHandle,
    archive: Archive,
}

/// Which entries a question is about.
#[derive(Clone)]
struct Scope {
    since: Time,
    /// `None` means all frameworks.
    frameworks: Option<Vec<FrameworkId>>,
    /// Set if the history does not reach as far back as was asked: the time from which it is whole.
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

impl HistoryQueries {
    pub(super) fn new(driver: DriverHandle, archives: &Archives) -> Self {
        Self { driver, archive: archives.get(ArchiveKind::History) }
    }

    /// A task, from the cluster or else from the history, if the caller may see it.
    pub(super) async fn find_task(&self, id: TaskId, by: &Caller) -> Result<TaskView, Status> {
        let task = match self.driver.request(move |cluster, _| cluster.task(id)).await {
            Err(missing) if missing.code() == Code::NotFound => {
                // Looking a task up does not count as a costly call, so a team has one scan at a time.
                let _turn = by.take_turn().await;
                self.scan_for(id).await?.ok_or(missing)?
            }
            found => found?,
        };
        by.check_role(&task.record.role, format_args!("task {id}"))?;
        Ok(task)
    }

    /// Lists the tasks that `filter` chooses, ended or not. `job` is the job that the filter names.
    pub(super) async fn list_tasks(
        &self,
        mut filter: TaskFilter,
        job: Option<JobView>,
        by: Arc<Caller>,
    ) -> Reply<Replies<v1::TaskPage>> {
        let scope = self.scope(filter.since, job).await?;
        filter.include_ended = true;
        let past = self
            .scan(&scope)
            .map(|entries| Ok(entries.into_iter().filter_map(task_view).collect::<Vec<_>>()));
        let chosen = filter.clone();
        let present = self.driver.pages(move |cluster, after, _| cluster.tasks(&chosen, after));
        let mut seen = SeenTasks::default();
        let pack = move |mut tasks: Vec<TaskView>| {
            tasks.retain(|TaskView { record, status, .. }| {
                let until = if status.state.is_terminal() { status.since } else { scope.since };
                by.reach().covers(&record.role)
                    && filter.chooses(record)
                    && scope.has(record.framework, until)
                    && seen.insert(record.id)
            });
            stream::iter(
                offerd_proto::batches(tasks.into_iter().map(v1::Task::from))
                    .map(|tasks| Ok(v1::TaskPage { tasks })),
            )
        };
        Ok(Response::new(past.chain(present).map_ok(pack).try_flatten().boxed()))
    }

    /// Sums up what each role that the caller may see has held, used and waited for.
    pub(super) async fn list_accounts(
        &self,
        since: Option<Time>,
        job: Option<JobView>,
        by: Arc<Caller>,
    ) -> Reply<Replies<v1::AccountPage>> {
        let scope = self.scope(since, job).await?;
        let batches = self.scan(&scope).map(Ok).chain(self.driver.pages(Cluster::recent_entries));
        let sum_up = async move {
            let (mut batches, mut accounts) = (pin!(batches), Accounts::since(scope.since));
            while let Some(batch) = batches.try_next().await? {
                for entry in batch.into_iter().filter(|entry| scope.has_entry(entry)) {
                    accounts.add(entry);
                }
            }
            let visible = accounts.finish().filter(|role| by.reach().covers(&role.name));
            let mut pages: Vec<_> = offerd_proto::batches(visible.map(v1::Account::from)).collect();
            // Even with no accounts there is one page, to carry `whole_from`.
            if pages.is_empty() {
                pages.push(Vec::new());
            }
            let whole_from = scope.whole_from.and_then(convert::put_time);
            let page = move |accounts| Ok(v1::AccountPage { accounts, whole_from });
            Ok::<_, Status>(stream::iter(pages).map(page))
        };
        // The work is done within the stream, since a long history may take longer than a call may.
        Ok(Response::new(stream::once(sum_up).try_flatten().boxed()))
    }

    async fn scan_for(&self, id: TaskId) -> Result<Option<TaskView>, Status> {
        let Scope { since, .. } = self.scope(None, None).await?;
        let is_it = move |entry: &Entry| {
            entry.until >= since
                && matches!(&entry.event, Happening::Task { record, .. } if record.id == id)
        };
        let found = self.archive.scan(Time::default(), id.term(), is_it).flat_map(stream::iter);
        Ok(pin!(found).next().await.and_then(task_view))
    }

    fn scan(&self, scope: &Scope) -> impl Stream<Item = Vec<Entry>> + use<> {
        let first_term = scope.frameworks.iter().flatten().map(|id| id.term()).min();
        let scope = scope.clone();
        self.archive
            .scan(scope.since, first_term.unwrap_or_default(), move |entry| scope.has_entry(entry))
    }

    async fn scope(&self, since: Option<Time>, job: Option<JobView>) -> Result<Scope, Status> {
        let oldest = |cluster: &Cluster, now| {
            Retention::of(ArchiveKind::History, cluster.settings()).oldest(now)
        };
        let oldest = self.driver.read(oldest).await?;
        let archive = self.archive.clone();
        let cut = tokio::task::spawn_blocking(move || archive.cut_at()).await.map_err(internal)?;
        let asked = since.max(job.as_ref().map(|job| job.submitted_at));
        let is_too_short = asked.is_some_and(|asked| asked < cut || asked + CLOCK_SLACK < oldest);
        Ok(Scope {
            // A job's entries are chosen by its frameworks and not by when it was submitted, since their
            // times come from the clocks of agents.
            since: since.unwrap_or_default().max(oldest),
            frameworks: job.map(|job| job.frameworks),
            whole_from: is_too_short.then_some(cut.max(oldest)),
        })
    }
}

fn task_view(entry: Entry) -> Option<TaskView> {
    let Happening::Task { record, status, .. } = entry.event else { return None };
    Some(TaskViewParts { record, status: *status, used: Usage::default() }.into())
}

#[cfg(test)]
mod tests {
    use offerd_model::credential::{CredentialKind, CredentialSpec};

    use super::*;
    use crate::driver::Driver;
    use crate::records::Credential;

    #[tokio::test]
    async fn a_teams_scan_waits_for_its_turn_and_another_teams_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let archives = Archives::in_folder(folder.path());
        let (driver, handle) = Driver::for_tests(&archives);
        tokio::spawn(driver.run());
        let history = HistoryQueries::new(handle, &archives);
        let [busy, other] = ["busy", "other"].map(|name| {
            Caller::from(Credential::from(CredentialSpec::new(name, CredentialKind::Team)))
        });
        let scan =
            async |by| history.find_task("t1-1".parse().unwrap(), by).await.unwrap_err().code();

        let turn = busy.take_turn().await;
        let mut waiting = pin!(scan(&busy));
        for _ in 0..20 {
            tokio::select! {
                biased;
                _ = &mut waiting => panic!("the team scanned while another of its calls had the turn"),
                code = scan(&other) => assert_eq!(code, Code::NotFound),
            }
        }
        drop(turn);
        assert_eq!(waiting.await, Code::NotFound);
    }
}
