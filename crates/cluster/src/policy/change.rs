//! The policy as a value, and the changes that operators make to it.

use std::collections::BTreeMap;
use std::fmt;

use offerd_model::outcome::RoleDiff;
use offerd_model::{AgentName, RoleName, RolePolicy, SettingKey, Settings, Time};

/// All that operators have set.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policy {
    /// The roles that have been given a policy.
    pub roles: BTreeMap<RoleName, RolePolicy>,
    /// The settings.
    pub settings: Settings,
    /// The agents that are draining.
    pub drains: BTreeMap<AgentName, Drain>,
}

/// An agent that is to get no new tasks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Drain {
    /// When the tasks that are left are revoked.
    pub deadline: Option<Time>,
}

/// A change of policy that has been checked, and is to be stored and then applied.
///
/// It is worked out from the present policy, so only one may be under way at a time.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// Roles are set or removed, all or none.
    Roles(Vec<RoleDiff>),
    /// The new settings, which differ from the old in this key.
    Setting(SettingKey, Settings),
    /// An agent is drained, or resumed.
    Drain(AgentName, Option<Drain>),
    /// An agent is removed.
    RemoveAgent(AgentName),
}

/// For the log.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Roles(diffs) => match diffs.as_slice() {
                [RoleDiff { name, after: Some(policy), .. }] => write!(f, "role {name}: {policy}"),
                [RoleDiff { name, .. }] => write!(f, "role {name} removed"),
                all => write!(f, "{} roles", all.len()),
            },
            Self::Setting(key, settings) => write!(f, "{} = {}", key.as_str(), settings.get(*key)),
            Self::Drain(agent, Some(_)) => write!(f, "agent {agent} drained"),
            Self::Drain(agent, None) => write!(f, "agent {agent} resumed"),
            Self::RemoveAgent(agent) => write!(f, "agent {agent} removed"),
        }
    }
}

pub(super) fn apply_diffs(roles: &mut BTreeMap<RoleName, RolePolicy>, diffs: Vec<RoleDiff>) {
    for RoleDiff { name, after, .. } in diffs {
        match after {
            Some(policy) => roles.insert(name, policy),
            None => roles.remove(&name),
        };
    }
}
