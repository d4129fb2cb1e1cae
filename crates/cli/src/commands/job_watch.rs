//! Follows a job through restarts and changes of master.

use std::time::Duration;

use anyhow::Result;
use offerd_client::{Client, ErrorKind, JobId, JobView, JobWatch, TaskUpdate};

use super::retry_while_unavailable;

/// A master of release 0.2 tells of no change, and is asked this often.
const POLL_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Watcher<'a> {
    client: &'a Client,
    id: JobId,
    with_tasks: bool,
    watch: Option<JobWatch>,
    must_poll: bool,
}

pub(super) struct News {
    pub(super) job: Option<JobView>,
    pub(super) tasks: Vec<TaskUpdate>,
    /// Whether changes of tasks before these may have been missed. That is so at first, and after each break.
    pub(super) follows_gap: bool,
}

impl<'a> Watcher<'a> {
    pub(super) fn new(client: &'a Client, id: JobId, with_tasks: bool) -> Self {
        Self { client, id, with_tasks, watch: None, must_poll: false }
    }

    pub(super) async fn next(&mut self) -> Result<News> {
        let (client, id, with_tasks) = (self.client, self.id, self.with_tasks);
        let mut follows_gap = false;
        loop {
            if let Some(watch) = &mut self.watch {
                match watch.next().await {
                    Ok(news) => return Ok(News { job: news.job, tasks: news.tasks, follows_gap }),
                    Err(error) if error.kind() == ErrorKind::Unavailable => self.watch = None,
                    Err(error) => return Err(error.into()),
                }
            }
            if self.must_poll {
                tokio::time::sleep(POLL_EVERY).await;
            }
            follows_gap = true;
            match retry_while_unavailable(async || client.watch_job(id, with_tasks).await).await {
                Err(error) if error.kind() == ErrorKind::Other => {
                    self.must_poll = true;
                    let job = retry_while_unavailable(async || client.job(id).await).await?;
                    return Ok(News { job: Some(job), tasks: Vec::new(), follows_gap });
                }
                watch => (self.watch, self.must_poll) = (Some(watch?), false),
            }
        }
    }

    pub(super) async fn until_ended(mut self) -> Result<JobView> {
        loop {
            if let Some(job) = self.next().await?.job.filter(|job| job.ended_at.is_some()) {
                return Ok(job);
            }
        }
    }
}
