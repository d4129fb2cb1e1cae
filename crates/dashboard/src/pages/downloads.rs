//! What is not a page: a task's output as it was written, and a job's stored outputs.
//!
//! A download that fails midway is broken off, so that a browser does not take it for whole.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use offerd_client::{Client, Error, ErrorKind, JobId, OutputChunk, OutputPosition, TaskRecord};
use tokio::time::{Instant, sleep};

use crate::data::{Stream, Visit};
use crate::view::Outcome;

const WAIT: Duration = Duration::from_secs(10);
/// How long a reader that follows a task waits for a master or an agent to return.
const OUTAGE: Duration = Duration::from_secs(60);
const RETRY_EVERY: Duration = Duration::from_millis(500);

/// With `stream`, all that the task has written to that so far. Without, both streams as they come, until it ends.
pub(crate) async fn output(visit: Visit) -> Outcome<Response> {
    let (query, client) = (visit.query(), visit.viewer().client().clone());
    let only = query.choice("stream", &Stream::ALL)?;
    let task = client.task(query.required("id")?).await?.record;
    let name = only.map(|stream| {
        [(CONTENT_DISPOSITION, format!("attachment; filename=\"{}.{stream}.txt\"", task.id))]
    });
    let reader = Reader {
        client,
        task,
        only,
        position: Some(only.map(|stream| stream.position(0)).unwrap_or_default()),
    };
    let pieces = stream::try_unfold(reader, async |mut reader| {
        Ok::<_, Error>(reader.next().await?.map(|piece| (piece, reader)))
    });
    Ok(([(CONTENT_TYPE, "text/plain; charset=utf-8")], name, Body::from_stream(pieces))
        .into_response())
}

struct Reader {
    client: Client,
    task: Arc<TaskRecord>,
    only: Option<Stream>,
    /// `None` after the last piece.
    position: Option<OutputPosition>,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let Some(from) = self.position.take() else { return Ok(None) };
        let OutputChunk { stdout, stderr, skipped, next, caught_up, end, .. } = match self
            .read(from)
            .await
        {
            Err(error) if self.only.is_none() => return Ok(Some(format!("\n[{error}]\n").into())),
            chunk => chunk?,
        };
        let is_last = end || (caught_up && self.only.is_some());
        self.position = (!is_last).then_some(next);
        let gap = (skipped > 0).then(|| format!("[{skipped} bytes are missing here]\n"));
        let loss = if end { self.loss(next).await } else { None };
        let loss = loss.map(|why| format!("\n[some output is missing: {why}]\n"));
        Ok(Some(
            [gap.unwrap_or_default().into(), stdout, stderr, loss.unwrap_or_default().into()]
                .concat(),
        ))
    }

    /// What is missing of the output of a task that has ended. Its record has only the sum of both streams.
    async fn loss(&self, mut end: OutputPosition) -> Option<String> {
        if self.only.is_some() {
            end = self.read(OutputPosition::default()).await.ok()?.size?;
        }
        self.client.task(self.task.id).await.ok()?.status.missing_output(end)
    }

    async fn read(&self, from: OutputPosition) -> Result<OutputChunk, Error> {
        let (wait, patience) =
            if self.only.is_none() { (WAIT, OUTAGE) } else { Default::default() };
        let mut give_up_at = None;
        loop {
            match self.client.read_output(self.task.id, Some(&self.task.agent), from, wait).await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Conflict)
                        && *give_up_at.get_or_insert(Instant::now() + patience)
                            > Instant::now() =>
                {
                    sleep(RETRY_EVERY).await;
                }
                chunk => return chunk,
            }
        }
    }
}

/// The stored outputs of a job, or of one index, as a tar archive.
pub(crate) async fn outputs(visit: Visit) -> Outcome<Response> {
    let (query, client) = (visit.query(), visit.viewer().client());
    let (job, index): (JobId, Option<u64>) = (query.required("job")?, query.number("index")?);
    let mut indices = client.outputs(job).await?;
    indices.retain(|&each| index.is_none_or(|index| index == each));
    if indices.is_empty() {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("job {job} has no such outputs stored"),
        )
        .into());
    }
    let turn = visit.viewer().begin_download()?;
    let archive = client.archive_outputs(job, indices).await?;
    let pieces = stream::try_unfold((archive, turn), async |(mut archive, turn)| {
        Ok::<_, Error>(archive.next().await?.map(|piece| (piece, (archive, turn))))
    });
    let name = index.map_or(job.to_string(), |index| format!("{job}-{index}"));
    let headers = [
        (CONTENT_TYPE, "application/x-tar".into()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.tar\"")),
    ];
    Ok((headers, Body::from_stream(pieces)).into_response())
}
