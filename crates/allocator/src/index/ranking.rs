//! The rank of each role and the share of each framework in it, and both in order.

use std::collections::BTreeSet;

use slotmap::SecondaryMap;

use crate::primitives::{Amounts, KindSet, MemberKey, Rank, RoleKey, SortedSet, ensure};
use crate::state::{Change, State};

#[derive(Debug, Clone, Default)]
pub(crate) struct Ranking {
    roles: SecondaryMap<RoleKey, RankedRole>,
    members: SecondaryMap<MemberKey, RankedMember>,
    /// Every role, by the rank that it had at the last [`Ranking::sort_roles`].
    sorted: BTreeSet<(Rank, RoleKey)>,
    /// Those whose holdings, fair share or turn have changed since they were ranked.
    stale_roles: Vec<RoleKey>,
    stale_members: Vec<MemberKey>,
    /// The roles that may be in `sorted` under an old rank.
    unsorted: Vec<RoleKey>,
    /// Whether every share is out of date.
    is_rescaled: bool,
}

#[derive(Debug, Clone, Default)]
struct RankedRole {
    rank: Rank,
    /// The rank under which it is in `sorted`, if that may be another.
    sorted_at: Option<Rank>,
    /// By share.
    members: SortedSet<(Rank, MemberKey)>,
    is_stale: bool,
}

#[derive(Debug, Clone)]
struct RankedMember {
    share: Rank,
    role: RoleKey,
    is_stale: bool,
}

impl Ranking {
    pub(crate) fn rank(&self, role: RoleKey) -> Rank {
        self.roles[role].rank
    }

    pub(crate) fn share(&self, member: MemberKey) -> Rank {
        self.members[member].share
    }

    /// A member's role, and its share there.
    pub(crate) fn of_member(&self, member: MemberKey) -> (RoleKey, Rank) {
        (self.members[member].role, self.members[member].share)
    }

    /// Every role with its rank, the lowest first. During a round this order lags behind the ranks.
    pub(crate) fn roles(&self) -> impl DoubleEndedIterator<Item = (Rank, RoleKey)> {
        self.sorted.iter().copied()
    }

    /// A role's members with their shares, the lowest first.
    pub(crate) fn members(
        &self,
        role: RoleKey,
    ) -> impl DoubleEndedIterator<Item = (Rank, MemberKey)> {
        self.roles[role].members.iter()
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, state: &State) {
        match *change {
            Change::Booked(ref posting)
            | Change::Grown(ref posting)
            | Change::Released(ref posting) => self.mark_member(posting.member),
            Change::TurnTaken { member, .. } => self.mark_member(member),
            // A job that may borrow waits in two members, and its share gives its place in both.
            Change::JobShareChanged(job) => {
                for &demand in state.members().job(job).iter().flat_map(|job| &job.demands) {
                    let member = state.demand(demand).member;
                    if self.members.contains_key(member) {
                        self.mark_member(member);
                    }
                }
            }
            Change::FairShareChanged(role) => self.mark_role(role),
            Change::Rescaled => self.is_rescaled = true,
            Change::RoleAdded { role, is_borrower } => {
                let rank = Rank::lowest(is_borrower);
                self.roles.insert(role, RankedRole { rank, ..RankedRole::default() });
                self.sorted.insert((rank, role));
            }
            Change::RoleRemoved { role: key, .. } => {
                let role = self.roles.remove(key).expect("the role was added");
                self.sorted.remove(&(role.sorted_at.unwrap_or(role.rank), key));
            }
            Change::MemberAdded { member, role } => {
                let share = Rank::default();
                self.members.insert(member, RankedMember { share, role, is_stale: false });
                self.roles[role].members.insert((share, member));
            }
            Change::MemberRemoved(key) => {
                let member = self.members.remove(key).expect("the member was added");
                self.roles[member.role].members.remove((member.share, key));
            }
            _ => {}
        }
    }

    /// Computes the share of one member that is out of date, and returns that member.
    pub(super) fn rerank_a_member(&mut self, state: &State) -> Option<MemberKey> {
        if std::mem::take(&mut self.is_rescaled) {
            for (member, _) in state.members().iter() {
                self.mark_member(member);
            }
        }
        let key = pop_live(&mut self.stale_members, &self.members)?;
        let (member, account) = (&mut self.members[key], &state.member(key).account);
        member.is_stale = false;
        let kinds = state.scale().measured(state.role(member.role).is_borrower());
        let share =
            Rank::of_share(state.scale().share_in(kinds, |kind| account.held_of(kind) as f64));
        if share != member.share {
            let members = &mut self.roles[member.role].members;
            members.remove((std::mem::replace(&mut member.share, share), key));
            members.insert((share, key));
        }
        Some(key)
    }

    /// Computes the rank of one role that is out of date, and returns that role.
    pub(super) fn rerank_a_role(&mut self, state: &State) -> Option<RoleKey> {
        let key = pop_live(&mut self.stale_roles, &self.roles)?;
        let (ranked, role) = (&mut self.roles[key], state.role(key));
        let rank = state.shares().rank(key, KindSet::ALL, |kind| role.account.held_of(kind));
        if rank != ranked.rank && ranked.sorted_at.is_none() {
            ranked.sorted_at = Some(ranked.rank);
            self.unsorted.push(key);
        }
        (ranked.rank, ranked.is_stale) = (rank, false);
        Some(key)
    }

    /// Brings the order of [`Ranking::roles`] up to date. No offer depends on that order, so it is sorted once
    /// for a whole round, in which a role can move many times or end where it began.
    pub(super) fn sort_roles(&mut self) {
        for key in self.unsorted.drain(..) {
            if let Some(role) = self.roles.get_mut(key)
                && let Some(old) = role.sorted_at.take()
                && old != role.rank
            {
                self.sorted.remove(&(old, key));
                self.sorted.insert((role.rank, key));
            }
        }
    }

    pub(super) fn audit(&self, state: &State) -> Result<(), String> {
        ensure!(self.sorted.len() == state.roles().iter().count(), "the ranking has a stray role");
        for (key, role) in state.roles().iter() {
            let rank = state.rank_with(key, &Amounts::ZERO);
            ensure!(self.sorted.contains(&(rank, key)), "{} is filed under an old rank", role.name);
        }
        Ok(())
    }

    fn mark_member(&mut self, key: MemberKey) {
        let member = &mut self.members[key];
        if !std::mem::replace(&mut member.is_stale, true) {
            let role = member.role;
            self.stale_members.push(key);
            self.mark_role(role);
        }
    }

    fn mark_role(&mut self, key: RoleKey) {
        if !std::mem::replace(&mut self.roles[key].is_stale, true) {
            self.stale_roles.push(key);
        }
    }
}

/// Pops keys until it finds one that has not been removed since it was pushed.
fn pop_live<K: slotmap::Key, V>(keys: &mut Vec<K>, live: &SecondaryMap<K, V>) -> Option<K> {
    std::iter::from_fn(|| keys.pop()).find(|&key| live.contains_key(key))
}
