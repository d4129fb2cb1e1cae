//! The output of a job's tasks. The history says where each attempt ran, and its agent has the output.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use offerd_client::{
    Client, Gap, GapCause, Invalid, JobId, JobView, OutputPosition, TaskFilter, TaskId, TaskState,
    TaskView, Time,
};
use offerd_jobs::whole_lines;

use super::retry_while_unavailable;
use super::usage_since::note_gap;
use crate::render::{count_of, dropped_output, remark, show_output};

const POLL_EVERY: Duration = Duration::from_millis(500);
/// Each query of the history overlaps the one before by this much, since agents' clocks differ.
const OVERLAP: Duration = Duration::from_secs(30);
/// How many more times to poll after the job has ended, for output whose agent has not been
/// reached.
const LAST_TRIES: u32 = 10;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    id: JobId,
    /// Keep printing, as the output comes, until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Only that of the task with this index
    #[arg(long, value_name = "N")]
    index: Option<u64>,
}

/// An attempt whose output has not all been printed.
struct Reader {
    task: TaskView,
    position: OutputPosition,
    /// When several tasks are followed at once, each stream's unfinished line waits here so that
    /// lines do not mix.
    held: Option<[Vec<u8>; 2]>,
    error: Option<offerd_client::Error>,
}

pub(super) async fn print(client: &Client, Args { id, follow, index }: Args) -> Result<ExitCode> {
    let mut job = client.job(id).await?;
    if index.is_some_and(|index| index >= job.count) {
        return Err(Invalid::new(format!(
            "job {id} has no such index: use 0 to {}",
            job.count.saturating_sub(1)
        ))
        .into());
    }
    let (mut readers, mut done, mut filter, mut tries) =
        (BTreeMap::new(), BTreeSet::<TaskId>::new(), TaskFilter::default(), 0);
    filter.job = Some(id);
    let (mut coverage, mut has_losses) = (Coverage::default(), false);
    loop {
        // A result that was delayed may be dated long ago, so once the job has ended all of its
        // history is read.
        if job.ended_at.is_some() {
            filter.since = None;
        }
        let list = async || client.tasks(&filter).await?.all_with_gaps().await;
        let (tasks, gaps) = retry_while_unavailable(list).await?;
        coverage.add(&tasks, gaps, filter.since.is_none());
        let latest = tasks.iter().map(|task| task.status.since).max().unwrap_or_default();
        filter.since = filter
            .since
            .max(Some(Time::default() + (latest - Time::default()).saturating_sub(OVERLAP)));
        for task in tasks.into_iter().filter(|task| {
            !done.contains(&task.record.id) && index.is_none_or(|index| index == task.record.index)
        }) {
            let held = (follow && index.is_none() && job.count > 1).then(Default::default);
            let new = Reader {
                task: task.clone(),
                position: OutputPosition::default(),
                held,
                error: None,
            };
            let reader = readers.entry((task.record.index, task.record.id)).or_insert(new);
            reader.task = task;
        }
        for reader in readers.values_mut() {
            // Only a final status says how much of the output its agent could not store.
            if reader.catch_up(client).await? && reader.task.status.state.is_terminal() {
                done.insert(reader.task.record.id);
                has_losses |= reader.report_loss();
            }
        }
        readers.retain(|(_, id), _| !done.contains(id));
        tries += u32::from(job.ended_at.is_some());
        // After a change of master, agents that have yet to return may have the last ends.
        let is_done = readers.is_empty() && coverage.missing(&job, index) == 0;
        if !follow || (tries > 0 && is_done) || tries > LAST_TRIES {
            break;
        }
        tokio::time::sleep(POLL_EVERY).await;
        job = retry_while_unavailable(async || client.job(id).await).await?;
    }
    for reader in readers.values().filter(|reader| reader.error.is_none()) {
        has_losses |= reader.report_loss();
    }
    let missing: Vec<_> = readers
        .values()
        .filter_map(|reader| Some((&reader.task.record, reader.error.as_ref()?)))
        .collect();
    if let Some((task, error)) = missing.first() {
        remark!(
            "offerd: the output of {} attempts is missing, as of task {} ({}): {error}",
            missing.len(),
            task.index,
            task.id
        );
    }
    let is_whole = coverage.report(&job, index) && missing.is_empty() && !has_losses;
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What the history has of a job. The job's own counts are in the store, so they show a loss that left no mark.
#[derive(Default)]
struct Coverage {
    succeeded: BTreeSet<u64>,
    /// The indices that have an attempt which has ended, in any way.
    ended: BTreeSet<u64>,
    gaps: Vec<Gap>,
}

impl Coverage {
    /// `is_all` means that the listing was of the job's whole life, so that its gaps replace those seen before.
    fn add(&mut self, tasks: &[TaskView], gaps: Vec<Gap>, is_all: bool) {
        for TaskView { record, status, .. } in tasks {
            if status.state == TaskState::Finished {
                self.succeeded.insert(record.index);
            }
            if status.state.is_terminal() {
                self.ended.insert(record.index);
            }
        }
        if is_all {
            self.gaps = gaps;
        }
    }

    /// How many of the job's tasks have ended, and are not in the history. It is 0 if `index` is not among them.
    fn missing(&self, job: &JobView, index: Option<u64>) -> u64 {
        let lacks = |found: &BTreeSet<u64>, count: u64| match index {
            Some(index) if found.contains(&index) => 0,
            _ => count.saturating_sub(found.len() as u64),
        };
        // A task can fail without ever starting, and is then in no history. So failures count only beside a gap.
        let ended = if self.gaps.is_empty() { 0 } else { job.succeeded + job.failed };
        lacks(&self.succeeded, job.succeeded).max(lacks(&self.ended, ended))
    }

    /// Warns of what is missing, and returns whether nothing is.
    fn report(&self, job: &JobView, index: Option<u64>) -> bool {
        for &gap in &self.gaps {
            note_gap(gap);
        }
        let missing = self.missing(job, index);
        if missing > 0 {
            remark!(
                "offerd: the history lacks {} of job {}, so their output is missing here. It stays in the sandboxes on their agents",
                count_of(missing, "task"),
                job.id
            );
        }
        // The counts do not cover an attempt that was run again. Other gaps are routine, and mostly hold nothing of this job.
        let is_mishap = |gap: &Gap| matches!(gap.cause, GapCause::Unwritten | GapCause::Damaged);
        missing == 0 && !self.gaps.iter().any(is_mishap)
    }
}

impl Reader {
    /// Warns of any output that the task's agent could not store or has removed, and returns whether there is some.
    fn report_loss(&self) -> bool {
        let TaskView { record, status, .. } = &self.task;
        let Some(why) = status.missing_output(self.position) else { return false };
        remark!(
            "offerd: some output of task {} on agent {} is missing: {why}",
            record.index,
            record.agent
        );
        true
    }

    /// Prints the output that is new, and returns whether that was the last of it.
    async fn catch_up(&mut self, client: &Client) -> io::Result<bool> {
        let (record, status) = (&self.task.record, &self.task.status);
        // Nobody has counted the output of a task that was lost.
        let is_counted = status.state.is_terminal() && status.state != TaskState::Lost;
        let mut is_over = is_counted && status.output_bytes == 0;
        while !is_over {
            let chunk = client
                .read_output(record.id, Some(&record.agent), self.position, Duration::ZERO)
                .await;
            self.error = chunk.as_ref().err().cloned();
            let Ok(chunk) = chunk else { return Ok(false) };
            if chunk.skipped > 0 {
                let task = format!("task {}", record.index);
                remark!("offerd: {}", dropped_output(&task, chunk.skipped));
            }
            (self.position, is_over) = (chunk.next, chunk.end);
            match &mut self.held {
                Some([stdout, stderr]) => show_output(
                    &whole_lines(stdout, &chunk.stdout),
                    &whole_lines(stderr, &chunk.stderr),
                )?,
                None => show_output(&chunk.stdout, &chunk.stderr)?,
            }
            if chunk.caught_up && !is_over {
                return Ok(false);
            }
        }
        self.held
            .take()
            .map_or(Ok(()), |[stdout, stderr]| show_output(&stdout, &stderr))
            .map(|()| true)
    }
}
