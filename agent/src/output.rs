//! Reads tasks' output for the master. The keeper writes it to files, so nothing that happens
//! to the agent or to a reader can block a task.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offerd_model::limits;
use offerd_proto::v1;
use offerd_proto::v1::output_report::Result as Answer;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// A reader that waits looks again after this, and then ever less often, up to the longest.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const LONGEST_LOOK: Duration = Duration::from_millis(250);

/// The next piece of output, waiting up to `wait` for some. `ended` is `None` for a task long gone.
pub(crate) async fn read(
    paths: [PathBuf; 2],
    from: v1::OutputPosition,
    wait: Duration,
    ended: Option<CancellationToken>,
) -> Answer {
    let (deadline, mut pause) = (Instant::now() + wait, FIRST_LOOK);
    loop {
        // Asked before the read, so that nothing written in between can be missed.
        let under_way = ended.as_ref().filter(|ended| !ended.is_cancelled());
        let (paths, over) = (paths.clone(), under_way.is_none());
        let chunk = tokio::task::spawn_blocking(move || read_chunk(&paths, from, over)).await;
        match (chunk.map_err(io::Error::other).flatten(), under_way) {
            (Ok(chunk), Some(ended)) if chunk.next == Some(from) && Instant::now() < deadline => {
                _ = tokio::time::timeout_at(
                    deadline.min(Instant::now() + pause),
                    ended.cancelled(),
                )
                .await;
                pause = (pause * 2).min(LONGEST_LOOK);
            }
            (Ok(chunk), _) => return Answer::Chunk(chunk),
            (Err(error), _) => {
                return Answer::Error(format!("the agent cannot read the output ({error})"));
            }
        }
    }
}

fn read_chunk(
    [stdout, stderr]: &[PathBuf; 2],
    from: v1::OutputPosition,
    task_ended: bool,
) -> io::Result<v1::OutputChunk> {
    let (stdout, stderr) = (read_file(stdout, from.stdout)?, read_file(stderr, from.stderr)?);
    let caught_up = stdout.len().max(stderr.len()) < limits::OUTPUT_CHUNK_BYTES;
    let next = v1::OutputPosition {
        stdout: from.stdout + stdout.len() as u64,
        stderr: from.stderr + stderr.len() as u64,
    };
    Ok(v1::OutputChunk {
        stdout,
        stderr,
        next: Some(next),
        caught_up,
        end: caught_up && task_ended,
    })
}

fn read_file(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let file = match File::open(path) {
        // Empty output leaves no file.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    let left = file.metadata()?.len().saturating_sub(offset);
    let mut bytes = vec![0; left.min(limits::OUTPUT_CHUNK_BYTES as u64) as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}
