//! The output of a job's tasks. The history says where each attempt ran, and its agent has the output.
//!
//! Attempts that have ended are read one after another, in order of index. With `--follow`, the others are read side by
//! side as the master tells of them.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use offerd_client::{
    Client, IndexSet, Invalid, JobView, TaskFilter, TaskId, TaskState, TaskUpdate, TaskView, Time,
};
use offerd_jobs::{Mode, Notice, Outputs};
use tokio::sync::mpsc;

use super::job_coverage::Coverage;
use super::job_watch::Watcher;
use super::retry_while_unavailable;
use super::task_output::{Reader, print_while, update_of};
use crate::render::remark;

/// Each query of the history overlaps the one before by this much, since agents' clocks differ.
const OVERLAP: Duration = Duration::from_secs(30);
/// How often, and how far apart, to look again after the job has ended, for what agents that are away may have.
const LAST_TRIES: u32 = 10;
const TRY_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Its id, or the name of your latest job of that name
    job: String,
    /// Keep printing, as the output comes, until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Only that of the task with this index
    #[arg(long, value_name = "N")]
    index: Option<u64>,
    /// Put each line's index before it
    #[arg(long)]
    label: bool,
}

pub(super) async fn print(
    client: &Client,
    Args { job, follow, index, label }: Args,
) -> Result<ExitCode> {
    let job = client.find_job(&job).await?;
    let indices = job.indices.clone().unwrap_or_else(|| IndexSet::first(job.count));
    if index.is_some_and(|index| !indices.contains(index)) {
        let all = job
            .indices
            .map_or(format!("0 to {}", job.count.saturating_sub(1)), |all| all.to_string());
        return Err(Invalid::new(format!("job {} has no such index: use {all}", job.id)).into());
    }
    let mode = match label {
        true => Mode::Labelled,
        false if follow && index.is_none() && job.count > 1 => Mode::WholeLines,
        false => Mode::AsItComes,
    };
    let print = async |notices| {
        let printer = Printer::new(client, &job, index, mode, notices);
        if follow { Ok(printer.follow().await?.1) } else { printer.once().await }
    };
    Ok(if print_while(print).await? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Passes on the output of each attempt of one job, once.
pub(super) struct Printer<'a> {
    client: &'a Client,
    job: JobView,
    index: Option<u64>,
    mode: Mode,
    notices: mpsc::Sender<Notice>,
    /// The attempts that are read in order, and whose output has not all been passed on. Each has why its last read failed.
    backlog: BTreeMap<(u64, TaskId), (Reader, Option<offerd_client::Error>)>,
    live: Outputs,
    /// The attempts that are in the backlog or have been, and those whose end `live` has been told of.
    taken: BTreeSet<TaskId>,
    /// From when the next listing must reach.
    since: Option<Time>,
    coverage: Coverage,
    has_losses: bool,
}

impl<'a> Printer<'a> {
    /// For `offerd run`.
    pub(super) fn of_run(client: &'a Client, job: &JobView, notices: mpsc::Sender<Notice>) -> Self {
        Self::new(
            client,
            job,
            None,
            if job.count > 1 { Mode::WholeLines } else { Mode::AsItComes },
            notices,
        )
    }

    fn new(
        client: &'a Client,
        job: &JobView,
        index: Option<u64>,
        mode: Mode,
        notices: mpsc::Sender<Notice>,
    ) -> Self {
        let (live, job) = (Outputs::new(client.clone(), mode, notices.clone()), job.clone());
        let (backlog, taken, coverage) = Default::default();
        Self {
            client,
            job,
            index,
            mode,
            notices,
            backlog,
            live,
            taken,
            since: None,
            coverage,
            has_losses: false,
        }
    }

    /// Passes on what there is now. Returns whether nothing of that is missing.
    async fn once(mut self) -> Result<bool> {
        for task in self.list().await? {
            self.add_to_backlog(task);
        }
        self.read_backlog().await;
        Ok(self.finish().await)
    }

    /// Returns the job once it has ended, and whether none of its output is missing.
    pub(super) async fn follow(mut self) -> Result<(JobView, bool)> {
        let (mut watcher, mut is_first, mut tries) =
            (Watcher::new(self.client, self.job.id, true), true, 0);
        loop {
            let news = watcher.next().await?;
            self.job = news.job.unwrap_or(self.job);
            if news.follows_gap {
                self.catch_up(std::mem::take(&mut is_first)).await?;
            }
            for task in news.tasks {
                self.take_live(task);
            }
            if self.job.ended_at.is_some() {
                break;
            }
        }
        // A result that was delayed may be dated long ago, so now all of the job's history is read. After a change of
        // master, agents that have yet to return may have the last ends.
        loop {
            self.since = None;
            let is_any_under_way = self.catch_up(false).await?;
            tries += 1;
            let is_done = !is_any_under_way
                && self.backlog.is_empty()
                && self.coverage.missing(&self.job, self.index) == 0;
            if is_done || tries > LAST_TRIES {
                return Ok((self.job.clone(), self.finish().await));
            }
            tokio::time::sleep(TRY_EVERY).await;
        }
    }

    /// Takes in the attempts that no news has told of. Returns whether any is under way.
    async fn catch_up(&mut self, is_first: bool) -> Result<bool> {
        let (ended, under_way): (Vec<_>, Vec<_>) =
            self.list().await?.into_iter().partition(|task| task.status.state.is_terminal());
        for task in ended {
            if is_first { self.add_to_backlog(task) } else { self.take_live(update_of(&task)) }
        }
        self.read_backlog().await;
        for task in &under_way {
            self.take_live(update_of(task));
        }
        Ok(!under_way.is_empty())
    }

    async fn list(&mut self) -> Result<Vec<TaskView>> {
        let mut filter = TaskFilter::default();
        (filter.job, filter.since) = (Some(self.job.id), self.since);
        let (mut tasks, gaps) = retry_while_unavailable(async || {
            self.client.tasks(&filter).await?.all_with_gaps().await
        })
        .await?;
        self.coverage.add(&tasks, gaps, self.since.is_none());
        let latest = tasks.iter().map(|task| task.status.since).max().unwrap_or_default();
        self.since = self
            .since
            .max(Some(Time::default() + (latest - Time::default()).saturating_sub(OVERLAP)));
        tasks.retain(|task| self.is_wanted(task.record.id, task.record.index));
        Ok(tasks)
    }

    fn is_wanted(&self, id: TaskId, index: u64) -> bool {
        !self.taken.contains(&id) && self.index.is_none_or(|wanted| wanted == index)
    }

    fn take_live(&mut self, task: TaskUpdate) {
        if !self.is_wanted(task.id, task.index) {
            return;
        }
        if task.status.state.is_terminal() {
            self.taken.insert(task.id);
            self.live.task_ended(task, None);
        } else if task.status.state != TaskState::Starting {
            self.live.task_running(task);
        }
    }

    fn add_to_backlog(&mut self, task: TaskView) {
        let task = update_of(&task);
        self.taken.insert(task.id);
        self.backlog.insert((task.index, task.id), (Reader::new(task, self.mode), None));
    }

    async fn read_backlog(&mut self) {
        for (key, (mut reader, _)) in std::mem::take(&mut self.backlog) {
            match reader.read(self.client, &self.notices).await {
                Ok(has_loss) => self.has_losses |= has_loss,
                Err(error) => _ = self.backlog.insert(key, (reader, Some(error))),
            }
        }
    }

    /// Warns of what is missing, and returns whether nothing is.
    async fn finish(self) -> bool {
        let incomplete = self.live.drain().await;
        if let Some(((index, id), (_, Some(error)))) = self.backlog.first_key_value() {
            let count = self.backlog.len();
            remark!(
                "offerd: the output of {count} attempts is missing, as of task {index} ({id}): {error}"
            );
        }
        self.coverage.report(&self.job, self.index)
            && self.backlog.is_empty()
            && !self.has_losses
            && incomplete == 0
    }
}
