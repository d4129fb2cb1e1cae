//! The table of volumes.
//!
//! A volume is never deleted because someone does not list it, since a store can have been restored from a backup.
//! One that is removed keeps its entry until its agent says that the files have gone. And one that an agent has, and the
//! store lacks, is taken in again.

use std::collections::{BTreeMap, BTreeSet};

use offerd_model::agent::KeptVolume;
use offerd_model::{AgentName, RoleName, Term, Time, VolumeId, VolumeName};

use crate::page::entries_after;
use crate::store::{Key, StoredVolume, WriteBehind};

#[derive(Debug, Clone, Default)]
pub(crate) struct Volumes {
    all: BTreeMap<VolumeId, Volume>,
    /// It leaves out those that have been removed, so their names are free at once.
    by_name: BTreeMap<(RoleName, VolumeName), VolumeId>,
    by_agent: BTreeMap<AgentName, BTreeSet<VolumeId>>,
    last_id: Option<VolumeId>,
}

#[derive(Debug, Clone)]
pub(crate) struct Volume {
    pub(crate) id: VolumeId,
    pub(crate) stored: StoredVolume,
    /// What its agent last measured.
    pub(crate) used: u64,
    /// Whether its agent has its folder. `None` until the agent has said, on its present connection.
    pub(crate) is_kept: Option<bool>,
}

impl Volumes {
    pub(crate) fn restore(stored: BTreeMap<VolumeId, StoredVolume>) -> Self {
        let mut this = Self::default();
        for (id, volume) in stored {
            this.put(id, volume);
        }
        this
    }

    pub(crate) fn named(&self, role: &RoleName, name: &VolumeName) -> Option<&Volume> {
        Some(&self.all[self.by_name.get(&(role.clone(), name.clone()))?])
    }

    pub(crate) fn get(&self, id: VolumeId) -> Option<&Volume> {
        self.all.get(&id)
    }

    pub(crate) fn list(
        &self,
        after: Option<VolumeId>,
    ) -> impl Iterator<Item = (&VolumeId, &Volume)> {
        entries_after(&self.all, after)
    }

    /// Includes those that the agent has yet to delete.
    pub(crate) fn on(&self, agent: &AgentName) -> impl Iterator<Item = &Volume> {
        self.by_agent.get(agent).into_iter().flatten().map(|id| &self.all[id])
    }

    /// The bytes of disk that volumes hold on an agent.
    pub(crate) fn disk_on(&self, agent: &AgentName) -> u64 {
        self.on(agent).fold(0, |sum, volume| sum.saturating_add(volume.stored.size))
    }

    /// The id for the next volume.
    pub(crate) fn next_id(&self, term: Term) -> VolumeId {
        let last = self.last_id.filter(|last| last.term() == term);
        VolumeId::new(term, last.map_or(0, VolumeId::serial) + 1)
    }

    /// Adds a volume, or replaces its entry. That has been stored already.
    pub(crate) fn put(&mut self, id: VolumeId, stored: StoredVolume) {
        let (used, is_kept) = self.take(id).map_or((0, None), |old| (old.used, old.is_kept));
        if !stored.is_removed {
            self.by_name.insert((stored.role.clone(), stored.name.clone()), id);
        }
        self.by_agent.entry(stored.agent.clone()).or_default().insert(id);
        self.last_id = self.last_id.max(Some(id));
        self.all.insert(id, Volume { id, stored, used, is_kept });
    }

    /// Forgets a volume that has been removed, once its files have gone or its agent has. Returns whether there was one.
    pub(crate) fn forget(
        &mut self,
        id: VolumeId,
        agent: &AgentName,
        store: &mut WriteBehind,
    ) -> bool {
        let is_due =
            self.get(id).is_some_and(|own| own.stored.is_removed && own.stored.agent == *agent);
        if is_due {
            self.take(id);
            store.mark(Key::Volume(id));
        }
        is_due
    }

    /// Sets [`Volume::is_kept`] for all of an agent's.
    pub(crate) fn assume_kept(&mut self, agent: &AgentName, is_kept: Option<bool>) {
        for id in self.by_agent.get(agent).into_iter().flatten() {
            self.all.entry(*id).and_modify(|volume| volume.is_kept = is_kept);
        }
    }

    /// Takes in a volume that an agent has. Returns the volume if the table did not have it. If its name has been used
    /// again, it gets its id as its name.
    pub(crate) fn note_kept(
        &mut self,
        kept: KeptVolume,
        agent: &AgentName,
        store: &mut WriteBehind,
        date: Time,
    ) -> Option<&Volume> {
        let KeptVolume { id, name, role, size, used } = kept;
        let is_new = !self.all.contains_key(&id);
        if is_new {
            let is_taken = self.named(&role, &name).is_some();
            let name = if is_taken { id.to_string().parse().ok()? } else { name };
            let (agent, created_at) = (agent.clone(), date);
            self.put(
                id,
                StoredVolume {
                    name,
                    role,
                    agent,
                    size,
                    created_at,
                    is_made: false,
                    is_removed: false,
                },
            );
        }
        let volume = self.all.get_mut(&id).filter(|volume| volume.stored.agent == *agent)?;
        (volume.used, volume.is_kept) = (used, Some(true));
        if !std::mem::replace(&mut volume.stored.is_made, true) {
            store.mark(Key::Volume(id));
        }
        is_new.then_some(volume)
    }

    fn take(&mut self, id: VolumeId) -> Option<Volume> {
        let volume = self.all.remove(&id)?;
        let StoredVolume { name, role, agent, is_removed, .. } = &volume.stored;
        if !is_removed {
            self.by_name.remove(&(role.clone(), name.clone()));
        }
        if let Some(own) = self.by_agent.get_mut(agent)
            && own.remove(&id)
            && own.is_empty()
        {
            self.by_agent.remove(agent);
        }
        Some(volume)
    }
}
