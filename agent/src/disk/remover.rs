//! Removes empty sandboxes on another thread, since removing a folder can block on the disk and the
//! agent's main loop must not.

use std::sync::Arc;

use offerd_model::TaskId;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use super::WorkDir;

/// When this many are queued, the agent removes the next one itself, which keeps the queue bounded.
const BACKLOG: usize = 4096;

#[derive(Debug)]
pub(crate) struct SandboxRemover {
    work_dir: Arc<WorkDir>,
    queue: mpsc::Sender<TaskId>,
    worker: JoinHandle<()>,
}

impl SandboxRemover {
    pub(crate) fn start(work_dir: Arc<WorkDir>) -> Self {
        let (queue, ended) = mpsc::channel(BACKLOG);
        Self { worker: tokio::spawn(work(work_dir.clone(), ended)), work_dir, queue }
    }

    /// Removes the sandbox of a task that has ended, if it is empty.
    pub(crate) fn remove_if_empty(&self, task: TaskId) {
        if self.queue.try_send(task).is_err() {
            self.work_dir.remove_empty_sandbox(task);
        }
    }

    /// Waits until the queue is empty.
    pub(crate) async fn finish(self) {
        drop(self.queue);
        _ = self.worker.await;
    }
}

async fn work(work_dir: Arc<WorkDir>, mut ended: mpsc::Receiver<TaskId>) {
    let mut tasks = Vec::new();
    while ended.recv_many(&mut tasks, BACKLOG).await > 0 {
        let (work_dir, tasks) = (work_dir.clone(), std::mem::take(&mut tasks));
        let remove_all = move || {
            for task in tasks {
                work_dir.remove_empty_sandbox(task);
            }
        };
        _ = spawn_blocking(remove_all).await;
    }
}
