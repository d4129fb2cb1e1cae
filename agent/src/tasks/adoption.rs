//! Adopting the tasks of a keeper, replacing one that has died or is outdated, and leaving it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use offerd_model::agent::KnownTask;
use offerd_model::{Invalid, TaskRecord, VERSION};
use offerd_proto::{Masters, v1};
use offerd_resources::Ports;
use prost::Message;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::task::JoinSet;

use super::courier::Courier;
use super::delayed_stops::DelayedStops;
use super::environment::Environment;
use super::health::HealthChecks;
use super::ports::BusyPorts;
use super::preparation::Preparations;
use super::provisions::Held;
use super::request::Requests;
use super::saving::Saves;
use super::staging::Stager;
use super::status::status;
use super::users::Users;
use super::{Entrance, Process, Provider, Task, TaskSettings, Tasks, inquest, orphans, ports};
use crate::disk::Remover;
use crate::error::Error;
use crate::keeper::Keeper;
use crate::keeper::protocol::Progress;
use crate::measure::ProcessTable;
use crate::task_table::TaskTable;

/// How long an agent that is stopping waits for the removal of its tasks' secrets and containers.
const LAST_CLEARING: Duration = Duration::from_secs(10);

/// Reads a task from the listing that follows a keeper's greeting.
fn kept_task(progress: &Progress) -> Result<Task, Invalid> {
    let record = v1::TaskRecord::decode(progress.record.as_slice());
    let record: TaskRecord = record.map_err(|error| Invalid::new(error.to_string()))?.try_into()?;
    let known = KnownTask { status: status(progress, &record), record: Arc::new(record) };
    Ok(Task { known, process: Process::of(progress) })
}

impl Tasks {
    /// Adopts the tasks of the keeper that is running, or starts a keeper.
    pub(crate) async fn adopt(
        provider: Provider,
        settings: TaskSettings,
        masters: Masters,
    ) -> Result<Self, Error> {
        let TaskSettings {
            keeper: keeper_config,
            confiner,
            gpus,
            host,
            ports,
            retention,
            start_timeout,
        } = settings;
        let work_dir = provider.work_dir.clone();
        let users = Users::new(work_dir.clone()).await;
        let (keeper, kept) = Keeper::attach(&work_dir, &keeper_config).await?;
        let (table, courier) = (TaskTable::new(masters.term()), Courier::new(masters));
        let (entrance, entries) = Entrance::new(work_dir.clone(), &host);
        let mut tasks = Self {
            table,
            saves: Saves::new(work_dir.clone(), courier.clone()),
            held: Held::new(provider.clone()),
            requests: Requests {
                provider: provider.clone(),
                environment: Environment::new(users.own_name().into(), gpus),
                confiner,
                start_timeout,
            },
            preparations: Preparations::new(
                users,
                Stager::new(work_dir.clone(), courier),
                provider,
                start_timeout,
            ),
            remover: Remover::new(work_dir.clone()),
            busy_ports: BusyPorts::default(),
            retention,
            inquests: JoinSet::new(),
            keeper,
            keeper_config,
            work_dir,
            followed: BTreeMap::new(),
            health_checks: HealthChecks::new(entrance.clone()),
            delayed_stops: DelayedStops::default(),
            entrance,
            entries,
        };
        tasks.take_over(&kept).await?;
        ports::warn_if_ephemeral(&ports);
        let taken = tasks.all().values().flat_map(|task| &task.known.record.ports);
        let taken: Ports = taken.map(|&port| port..=port).collect();
        tasks.busy_ports.survey(ports.iter().filter(|&port| !taken.contains(port)));
        Ok(tasks)
    }

    /// Kills what is left of the tasks of a keeper that has died, and starts another keeper.
    pub(crate) async fn replace_keeper(&mut self) -> Result<(), Error> {
        let table = ProcessTable::read();
        let processes = self.all().values().filter_map(|task| task.process.as_ref());
        let trees = processes.flat_map(|process| table.tree(process.lineage));
        for group in trees.filter_map(|process| Pid::from_raw(process.group)) {
            _ = kill_process_group(group, Signal::KILL);
        }
        self.followed.clear();
        self.preparations.cancel_all();
        self.saves.cancel_all();
        self.health_checks.cancel_all();
        self.delayed_stops.cancel_all();
        // These ends are known, and must not be taken for losses.
        while let Some(Ok((id, status))) = self.inquests.join_next().await {
            self.note(id, status, None);
        }
        let (keeper, kept) = Keeper::attach(&self.work_dir, &self.keeper_config).await?;
        self.keeper = keeper;
        self.take_over(&kept).await
    }

    async fn take_over(&mut self, kept: &[Progress]) -> Result<(), Error> {
        let mut tasks = kept.iter().map(kept_task).collect::<Result<Vec<_>, _>>()?;
        for (Task { known, .. }, progress) in tasks.iter_mut().zip(kept) {
            if let Some(interim) = self.saves.begin(&known.record, progress, &known.status) {
                known.status = interim;
            }
            known.status = self.health_checks.follow(&known.record, known.status.clone());
        }
        let failed = tasks
            .iter_mut()
            .map(|task| &mut task.known)
            .filter(|known| inquest::is_due(&known.status));
        let inquests = failed.map(|KnownTask { record, status }| {
            let verdict = inquest::hold(&self.work_dir, self.retention, record, status.clone());
            async move { *status = verdict.await }
        });
        join_all(inquests).await;
        self.table.adopt(tasks);
        self.held.resume(self.live().map(|record| record.id).collect()).await;
        self.work_dir.note_keeper_attached();
        if let Some(cgroups) = self.requests.confiner.cgroups() {
            cgroups.clear_all_but(|id| self.all().contains_key(&id)).await;
        }
        if kept.is_empty() {
            orphans::kill_all(&self.work_dir).await;
        }
        Ok(())
    }

    pub(crate) fn keeper_confines(&self) -> bool {
        self.keeper.confines()
    }

    /// Whether the keeper is of another release or has lost its socket, and could now be replaced without ending a task.
    pub(crate) fn keeper_can_retire(&self) -> bool {
        let is_of_another_release = self.keeper.version() != VERSION && !self.keeper.is_own();
        self.all().is_empty() && (is_of_another_release || self.work_dir.has_lost_keeper_socket())
    }

    /// Lets a keeper with no tasks exit, and starts another.
    pub(crate) async fn retire_keeper(&mut self) -> Result<(), Error> {
        self.keeper.hang_up().await;
        self.replace_keeper().await
    }

    /// Disconnects from the keeper. If that makes the keeper exit, this waits until it has.
    pub(crate) async fn detach(mut self) {
        let exits = self.keeper_config.tethered || self.all().is_empty();
        if !exits {
            tracing::info!(
                tasks = self.all().len(),
                "tasks run on, and the next agent in this work folder adopts them"
            );
        }
        self.keeper.detach(exits).await;
        let release = async {
            if exits {
                self.held.resume(BTreeSet::new()).await;
            }
            self.held.finish().await;
        };
        _ = tokio::join!(self.remover.finish(), tokio::time::timeout(LAST_CLEARING, release));
        if exits {
            self.work_dir.leave();
        }
    }
}
