//! A demand that wants room made, and whom it could take that from.

use crate::amounts::Amounts;
use crate::demands::Demand;
use crate::rank::{Rank, Weighting};
use crate::shapes::Shape;
use crate::{Allocator, DemandKey, GuaranteeKey, MemberKey, RoleKey};

#[derive(Debug)]
pub(crate) struct Claimant<'a> {
    pub(crate) demand: &'a Demand,
    pub(crate) shape: &'a Shape,
    /// Those that have room for its new task.
    pub(crate) guarantees: Vec<GuaranteeKey>,
    /// Whether it may also claim by its rank.
    pub(crate) by_rank: bool,
    pub(crate) rank_with_task: Rank,
    pub(crate) share_with_task: Rank,
    /// The limits that its new task would pass, and by how much. The lowest role is first.
    pub(crate) over_limits: Vec<(RoleKey, Amounts)>,
    /// Whoever was served after this turn was served ahead of it, under today's policy.
    waiting_from: u64,
}

/// The terms on which a claimant meets another role, or another framework of its own role.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Contest {
    /// The other's.
    pub(crate) weighting: Weighting,
    /// Whether the other has been served while the claimant waited.
    pub(crate) served_since: bool,
    pub(crate) claimant_before: Rank,
    pub(crate) claimant_after: Rank,
}

impl Claimant<'_> {
    /// As it would be right after its role had been given a vast weight.
    pub(crate) fn outranking_all(self) -> Self {
        Self { rank_with_task: Rank::default(), waiting_from: u64::MAX, ..self }
    }
}

impl Allocator {
    pub(crate) fn claimant(&self, key: DemandKey, by_rank: bool) -> Claimant<'_> {
        let demand = &self.demands[key];
        let (role, shape) = (&self.roles[demand.role], &self.shapes[demand.shape]);
        // A gang claims by its rank with all its tasks, and holds are added for them one by one.
        let more = shape
            .amounts
            .times(demand.gang.map_or(1, |size| size.saturating_sub(demand.holds.len() as u64)));
        let limits = self
            .limits_over(demand.role)
            .map(|(role, most, books)| (role, shape.short_of(&books.held(), most)));
        Claimant {
            demand,
            shape,
            guarantees: self.usable_guarantees(key).collect(),
            by_rank: by_rank && demand.takes_revocable(),
            rank_with_task: self.scale.rank(&(role.books.held() + &more), role.weighting),
            share_with_task: self.scale.share(&(self.members[demand.member].books.held() + &more)),
            over_limits: limits.filter(|(_, short)| *short != Amounts::ZERO).collect(),
            waiting_from: demand.claim.waiting_from.max(self.claims.policy_turn),
        }
    }

    pub(crate) fn contest(&self, claimant: &Claimant<'_>, role: RoleKey) -> Contest {
        Contest {
            weighting: self.roles[role].weighting,
            served_since: self.roles[role].turn > claimant.waiting_from,
            claimant_before: self.roles[claimant.demand.role].rank,
            claimant_after: claimant.rank_with_task,
        }
    }

    pub(crate) fn contest_in_role(&self, claimant: &Claimant<'_>, member: MemberKey) -> Contest {
        Contest {
            weighting: Weighting::default(),
            served_since: self.members[member].turn > claimant.waiting_from,
            claimant_before: self.members[claimant.demand.member].share,
            claimant_after: claimant.share_with_task,
        }
    }

    /// The frameworks that could lose a first grant to a claimant, those that should lose first
    /// ahead. `looked_at` is called for each role on the way.
    pub(crate) fn exposed<'a>(
        &'a self,
        claimant: &'a Claimant<'a>,
        mut looked_at: impl FnMut() + 'a,
    ) -> impl Iterator<Item = MemberKey> + 'a {
        let (own, kinds) = (claimant.demand.role, claimant.shape.kinds);
        let anyone =
            claimant.guarantees.iter().any(|&guarantee| self.guarantees[guarantee].agent.is_none());
        // `search.rs` finds the borrowers that are in an ordinary claimant's way by their agents.
        let ranking = self
            .order
            .ranking
            .iter()
            .rev()
            .skip_while(|(rank, _)| rank.is_borrowing() && !claimant.demand.borrows());
        let above = ranking.take_while(move |&&(rank, _)| {
            anyone || (claimant.by_rank && rank > claimant.rank_with_task)
        });
        let roles =
            above.map(|&(_, role)| role).inspect(move |_| looked_at()).filter(move |&key| {
                let role = &self.roles[key];
                claimant.over_limits.first().is_none_or(|&(limit, _)| self.is_within(key, limit))
                    && (anyone
                        || (key != own
                            && self.scale.rank_by(
                                kinds,
                                &role.books,
                                role.is_borrower(),
                                role.weighting,
                            ) > claimant.rank_with_task))
            });
        let richer = self.roles[own].members.iter().rev().take_while(move |&&(share, _)| {
            !anyone && claimant.by_rank && share > claimant.share_with_task
        });
        let members = roles
            .flat_map(|role| self.roles[role].members.iter().rev())
            .chain(richer)
            .map(|&(_, member)| member);
        members.filter(|&member| !self.members[member].victims.is_empty())
    }
}
