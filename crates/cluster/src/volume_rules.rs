//! Where a new volume goes, who may have one now, and when one may be removed.

use offerd_allocator::{AgentKey, Allocator};
use offerd_model::framework::Launch;
use offerd_model::volume::{MountedVolume, VolumeSpec, VolumeState, VolumeView, VolumeViewParts};
use offerd_model::{
    AgentName, Capability, Reason, RoleName, TaskId, Time, VolumeMount, VolumeName, limits,
};
use offerd_resources::Kind;

use crate::agents::{Agent, Agents};
use crate::error::Error;
use crate::policy::Policy;
use crate::store::StoredVolume;
use crate::tasks::Tasks;
use crate::volumes::{Volume, Volumes};

#[derive(Clone, Copy)]
pub(crate) struct VolumeRules<'a> {
    pub(crate) volumes: &'a Volumes,
    pub(crate) agents: &'a Agents,
    pub(crate) tasks: &'a Tasks,
}

/// Why tasks cannot have their volumes now.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Unavailable {
    Missing(RoleName, VolumeName),
    Lost(VolumeName, AgentName),
    Apart(VolumeName, VolumeName),
    Away(VolumeName, AgentName),
    Written(VolumeName, TaskId),
}

impl Unavailable {
    /// Whether it ends without anyone's help.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Written(..))
    }

    pub(crate) fn summary(&self) -> String {
        match self {
            Self::Missing(role, name) => format!("role {role} has no volume {name}"),
            Self::Lost(name, agent) => {
                format!("volume {name} is lost, since agent {agent} no longer has its folder")
            }
            Self::Apart(one, other) => format!("volumes {one} and {other} are on different agents"),
            Self::Away(name, agent) => {
                format!("volume {name} is on agent {agent}, which is out of service")
            }
            Self::Written(name, task) => {
                format!("volume {name} has one writer at a time, and task {task} has it")
            }
        }
    }

    pub(crate) fn advice(&self) -> String {
        match self {
            Self::Missing(role, name) => {
                format!("Use the role that has it, or make it: `offerd volume create {name} --role {role} --size SIZE`.")
            }
            Self::Lost(..) => {
                "Restart the agent with its old work folder and disks, or remove the volume and make it again.".into()
            }
            Self::Apart(..) => "Make the volumes of one task with the same `--agent`.".into(),
            Self::Away(_, agent) => {
                format!("Bring the agent back: `offerd agent show {agent}` says how it stands.")
            }
            Self::Written(..) => {
                "Wait for that task to end. Tasks in containers can read the volume meanwhile, with `:ro`.".into()
            }
        }
    }
}

