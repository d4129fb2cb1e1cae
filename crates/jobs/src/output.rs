//! Fetches the tasks' output while they run.
//!
//! Each attempt has a follower. It waits a moment before its first read, so a short task that
//! prints nothing costs no call at all. Followers take turns, so a wide job cannot flood the master.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use offerd_client::{Client, Error, ErrorKind, OutputPosition, Status, TaskId, TaskUpdate};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::Notice;

const HEAD_START: Duration = Duration::from_millis(100);
/// The most reads under way at once for running tasks. Tasks that have ended have as many again.
const READS: usize = 64;
/// How long a read waits for new output.
const LONG_WAIT: Duration = Duration::from_secs(10);
/// How long it waits when other followers want a turn.
const SHORT_WAIT: Duration = Duration::from_millis(250);
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// How long to keep trying when reads of an ended task's output fail.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
/// The job launches nothing while this many ended tasks have output that is yet to be passed on.
const BACKLOG: usize = 10_000;
/// A longer line is passed on in pieces.
const LONGEST_LINE: usize = 1 << 20;

/// How output is passed on.
#[derive(Debug, Clone, Copy)]
pub enum Mode {
    /// Not at all.
    Discard,
    /// In pieces of any size.
    AsItComes,
    /// So that the lines of several tasks do not mix.
    WholeLines,
    /// Whole lines, each after the index of its task.
    Labelled,
}

/// Cuts one attempt's output as its mode says.
#[derive(Debug)]
pub struct Lines {
    mode: Mode,
    index: u64,
    /// The unfinished last line of each stream.
    held: [Vec<u8>; 2],
}

impl Lines {
    /// For the task with this index.
    pub fn new(mode: Mode, index: u64) -> Self {
        Self { mode, index, held: Default::default() }
    }

    /// Takes in more of the two streams, and returns what is ready to show.
    pub fn add(&mut self, more: [Vec<u8>; 2]) -> [Vec<u8>; 2] {
        match self.mode {
            Mode::AsItComes | Mode::Discard => more,
            Mode::WholeLines | Mode::Labelled => {
                let lines = [0, 1].map(|stream| whole_lines(&mut self.held[stream], &more[stream]));
                lines.map(|lines| self.label(lines))
            }
        }
    }

    /// What is left at the end.
    pub fn finish(&mut self) -> [Vec<u8>; 2] {
        std::mem::take(&mut self.held).map(|rest| self.label(rest))
    }

