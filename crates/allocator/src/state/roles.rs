//! The tree of roles.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Index, IndexMut};

use offerd_model::{RoleName, RolePolicy};
use slotmap::SlotMap;

use super::{Change, FairShare};
use crate::primitives::{Account, Amounts, GuaranteeKey, Kinds, RoleKey};

/// A role exists while it has a policy, a member, a child or a borrower.
#[derive(Debug, Clone, Default)]
pub(crate) struct Role {
    pub(crate) name: RoleName,
    pub(crate) policy: RolePolicy,
    is_configured: bool,
    is_borrower: bool,
    pub(crate) parent: Option<RoleKey>,
    pub(crate) children: BTreeSet<RoleKey>,
    /// The hidden role that holds what this one borrows. It has this role as its parent, but is not
    /// among the children. `quota/borrowing.rs` explains it.
    pub(crate) borrower: Option<RoleKey>,
    /// The number of frameworks and people that have a demand or a grant in it.
    pub(crate) members: usize,

    /// The grants of its own members.
    pub(crate) account: Account,
    /// The grants of its own members, and of all roles beneath it.
    pub(crate) subtree: Account,
    /// What borrowers hold of that, apart from what is lent to them. It counts toward no share.
    pub(super) borrowers: Amounts,
    /// The part of `account` that is charged to guarantees.
    pub(crate) guaranteed: Amounts,
    pub(crate) tasks: u64,
    /// Those of its tasks that are paused, and the cpus that they have given up.
    pub(crate) paused: u64,
    pub(crate) paused_cpus: u64,
    pub(crate) revocations: u64,

    /// The most that its subtree may hold, with `u64::MAX` for each kind that the policy does not name.
    /// It may borrow as much again.
    pub(crate) limit: Option<Box<Amounts>>,
    /// Its reservations, and then its guarantee.
    pub(crate) guarantees: Vec<GuaranteeKey>,
    pub(crate) fair: FairShare,
    /// The turn on which it was last served.
    pub(crate) turn: u64,
}

impl Role {
    pub(crate) fn is_borrower(&self) -> bool {
        self.is_borrower
    }

    fn resolve_limit(&mut self, kinds: &Kinds) {
        let stated = &self.policy.limit;
        self.limit = stated.iter().next().map(|_| {
            let (amounts, named) = kinds.known_amounts(stated);
            let most = |kind| if named.contains(kind) { amounts[kind] } else { u64::MAX };
            Box::new(Amounts::from_fn(most).all_lent())
        });
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Roles {
    all: SlotMap<RoleKey, Role>,
    /// Borrowers are not listed here.
    keys: BTreeMap<RoleName, RoleKey>,
    borrowers: usize,
}

impl Roles {
    pub(crate) fn get(&self, key: RoleKey) -> Option<&Role> {
        self.all.get(key)
    }

    pub(crate) fn by_name(&self, name: &RoleName) -> Option<RoleKey> {
        self.keys.get(name).copied()
    }

    pub(super) fn capacity(&self) -> usize {
        self.all.capacity()
    }

    /// Every role, borrowers included.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (RoleKey, &Role)> {
        self.all.iter()
    }

    /// The roles in order of name, from the one after `after`. A parent comes before its children.
    pub(crate) fn named(
        &self,
        after: Option<&RoleName>,
    ) -> impl Iterator<Item = (&RoleName, RoleKey)> + use<'_> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.keys.range((start, Bound::Unbounded)).map(|(name, &key)| (name, key))
    }

    pub(crate) fn any_borrows(&self) -> bool {
        self.borrowers > 0
    }

    /// A role, and then each role above it.
    pub(crate) fn lineage(&self, key: RoleKey) -> impl Iterator<Item = RoleKey> {
        std::iter::successors(Some(key), |&key| self.all[key].parent)
    }

    pub(crate) fn is_within(&self, key: RoleKey, ancestor: RoleKey) -> bool {
        self.lineage(key).any(|above| above == ancestor)
    }

