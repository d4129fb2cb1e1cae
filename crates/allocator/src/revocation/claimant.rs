//! A demand that wants room made, and whom it could take that from.

use offerd_model::Time;

use crate::books::Books;
use crate::index::Fit;
use crate::primitives::{
    AgentSet, Amounts, DemandKey, GuaranteeKey, MemberKey, Rank, RoleKey, ShapeKey, Weighting,
};
use crate::quota::{guarantees, limits};
use crate::state::{Demand, Shape};

/// What a claim rests on besides the books.
#[derive(Debug, Clone, Copy)]
pub(super) struct Request<'a> {
    pub(super) demand: DemandKey,
    /// Whether it may claim by its rank, and not only by a guarantee.
    pub(super) by_rank: bool,
    /// Whoever was served after this turn was served ahead of it, under today's policy.
    pub(super) waiting_from: u64,
    /// The agents that it has asked not to be offered.
    pub(super) filtered: &'a AgentSet,
    pub(super) now: Time,
}

/// A claim for one more task, measured against the books as they stand.
#[derive(Debug)]
pub(crate) struct Claimant<'a> {
    pub(crate) books: &'a Books,
    pub(crate) demand: &'a Demand,
    /// The shape that room is sought for, and where that fits.
    pub(crate) shape: &'a Shape,
    pub(crate) fit: &'a Fit,
    /// The guarantees that have room for its new task.
    pub(crate) guarantees: Vec<GuaranteeKey>,
    pub(crate) by_rank: bool,
    /// Its role's rank and its framework's share, with the new task counted.
    pub(crate) rank_with_task: Rank,
    pub(super) share_with_task: Rank,
    /// The limits that its new task would pass, and by how much. The lowest role in the tree is first.
    pub(crate) over_limits: Vec<(RoleKey, Amounts)>,
    pub(super) filtered: &'a AgentSet,
    pub(super) now: Time,
    waiting_from: u64,
}

/// How a claimant compares with another role, or with another framework of its own role.
#[derive(Debug, Clone, Copy)]
pub(super) struct Contest {
    /// The other's weight.
    pub(super) weighting: Weighting,
    /// Whether the other has been served while the claimant waited.
    pub(super) served_since: bool,
    /// The claimant's rank or share, without its new task and with it.
    pub(super) claimant_before: Rank,
    pub(super) claimant_after: Rank,
}

impl<'a> Request<'a> {
    pub(super) fn claimant(self, books: &'a Books) -> Claimant<'a> {
        let Self { demand: key, by_rank, waiting_from, filtered, now } = self;
        let (demand, shape) = (books.demand(key), books.shape_of(key));
        // A gang claims by the rank that it would have with all its tasks. Those that have a hold are counted already.
        let tasks = demand.gang.map_or(1, |size| size.saturating_sub(demand.holds.len() as u64));
        let more = shape.amounts.times(tasks);
        let shortfalls = limits::over(books, demand.role)
            .map(|(role, most, account)| (role, shape.short_of(&account.held(), most)));
        Claimant {
            books,
            demand,
            shape,
            fit: books.fit(demand.shape),
            guarantees: guarantees::usable(books, key).collect(),
            by_rank: by_rank && demand.takes_revocable(),
            rank_with_task: books.rank_with(demand.role, &more),
            share_with_task: books.share_with(demand.member, &more),
            over_limits: shortfalls.filter(|(_, short)| *short != Amounts::ZERO).collect(),
            filtered,
            now,
            waiting_from,
        }
    }
}

impl Claimant<'_> {
    /// Seeks room for the shape of another of the demand's tiers.
    pub(crate) fn set_shape(&mut self, key: ShapeKey) {
        (self.shape, self.fit) = (self.books.shape(key), self.books.fit(key));
    }

    /// The claimant as it would be, with no guarantee, right after its role had been given a vast weight.
    pub(crate) fn outranking_all(self) -> Self {
        let (rank_with_task, guarantees) = Default::default();
        Self { rank_with_task, guarantees, waiting_from: u64::MAX, ..self }
    }

    /// Whether there are borrowers that must yield to it whatever its rank.
    pub(super) fn may_evict(&self) -> bool {
        self.books.roles().any_borrows() && !self.demand.borrows()
    }

    pub(super) fn against_role(&self, role: RoleKey) -> Contest {
        Contest {
            weighting: self.books.role(role).weighting,
            served_since: self.books.role(role).turn > self.waiting_from,
            claimant_before: self.books.ranking().rank(self.demand.role),
            claimant_after: self.rank_with_task,
        }
    }

    pub(super) fn against_member(&self, member: MemberKey) -> Contest {
        Contest {
            weighting: Weighting::default(),
            served_since: self.books.member(member).turn > self.waiting_from,
            claimant_before: self.books.ranking().share(self.demand.member),
            claimant_after: self.share_with_task,
        }
    }

    /// A role's rank, counting only the kinds that the claimant asks for.
    pub(super) fn rank_of(&self, role: RoleKey) -> Rank {
        let role = self.books.role(role);
        self.books.scale().rank_by(
            self.shape.kinds,
            &role.account,
            role.is_borrower(),
            role.weighting,
        )
    }

    /// The frameworks that could lose a first grant to it, with those that should lose first ahead.
    /// `looked_at` is called for each role on the way.
    pub(super) fn exposed(&self, mut looked_at: impl FnMut()) -> impl Iterator<Item = MemberKey> {
        let (books, own) = (self.books, self.demand.role);
        // A guarantee takes from anyone. A reservation does too, but only on its own agent, which is tried apart.
        let anyone =
            self.guarantees.iter().any(|&key| books.guarantee(key).coverage.agent.is_none());
        let is_exposed = move |&role: &RoleKey| {
            self.over_limits.first().is_none_or(|&(limit, _)| books.roles().is_within(role, limit))
                && (anyone || (role != own && self.rank_of(role) > self.rank_with_task))
        };
        let roles = books
            .ranking()
            .roles()
            .rev()
            // The borrowers that are in an ordinary claimant's way are found by their agents, in `search.rs`.
            .skip_while(|(rank, _)| rank.is_borrowing() && !self.demand.borrows())
            .take_while(move |&(rank, _)| anyone || (self.by_rank && rank > self.rank_with_task))
            .map(|(_, role)| role)
            .inspect(move |_| looked_at())
            .filter(is_exposed);
        let richer_in_own_role = books
            .ranking()
            .members(own)
            .rev()
            .take_while(move |&(share, _)| !anyone && self.by_rank && share > self.share_with_task)
            .map(|(_, member)| member);
        roles
            .flat_map(|role| books.members_of(role).rev())
            .chain(richer_in_own_role)
            .filter(|&member| books.victims().has_any(member))
    }
}
