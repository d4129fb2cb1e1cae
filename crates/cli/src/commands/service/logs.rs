//! The output of a service's copies.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use offerd_client::{Client, ErrorKind, ServiceView, TaskId, TaskState, TaskUpdate};
use offerd_jobs::{Mode, Notice, Outputs};
use tokio::sync::mpsc;

use super::Named;
use crate::commands::retry_while_unavailable;
use crate::commands::task_output::{Reader, print_while, update_of};
use crate::render::remark;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    service: Named,
    /// Keep printing, also from the copies that start later
    #[arg(short, long)]
    follow: bool,
    /// Only the output of the last copy that failed
    #[arg(long, conflicts_with = "follow")]
    failed: bool,
    /// Put each copy's index before its lines
    #[arg(long)]
    label: bool,
}

pub(super) async fn print(
    client: &Client,
    Args { service: Named { name, role }, follow, failed, label }: Args,
) -> Result<()> {
    let mut service = client.service(&name, role.as_ref()).await?;
    if failed {
        ensure!(
            service.last_failure.is_some(),
            "no copy of service {name} has failed since this master began to lead"
        );
        service.tasks.clear();
    }
    let mode = if label { Mode::Labelled } else { Mode::WholeLines };
    let print = async |notices| match follow {
        true => keep_printing(client, &service, Outputs::new(client.clone(), mode, notices)).await,
        false => print_once(client, &service, mode, notices).await,
    };
    ensure!(print_while(print).await?, "some output of service {name} is missing");
    Ok(())
}

/// Oldest first.
fn tasks_of(service: &ServiceView) -> BTreeSet<TaskId> {
    let copies = service.tasks.iter().filter_map(|copy| copy.id);
    copies.chain(service.last_failure.as_ref().map(|failure| failure.task)).collect()
}

fn title(service: &ServiceView, id: TaskId) -> String {
    match (&service.last_failure, service.tasks.iter().find(|copy| copy.id == Some(id))) {
        (Some(last), _) if last.task == id => {
            format!("task {id} of version {}, which failed:", last.version)
        }
        (_, Some(copy)) => {
            format!("task {id} of version {}, on agent {}:", copy.version, copy.agent)
        }
        _ => format!("task {id}:"),
    }
}

/// `None` if the master does not know the task, as while its agent is away.
async fn look_up(client: &Client, id: TaskId) -> Result<Option<TaskUpdate>> {
    match retry_while_unavailable(async || client.task(id).await).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        task => Ok(Some(update_of(&task?))),
    }
}

/// Returns whether nothing is missing.
async fn print_once(
    client: &Client,
    service: &ServiceView,
    mode: Mode,
    notices: mpsc::Sender<Notice>,
) -> Result<bool> {
    let mut is_whole = true;
    let tasks = tasks_of(service);
    for &id in &tasks {
        if tasks.len() > 1 {
            let stderr = format!("offerd: {}\n", title(service, id)).into();
            _ = notices.send(Notice::Output { stdout: Vec::new(), stderr }).await;
        }
        let outcome = match look_up(client, id).await? {
            Some(task) => Reader::new(task, mode)
                .read(client, &notices)
                .await
                .map_err(|error| error.to_string()),
            None => Err("its agent is away, or it ended long ago".into()),
        };
        is_whole &= outcome == Ok(false);
        if let Err(why) = outcome {
            remark!("offerd: the output of task {id} is missing: {why}");
        }
    }
    Ok(is_whole)
}

/// Returns when the service has gone.
async fn keep_printing(
    client: &Client,
    service: &ServiceView,
    mut outputs: Outputs,
) -> Result<bool> {
    let mut watch = client.watch_service(&service.name, Some(&service.role));
    // Each task that is being followed, and whether its end has been passed on.
    let mut known = BTreeMap::<TaskId, bool>::new();
    loop {
        let service = match retry_while_unavailable(async || watch.next().await).await {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            service => Some(service?),
        };
        let listed = service.as_ref().map(tasks_of).unwrap_or_default();
        let is_copy =
            |id| service.iter().flat_map(|service| &service.tasks).any(|copy| copy.id == Some(id));
        let new = listed.iter().filter(|id| !known.contains_key(id));
        let ended =
            known.iter().filter(|&(&id, has_ended)| !has_ended && !is_copy(id)).map(|(id, _)| id);
        for id in Vec::from_iter(new.chain(ended).copied()) {
            let Some(task) =
                look_up(client, id).await?.filter(|task| task.status.state != TaskState::Starting)
            else {
                continue;
            };
            let has_ended = task.status.state.is_terminal();
            known.insert(id, has_ended);
            if has_ended { outputs.task_ended(task, None) } else { outputs.task_running(task) }
        }
        known.retain(|id, has_ended| !*has_ended || listed.contains(id));
        if service.is_none() {
            return Ok(outputs.drain().await == 0);
        }
    }
}