    /// A role and all roles beneath it, with their borrowers.
    pub(crate) fn subtree(&self, key: RoleKey) -> Vec<RoleKey> {
        let (mut subtree, mut next) = (vec![key], 0);
        while let Some(&role) = subtree.get(next) {
            subtree.extend(self.all[role].children.iter().chain(&self.all[role].borrower));
            next += 1;
        }
        subtree
    }

    /// The guarantees that a role's tasks can be charged to, starting with its own reservations.
    pub(crate) fn guarantees_of(&self, key: RoleKey) -> impl Iterator<Item = GuaranteeKey> {
        self.lineage(key).flat_map(|role| self.all[role].guarantees.iter().copied())
    }

    /// Finds a role, or adds it with any missing ancestors. The caller must give it a reason to exist.
    pub(super) fn find_or_add(&mut self, name: &RoleName, changes: &mut Vec<Change>) -> RoleKey {
        if let Some(key) = self.by_name(name) {
            return key;
        }
        let parent = name.parent().map(|parent| self.find_or_add(&parent, changes));
        let key = self.all.insert(Role { name: name.clone(), parent, ..Role::default() });
        self.keys.insert(name.clone(), key);
        if let Some(parent) = parent {
            self.all[parent].children.insert(key);
        }
        changes.push(Change::RoleAdded { role: key, is_borrower: false });
        key
    }

    /// Finds or adds a role's borrower. The caller must give it a member.
    pub(super) fn borrower_of(&mut self, key: RoleKey, changes: &mut Vec<Change>) -> RoleKey {
        let role = &self.all[key];
        if let Some(borrower) = role.borrower {
            return borrower;
        }
        let name = role.name.clone();
        let borrower =
            self.all.insert(Role { name, parent: Some(key), is_borrower: true, ..Role::default() });
        self.all[key].borrower = Some(borrower);
        self.borrowers += 1;
        changes.push(Change::RoleAdded { role: borrower, is_borrower: true });
        borrower
    }

    pub(super) fn set_policy(
        &mut self,
        name: &RoleName,
        policy: Option<RolePolicy>,
        kinds: &Kinds,
        changes: &mut Vec<Change>,
    ) -> RoleKey {
        let key = self.find_or_add(name, changes);
        let role = &mut self.all[key];
        role.is_configured = policy.is_some();
        role.policy = policy.unwrap_or_default();
        role.resolve_limit(kinds);
        changes.push(Change::LimitRestated(key));
        key
    }

    /// Applies the limits to kinds that have just become known.
    pub(super) fn resolve_limits(&mut self, kinds: &Kinds, changes: &mut Vec<Change>) {
        for (key, role) in &mut self.all {
            role.resolve_limit(kinds);
            changes.push(Change::LimitRestated(key));
        }
    }

    /// Removes a role that has no reason to exist, and then likewise its parent.
    pub(super) fn remove_if_idle(&mut self, key: RoleKey, changes: &mut Vec<Change>) {
        let role = &self.all[key];
        if role.is_configured
            || role.members > 0
            || !role.children.is_empty()
            || role.borrower.is_some()
        {
            return;
        }
        if !role.is_borrower() {
            self.keys.remove(&role.name);
        }
        changes.push(Change::RoleRemoved { role: key, parent: role.parent });
        let Some(parent) = self.all.remove(key).and_then(|role| role.parent) else { return };
        if self.all[parent].borrower == Some(key) {
            self.all[parent].borrower = None;
            self.borrowers -= 1;
        } else {
            self.all[parent].children.remove(&key);
        }
        self.remove_if_idle(parent, changes);
    }
}

impl Index<RoleKey> for Roles {
    type Output = Role;

    fn index(&self, key: RoleKey) -> &Role {
        &self.all[key]
    }
}

impl IndexMut<RoleKey> for Roles {
    fn index_mut(&mut self, key: RoleKey) -> &mut Role {
        &mut self.all[key]
    }
}
