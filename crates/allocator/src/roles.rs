//! The tree of roles, and the part that each framework has in each role.

use std::collections::BTreeSet;
use std::ops::Bound;

use offerd_model::{RoleName, RolePolicy};

use crate::amounts::Amounts;
use crate::books::Books;
use crate::borrowing::Loan;
use crate::drf::Queues;
use crate::limits::Limit;
use crate::lineup::Lineup;
use crate::rank::{Rank, Weighting};
use crate::{Allocator, DemandKey, FrameworkKey, GuaranteeKey, Holdings, MemberKey, RoleKey};

/// It exists while it has a policy, a member, a child or a borrower.
#[derive(Debug, Clone, Default)]
pub(crate) struct Role {
    pub(crate) name: RoleName,
    pub(crate) policy: RolePolicy,
    configured: bool,
    pub(crate) parent: Option<RoleKey>,
    pub(crate) children: BTreeSet<RoleKey>,
    /// See `borrowing.rs`. It has this role as its parent, and is not among the children.
    pub(crate) borrower: Option<RoleKey>,

    /// Of its own members.
    pub(crate) books: Books,
    /// Of its own members and of all beneath it.
    pub(crate) family: Books,
    /// The part of `books` that is charged to guarantees.
    pub(crate) guaranteed: Amounts,
    pub(crate) tasks: u64,
    pub(crate) revocations: u64,

    pub(crate) limit: Option<Box<Limit>>,
    /// Its reservations, and then its guarantee.
    pub(crate) guarantees: Vec<GuaranteeKey>,
    /// The waiting demands, at or beneath it, that take only guaranteed resources.
    pub(crate) insisting: BTreeSet<DemandKey>,

    /// Its effective weight.
    pub(crate) weighting: Weighting,
    pub(crate) rank: Rank,
    /// Where it is in the ranking, if that may be elsewhere.
    pub(crate) ranked_at: Option<Rank>,
    /// The turn on which it was last offered free room.
    pub(crate) turn: u64,
    /// By share.
    pub(crate) members: BTreeSet<(Rank, MemberKey)>,
    pub(crate) queues: Queues,
    pub(crate) unordered: bool,
}

impl Role {
    pub(crate) fn borrower(name: RoleName, of: RoleKey, weighting: Weighting, rank: Rank) -> Self {
        Self { name, parent: Some(of), weighting, rank, ..Self::default() }
    }

    pub(crate) fn is_borrower(&self) -> bool {
        self.weighting.borrows()
    }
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
    /// Its grants but the leaving and the guaranteed ones.
    pub(crate) victims: Lineup,
    pub(crate) unordered: bool,
}

