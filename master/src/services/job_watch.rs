//! The news of one job, for `WatchJob`.

use futures_util::stream::{self, StreamExt};
use offerd_model::JobId;
use offerd_proto::v1;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tonic::Status;

use super::replies::Replies;
use crate::controllers::{JobWatcher, Jobs};
use crate::driver::DriverHandle;

struct Watch {
    jobs: Jobs,
    id: JobId,
    watcher: JobWatcher,
    driver: DriverHandle,
}

pub(super) fn watch(
    jobs: Jobs,
    driver: DriverHandle,
    id: JobId,
    with_tasks: bool,
) -> Result<Replies<v1::JobNews>, Status> {
    let mut watcher = jobs.watch(id, with_tasks)?;
    watcher.changes.mark_changed();
    let batches = stream::unfold(Some(Watch { jobs, id, watcher, driver }), async |watch| {
        let mut watch = watch?;
        Some(match watch.next().await {
            Ok((news, has_ended)) => {
                (news.into_iter().map(Ok).collect(), (!has_ended).then_some(watch))
            }
            Err(status) => (vec![Err(status)], None),
        })
    });
    Ok(batches.flat_map(stream::iter).boxed())
}

impl Watch {
    /// The next messages, and whether they are the last.
    async fn next(&mut self) -> Result<(Vec<v1::JobNews>, bool), Status> {
        let behind =
            || Status::unavailable("the job's tasks change faster than their news is read");
        let JobWatcher { changes, tasks } = &mut self.watcher;
        let (mut job, mut updates) = (None, Vec::new());
        tokio::select! {
            biased;
            status = self.driver.stopped() => return Err(status),
            _ = changes.changed() => job = Some(self.jobs.view(self.id)?),
            Some(update) = async { Some(tasks.as_mut()?.recv().await) } => match update {
                Ok(update) => updates.push(update),
                Err(RecvError::Lagged(_) | RecvError::Closed) => return Err(behind()),
            },
        }
        // The tasks are read after the job, so that none of their ends comes after its own.
        while let Some(tasks) = tasks {
            match tasks.try_recv() {
                Ok(update) => updates.push(update),
                Err(TryRecvError::Lagged(_)) => return Err(behind()),
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        let has_ended = job.as_ref().is_some_and(|job| job.ended_at.is_some());
        let updates = offerd_proto::batches(
            updates.into_iter().map(|update| v1::TaskUpdate::from((*update).clone())),
        );
        let job = job.map(|job| v1::JobNews { job: Some(job.into()), tasks: Vec::new() });
        Ok((updates.map(|tasks| v1::JobNews { job: None, tasks }).chain(job).collect(), has_ended))
    }
}
