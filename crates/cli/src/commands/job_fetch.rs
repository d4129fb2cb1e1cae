//! Fetches a job's outputs, and shows what the artifact store holds.

use std::path::Path;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use offerd_client::{Client, ErrorKind, JobView, RoleStorage, TaskFilter, TaskState};

use super::retry_while_unavailable;
use crate::render::{self, Column, Format, count_of, remark, say, size};

/// The tasks whose outputs one call fetches.
const AT_ONCE: usize = 500;

pub(super) async fn fetch(client: &Client, job: &JobView, folder: &Path) -> Result<()> {
    let id = job.id;
    if job.keep.outputs.is_empty() {
        bail!(
            "job {id} keeps no outputs: submit it with --output, or see what it printed with `offerd job logs {id}`"
        );
    }
    let indices = client.outputs(id).await?;
    if indices.is_empty() && job.succeeded == 0 {
        bail!("job {id} has no outputs, since none of its tasks has succeeded");
    }
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {folder:?}"))?;
    let bar = if indices.len() > AT_ONCE {
        ProgressBar::new(indices.len() as u64)
    } else {
        ProgressBar::hidden()
    };
    let (mut written, mut bytes, mut unchanged, mut damaged) = (0, 0, 0, Vec::new());
    for some in indices.chunks(AT_ONCE) {
        let fetched =
            retry_while_unavailable(async || client.fetch_outputs(id, some, folder).await).await;
        let fetched = fetched.map_err(|error| match error.kind() {
            ErrorKind::Other => anyhow::anyhow!("{error}. Run this again to go on from there"),
            _ => error.into(),
        })?;
        (written, bytes, unchanged) =
            (written + fetched.written, bytes + fetched.bytes, unchanged + fetched.unchanged);
        damaged.extend(fetched.damaged);
        bar.inc(some.len() as u64);
    }
    bar.finish_and_clear();
    let kept = if unchanged > 0 {
        format!(", where those of {unchanged} were already")
    } else {
        String::new()
    };
    say!(
        "Fetched the outputs of {} ({}) to {}{kept}",
        count_of(written, "task"),
        if bytes == 0 { "no data".into() } else { size(bytes) },
        render::printable(&folder.to_string_lossy())
    )?;
    warn_of_omissions(client, job).await;
    let without = job.count.saturating_sub(job.succeeded.max(indices.len() as u64));
    if without > 0 {
        let why = if job.ended_at.is_some() {
            "did not succeed"
        } else {
            "have not succeeded yet: run this again later"
        };
        remark!("offerd: there are no outputs from {} that {why}", count_of(without, "task"));
    }
    if let Some((index, why)) = damaged.first() {
        bail!(
            "the stored outputs of {} cannot be used, as of index {index}: {why}",
            count_of(damaged.len() as u64, "task")
        );
    }
    match job.succeeded.saturating_sub(indices.len() as u64) {
        0 => Ok(()),
        gone => bail!(
            "the outputs of {} have expired or been deleted, by the setting artifact-age or by `offerd job clean`",
            count_of(gone, "task")
        ),
    }
}

/// Passes on what an agent has said of a task's outputs, such as that a pattern matched nothing. It reads only the first page
/// of tasks, since a wrong pattern is wrong for all.
pub(super) async fn warn_of_omissions(client: &Client, job: &JobView) {
    let mut filter = TaskFilter::default();
    filter.job = Some(job.id);
    let page = async { client.tasks(&filter).await.ok()?.next_page().await.ok()? };
    let tasks = page.await.unwrap_or_default();
    let mut finished = tasks.iter().filter(|task| task.status.state == TaskState::Finished);
    if let Some(task) = finished.find(|task| !task.status.message.is_empty()) {
        remark!("offerd: warning: task {}: {}", task.record.index, task.status.message);
    }
}

const COLUMNS: &[Column<RoleStorage>] =
    &[("ROLE", |role| role.name.to_string()), ("KEEPS", |role| size(role.bytes))];

pub(super) async fn show_storage(client: &Client, format: Format) -> Result<()> {
    let storage = client.storage().await?;
    if format.json {
        return render::json(&storage);
    }
    let limit = if storage.takes_large { "" } else { ", which takes nothing over 16 MiB" };
    say!(
        "Artifacts are in {}{limit}. Each role may keep {}.",
        render::printable(&storage.place),
        size(storage.quota)
    )?;
    if storage.roles.is_empty() { Ok(()) } else { render::table(&storage.roles, COLUMNS) }
}
