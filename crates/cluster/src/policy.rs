//! Roles and settings: the state that operators set and the master stores.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use offerd_model::outcome::{RoleDiff, RoleDiffParts};
use offerd_model::{AgentName, RoleChange, RoleName, RolePolicy, SettingKey, Settings, Time};
use offerd_resources::Resources;

use crate::{Cluster, Drain, Error, Record};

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

pub(crate) type Reservations = BTreeMap<AgentName, BTreeMap<RoleName, Resources>>;

impl Policy {
    pub(crate) fn reservations(&self) -> Reservations {
        let mut by_agent = Reservations::new();
        for (role, policy) in &self.roles {
            for (agent, kept) in &policy.reservations {
                by_agent.entry(agent.clone()).or_default().insert(role.clone(), kept.clone());
            }
        }
        by_agent
    }
}

/// A change of policy that has been checked, and is to be stored and then applied.
///
/// It is worked out from the policy as it stands, so only one may be under way at a time.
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

impl Change {
    pub(crate) fn records(&self) -> Vec<Record> {
        match self.clone() {
            Self::Roles(diffs) => {
                diffs.into_iter().map(|diff| Record::Role(diff.name, diff.after)).collect()
            }
            Self::Setting(key, settings) => vec![Record::Setting(key, settings)],
            Self::Drain(agent, drain) => vec![Record::Drain(agent, drain)],
            Self::RemoveAgent(agent) => {
                vec![Record::Drain(agent.clone(), None), Record::Agent(agent, None)]
            }
        }
    }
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

impl Cluster {
    /// The change that sets what `change` names, and leaves the rest of the role as it is.
    pub fn plan_set_role(
        &self,
        name: &RoleName,
        change: &RoleChange,
        force: bool,
    ) -> Result<Vec<RoleDiff>, Error> {
        let policy = self.policy.roles.get(name).cloned().unwrap_or_default();
        let ended = change.reservations.iter().filter(|(_, kept)| kept.is_zero());
        if let Some(agent) =
            ended.map(|(agent, _)| agent).find(|&agent| !policy.reservations.contains_key(agent))
        {
            return Err(Error::NotFound(format!(
                "role {name} has no reservation on {agent}: `offerd role export` shows those there are"
            )));
        }
        self.checked(vec![self.diff(name, Some(change.applied_to(&policy)))], force)
    }

    /// The change that removes a role's policy. The role itself lasts while it is in use.
    pub fn plan_remove_role(&self, name: &RoleName) -> Result<Vec<RoleDiff>, Error> {
        if self.policy.roles.contains_key(name) {
            Ok(vec![self.diff(name, None)])
        } else if self.allocator.role(name).is_some() {
            Err(Error::Conflict(format!(
                "role {name} has no policy to remove: it goes by itself when its tasks, demands and children do"
            )))
        } else {
            Err(Error::no_such("role", name))
        }
    }

    /// The change after which exactly these roles have a policy.
    pub fn plan_apply_roles(
        &self,
        roles: &BTreeMap<RoleName, RolePolicy>,
        force: bool,
    ) -> Result<Vec<RoleDiff>, Error> {
        let names: std::collections::BTreeSet<_> =
            roles.keys().chain(self.policy.roles.keys()).collect();
        let changed =
            names.into_iter().filter(|&name| roles.get(name) != self.policy.roles.get(name));
        self.checked(changed.map(|name| self.diff(name, roles.get(name).cloned())).collect(), force)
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

    /// Puts a change into effect at once. A cluster with a store takes [`Cluster::propose`] instead.
    pub fn apply(&mut self, change: Change, now: Time) {
        self.prospects_changed = true;
        match change {
            Change::Roles(diffs) => {
                diffs
                    .iter()
                    .for_each(|diff| self.allocator.set_role(&diff.name, diff.after.clone()));
                apply_diffs(&mut self.policy.roles, diffs);
                self.reservations = self.policy.reservations();
                self.carry_out_decisions(now);
            }
            Change::Drain(agent, drain) => self.set_drain(agent, drain, now),
            Change::RemoveAgent(agent) => self.remove_agent(&agent, now),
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
        let stated = role.lineage().find_map(|role| self.policy.roles.get(&role)?.max_grace);
        stated.unwrap_or(RolePolicy::DEFAULT_MAX_GRACE)
    }

    fn diff(&self, name: &RoleName, after: Option<RolePolicy>) -> RoleDiff {
        let (new, before) =
            (self.allocator.role(name).is_none(), self.policy.roles.get(name).cloned());
        RoleDiffParts { name: name.clone(), new, before, after }.into()
    }

    fn checked(&self, diffs: Vec<RoleDiff>, force: bool) -> Result<Vec<RoleDiff>, Error> {
        let mut after = self.policy.roles.clone();
        apply_diffs(&mut after, diffs.clone());
        self.check_roles(&after, force).map(|()| diffs)
    }
}

fn apply_diffs(roles: &mut BTreeMap<RoleName, RolePolicy>, diffs: Vec<RoleDiff>) {
    for RoleDiff { name, after, .. } in diffs {
        match after {
            Some(policy) => roles.insert(name, policy),
            None => roles.remove(&name),
        };
    }
}