impl VolumeRules<'_> {
    /// The agent on which a task of `role` could have all of `mounts` now, or `None` if there are none.
    pub(crate) fn agent_for(
        self,
        role: &RoleName,
        mounts: &[VolumeMount],
    ) -> Result<Option<AgentName>, Unavailable> {
        let mut first: Option<&StoredVolume> = None;
        let mut passing = None;
        for VolumeMount { name, read_only, .. } in mounts {
            let missing = || Unavailable::Missing(role.clone(), name.clone());
            let volume = self.volumes.named(role, name).ok_or_else(missing)?;
            let (first, agent) = (*first.get_or_insert(&volume.stored), &volume.stored.agent);
            match self.state(volume) {
                VolumeState::Lost => return Err(Unavailable::Lost(name.clone(), agent.clone())),
                _ if *agent != first.agent => {
                    return Err(Unavailable::Apart(first.name.clone(), name.clone()));
                }
                VolumeState::Ready => {}
                _ => passing = Some(Unavailable::Away(name.clone(), agent.clone())),
            }
            let writer = self.user_of(volume, true).filter(|_| !read_only);
            passing = passing.or(writer.map(|task| Unavailable::Written(name.clone(), task)));
        }
        passing.map_or(Ok(first.map(|volume| volume.agent.clone())), Err)
    }

    /// Checks the launches of one accept, which go on `agents`. A writer that another has forestalled may try again.
    pub(crate) fn check_launches(
        self,
        launches: &[Launch],
        role: &RoleName,
        agents: &[AgentKey],
    ) -> Result<(), (Reason, String)> {
        let mut written = Vec::new();
        for mounts in launches.iter().map(|launch| &launch.spec.volumes) {
            let home = self.agent_for(role, mounts).map_err(|why| {
                let reason =
                    if why.is_passing() { Reason::OfferGone } else { Reason::InvalidLaunch };
                (reason, why.summary())
            })?;
            let Some(home) = home else { continue };
            if agents.iter().any(|&agent| self.agents[agent].spec().name != home) {
                let why =
                    format!("volume {} is on agent {home}, and the offer is not", mounts[0].name);
                return Err((Reason::InvalidLaunch, why));
            }
            let own = mounts.iter().filter(|mount| !mount.read_only).map(|mount| &mount.name);
            if let Some(name) = own.clone().find(|name| written.contains(name)) {
                let why =
                    format!("volume {name} has one writer at a time, and two launches write it");
                return Err((Reason::InvalidLaunch, why));
            }
            written.extend(own);
        }
        Ok(())
    }

    /// The entry of a new volume, on the agent that has most disk free.
    pub(crate) fn plan_create(
        self,
        spec: &VolumeSpec,
        policy: &Policy,
        allocator: &Allocator,
        date: Time,
    ) -> Result<StoredVolume, Error> {
        spec.validate()?;
        let (name, role, size) =
            (spec.name.clone(), spec.role.clone().unwrap_or_default(), spec.size);
        if let Some(old) = self.volumes.named(&role, &name) {
            return Err(Error::Conflict(format!(
                "role {role} has a volume {name} already, on agent {}: use another name, or remove that one",
                old.stored.agent
            )));
        }
        self.check_limits(&role, size, policy)?;
        let suits = |agent: &Agent| {
            agent.meets(&spec.constraints)
                && agent.is_in_service()
                && agent.spec().capabilities.has(Capability::Volumes)
                && self.volumes.on(&agent.spec().name).count() < limits::AGENT_VOLUMES
        };
        let free_disk = |key: AgentKey| {
            let allocated = allocator.agent_holdings(key).allocated.get(&Kind::DISK);
            self.agents[key].usable_capacity().get(&Kind::DISK).saturating_sub(allocated)
        };
        let suitable = self.agents.list(None).filter(|&(_, key)| suits(&self.agents[key]));
        let frees = suitable.map(|(agent, key)| (agent, free_disk(key)));
        match frees.min_by_key(|&(_, free)| std::cmp::Reverse(free)) {
            Some((agent, free)) if free >= size => {
                let (agent, created_at) = (agent.clone(), date);
                Ok(StoredVolume {
                    name,
                    role,
                    agent,
                    size,
                    created_at,
                    is_made: false,
                    is_removed: false,
                })
            }
            Some((agent, free)) => Err(Error::Conflict(format!(
                "no agent that suits it has {} of disk free, and the most is {} on {agent}: ask for less",
                Kind::DISK.format_rounded(size),
                Kind::DISK.format_rounded(free)
            ))),
            None => Err(Error::Conflict(format!(
                "there is no agent in service that {}: `offerd agent list` shows them",
                match &spec.constraints[..] {
                    [] => "can keep another volume".into(),
                    all => format!(
                        "meets {} and can keep another volume",
                        Vec::from_iter(all.iter().map(ToString::to_string)).join(" and ")
                    ),
                }
            ))),
        }
    }

    /// A role's limit on disk also bounds its volumes together.
    fn check_limits(self, role: &RoleName, size: u64, policy: &Policy) -> Result<(), Error> {
        for role in role.lineage() {
            let limit = policy.roles.get(&role).map(|own| &own.limit);
            let Some(limit) = limit.filter(|limit| limit.names(&Kind::DISK)) else { continue };
            let own = self.volumes.list(None).map(|(_, volume)| &volume.stored);
            let own = own.filter(|volume| volume.role.is_within(&role));
            if own.fold(size, |sum, volume| sum.saturating_add(volume.size))
                > limit.get(&Kind::DISK)
            {
                return Err(Error::Conflict(format!(
                    "the volumes of role {role} would pass its limit of {} of disk: remove some, or ask for less",
                    Kind::DISK.format_rounded(limit.get(&Kind::DISK))
                )));
            }
        }
        Ok(())
    }

    /// The volume, if nothing keeps it from being removed.
    pub(crate) fn check_remove(
        &self,
        role: &RoleName,
        name: &VolumeName,
    ) -> Result<&Volume, Error> {
        let missing = || Error::no_such("volume", format_args!("{name} in role {role}"));
        let volume = self.volumes.named(role, name).ok_or_else(missing)?;
        match self.user_of(volume, false) {
            Some(task) => Err(Error::Conflict(format!(
                "task {task} has volume {name}: wait for it to end, or kill it"
            ))),
            None => Ok(volume),
        }
    }

    pub(crate) fn view(self, volume: &Volume) -> VolumeView {
        let StoredVolume { name, role, agent, size, created_at, .. } = volume.stored.clone();
        let (id, used) = (volume.id, volume.used);
        let (state, writer) = (self.state(volume), self.user_of(volume, true));
        VolumeViewParts { id, name, role, agent, size, used, state, writer, created_at }.into()
    }

    /// What an offer to `role` on `agent` lists.
    pub(crate) fn offered(self, agent: &AgentName, role: &RoleName) -> Vec<VolumeView> {
        let own = self.volumes.on(agent).filter(|volume| volume.stored.role == *role);
        let views = own.map(|volume| self.view(volume));
        views.filter(|view| view.state == VolumeState::Ready).collect()
    }

    fn state(self, Volume { stored, is_kept, .. }: &Volume) -> VolumeState {
        match self.agents.named(&stored.agent) {
            _ if stored.is_removed => VolumeState::Removing,
            _ if stored.is_made && *is_kept == Some(false) => VolumeState::Lost,
            _ if stored.is_made && is_kept.is_none() => VolumeState::Away,
            Some(agent) if agent.is_in_service() => VolumeState::Ready,
            _ => VolumeState::Away,
        }
    }

    /// A task that has the volume and has not ended. With `is_writer`, only one that may write to it.
    fn user_of(self, volume: &Volume, is_writer: bool) -> Option<TaskId> {
        let on_agent =
            self.tasks.each(self.tasks.on_agent(self.agents.key_of(&volume.stored.agent)?));
        let has_it =
            |own: &MountedVolume| own.id == volume.id && !(is_writer && own.mount.read_only);
        let mut records = on_agent.filter(|task| task.is_live()).map(|task| task.record());
        records.find(|record| record.volumes.iter().any(has_it)).map(|record| record.id)
    }
}
