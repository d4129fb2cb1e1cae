//! Questions about tasks that may have ended long ago.
//!
//! A listing reads the history first and the cluster second. In that order, a task that ends meanwhile
//! is still found, because the cluster remembers recent ends.

mod search;

use std::ops::RangeInclusive;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use offerd_cluster::Cluster;
use offerd_model::gap::{Gap, GapCause};
use offerd_model::history::{Entry, Grouping, Happening};
use offerd_model::job::JobView;
use offerd_model::views::{TaskFilter, TaskView, TaskViewParts};
use offerd_model::{FrameworkId, TaskId, Term, Time, Usage};
use offerd_proto::{convert, v1};
use tonic::{Code, Response, Status};

use super::replies::{Replies, Reply};
use crate::access::Caller;
use crate::driver::DriverHandle;
use crate::error::status::internal;
use crate::history::{
    Accounts, Archive, ArchiveKind, Archives, Contents, Retention, Scan, Scanned, SeenTasks,
};

/// A client works `--since 30d` out by its own clock. With a `history-age` of 30 days, this slack keeps
/// a small difference between the clocks from causing a warning that the history is too short.
const CLOCK_SLACK: Duration = Duration::from_secs(60);
/// A standby that had not heard from the leader for longer than this when it took over may have missed much.
const USUAL_TAKEOVER: Duration = Duration::from_secs(15);

#[derive(Debug, Clone)]
pub(super) struct HistoryQueries {
    driver: DriverHandle,
    archive: Archive,
    term: Term,
}

/// Which entries a question is about.
#[derive(Clone)]
struct Scope {
    since: Time,
    /// `None` means all frameworks.
    frameworks: Option<Vec<FrameworkId>>,
    /// The time that was asked about. It may begin before `since`, where the history no longer reaches.
    asked: RangeInclusive<Time>,
    /// The gaps that have been found so far, even outside that time. Clones share them.
    gaps: Arc<Mutex<Vec<Gap>>>,
}

impl Scope {
    fn note(&self, gaps: Vec<Gap>) {
        self.gaps.lock().unwrap_or_else(PoisonError::into_inner).extend(gaps);
    }

    /// What the answer may lack, once the scan is done.
    fn gaps(&self) -> Vec<Gap> {
        let mut gaps = self.gaps.lock().unwrap_or_else(PoisonError::into_inner).clone();
        // The agents keep the ends of a job's tasks for long enough that the next master records them again.
        let is_recorded_again = |gap: &Gap| {
            let was_caught_up =
                gap.cause == GapCause::Takeover && gap.until - gap.from <= USUAL_TAKEOVER;
            self.frameworks.is_some() && (gap.cause == GapCause::Crash || was_caught_up)
        };
        gaps.retain(|gap| {
            gap.until > *self.asked.start()
                && gap.from <= *self.asked.end()
                && !is_recorded_again(gap)
        });
        Gap::merge(gaps)
    }

    fn has(&self, framework: FrameworkId, until: Time) -> bool {
        until >= self.since && self.frameworks.as_ref().is_none_or(|all| all.contains(&framework))
    }

    fn may_be_in(&self, contents: &Contents) -> bool {
        let frameworks = self.frameworks.as_ref();
        frameworks.is_none_or(|all| all.iter().any(|&id| contents.may_have_framework(id)))
    }

    fn scan(&self, term: Term) -> Scan {
        let first = self.frameworks.iter().flatten().map(|id| id.term()).min();
        Scan { since: self.since, terms: first.unwrap_or_default()..=term, is_backwards: false }
    }

    fn has_entry(&self, entry: &Entry) -> bool {
        match &entry.event {
            Happening::Task { record, .. } => self.has(record.framework, entry.until),
            Happening::Wait { framework, .. } => self.has(*framework, entry.until),
        }
    }
}

impl HistoryQueries {
    pub(super) fn new(driver: DriverHandle, archives: &Archives, term: Term) -> Self {
        Self { driver, archive: archives.get(ArchiveKind::History), term }
    }

