//! Hands a job to the cluster, and follows it if the user has not asked to detach.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use offerd_client::{Client, ErrorKind, JobId, JobView, Wait};
use offerd_jobs::{Attachments, Job, Notice};
use tokio::sync::mpsc;

use super::job_logs::Printer;
use super::run_display::Display;
use super::task_output::NOTICES;
use super::{job_end, retry_while_unavailable};
use crate::render::remark;
use crate::signals::StopSignals;

/// How often, and for how long, to ask why a job that was just submitted cannot start.
const EXPLAIN_EVERY: Duration = Duration::from_millis(20);
const EXPLAIN_WITHIN: Duration = Duration::from_secs(5);
/// When to say why a job that is being followed still waits.
const EXPLAIN_AFTER: Duration = Duration::from_secs(1);

/// Sends a job's files and its list, and has the job name them.
pub(super) async fn upload(job: &mut Job, attachments: Attachments, client: &Client) -> Result<()> {
    job.task.validate()?;
    if let Some(files) = attachments.files {
        client.upload_for(&files, None, job.role.as_ref()).await?;
        files.add_to(&mut job.task);
    }
    if let Some(items) = attachments.items {
        let list = items.pack()?;
        client.upload_for(&list, None, job.role.as_ref()).await?;
        job.items = Some(list.id().clone());
    }
    Ok(())
}

pub(super) async fn submit(
    mut job: Job,
    attachments: Attachments,
    client: &Client,
) -> Result<JobView> {
    upload(&mut job, attachments, client).await?;
    client.submit_job(&job).await.map_err(|error| match error.kind() {
        ErrorKind::Unavailable => {
            anyhow!("{error}. `offerd job list` shows whether the job was taken")
        }
        _ => error.into(),
    })
}

/// A job can be explained only once it has stated its demand, which is a moment after it was taken.
pub(super) async fn warn_of_endless_wait(client: &Client, id: JobId) {
    let explain = async {
        loop {
            match client.explain(&id.to_string()).await.map(|mut why| why.demands.pop()) {
                Ok(Some(why)) => return format!("{}. {}", why.summary, why.advice.join(" ")),
                _ => tokio::time::sleep(EXPLAIN_EVERY).await,
            }
        }
    };
    let why = tokio::time::timeout(EXPLAIN_WITHIN, explain).await;
    let why = why.unwrap_or_else(|_| format!("`offerd explain {id}` says why"));
    remark!(
        "offerd: warning: job {id} is queued, but cannot start as things stand: {}",
        why.trim()
    );
}

/// Shows a submitted job as if it ran in the foreground. A signal kills it.
pub(super) async fn follow(
    client: &Client,
    job: JobView,
    mut signals: StopSignals,
) -> Result<ExitCode> {
    let (id, (notices, heard)) = (job.id, mpsc::channel(NOTICES));
    let printing = Display::new(1, job.placement.gang.is_some()).print(heard);
    let mut stopped_by = None;
    let (printer, hints) = (Printer::of_run(client, &job, notices.clone()), notices);
    let relay_signals = async {
        for _ in 0..2 {
            stopped_by = Some(signals.next().await);
            _ = hints.try_send(Notice::Stopping);
            tokio::select! {
                _ = retry_while_unavailable(async || client.kill_job(id).await) => {}
                _ = signals.next() => {
                    _ = tokio::time::timeout(EXPLAIN_WITHIN, client.kill_job(id)).await;
                    return;
                }
            }
        }
    };
    let explain = async {
        tokio::time::sleep(EXPLAIN_AFTER).await;
        let why = client.explain(&id.to_string()).await.ok().and_then(|mut why| why.demands.pop());
        if let Some(why) = why.filter(|why| why.wait != Wait::Nothing) {
            _ = hints.try_send(Notice::Waiting(why.into()));
        }
        // Whoever reads the output has gone.
        hints.closed().await;
        _ = client.kill_job(id).await;
    };
    let outcome = tokio::select! {
        outcome = printer.follow() => Some(outcome),
        () = relay_signals => None,
        () = explain => None,
    };
    drop(hints);
    if let Some(signal) = stopped_by {
        _ = tokio::time::timeout(EXPLAIN_AFTER, printing).await;
        return Ok((128 + signal as u8).into());
    }
    printing.await??;
    if let Some(Err(_)) = outcome {
        remark!("offerd: job {id} has not been stopped: `offerd job show {id}` says how it stands");
    }
    let Some((job, is_whole)) = outcome.transpose()? else { return Ok(ExitCode::FAILURE) };
    if job.succeeded > 0 && !job.keep.outputs.is_empty() {
        super::job_fetch::warn_of_omissions(client, &job).await;
        remark!("offerd: the outputs are stored: get them with `offerd job fetch {id} DIR`");
    }
    Ok(job_end::report(client, &job).await.max(u8::from(!is_whole)).into())
}