/// Where a role stands. Its figures include its children's.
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
        self.recount.policy_changed = true;
        let key = self.role_key(name);
        let role = &mut self.roles[key];
        role.configured = policy.is_some();
        role.policy = policy.unwrap_or_default();
        self.weigh_if_flat(key);
        self.resolve_limit(key);
        self.restate_guarantees(key);
        self.policy_changed();
        self.drop_role_if_idle(key);
    }

    /// The names of the roles in order, from the one after `after`.
    pub fn role_names(&self, after: Option<&RoleName>) -> impl Iterator<Item = &RoleName> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.role_keys.range((start, Bound::Unbounded)).map(|(name, _)| name)
    }

    /// The names of a role and of all beneath it.
    pub fn family_names(&self, name: &RoleName) -> impl Iterator<Item = &RoleName> {
        self.role_keys
            .get(name)
            .into_iter()
            .flat_map(|&key| self.family(key))
            .map(|key| &self.roles[key])
            .filter(|role| !role.is_borrower())
            .map(|role| &role.name)
    }

    /// Where a role stands, if it exists.
    pub fn role(&self, name: &RoleName) -> Option<RoleStanding> {
        let key = *self.role_keys.get(name)?;
        let (role, family) = (&self.roles[key], self.family(key));
        let demands = family.iter().flat_map(|&role| self.own_leads(role));
        let owners =
            family.iter().map(|&role| &self.roles[role]).filter(|role| !role.is_borrower());
        let held = owners.fold(Amounts::ZERO, |sum, role| sum + &role.books.held());
        Some(RoleStanding {
            policy: role.policy.clone(),
            share: self.scale.share_as_float(&held),
            holdings: self.sum_holdings([&role.family]),
            tasks: family.iter().map(|&role| self.roles[role].tasks).sum(),
            waiting: demands
                .map(|demand| self.unmet(demand).unwrap_or(1))
                .fold(0, u64::saturating_add),
            revocations: family.iter().map(|&role| self.roles[role].revocations).sum(),
        })
    }

    /// What a role's own frameworks have, and their number of tasks.
    pub fn own_holdings(&self, name: &RoleName) -> (Holdings, u64) {
        let role = self.role_keys.get(name).map(|&key| &self.roles[key]);
        let both = role.into_iter().chain(role.and_then(|role| Some(&self.roles[role.borrower?])));
        (self.sum_holdings(both.clone().map(|role| &role.books)), both.map(|role| role.tasks).sum())
    }

    /// A role, and then each above it.
    pub(crate) fn lineage(&self, key: RoleKey) -> impl Iterator<Item = RoleKey> {
        std::iter::successors(Some(key), |&key| self.roles[key].parent)
    }

    pub(crate) fn is_within(&self, key: RoleKey, ancestor: RoleKey) -> bool {
        self.lineage(key).any(|above| above == ancestor)
    }

    /// A role and all beneath it, with their borrowers.
    pub(crate) fn family(&self, key: RoleKey) -> Vec<RoleKey> {
        let (mut family, mut next) = (vec![key], 0);
        while let Some(&role) = family.get(next) {
            family.extend(self.roles[role].children.iter().chain(&self.roles[role].borrower));
            next += 1;
        }
        family
    }

    /// The demands as their frameworks know them.
    pub(crate) fn own_leads(&self, key: RoleKey) -> impl Iterator<Item = DemandKey> {
        self.own_demands(key).filter(|&demand| self.demands[demand].lead == demand)
    }

    pub(crate) fn own_demands(&self, key: RoleKey) -> impl Iterator<Item = DemandKey> {
        self.roles[key]
            .members
            .iter()
            .flat_map(|&(_, member)| self.members[member].demands.iter().copied())
    }

    /// The weights of the other roles are worked out in `nesting.rs`.
    fn weigh_if_flat(&mut self, key: RoleKey) {
        let role = &self.roles[key];
        if role.parent.is_none() && role.children.is_empty() {
            let (weighting, borrower) = (Weighting::from(role.policy.weight), role.borrower);
            self.set_weighting(key, weighting);
            borrower.into_iter().for_each(|key| self.set_weighting(key, weighting.borrowing()));
        }
    }

    pub(crate) fn set_weighting(&mut self, key: RoleKey, weighting: Weighting) {
        if std::mem::replace(&mut self.roles[key].weighting, weighting) != weighting {
            self.reorder_role_later(key);
            self.claims.note_change();
        }
    }

    pub(crate) fn policy_changed(&mut self) {
        self.claims.note_new_policy(self.order.turn);
        self.nesting.stale = true;
    }

    /// Finds or makes a member. The caller must give it a demand or a grant.
    pub(crate) fn member_key(
        &mut self,
        framework: FrameworkKey,
        role: &RoleName,
        loan: Loan,
    ) -> MemberKey {
        let role = self.role_key(role);
        let role = if loan == Loan::None { role } else { self.borrower_of(role) };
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
        if let Some(&key) = self.role_keys.get(name) {
            return key;
        }
        let parent = name.parent().map(|parent| self.role_key(&parent));
        let key = self.roles.insert(Role { name: name.clone(), parent, ..Role::default() });
        self.role_keys.insert(name.clone(), key);
        self.order.ranking.insert((Rank::default(), key));
        if let Some(parent) = parent {
            self.roles[parent].children.insert(key);
            self.nesting.nested_roles += 1;
        }
        key
    }

    fn drop_role_if_idle(&mut self, key: RoleKey) {
        let role = &self.roles[key];
        if role.configured
            || !role.members.is_empty()
            || !role.children.is_empty()
            || role.borrower.is_some()
        {
            return;
        }
        if !role.is_borrower() {
            self.role_keys.remove(&role.name);
        }
        self.order.ranking.remove(&(role.ranked_at.unwrap_or(role.rank), key));
        let Some(parent) = self.roles.remove(key).and_then(|role| role.parent) else { return };
        if self.roles[parent].borrower.take_if(|borrower| *borrower == key).is_some() {
            self.borrowing.roles -= 1;
        } else {
            self.nesting.nested_roles -= 1;
            self.roles[parent].children.remove(&key);
            self.weigh_if_flat(parent);
        }
        self.drop_role_if_idle(parent);
    }
}
