//! Roles and settings: the state that operators set and the master stores.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::{RoleChange, RoleName, RolePolicy, SettingKey, Settings, Time};

use crate::{Cluster, Error};

/// All that operators have set.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policy {
    /// The roles that have been given a policy.
    pub roles: BTreeMap<RoleName, RolePolicy>,
    /// The settings.
    pub settings: Settings,
}

/// A change of policy that has been checked, and is to be stored and then applied.
///
/// It is worked out from the policy as it stands, so only one may be under way at a time.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// A role's new policy, or `None` to remove it.
    Role(RoleName, Option<RolePolicy>),
    /// The new settings, which differ from the old in this key.
    Setting(SettingKey, Settings),
}

/// For the log.
impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Role(name, Some(policy)) => write!(f, "role {name}: {policy}"),
            Self::Role(name, None) => write!(f, "role {name} removed"),
            Self::Setting(key, settings) => write!(f, "{} = {}", key.as_str(), settings.get(*key)),
        }
    }
}

impl Cluster {
    /// The change that sets what `change` names, and leaves the rest of the role as it is.
    pub fn plan_set_role(&self, name: &RoleName, change: &RoleChange) -> Change {
        let policy = self.policy.roles.get(name).cloned().unwrap_or_default();
        Change::Role(name.clone(), Some(change.applied_to(&policy)))
    }

    /// The change that removes a role's policy. The role itself lasts while it is in use.
    pub fn plan_remove_role(&self, name: &RoleName) -> Result<Change, Error> {
        if self.policy.roles.contains_key(name) {
            Ok(Change::Role(name.clone(), None))
        } else if self.allocator.role(name).is_some() {
            Err(Error::Conflict(format!(
                "role {name} has no policy to remove: it goes by itself when its tasks and demands end"
            )))
        } else {
            Err(Error::no_such("role", name))
        }
    }

    /// The change that sets one setting.
    pub fn plan_set_setting(&self, key: SettingKey, value: &str) -> Result<Change, Error> {
        let mut settings = self.policy.settings.clone();
        settings.set(key, value)?;
        // With a mistyped name nothing would count, and every rank would be zero.
        if key == SettingKey::FairResources
            && let Some(kind) =
                settings.fair_resources.iter().flatten().find(|kind| !self.allocator.knows(kind))
        {
            return Err(Error::Conflict(format!(
                "no agent has a resource named {kind}: `offerd status` shows those there are"
            )));
        }
        Ok(Change::Setting(key, settings))
    }

    /// Puts a stored change into effect.
    pub fn apply(&mut self, change: Change, now: Time) {
        match change {
            Change::Role(name, policy) => {
                self.allocator.set_role(&name, policy.clone());
                match policy {
                    Some(policy) => self.policy.roles.insert(name, policy),
                    None => self.policy.roles.remove(&name),
                };
            }
            Change::Setting(key, settings) => {
                self.allocator.configure(settings.clone());
                self.policy.settings = settings;
                if key == SettingKey::AgentTimeout {
                    self.agent_timeout_changed(now);
                }
            }
        }
    }

    pub(crate) fn max_grace(&self, role: &RoleName) -> Duration {
        self.policy
            .roles
            .get(role)
            .map_or_else(|| RolePolicy::default().max_grace, |policy| policy.max_grace)
    }
}
