//! Reads tasks' output for the master. The keeper writes it to files, so nothing that happens
//! to the agent or to a reader can block a task.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::{TaskId, limits};
use offerd_proto::v1;
use offerd_proto::v1::output_report::Result as Answer;
use tokio::sync::watch;
use tokio::time::Instant;

use super::WorkDir;
use super::segments::{self, Piece};

/// A reader that the keeper does not tell of output polls the files. The pause between polls doubles from the first of
/// these up to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// News of a task that has not ended.
#[derive(Debug)]
pub(crate) struct Following {
    /// It changes when the task has printed something that was waited for, and closes when the task ends.
    pub(crate) news: watch::Receiver<()>,
    /// Whether the keeper has been asked to tell of the next output. One of release 0.2 cannot be.
    pub(crate) is_told: bool,
}

impl Following {
    pub(crate) async fn until_end(&mut self) {
        while self.news.changed().await.is_ok() {}
    }
}

/// Reads the next piece of output, and waits up to `wait` if there is none yet. `following` is `None` if the task has ended.
pub(crate) async fn read(
    work_dir: Arc<WorkDir>,
    task: TaskId,
    from: v1::OutputPosition,
    wait: Duration,
    mut following: Option<Following>,
) -> Answer {
    let (deadline, mut pause) = (Instant::now() + wait, FIRST_PAUSE);
    loop {
        // The end is checked before the read. The other way round, the task's last output could be missed.
        let under_way = following.as_mut().filter(|following| following.news.has_changed().is_ok());
        let over = under_way.is_none();
        let chunk = work_dir.run(move |work_dir| read_chunk(&work_dir.output(task), from, over));
        let chunk = tokio::time::timeout(READ_TIMEOUT, chunk).await;
        match (
            chunk.unwrap_or_else(|_| Err(io::Error::other("the disk does not answer"))),
            under_way,
        ) {
            (Ok(chunk), Some(Following { news, is_told }))
                if chunk.next == Some(from) && Instant::now() < deadline =>
            {
                // The keeper tells only once. If that was of nothing that can be read, the rest of the wait is by polling.
                let until = if std::mem::take(is_told) {
                    deadline
                } else {
                    deadline.min(Instant::now() + pause)
                };
                _ = tokio::time::timeout_at(until, news.changed()).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
            (Ok(chunk), _) => return Answer::Chunk(chunk),
            (Err(error), _) => {
                return Answer::Error(format!("the agent cannot read the output ({error})"));
            }
        }
    }
}

fn read_chunk(
    files: &[PathBuf; 2],
    from: v1::OutputPosition,
    task_ended: bool,
) -> io::Result<v1::OutputChunk> {
    let stdout = segments::read(&files[0], from.stdout, limits::OUTPUT_CHUNK_BYTES)?;
    let stderr = segments::read(&files[1], from.stderr, limits::OUTPUT_CHUNK_BYTES)?;
    let caught_up = !stdout.more && !stderr.more;
    let after = |from: u64, piece: &Piece| from + piece.skipped + piece.bytes.len() as u64;
    let next = v1::OutputPosition {
        stdout: after(from.stdout, &stdout),
        stderr: after(from.stderr, &stderr),
    };
    // Most readers keep up, and they should not pay for another look at the files.
    let size = |file, piece: &Piece, next| if piece.more { segments::size(file) } else { next };
    let size = v1::OutputPosition {
        stdout: size(&files[0], &stdout, next.stdout),
        stderr: size(&files[1], &stderr, next.stderr),
    };
    Ok(v1::OutputChunk {
        size: Some(size),
        skipped: stdout.skipped + stderr.skipped,
        stdout: stdout.bytes,
        stderr: stderr.bytes,
        next: Some(next),
        caught_up,
        end: caught_up && task_ended,
    })
}
