//! `offerd job show`: gathers what several calls say of a job.

use anyhow::Result;
use offerd_client::{Client, JobView, TaskFilter, TaskView};
use offerd_text::job::{FIELDS, Report};

use super::usage_since;
use crate::render::Format;

pub(super) async fn show(client: &Client, job: JobView, format: Format) -> Result<()> {
    let accounts = client.accounts(None, Some(job.id)).await?;
    usage_since::note_gaps(&accounts);
    let waiting = match job.frameworks.last().filter(|_| job.ended_at.is_none()) {
        // The job may have ended since it was read, and its framework is then gone.
        Some(_) => {
            client.explain(&job.id.to_string()).await.ok().and_then(|mut why| why.demands.pop())
        }
        None => None,
    };
    let store = if job.ended_at.is_none() { client.status().await?.store } else { None };
    let oldest = oldest_tasks(client, &job).await.unwrap_or_default();
    format.show(&Report::new(job, waiting, store, &oldest, accounts), FIELDS)
}

async fn oldest_tasks(client: &Client, job: &JobView) -> Option<Vec<TaskView>> {
    let mut filter = TaskFilter::default();
    filter.framework = Some(*job.frameworks.last().filter(|_| job.running > 0)?);
    client.tasks(&filter).await.ok()?.next_page().await.ok()?
}
