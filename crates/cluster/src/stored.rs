//! All that a master stores, and the records in which that changes.
//!
//! Running tasks are not here: agents report them.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::agent::AgentSpec;
use offerd_model::{
    AgentName, FrameworkId, Reason, RoleName, RolePolicy, SettingKey, Settings, TaskId, Term, Time,
};

use crate::Policy;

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
    /// The first term of which no agent or framework can be missing here. Those of earlier terms may
    /// be, as after a restore, so they are believed when they turn up.
    pub whole_since: Term,
}

/// An agent.
#[derive(Debug, Clone, PartialEq)]
pub struct StoredAgent {
    /// As it last registered, but for `stamp` and `capabilities`. An agent is offered to nobody until
    /// it has registered again, so until then it is taken to have every capability.
    pub spec: AgentSpec,
    /// Tasks before this one were launched on an agent of its name that has been given up.
    pub joined: TaskId,
    /// It lists every launch of this term and later ones that reached it and was not acknowledged.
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
        /// The roles of the credential that did. `None` if the store had lost it.
        owner: Option<offerd_model::credential::Reach>,
    },
    /// Only one from before [`Stored::whole_since`] needs this mark. Any other just has no record.
    Removed,
}

/// An operator's kill or revocation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StoredStop {
    /// Which of the two.
    pub reason: Reason,
    /// When the task is to get SIGKILL.
    pub kill_at: Time,
}

/// An agent that is to get no new tasks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Drain {
    /// When the tasks that are left are revoked.
    pub deadline: Option<Time>,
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
}

/// Names an entry.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Role(RoleName),
    Setting(SettingKey),
    Drain(AgentName),
    Agent(AgentName),
    Framework(FrameworkId),
    Stop(AgentName, TaskId),
}

impl Record {
    pub(crate) fn key(&self) -> Key {
        match self {
            Self::Role(name, _) => Key::Role(name.clone()),
            Self::Setting(key, _) => Key::Setting(*key),
            Self::Drain(agent, _) => Key::Drain(agent.clone()),
            Self::Agent(agent, _) => Key::Agent(agent.clone()),
            Self::Framework(id, _) => Key::Framework(*id),
            Self::Stop(agent, task, _) => Key::Stop(agent.clone(), *task),
        }
    }
}
