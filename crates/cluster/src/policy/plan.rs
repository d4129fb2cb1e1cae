//! Turns an operator's request about roles or settings into a checked change. Nothing is changed here.

use std::collections::{BTreeMap, BTreeSet};

use offerd_allocator::Allocator;
use offerd_model::outcome::{RoleDiff, RoleDiffParts};
use offerd_model::{RoleChange, RoleName, RolePolicy, SettingKey};

use super::change::apply_diffs;
use super::overcommit::{self, AgentCapacities, Supply};
use super::{Change, Policy};
use crate::error::Error;

/// Plans changes to a policy, and checks them against what the cluster has.
pub(crate) struct Planner<'a> {
    policy: &'a Policy,
    allocator: &'a Allocator,
    agents: &'a dyn AgentCapacities,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        policy: &'a Policy,
        allocator: &'a Allocator,
        agents: &'a dyn AgentCapacities,
    ) -> Self {
        Self { policy, allocator, agents }
    }

    /// The change that sets what `change` names, and leaves the rest of the role as it is.
    pub(crate) fn set_role(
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

    /// The change that gives a role exactly this policy.
    pub(crate) fn replace_role(
        &self,
        name: &RoleName,
        policy: RolePolicy,
        force: bool,
    ) -> Result<Vec<RoleDiff>, Error> {
        self.checked(vec![self.diff(name, Some(policy))], force)
    }

    /// The change that removes a role's policy. The role itself lasts while it is in use.
    pub(crate) fn remove_role(&self, name: &RoleName) -> Result<Vec<RoleDiff>, Error> {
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
    pub(crate) fn apply_roles(
        &self,
        roles: &BTreeMap<RoleName, RolePolicy>,
        force: bool,
    ) -> Result<Vec<RoleDiff>, Error> {
        let names: BTreeSet<_> = roles.keys().chain(self.policy.roles.keys()).collect();
        let changed =
            names.into_iter().filter(|&name| roles.get(name) != self.policy.roles.get(name));
        self.checked(changed.map(|name| self.diff(name, roles.get(name).cloned())).collect(), force)
    }

    /// The change that sets one setting.
    pub(crate) fn set_setting(&self, key: SettingKey, value: &str) -> Result<Change, Error> {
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

    fn diff(&self, name: &RoleName, after: Option<RolePolicy>) -> RoleDiff {
        let (new, before) =
            (self.allocator.role(name).is_none(), self.policy.roles.get(name).cloned());
        RoleDiffParts { name: name.clone(), new, before, after }.into()
    }

    fn checked(&self, diffs: Vec<RoleDiff>, force: bool) -> Result<Vec<RoleDiff>, Error> {
        let mut after = self.policy.roles.clone();
        apply_diffs(&mut after, diffs.clone());
        overcommit::check_sizes(&after)?;
        if !force {
            let supply = Supply {
                total: self.allocator.capacity(),
                has_kind: &|kind| self.allocator.knows(kind),
                agents: self.agents,
            };
            overcommit::check(&self.policy.roles, &after, &supply)?;
        }
        Ok(diffs)
    }
}
