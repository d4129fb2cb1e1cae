//! Making, listing and removing volumes, and what agents say of them.

use offerd_allocator::AgentKey;
use offerd_model::agent::{Order, Stock};
use offerd_model::credential::Reach;
use offerd_model::volume::{VolumeSpec, VolumeView};
use offerd_model::{AgentName, RoleName, Time, VolumeId, VolumeMount, VolumeName, limits};

use super::Cluster;
use crate::error::Error;
use crate::outbox::Notice;
use crate::page::{PAGE_ENTRIES, Page};
use crate::policy::Change;
use crate::store::StoredVolume;
use crate::volume_rules::{Unavailable, VolumeRules};
use crate::volumes::Volume;

impl Cluster {
    /// The change that makes a volume, and how the volume will look.
    pub fn plan_create_volume(
        &self,
        spec: &VolumeSpec,
        now: Time,
    ) -> Result<(Change, VolumeView), Error> {
        let date = self.clock_offset.date(now);
        let stored =
            self.volume_rules().plan_create(spec, self.policy.get(), &self.allocator, date)?;
        Ok(self.change_to(Volume {
            id: self.volumes.next_id(self.info.term),
            stored,
            used: 0,
            is_kept: None,
        }))
    }

    /// The change that removes a volume, and how the volume will look until its agent has deleted it.
    pub fn plan_remove_volume(
        &self,
        role: &RoleName,
        name: &VolumeName,
    ) -> Result<(Change, VolumeView), Error> {
        let mut volume = self.volume_rules().check_remove(role, name)?.clone();
        volume.stored.is_removed = true;
        Ok(self.change_to(volume))
    }

    fn change_to(&self, volume: Volume) -> (Change, VolumeView) {
        let view = self.volume_rules().view(&volume);
        (Change::Volume(volume.id, volume.stored), view)
    }

    /// The volumes within `reach`, oldest first.
    pub fn volumes(&self, reach: &Reach, after: Option<VolumeId>) -> Page<VolumeView, VolumeId> {
        Page::of(PAGE_ENTRIES, self.volumes.list(after), |_, volume| {
            reach.covers(&volume.stored.role).then(|| self.volume_rules().view(volume))
        })
    }

    /// Fails if no waiting could give a task of `role` these volumes.
    pub fn check_volumes(&self, role: &RoleName, mounts: &[VolumeMount]) -> Result<(), Error> {
        match self.volume_rules().agent_for(role, mounts) {
            Ok(_) | Err(Unavailable::Away(..) | Unavailable::Written(..)) => Ok(()),
            Err(why) => Err(Error::Conflict(format!("{}. {}", why.summary(), why.advice()))),
        }
    }

    pub(super) fn volume_rules(&self) -> VolumeRules<'_> {
        VolumeRules { volumes: &self.volumes, agents: &self.agents, tasks: &self.tasks }
    }

    /// An agent's volumes are deleted only when someone asks, so it cannot be removed while it has any.
    pub(super) fn check_no_volumes_on(&self, agent: &AgentName) -> Result<(), Error> {
        match self.volumes.on(agent).map(|volume| &volume.stored).find(|own| !own.is_removed) {
            Some(StoredVolume { name, role, .. }) => Err(Error::Conflict(format!(
                "agent {agent} has volumes, which must go first: `offerd volume remove {name} --role {role}` deletes one"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn put_volume(&mut self, id: VolumeId, volume: StoredVolume, now: Time) {
        let agent = self.agents.key_of(&volume.agent);
        self.volumes.put(id, volume);
        if let Some(agent) = agent {
            self.settle_volumes_on(agent, now);
        }
    }

    /// Sets aside the disk of an agent's volumes, and has the agent delete those that have been removed.
    pub(super) fn settle_volumes_on(&mut self, key: AgentKey, now: Time) {
        let (agent, volumes) = (&self.agents[key], &self.volumes);
        for volume in volumes.on(&agent.spec().name).filter(|volume| volume.stored.is_removed) {
            self.outbox.order(agent.link(), Order::RemoveVolume(volume.id));
        }
        self.hold_volume_disk(key, now);
    }

    pub(super) fn forget_volume(&mut self, key: AgentKey, id: VolumeId, now: Time) {
        if self.volumes.forget(id, &self.agents[key].spec().name, &mut self.store) {
            self.hold_volume_disk(key, now);
        }
    }

    pub(super) fn take_in_stock(
        &mut self,
        key: AgentKey,
        Stock { images, volumes }: Stock,
        now: Time,
    ) {
        self.allocator.set_images(key, images);
        let (spec, date) = (self.agents[key].spec(), self.clock_offset.date(now));
        if volumes.is_empty() && self.volumes.on(&spec.name).next().is_none() {
            return;
        }
        self.volumes.assume_kept(&spec.name, Some(false));
        for kept in volumes {
            let is_full = self.volumes.on(&spec.name).count() >= limits::AGENT_VOLUMES;
            if self.volumes.get(kept.id).is_none() && (is_full || kept.id.term() >= self.info.term)
            {
                continue;
            }
            if let Some(found) = self.volumes.note_kept(kept, &spec.name, &mut self.store, date) {
                let StoredVolume { name, role, agent, .. } = found.stored.clone();
                self.outbox.notify(Notice::VolumeFound { name, role, agent });
            }
        }
        self.hold_volume_disk(key, now);
    }

    fn hold_volume_disk(&mut self, key: AgentKey, now: Time) {
        let bytes = self.volumes.disk_on(&self.agents[key].spec().name);
        if self.agents.set_volume_disk(key, bytes, &mut self.allocator) {
            self.update_service(key, now);
            self.demands.note_cluster_changed();
        }
        self.demands.doubt_conditions();
    }
}