    fn label(&self, lines: Vec<u8>) -> Vec<u8> {
        let Mode::Labelled = self.mode else { return lines };
        let label = format!("{}: ", self.index);
        let lines = lines.split_inclusive(|&byte| byte == b'\n');
        let parts = lines
            .flat_map(|line| [label.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"]);
        parts.collect::<Vec<_>>().concat()
    }
}

/// The followers of one job.
#[derive(Debug)]
pub struct Outputs {
    shared: Arc<Shared>,
    running: HashMap<TaskId, watch::Sender<Option<End>>>,
    followers: JoinSet<()>,
}

#[derive(Debug)]
struct Shared {
    client: Client,
    mode: Mode,
    notices: mpsc::Sender<Notice>,
    while_running: Semaphore,
    after_end: Semaphore,
    /// The attempts of whose output some is missing.
    incomplete: AtomicU64,
}

#[derive(Debug, Clone)]
struct End {
    status: Status,
    /// A notice to show after the output.
    notice: Option<Notice>,
}

impl Outputs {
    /// All that they fetch goes to `notices`.
    pub fn new(client: Client, mode: Mode, notices: mpsc::Sender<Notice>) -> Self {
        let shared = Shared {
            client,
            mode,
            notices,
            while_running: Semaphore::new(READS),
            after_end: Semaphore::new(READS),
            incomplete: AtomicU64::new(0),
        };
        Self { shared: Arc::new(shared), running: HashMap::new(), followers: JoinSet::new() }
    }

    /// Follows an attempt, unless that is being done.
    pub fn task_running(&mut self, task: TaskUpdate) {
        if !matches!(self.shared.mode, Mode::Discard) && !self.running.contains_key(&task.id) {
            self.running.insert(task.id, follow(&mut self.followers, &self.shared, task, None));
        }
    }

    /// Fetches the rest of an attempt's output, and then passes `notice` on.
    pub fn task_ended(&mut self, task: TaskUpdate, notice: Option<Notice>) {
        let end = End { status: task.status.clone(), notice };
        match self.running.remove(&task.id) {
            Some(follower) => _ = follower.send(Some(end)),
            None if end.status.output_bytes > 0 || end.notice.is_some() => {
                _ = follow(&mut self.followers, &self.shared, task, Some(end))
            }
            None => {}
        }
    }

    /// Whether so much output is waiting for its reader that no more tasks should start.
    pub fn is_backed_up(&mut self) -> bool {
        while self.followers.try_join_next().is_some() {}
        self.followers.len().saturating_sub(self.running.len()) >= BACKLOG
    }

    /// Waits for the output of the tasks that have ended. Returns of how many some is missing.
    pub async fn drain(mut self) -> u64 {
        self.running.clear();
        while self.followers.join_next().await.is_some() {}
        self.shared.incomplete.load(Ordering::Relaxed)
    }
}

fn follow(
    followers: &mut JoinSet<()>,
    shared: &Arc<Shared>,
    task: TaskUpdate,
    end: Option<End>,
) -> watch::Sender<Option<End>> {
    let (sender, end) = watch::channel(end);
    let follower = Follower {
        shared: shared.clone(),
        lines: Lines::new(shared.mode, task.index),
        task,
        end,
        position: OutputPosition::default(),
    };
    followers.spawn(follower.run());
    sender
}

struct Follower {
    shared: Arc<Shared>,
    task: TaskUpdate,
    end: watch::Receiver<Option<End>>,
    position: OutputPosition,
    lines: Lines,
}

impl Follower {
    async fn run(mut self) {
        _ = timeout(HEAD_START, self.end.wait_for(Option::is_some)).await;
        self.follow_while_running().await;
        let Some(end) = self.end.borrow().clone() else { return };
        let lost = self.fetch_up_to(end.status.output_bytes).await.err().or_else(|| {
            end.status.missing_output(self.position).map(|why| Error::new(ErrorKind::NotFound, why))
        });
        self.shared.incomplete.fetch_add(lost.is_some().into(), Ordering::Relaxed);
        let [stdout, stderr] = self.lines.finish();
        self.show(stdout, stderr).await;
        for notice in lost
            .map(|error| Notice::OutputLost(self.task.into(), error))
            .into_iter()
            .chain(end.notice)
        {
            _ = self.shared.notices.send(notice).await;
        }
    }

    async fn follow_while_running(&mut self) {
        let (shared, mut end) = (self.shared.clone(), self.end.clone());
        loop {
            let read = async {
                let _turn = shared.while_running.acquire().await;
                let wait = if shared.while_running.available_permits() > 0 {
                    LONG_WAIT
                } else {
                    SHORT_WAIT
                };
                let chunk = shared
                    .client
                    .read_output(self.task.id, self.task.agent.as_ref(), self.position, wait)
                    .await;
                if chunk.is_err() {
                    sleep(RETRY_EVERY).await;
                }
                chunk
            };
            let chunk = tokio::select! {
                biased;
                _ = end.wait_for(Option::is_some) => return,
                chunk = read => chunk,
            };
            if let Ok(chunk) = chunk {
                let over = chunk.end;
                self.take_in(chunk).await;
                if over {
                    _ = end.wait_for(Option::is_some).await;
                    return;
                }
            }
        }
    }

    async fn fetch_up_to(&mut self, bytes: u64) -> Result<(), Error> {
        let (shared, mut failing_since) = (self.shared.clone(), None);
        while self.position.stdout + self.position.stderr < bytes && !shared.notices.is_closed() {
            let turn = shared.after_end.acquire().await;
            match shared
                .client
                .read_output(self.task.id, self.task.agent.as_ref(), self.position, Duration::ZERO)
                .await
            {
                Ok(chunk) => {
                    let caught_up = chunk.caught_up;
                    self.take_in(chunk).await;
                    if caught_up {
                        break;
                    }
                }
                Err(error) => {
                    // The master may be restarting, and the agent not back yet.
                    let passing = matches!(
                        error.kind(),
                        ErrorKind::Unavailable | ErrorKind::Conflict | ErrorKind::NotFound
                    );
                    if !passing
                        || failing_since.get_or_insert_with(Instant::now).elapsed() > GIVE_UP_AFTER
                    {
                        return Err(error);
                    }
                    drop(turn);
                    sleep(RETRY_EVERY).await;
                }
            }
        }
        Ok(())
    }

    async fn take_in(&mut self, chunk: offerd_client::OutputChunk) {
        self.position = chunk.next;
        if chunk.skipped > 0 {
            let dropped = Notice::OutputDropped(self.task.clone().into(), chunk.skipped);
            _ = self.shared.notices.send(dropped).await;
        }
        let [stdout, stderr] = self.lines.add([chunk.stdout, chunk.stderr]);
        self.show(stdout, stderr).await;
    }

    async fn show(&self, stdout: Vec<u8>, stderr: Vec<u8>) {
        if !stdout.is_empty() || !stderr.is_empty() {
            _ = self.shared.notices.send(Notice::Output { stdout, stderr }).await;
        }
    }
}

/// Adds `more` to `held`, and takes out the lines that are complete.
pub fn whole_lines(held: &mut Vec<u8>, more: &[u8]) -> Vec<u8> {
    held.extend_from_slice(more);
    let complete = held.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
    let rest =
        if held.len() - complete > LONGEST_LINE { Vec::new() } else { held.split_off(complete) };
    std::mem::replace(held, rest)
}
