//! Makes the tasks of an accept that has been booked.

use std::sync::Arc;
use std::time::Duration;

use offerd_allocator::{AgentKey, Allocator, GrantKey};
use offerd_model::agent::Start;
use offerd_model::framework::Launch;
use offerd_model::volume::MountedVolumeParts;
use offerd_model::{
    FrameworkId, Pauses, TaskId, TaskRecord, TaskRecordParts, TaskSpec, Time, VolumeMount,
};
use offerd_resources::Resources;

use super::plan::Booking;
use crate::agents::Agents;
use crate::demands::Demands;
use crate::frameworks::Framework;
use crate::lookups::Lookups;
use crate::needs;
use crate::offers::Offers;
use crate::policy::ActivePolicy;
use crate::ports;
use crate::tasks::{Lifecycle, Tasks};
use crate::term::Ids;
use crate::volumes::Volumes;

/// Gives each of a framework's launches its id, its ports and its record, and counts it toward its demand.
pub(crate) struct Starter<'a> {
    pub(crate) framework: FrameworkId,
    pub(crate) owner: &'a Framework,
    pub(crate) now: Time,
    pub(crate) ids: &'a mut Ids,
    pub(crate) demands: &'a mut Demands,
    pub(crate) agents: &'a Agents,
    /// The accepted offers have been closed, so their ports are free.
    pub(crate) offers: &'a Offers,
    pub(crate) allocator: &'a Allocator,
    pub(crate) volumes: &'a Volumes,
    pub(crate) lookups: &'a Lookups,
    pub(crate) policy: &'a ActivePolicy,
}

impl Starter<'_> {
    /// The tasks get consecutive ids. All are added before any is started, since each task of a gang is told
    /// the ports of the others.
    pub(crate) fn start_all(
        mut self,
        launches: Vec<Launch>,
        booking: Booking,
        lifecycle: &mut Lifecycle<'_>,
    ) {
        let mut starts = Vec::with_capacity(launches.len());
        for (launch, (agent, grant)) in launches.into_iter().zip(booking.tasks) {
            let start = self.prepare(launch, agent, grant, booking.gang, lifecycle.tasks());
            lifecycle.add(start.record.clone(), agent, grant);
            starts.push((agent, start));
        }
        if booking.gang.is_some() {
            self.introduce_peers(&mut starts);
        }
        for (agent, start) in starts {
            lifecycle.start(agent, start);
        }
    }

    fn prepare(
        &mut self,
        launch: Launch,
        agent: AgentKey,
        grant: GrantKey,
        gang: Option<TaskId>,
        tasks: &Tasks,
    ) -> Start {
        let id = self.ids.new_task();
        let Launch { id: launch, demand: demand_id, mut spec } = launch;
        spec.image = spec
            .image
            .map(|image| self.lookups.pinned(&(self.framework, demand_id.clone()), image));
        let demand = self
            .demands
            .count_launch(self.framework, &demand_id)
            .expect("the launch was checked")
            .spec();
        let allocated =
            spec.resources.as_ref().map_or_else(|| demand.shape.clone(), Resources::without_zeros);
        let agent_spec = self.agents[agent].spec();
        let ports = if spec.ports.is_empty() {
            let taken = [tasks.ports_on(agent), self.offers.ports_on(agent)];
            let busy = &self.agents[agent].host_report().health.busy_ports;
            ports::choose(&agent_spec.ports, busy, taken, &allocated, id.serial())
        } else {
            spec.ports.clone()
        };
        let mount = |mount: &VolumeMount| {
            let volume =
                self.volumes.named(&demand.role, &mount.name).expect("the launch was checked");
            MountedVolumeParts { id: volume.id, size: volume.stored.size, mount: mount.clone() }
                .into()
        };
        let record = Arc::new(TaskRecord::from(TaskRecordParts {
            id,
            name: spec.name.clone(),
            index: spec.index,
            launch,
            framework: self.framework,
            failover_timeout: self.owner.failover_timeout(),
            demand: demand_id,
            role: demand.role.clone(),
            agent: agent_spec.name.clone(),
            class: self.allocator.class(grant),
            classes: demand.classes,
            allocated,
            borrowed: self.allocator.borrowed(grant),
            lends: spec.lends.clone(),
            ports,
            gpus: self.allocator.devices(grant),
            labels: demand.placement.labels.clone(),
            gang,
            command: spec.command.clone(),
            user: spec.user.clone(),
            priority: spec.priority,
            grace: grace_after_delay(&spec, self.policy.max_grace(&demand.role)),
            launched_at: self.now,
            submitted_by: self.owner.person().map(String::from),
            is_job: self.owner.is_job(),
            timeout: spec.timeout,
            preemption: needs::preemption_on(&spec, agent_spec),
            pauses: Pauses::default(),
            image: spec.image.clone(),
            volumes: spec.volumes.iter().map(mount).collect(),
            job: spec.job,
            attempt: spec.attempt,
            keep: (!spec.keep.is_empty()).then(|| spec.keep.clone().into()),
            health_check: spec.health_check.clone().map(Box::new),
            shutdown_delay: spec.shutdown_delay,
        }));
        Start { record, spec: Box::new(spec), secrets: None }
    }

    /// Tells each task of a gang its rank, and the host and ports of all of them.
    fn introduce_peers(&self, starts: &mut [(AgentKey, Start)]) {
        let address = |(agent, start): &(AgentKey, Start)| {
            let host = self.agents[*agent].spec().host_before_port();
            start.record.ports.iter().fold(host, |address, port| format!("{address}:{port}"))
        };
        let peers = starts.iter().map(address).collect::<Vec<_>>().join(",");
        for (rank, (_, start)) in starts.iter_mut().enumerate() {
            start.spec.env.extend([
                (TaskSpec::RANK.into(), rank.to_string()),
                (TaskSpec::PEERS.into(), peers.clone()),
            ]);
        }
    }
}

/// An agent delays SIGTERM by what a stop allows beyond the task's grace, and a stop allows `max_grace` at most. So a long
/// grace must leave some of that for the delay.
fn grace_after_delay(spec: &TaskSpec, max_grace: Duration) -> Duration {
    if spec.shutdown_delay.is_zero() {
        return spec.grace;
    }
    spec.grace.min(max_grace - spec.shutdown_delay.min(max_grace / 2))
}
