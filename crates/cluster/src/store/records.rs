//! All that a master stores, and the records in which that changes.
//!
//! Running tasks are not stored. Each agent reports its own when it registers.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::agent::AgentSpec;
use offerd_model::{
    AgentName, FrameworkId, Reason, RoleName, RolePolicy, SettingKey, Settings, TaskId, Term, Time,
    VolumeId,
};

use crate::policy::{Change, Drain, Policy, StoredVolume};
use crate::shares::{ShareLevel, ShareSums};

/// What a master starts from.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stored {
    /// All that operators have set.
    pub policy: Policy,
    /// Every agent that has registered and has not been removed.
    pub agents: BTreeMap<AgentName, StoredAgent>,
    /// The frameworks.
    pub frameworks: BTreeMap<FrameworkId, StoredFramework>,
    /// The tasks that an operator has stopped, until their ends are acknowledged.
    pub stops: BTreeMap<(AgentName, TaskId), StoredStop>,
    /// The volumes, with those that their agents have yet to delete.
    pub volumes: BTreeMap<VolumeId, StoredVolume>,
    /// What roles have had.
    pub past: StoredPast,
    /// The store has every agent and framework of this term and later ones. It may lack those of earlier
    /// terms, as after a restore from a backup, so the master believes in them when they turn up.
    pub whole_since: Term,
}

/// An agent.
#[derive(Debug, Clone, PartialEq)]
pub struct StoredAgent {
    /// As it last registered, but for `stamp`, `capabilities` and `containers_reason`. An agent is offered to nobody until
    /// it has registered again, so until then it is taken to have every capability.
    pub spec: AgentSpec,
    /// The first task id after it joined. A task with a lower id was launched on an earlier agent of the
    /// same name, and was reported lost when that agent was removed or replaced.
    pub joined: TaskId,
    /// The agent has forgotten no task of this term or a later one. So a launch of such a term that it
    /// does not list, and whose end was not acknowledged, never reached it.
    pub remembers_since: Term,
    /// If it is unreachable: when it was last heard.
    pub silent_since: Option<Time>,
}

/// A framework.
#[derive(Debug, Clone, PartialEq)]
pub enum StoredFramework {
    /// It is connected, or within its failover timeout.
    Present {
        /// Its name.
        name: String,
        /// How long its tasks outlive its connection.
        failover_timeout: Duration,
        /// Names the process that took it over last.
        incarnation: u64,
        /// The roles of the credential that took it over last. `None` if the store had lost the framework.
        owner: Option<offerd_model::credential::Reach>,
    },
    /// It was removed. Only a framework from before [`Stored::whole_since`] needs this mark, since for
    /// any later one a missing record says the same.
    Removed,
}

/// An operator's kill or revocation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StoredStop {
    /// Whether it is a kill or a revocation.
    pub reason: Reason,
    /// When the task is to get SIGKILL.
    pub kill_at: Time,
}

/// What roles have had, each with its children.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct StoredPast {
    /// Their past use, which is kept only while `fair-half-life` is set.
    pub past_use: BTreeMap<RoleName, StoredPastUse>,
    /// What they were owed and what they received.
    pub shares: BTreeMap<RoleName, StoredShares>,
}

/// A role's share, averaged over time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StoredPastUse {
    /// The average, from 0 to 1.
    pub value: f64,
    /// When it had that value.
    pub at: Time,
    /// Whether it had come to equal the role's share, so that it is not stored again until the share changes.
    pub is_settled: bool,
}

/// A role's shares over time.
#[derive(Debug, Clone, PartialEq)]
pub struct StoredShares {
    /// Nothing is known of the time before this.
    pub known_from: Time,
    /// The sums until `since`, by the start of each period.
    pub periods: BTreeMap<Time, ShareSums>,
    /// Where the role stood from `since` on.
    pub level: ShareLevel,
    /// When the periods end.
    pub since: Time,
}

/// One entry of the store as it is to be. `None` deletes it.
#[derive(Debug, Clone, PartialEq)]
#[expect(missing_docs, reason = "they are the fields of `Stored`")]
pub enum Record {
    Role(RoleName, Option<RolePolicy>),
    /// Only the value under the key is meant.
    Setting(SettingKey, Settings),
    Drain(AgentName, Option<Drain>),
    Agent(AgentName, Option<Box<StoredAgent>>),
    Framework(FrameworkId, Option<StoredFramework>),
    Stop(AgentName, TaskId, Option<StoredStop>),
    PastUse(RoleName, Option<StoredPastUse>),
    Shares(RoleName, Option<StoredShares>),
    Volume(VolumeId, Option<StoredVolume>),
}

/// Names an entry of the store.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Role(RoleName),
    Setting(SettingKey),
    Drain(AgentName),
    Agent(AgentName),
    Framework(FrameworkId),
    Stop(AgentName, TaskId),
    PastUse(RoleName),
    Shares(RoleName),
    Volume(VolumeId),
}

impl Record {
    /// The records that store a change of policy.
    pub(super) fn of(change: &Change) -> Vec<Self> {
        match change.clone() {
            Change::Roles(diffs) => {
                diffs.into_iter().map(|diff| Self::Role(diff.name, diff.after)).collect()
            }
            Change::Setting(key, settings) => vec![Self::Setting(key, settings)],
            Change::Drain(agents, drain) => {
                agents.into_iter().map(|agent| Self::Drain(agent, drain.clone())).collect()
            }
            Change::Volume(id, volume) => vec![Self::Volume(id, Some(volume))],
            Change::RemoveAgent(agent) => {
                vec![Self::Drain(agent.clone(), None), Self::Agent(agent, None)]
            }
        }
    }

    pub(super) fn key(&self) -> Key {
        match self {
            Self::Role(name, _) => Key::Role(name.clone()),
            Self::Setting(key, _) => Key::Setting(*key),
            Self::Drain(agent, _) => Key::Drain(agent.clone()),
            Self::Agent(agent, _) => Key::Agent(agent.clone()),
            Self::Framework(id, _) => Key::Framework(*id),
            Self::Stop(agent, task, _) => Key::Stop(agent.clone(), *task),
            Self::PastUse(role, _) => Key::PastUse(role.clone()),
            Self::Shares(role, _) => Key::Shares(role.clone()),
            Self::Volume(id, _) => Key::Volume(*id),
        }
    }
}