    /// A task, from the cluster or else from the history, if the caller may see it.
    pub(super) async fn find_task(&self, id: TaskId, by: &Caller) -> Result<TaskView, Status> {
        let in_cluster = || self.driver.request(move |cluster, _| cluster.task(id));
        let task = match in_cluster().await {
            Err(missing) if missing.code() == Code::NotFound => {
                // Looking a task up does not count as a costly call, so a team has one scan at a time.
                let turn = by.take_turn().await;
                let ended = self.scan_for(id).await?;
                drop(turn);
                match ended {
                    Some(task) => task,
                    None => {
                        self.driver.wait_for_returning_task(id).await?;
                        in_cluster().await?
                    }
                }
            }
            found => found?,
        };
        by.check_role(&task.record.role, format_args!("task {id}"))?;
        Ok(task)
    }

    /// As [`Self::find_task`], and looks further for its use over time.
    pub(super) async fn show_task(&self, id: TaskId, by: &Caller) -> Result<TaskView, Status> {
        let mut task = self.find_task(id, by).await?;
        if self.may_be_recorded_better(&task)
            && self.driver.read(move |cluster, _| cluster.task(id).is_ok()).await?
        {
            let _turn = by.take_turn().await;
            task.usage_history =
                self.scan_for(id).await?.and_then(|recorded| recorded.usage_history);
        }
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
            .map(|entries| Ok(entries.into_iter().filter_map(listed_view).collect::<Vec<_>>()));
        let chosen = filter.clone();
        let present = self.driver.pages(move |cluster, after, _| cluster.tasks(&chosen, after));
        let (mut seen, whole_scope) = (SeenTasks::default(), scope.clone());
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
                    .map(|tasks| Ok(v1::TaskPage { tasks, gaps: Vec::new() })),
            )
        };
        let gaps = stream::once(async move { whole_scope.gaps() }).flat_map(page_of);
        Ok(Response::new(past.chain(present).map_ok(pack).try_flatten().chain(gaps).boxed()))
    }

    /// The last page of a listing of the tasks in memory, if the history has ended tasks that it lacks.
    pub(super) async fn beyond_memory(&self) -> Result<Replies<v1::TaskPage>, Status> {
        let (since, has_forgotten) =
            self.driver.read(|cluster, _| cluster.remembered_ends()).await?;
        let (archive, term) = (self.archive.clone(), self.term);
        let has_more = has_forgotten
            || tokio::task::spawn_blocking(move || archive.reaches_before(term))
                .await
                .map_err(internal)?;
        let gap = has_more.then(|| Gap::new(GapCause::NotInMemory, Time::default(), since));
        Ok(page_of(Vec::from_iter(gap)).boxed())
    }

    /// Sums up what has been held, used and waited for in the roles that the caller may see.
    pub(super) async fn list_accounts(
        &self,
        [since, until]: [Option<Time>; 2],
        grouping: Grouping,
        job: Option<JobView>,
        by: Arc<Caller>,
    ) -> Reply<Replies<v1::AccountPage>> {
        let mut scope = self.scope(since, job).await?;
        let until = until.unwrap_or(Time::from_micros(u64::MAX));
        scope.asked = *scope.asked.start()..=until.min(*scope.asked.end());
        let frameworks = scope.frameworks.clone();
        let recent = move |cluster: &Cluster, last, now| match &frameworks {
            Some(frameworks) => cluster.recent_entries_of(frameworks, last, now),
            None => cluster.recent_entries(last, now),
        };
        let batches = self.scan(&scope).map(Ok).chain(self.driver.pages(recent));
        let sum_up = async move {
            let (mut batches, mut accounts) =
                (pin!(batches), Accounts::new(scope.since..until, grouping, by.reach().clone()));
            while let Some(batch) = batches.try_next().await? {
                for entry in batch.into_iter().filter(|entry| scope.has_entry(entry)) {
                    accounts.add(entry);
                }
            }
            let mut pages: Vec<_> =
                offerd_proto::batches(accounts.finish().map(v1::Account::from)).collect();
            // Even with no accounts there is one page, to carry the gaps.
            if pages.is_empty() {
                pages.push(Vec::new());
            }
            let gaps = scope.gaps();
            let cut = gaps.iter().find(|gap| gap.cause == GapCause::Retention);
            let whole_from = cut.and_then(|cut| convert::put_time(cut.until));
            let mut gaps = Vec::from_iter(gaps.into_iter().map(v1::Gap::from));
            let page = move |accounts| {
                Ok(v1::AccountPage { accounts, whole_from, gaps: std::mem::take(&mut gaps) })
            };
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
        let may_have = move |_, contents: Option<&Contents>| {
            contents.is_none_or(|known| known.tasks().is_some_and(|ids| ids.contains(&id)))
        };
        // People mostly ask about recent tasks.
        let scan =
            Scan { since: Time::default(), terms: id.term()..=self.term, is_backwards: true };
        let found = self.archive.scan(scan, may_have, is_it);
        let (mut found, mut task) =
            (pin!(found.flat_map(|scanned| stream::iter(scanned.entries))), None);
        while task.as_ref().is_none_or(|task| self.may_be_recorded_better(task))
            && let Some(entry) = found.next().await
        {
            task = task_view(entry);
        }
        Ok(task)
    }

    /// An agent tells a new master again of the tasks that have only just ended. That master has measured nothing of
    /// them, but the one before may have recorded what it had.
    fn may_be_recorded_better(&self, task: &TaskView) -> bool {
        task.usage_history.is_none()
            && task.status.state.is_terminal()
            && task.record.id.term() < self.term
    }

    fn scan(&self, scope: &Scope) -> impl Stream<Item = Vec<Entry>> + use<> {
        let [for_segments, for_entries, scope] = [scope; 3].map(Scope::clone);
        let segments = self.archive.scan(
            scope.scan(self.term),
            move |_, contents| contents.is_none_or(|known| for_segments.may_be_in(known)),
            move |entry| for_entries.has_entry(entry),
        );
        segments.map(move |Scanned { entries, gaps }| {
            scope.note(gaps);
            entries
        })
    }

    async fn scope(&self, since: Option<Time>, job: Option<JobView>) -> Result<Scope, Status> {
        let oldest = |cluster: &Cluster, now| {
            Retention::of(ArchiveKind::History, cluster.settings())
                .oldest(cluster.clock_offset().date(now))
        };
        let (oldest, mut gaps) =
            (self.driver.read(oldest).await?, self.archive.marked_gaps().await);
        let from = since.max(job.as_ref().map(|job| job.submitted_at));
        let until =
            job.as_ref().and_then(|job| job.ended_at).unwrap_or(Time::from_micros(u64::MAX));
        let asked = match from {
            Some(from) if from + CLOCK_SLACK < oldest => {
                gaps.push(Gap::new(GapCause::Retention, Time::default(), oldest));
                from..=until
            }
            Some(from) => from..=until,
            // The question is about all that the history has, so what it has dropped is not missed.
            None => {
                gaps.retain(|gap| gap.cause != GapCause::Retention);
                oldest..=until
            }
        };
        Ok(Scope {
            // A job's entries are chosen by its frameworks and not by when it was submitted, since their
            // times come from the clocks of agents.
            since: since.unwrap_or_default().max(oldest),
            frameworks: job.map(|job| job.frameworks),
            asked,
            gaps: Arc::new(gaps.into()),
        })
    }
}

