//! The output of a job's tasks. The history says where each attempt ran, and its agent has the output.
//!
//! Attempts that have ended are read one after another, in order of index. With `--follow`, the others are read side by
//! side as the master tells of them.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use offerd_client::{
    Client, IndexSet, Invalid, JobView, OutputPosition, TaskFilter, TaskId, TaskState, TaskUpdate,
    TaskView, Time,
};
use offerd_jobs::{Lines, Mode, Notice, Outputs};
use offerd_model::TaskUpdateParts;
use tokio::sync::mpsc;

use super::job_coverage::Coverage;
use super::job_watch::Watcher;
use super::retry_while_unavailable;
use crate::render::{dropped_output, remark, show_output};

/// How many pieces of output can be queued for printing.
pub(super) const NOTICES: usize = 64;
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
    let (notices, mut heard) = mpsc::channel(NOTICES);
    // A slow reader of the output can block this.
    let mut printing = tokio::task::spawn_blocking(move || {
        std::iter::from_fn(|| heard.blocking_recv()).try_for_each(show)
    });
    let printer = Printer::new(client, &job, index, mode, notices);
    let is_whole = tokio::select! {
        biased;
        is_whole = async { if follow { Ok(printer.follow().await?.1) } else { printer.once().await } } => is_whole,
        printed = &mut printing => return Ok(printed?.map(|()| ExitCode::FAILURE)?),
    };
    printing.await??;
    Ok(if is_whole? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn show(notice: Notice) -> std::io::Result<()> {
    match notice {
        Notice::Output { stdout, stderr } => return show_output(&stdout, &stderr),
        Notice::OutputDropped(task, bytes) => {
            remark!("offerd: {}", dropped_output(&format!("task {}", task.index), bytes))
        }
        Notice::OutputLost(task, why) => {
            let agent = crate::render::listed(&task.agent);
            remark!(
                "offerd: some output of task {} on agent {agent} is missing: {why}",
                task.index
            );
        }
        _ => {}
    }
    Ok(())
}

/// Passes on the output of each attempt of one job, once.
pub(super) struct Printer<'a> {
    client: &'a Client,
    job: JobView,
    index: Option<u64>,
    mode: Mode,
    notices: mpsc::Sender<Notice>,
    /// The attempts that are read in order, and whose output has not all been passed on.
    backlog: BTreeMap<(u64, TaskId), Reader>,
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
        let (task, position) = (update_of(&task), OutputPosition::default());
        self.taken.insert(task.id);
        self.backlog.insert(
            (task.index, task.id),
            Reader { lines: Lines::new(self.mode, task.index), task, position, error: None },
        );
    }

    async fn read_backlog(&mut self) {
        for (key, mut reader) in std::mem::take(&mut self.backlog) {
            match reader.read(self.client, &self.notices).await {
                Ok(has_loss) => self.has_losses |= has_loss,
                Err(error) => _ = self.backlog.insert(key, Reader { error: Some(error), ..reader }),
            }
        }
    }

    /// Warns of what is missing, and returns whether nothing is.
    async fn finish(self) -> bool {
        let incomplete = self.live.drain().await;
        if let Some(Reader { task, error: Some(error), .. }) = self.backlog.values().next() {
            let count = self.backlog.len();
            remark!(
                "offerd: the output of {count} attempts is missing, as of task {} ({}): {error}",
                task.index,
                task.id
            );
        }
        self.coverage.report(&self.job, self.index)
            && self.backlog.is_empty()
            && !self.has_losses
            && incomplete == 0
    }
}

fn update_of(TaskView { record, status, .. }: &TaskView) -> TaskUpdate {
    let update = TaskUpdateParts {
        id: record.id,
        launch: record.launch,
        name: String::new(),
        index: record.index,
        demand: record.demand.clone(),
        agent: Some(record.agent.clone()),
        host: String::new(),
        draining: false,
        ports: Vec::new(),
        class: record.class,
        allocated: Default::default(),
        status: status.clone(),
        paused: record.pauses.is_paused(),
    };
    update.into()
}

struct Reader {
    task: TaskUpdate,
    position: OutputPosition,
    lines: Lines,
    /// Why the last read failed.
    error: Option<offerd_client::Error>,
}

impl Reader {
    /// Passes on all that the attempt has printed. Returns whether its agent could not store some, or has removed it.
    async fn read(
        &mut self,
        client: &Client,
        notices: &mpsc::Sender<Notice>,
    ) -> Result<bool, offerd_client::Error> {
        let (task, show) = (&self.task, async |[stdout, stderr]: [Vec<u8>; 2]| {
            _ = notices.send(Notice::Output { stdout, stderr }).await
        });
        // Nobody has counted the output of a task that was lost.
        let is_counted = task.status.state.is_terminal() && task.status.state != TaskState::Lost;
        let mut is_caught_up = is_counted && task.status.output_bytes == 0;
        while !is_caught_up {
            let chunk = client
                .read_output(task.id, task.agent.as_ref(), self.position, Duration::ZERO)
                .await?;
            if chunk.skipped > 0 {
                _ = notices.send(Notice::OutputDropped(task.clone().into(), chunk.skipped)).await;
            }
            (self.position, is_caught_up) = (chunk.next, chunk.caught_up);
            show(self.lines.add([chunk.stdout, chunk.stderr])).await;
        }
        show(self.lines.finish()).await;
        let Some(why) = task.status.missing_output(self.position) else { return Ok(false) };
        let why = offerd_client::Error::new(offerd_client::ErrorKind::NotFound, why);
        _ = notices.send(Notice::OutputLost(task.clone().into(), why)).await;
        Ok(true)
    }
}
