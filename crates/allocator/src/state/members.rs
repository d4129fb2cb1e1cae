//! Frameworks, and the part that each has in each role.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use slotmap::SlotMap;

use super::{Change, Roles};
use crate::primitives::{Account, DemandKey, FrameworkKey, MemberKey, RoleKey};

/// One framework in one role. It exists while it has a demand or a grant.
#[derive(Debug, Clone, Default)]
pub(crate) struct Member {
    pub(crate) framework: FrameworkKey,
    pub(crate) role: RoleKey,
    pub(crate) account: Account,
    /// The turn on which it was last served.
    pub(crate) turn: u64,
    pub(crate) demands: Vec<DemandKey>,
    pub(super) grants: usize,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Members {
    all: SlotMap<MemberKey, Member>,
    frameworks: SlotMap<FrameworkKey, BTreeMap<RoleKey, MemberKey>>,
}

impl Members {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (MemberKey, &Member)> {
        self.all.iter()
    }

    pub(crate) fn of(&self, framework: FrameworkKey) -> impl Iterator<Item = &Member> {
        self.frameworks[framework].values().map(|&key| &self.all[key])
    }

    pub(super) fn add_framework(&mut self) -> FrameworkKey {
        self.frameworks.insert(BTreeMap::new())
    }

    pub(super) fn remove_framework(&mut self, key: FrameworkKey) {
        let members = self.frameworks.remove(key).expect("the framework is live");
        assert!(members.is_empty(), "the framework still has demands or tasks");
    }

    /// The caller must give a new member a demand or a grant.
    pub(super) fn find_or_add(
        &mut self,
        framework: FrameworkKey,
        role: RoleKey,
        roles: &mut Roles,
        changes: &mut Vec<Change>,
    ) -> MemberKey {
        *self.frameworks[framework].entry(role).or_insert_with(|| {
            let member = self.all.insert(Member { framework, role, ..Member::default() });
            roles[role].members += 1;
            changes.push(Change::MemberAdded { member, role });
            member
        })
    }

    pub(super) fn remove_if_idle(
        &mut self,
        key: MemberKey,
        roles: &mut Roles,
        changes: &mut Vec<Change>,
    ) {
        let Member { framework, role, grants, ref demands, .. } = self.all[key];
        if grants == 0 && demands.is_empty() {
            self.all.remove(key);
            self.frameworks[framework].remove(&role);
            roles[role].members -= 1;
            changes.push(Change::MemberRemoved(key));
            roles.remove_if_idle(role, changes);
        }
    }
}

impl Index<MemberKey> for Members {
    type Output = Member;

    fn index(&self, key: MemberKey) -> &Member {
        &self.all[key]
    }
}

impl IndexMut<MemberKey> for Members {
    fn index_mut(&mut self, key: MemberKey) -> &mut Member {
        &mut self.all[key]
    }
}
