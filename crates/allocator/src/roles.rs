//! Roles, and the part that each framework has in each.

use std::collections::BTreeSet;
use std::ops::Bound;

use offerd_model::{RoleName, RolePolicy};
use rustc_hash::FxHashMap;

use crate::books::{Books, VictimOrder};
use crate::drf::Queue;
use crate::rank::Rank;
use crate::{Allocator, DemandKey, FrameworkKey, Holdings, MemberKey, RoleKey, ShapeKey};

/// It exists while it has a policy or a member.
#[derive(Debug, Clone, Default)]
pub(crate) struct Role {
    pub(crate) name: RoleName,
    pub(crate) policy: RolePolicy,
    configured: bool,
    pub(crate) books: Books,
    pub(crate) rank: Rank,
    /// The turn on which it was last offered free room.
    pub(crate) turn: u64,
    /// By share.
    pub(crate) members: BTreeSet<(Rank, MemberKey)>,
    pub(crate) queues: FxHashMap<ShapeKey, Queue>,
    pub(crate) tasks: u64,
    pub(crate) revocations: u64,
    pub(crate) unordered: bool,
}

/// One framework in one role. It exists while it has a demand or a grant.
#[derive(Debug, Clone, Default)]
pub(crate) struct Member {
    pub(crate) framework: FrameworkKey,
    pub(crate) role: RoleKey,
    pub(crate) books: Books,
    pub(crate) share: Rank,
    /// The turn on which it was last offered free room.
    pub(crate) turn: u64,
    pub(crate) demands: Vec<DemandKey>,
    pub(crate) grants: usize,
    /// Its grants but the leaving ones.
    pub(crate) victims: BTreeSet<VictimOrder>,
    pub(crate) unordered: bool,
}

/// Where a role stands.
#[derive(Debug, Clone, PartialEq)]
pub struct RoleStanding {
    /// Its policy, or the default.
    pub policy: RolePolicy,
    /// Its dominant share, from 0 to 1.
    pub share: f64,
    /// What it has.
    pub holdings: Holdings,
    /// Its tasks.
    pub tasks: u64,
    /// Launches that it wants and has no offer for. An open-ended demand counts as one.
    pub waiting: u64,
    /// Its tasks that have been revoked.
    pub revocations: u64,
}

impl Allocator {
    /// Sets a role's policy, or with `None` puts it back to the default.
    pub fn set_role(&mut self, name: &RoleName, policy: Option<RolePolicy>) {
        let key = self.role_key(name);
        let role = &mut self.roles[key];
        role.configured = policy.is_some();
        role.policy = policy.unwrap_or_default();
        self.reorder_role_later(key);
        self.policy_changed();
        self.drop_role_if_idle(key);
    }

    /// The names of the roles in order, from the one after `after`.
    pub fn role_names(&self, after: Option<&RoleName>) -> impl Iterator<Item = &RoleName> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.role_keys.range((start, Bound::Unbounded)).map(|(name, _)| name)
    }

    /// Where a role stands, if it exists.
    pub fn role(&self, name: &RoleName) -> Option<RoleStanding> {
        let role = &self.roles[*self.role_keys.get(name)?];
        let demands = role.members.iter().flat_map(|&(_, member)| &self.members[member].demands);
        let unmet = demands.map(|&demand| self.demands[demand].unmet().unwrap_or(1));
        Some(RoleStanding {
            policy: role.policy.clone(),
            share: self.scale.share_as_float(&role.books.held()),
            holdings: self.sum_holdings([&role.books]),
            tasks: role.tasks,
            waiting: unmet.fold(0, u64::saturating_add),
            revocations: role.revocations,
        })
    }

    pub(crate) fn policy_changed(&mut self) {
        self.claims.note_new_policy(self.order.turn);
    }

    /// Finds or makes a member. The caller must give it a demand or a grant.
    pub(crate) fn member_key(&mut self, framework: FrameworkKey, role: &RoleName) -> MemberKey {
        let role = self.role_key(role);
        *self.frameworks[framework].members.entry(role).or_insert_with(|| {
            let member = self.members.insert(Member { framework, role, ..Member::default() });
            self.roles[role].members.insert((Rank::default(), member));
            member
        })
    }

    pub(crate) fn drop_member_if_idle(&mut self, key: MemberKey) {
        let Member { framework, role, share, grants: 0, ref demands, .. } = self.members[key]
        else {
            return;
        };
        if demands.is_empty() {
            self.members.remove(key);
            self.frameworks[framework].members.remove(&role);
            self.roles[role].members.remove(&(share, key));
            self.drop_role_if_idle(role);
        }
    }

    fn role_key(&mut self, name: &RoleName) -> RoleKey {
        *self.role_keys.entry(name.clone()).or_insert_with(|| {
            let key = self.roles.insert(Role { name: name.clone(), ..Role::default() });
            self.order.ranking.insert((Rank::default(), key));
            key
        })
    }

    fn drop_role_if_idle(&mut self, key: RoleKey) {
        let role = &self.roles[key];
        if !role.configured && role.members.is_empty() {
            self.role_keys.remove(&role.name);
            self.order.ranking.remove(&(role.rank, key));
            self.roles.remove(key);
        }
    }
}
