//! Reading and printing the output of many tasks, for `job logs` and `service logs`.

use std::time::Duration;

use anyhow::Result;
use offerd_client::{Client, OutputPosition, TaskState, TaskUpdate, TaskView};
use offerd_jobs::{Lines, Mode, Notice};
use offerd_model::TaskUpdateParts;
use tokio::sync::mpsc;

use crate::render::{dropped_output, remark, show_output};

/// How many pieces of output can be queued for printing.
pub(super) const NOTICES: usize = 64;

/// Prints what `read` sends. Returns what that does: whether no output is missing.
pub(super) async fn print_while(
    read: impl AsyncFnOnce(mpsc::Sender<Notice>) -> Result<bool>,
) -> Result<bool> {
    let (notices, mut heard) = mpsc::channel(NOTICES);
    // A slow reader of the output can block this.
    let mut printing = tokio::task::spawn_blocking(move || {
        std::iter::from_fn(|| heard.blocking_recv()).try_for_each(show)
    });
    let is_whole = tokio::select! {
        biased;
        is_whole = read(notices) => is_whole,
        printed = &mut printing => return Ok(printed?.map(|()| false)?),
    };
    printing.await??;
    is_whole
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

pub(super) fn update_of(TaskView { record, status, .. }: &TaskView) -> TaskUpdate {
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

/// Reads what one attempt has printed so far. After a failure it goes on from where it was.
pub(super) struct Reader {
    task: TaskUpdate,
    position: OutputPosition,
    lines: Lines,
}

impl Reader {
    pub(super) fn new(task: TaskUpdate, mode: Mode) -> Self {
        Self { lines: Lines::new(mode, task.index), task, position: OutputPosition::default() }
    }

    /// Passes on all that the attempt has printed. Returns whether its agent could not store some, or has removed it.
    pub(super) async fn read(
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
