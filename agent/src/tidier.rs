//! Removes empty sandboxes on another thread. Freeing a folder can wait for the disk, and the agent must not.

use std::sync::Arc;

use offerd_model::TaskId;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::work_dir::WorkDir;

/// With so many waiting, the agent does wait for the disk.
const BACKLOG: usize = 4096;

#[derive(Debug)]
pub(crate) struct Tidier {
    work_dir: Arc<WorkDir>,
    queue: mpsc::Sender<TaskId>,
    worker: JoinHandle<()>,
}

impl Tidier {
    pub(crate) fn start(work_dir: Arc<WorkDir>) -> Self {
        let (queue, ended) = mpsc::channel(BACKLOG);
        Self { worker: tokio::spawn(work(work_dir.clone(), ended)), work_dir, queue }
    }

    pub(crate) fn tidy(&self, task: TaskId) {
        if self.queue.try_send(task).is_err() {
            self.work_dir.tidy(task);
        }
    }

    pub(crate) async fn finish(self) {
        drop(self.queue);
        _ = self.worker.await;
    }
}

async fn work(work_dir: Arc<WorkDir>, mut ended: mpsc::Receiver<TaskId>) {
    let mut tasks = Vec::new();
    while ended.recv_many(&mut tasks, BACKLOG).await > 0 {
        let (work_dir, tasks) = (work_dir.clone(), std::mem::take(&mut tasks));
        _ = spawn_blocking(move || tasks.into_iter().for_each(|task| work_dir.tidy(task))).await;
    }
}