/// A page with these gaps and no tasks, unless there are none.
fn page_of(gaps: Vec<Gap>) -> impl Stream<Item = Result<v1::TaskPage, Status>> {
    let gaps = Vec::from_iter(gaps.into_iter().map(v1::Gap::from));
    stream::iter((!gaps.is_empty()).then(|| Ok(v1::TaskPage { tasks: Vec::new(), gaps })))
}

fn task_view(entry: Entry) -> Option<TaskView> {
    let Happening::Task { record, status, usage_history, .. } = entry.event else { return None };
    Some(TaskViewParts { record, status: *status, used: Usage::default(), usage_history }.into())
}

/// A listing leaves out what a task used over time.
fn listed_view(entry: Entry) -> Option<TaskView> {
    let mut task = task_view(entry)?;
    task.usage_history = None;
    Some(task)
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
        let history = HistoryQueries::new(handle, &archives, Term(1));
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

    #[test]
    fn a_job_is_told_of_a_takeover_only_if_the_standby_had_long_been_behind() {
        let at = |seconds: u64| Time::from_micros(seconds * 1_000_000);
        let told = |frameworks: Option<Vec<FrameworkId>>| {
            [5, 60].map(|seconds| {
                let (frameworks, asked) = (frameworks.clone(), at(0)..=at(100));
                let scope = Scope { since: at(0), frameworks, asked, gaps: Arc::default() };
                scope.note(vec![Gap::new(GapCause::Takeover, at(10), at(10 + seconds))]);
                !scope.gaps().is_empty()
            })
        };
        assert_eq!([told(Some(Vec::new())), told(None)], [[false, true], [true, true]]);
    }
}
