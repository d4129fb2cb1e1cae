//! A demand that wants room made, and whom it could take that from.

use offerd_model::Time;

use super::cost::{self, Patience};
use super::forecast::fills_at;
use super::shortfall::{Loss, Owed};
use crate::books::Books;
use crate::index::Fit;
use crate::offers::Offers;
use crate::primitives::{
    AgentKey, AgentSet, Amounts, DemandKey, GrantKey, GuaranteeKey, MemberKey, Rank, RoleKey,
    ShapeKey, Stage,
};
use crate::quota::{guarantees, limits};
use crate::state::{Demand, Kept, Node, Shape, Shares};

/// How many of the frameworks that should lose first suggest agents to try.
pub(super) const LIKELY_MEMBERS: usize = 16;
/// How many roles are looked at, of the highest ranks and of a claimant's siblings, for some that are over their shares.
const LOOKS: usize = 64;

/// What a claim rests on besides the books.
#[derive(Debug, Clone, Copy)]
pub(super) struct Request<'a> {
    pub(super) demand: DemandKey,
    /// Whether it may claim by its fair share, and not only by a guarantee.
    pub(super) by_share: bool,
    /// The agents that it has asked not to be offered.
    pub(super) filtered: &'a AgentSet,
    /// `None` takes every task as if it would lose nothing, to see whether the claim is valid.
    pub(super) patience: Option<Patience>,
    pub(super) now: Time,
}

/// An obstacle that a claim is to pass over, to see whether that is all that is in its way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waived {
    Offline,
    MinRun,
}

/// A claim for one more task, measured against the books as they stand.
#[derive(Debug, Clone)]
pub(crate) struct Claimant<'a> {
    pub(crate) books: &'a Books,
    pub(super) key: DemandKey,
    pub(crate) demand: &'a Demand,
    /// The shape that room is sought for, and where that fits.
    pub(crate) shape: &'a Shape,
    pub(crate) fit: &'a Fit,
    /// The guarantees that have room for its new task.
    pub(crate) guarantees: Vec<GuaranteeKey>,
    pub(crate) by_share: bool,
    /// The limits that its new task would pass, and by how much. The lowest role in the tree is first.
    pub(crate) over_limits: Vec<(RoleKey, Amounts)>,
    pub(super) shares: Shares<'a>,
    pub(super) owed: Owed<'a>,
    /// Its framework's share, with the new task counted.
    pub(super) share_with_task: Rank,
    pub(super) waived: Option<Waived>,
    /// Whether it sees the ranks that are in the index. It does not if it asks for only some of the kinds that count,
    /// or is a gang, whose trial the index does not follow.
    goes_by_ranking: bool,
    pub(super) filtered: &'a AgentSet,
    pub(super) patience: Option<Patience>,
    pub(super) now: Time,
}

impl<'a> Request<'a> {
    pub(super) fn new(demand: DemandKey, offers: &'a Offers, now: Time) -> Self {
        Self {
            demand,
            by_share: true,
            filtered: offers.declines().filtered(demand),
            patience: None,
            now,
        }
    }

    pub(super) fn claimant(self, books: &'a Books) -> Claimant<'a> {
        let Self { demand: key, by_share, filtered, patience, now } = self;
        let (demand, shape) = (books.demand(key), books.shape_of(key));
        // A gang claims by the share that it would have with all its tasks. Those that have a hold are counted already.
        let tasks = demand.gang.map_or(1, |size| size.saturating_sub(demand.holds.len() as u64));
        let shortfalls = limits::over(books, demand.role)
            .map(|(role, most, account)| (role, shape.short_of(&account.held(), most)));
        Claimant {
            books,
            key,
            demand,
            shape,
            fit: books.fit(demand.shape),
            guarantees: guarantees::usable(books, key).collect(),
            by_share: by_share && demand.takes_revocable(),
            over_limits: shortfalls.filter(|(_, short)| *short != Amounts::ZERO).collect(),
            shares: books.shares(),
            owed: Owed::to(books, books.shares(), demand, shape),
            share_with_task: books.share_with(demand.member, &shape.amounts.times(tasks)),
            waived: None,
            goes_by_ranking: demand.gang.is_none()
                && books.scale().counted.without(shape.kinds).is_empty(),
            filtered,
            patience,
            now,
        }
    }
}

impl<'a> Claimant<'a> {
    /// A demand with every right that its classes give it, for explaining what it could take.
    pub(crate) fn of(books: &'a Books, offers: &'a Offers, key: DemandKey, now: Time) -> Self {
        Request::new(key, offers, now).claimant(books)
    }

    /// The claimant as it is when its claim is acted on, so that tasks which would lose work are spared.
    pub(crate) fn with_patience(&self, patience: Patience) -> Self {
        Self { patience: Some(patience), ..self.clone() }
    }

    /// Seeks room for the shape of another of the demand's tiers.
    pub(crate) fn set_shape(&mut self, key: ShapeKey) {
        (self.shape, self.fit) = (self.books.shape(key), self.books.fit(key));
    }

    /// The claimant as it would be if the fair shares were others.
    pub(crate) fn with_shares(&self, shares: Shares<'a>) -> Self {
        let owed = Owed::to(self.books, shares, self.demand, self.shape);
        Self { shares, owed, goes_by_ranking: false, ..self.clone() }
    }

    pub(crate) fn waiving(&self, waived: Waived) -> Self {
        Self { waived: Some(waived), ..self.clone() }
    }

    /// Whether its claim comes before those of the roles that are owed less than a task, who could be after the same room.
    pub(crate) fn has_precedence(&self) -> bool {
        self.shares.is_owed(Node::Own(self.demand.role), self.shape) || !self.guarantees.is_empty()
    }

    /// Whether it may have the room that has gathered: for itself, or for a job of its person's that has a lower priority.
    pub(super) fn may_use(&self, kept: &Kept) -> bool {
        let owner = self.books.demand(kept.demand);
        kept.demand == self.key
            || (owner.member == self.demand.member && owner.priority < self.demand.priority)
    }

    /// The share of the cluster that it lacks and is owed. It is at least that of one task or gang.
    pub(super) fn goes_without(&self) -> f64 {
        let scale = self.books.scale();
        scale.share(&self.books.serving(self.key)).max(self.owed.shortfall())
    }

    /// Whether a grant of its own member must give way to it, once those in `picked` have. That of a framework never
    /// does. A person's job gives way to a higher priority. After `max-wait` it also gives way to a job that would still
    /// have the lower share, unless it would be left with less than that job has now.
    pub(super) fn outranks_own(&self, key: GrantKey, picked: &[GrantKey]) -> bool {
        let (books, demand, grant) = (self.books, self.demand, self.books.grant(key));
        let priority = match grant.stage {
            Stage::Hold | Stage::Offer => books.demand(grant.demand).priority,
            Stage::Running | Stage::Stopping => grant.priority,
        };
        let is_richer = || {
            let amounts = |key| {
                books.with_gang(key).fold(Amounts::ZERO, |sum, key| sum + &books.grant(key).amounts)
            };
            let own_picks =
                picked.iter().filter(|&&key| books.grant(key).framework == grant.framework);
            let theirs = own_picks.fold(books.held_by_job(grant.framework), |left, &key| {
                left.saturating_sub(&amounts(key))
            });
            let (own, share) =
                (books.held_by_job(demand.framework), |held| books.scale().share(&held));
            share(theirs) > share(own + &books.serving(self.key))
                && share(theirs.saturating_sub(&amounts(key))) >= share(own)
        };
        cost::overdue_at(self.books, self.key).is_some_and(|at| {
            grant.framework != demand.framework
                && (priority < demand.priority
                    || (priority == demand.priority && at <= self.now && is_richer()))
        })
    }

    /// Whether the first few grants of its own member to go include one that must give way to it.
    pub(super) fn outranks_any_own(&self) -> bool {
        let Some(overdue_at) = cost::overdue_at(self.books, self.key).filter(|_| self.by_share)
        else {
            return false;
        };
        // Tasks come last, with the lowest priority first.
        let could_go = |&key: &GrantKey| {
            let grant = self.books.grant(key);
            overdue_at <= self.now
                || grant.stage < Stage::Running
                || grant.priority < self.demand.priority
        };
        let grants = self.books.victims_of(self.demand.member).take(LOOKS);
        grants.take_while(could_go).any(|key| self.outranks_own(key, &[]))
    }

    /// It is false if there is surely no grant that it may take, which can be told without looking at any agent.
    pub(super) fn could_take_any(&self) -> bool {
        self.owed.is_any()
            || !self.guarantees.is_empty()
            || self.may_evict()
            || self.books.gathering_of(self.key).is_some()
            || self.richer_in_own_role().next().is_some()
    }

    /// Whether it must leave the fillers on an agent alone. Their room is lent by a hold whose start has been promised,
    /// so it is only for a task that will end by then.
    pub(super) fn would_break_a_promise(&self, agent: AgentKey) -> bool {
        let books = self.books;
        let Some(kept) = books.agent(agent).kept.as_ref().filter(|kept| !self.may_use(kept)) else {
            return false;
        };
        let ends_in_time = || {
            let (runs, fills) = (books.run_time_of(self.key)?, fills_at(books, kept.demand)?);
            Some(runs.is_stated && self.now + runs.length <= fills.at)
        };
        books.gathering_of(kept.demand).is_some_and(|hold| hold.is_promised)
            && ends_in_time() != Some(true)
    }

    /// Whether there are borrowers that must yield to it whatever its share.
    pub(super) fn may_evict(&self) -> bool {
        self.books.roles().any_borrows() && !self.demand.borrows()
    }

    /// A role's rank without `lost`, counting only the kinds that the claimant asks for.
    pub(super) fn rank_of(&self, role: RoleKey, lost: &Amounts) -> Rank {
        let account = &self.books.role(role).account;
        self.shares
            .rank(role, self.shape.kinds, |kind| account.held_of(kind).saturating_sub(lost[kind]))
    }

    /// A role's rank as it stands, counting only the kinds that the claimant asks for.
    pub(super) fn present_rank_of(&self, role: RoleKey) -> Rank {
        let filed = self.books.ranking().rank(role);
        if self.goes_by_ranking && !filed.is_borrowing() {
            filed
        } else {
            self.rank_of(role, &Amounts::ZERO)
        }
    }

    /// Whether only roles that have a task to spare can lose to it, besides its own. Most roles of a busy cluster are
    /// such claimants, so their searches are kept short.
    pub(crate) fn is_minor(&self) -> bool {
        !self.owed.is_whole_task() && self.guarantees.is_empty()
    }

    /// The members of its own role whose shares are above what its own would be, the highest first. Then comes its
    /// own person, if they have a job that it outranks.
    pub(super) fn richer_in_own_role(&self) -> impl Iterator<Item = MemberKey> {
        let members = self.books.ranking().members(self.demand.role).rev();
        members
            .take_while(|&(share, _)| self.by_share && share > self.share_with_task)
            .map(|(_, member)| member)
            .chain(std::iter::once(self.demand.member).filter(|_| self.outranks_any_own()))
    }

    /// The first few frameworks that could lose a first grant to it, with those that should lose first ahead: those of the
    /// roles that are above their fair shares, of its own role, and of other roles.
    /// `spare` is needed if it is minor. `looked_at` is called for each role on the way.
    pub(super) fn exposed(
        &self,
        spare: &[(RoleKey, Loss)],
        looked_at: &impl Fn(),
    ) -> impl Iterator<Item = MemberKey> {
        let (books, own, lowest) = (self.books, self.demand.role, self.owed.rank());
        // A guarantee takes from anyone. A reservation does too, but only on its own agent, which is tried apart.
        let anyone =
            self.guarantees.iter().any(|&key| books.guarantee(key).coverage.agent.is_none());
        let is_exposed = move |&role: &RoleKey| {
            self.over_limits.first().is_none_or(|&(limit, _)| books.roles().is_within(role, limit))
                && (anyone || (role != own && self.present_rank_of(role) > lowest))
        };
        let (is_major, at_share) = (!self.is_minor(), Rank::of(1.0, 1.0, self.demand.borrows()));
        let by_rank = move || {
            books
                .ranking()
                .roles()
                .rev()
                // The borrowers that are in an ordinary claimant's way are found by their agents, in `search.rs`.
                .skip_while(move |(rank, _)| {
                    is_major && rank.is_borrowing() && !self.demand.borrows()
                })
                .take_while(move |&(rank, _)| {
                    is_major && (anyone || (self.by_share && rank > lowest))
                })
                .inspect(move |_| looked_at())
        };
        let is_over =
            move |&(rank, role): &(Rank, RoleKey)| rank > at_share && self.owed.is_over(role);
        // Unless its parent is short, only a sibling can be over on all that it competes on.
        let parent = books
            .role(own)
            .parent
            .filter(|_| is_major && self.by_share && !self.owed.is_parent_short());
        let siblings =
            parent.into_iter().flat_map(|parent| &books.role(parent).children).take(LOOKS);
        let mut siblings: Vec<_> =
            siblings.map(|&role| (books.ranking().rank(role), role)).filter(is_over).collect();
        siblings.sort_unstable();
        let highest =
            by_rank().take(LOOKS).take_while(move |&(rank, _)| rank > at_share).filter(is_over);
        let (over, others) =
            (siblings.into_iter().rev().chain(highest), by_rank().map(|(_, role)| role));
        let spare = spare.iter().filter(|&&(_, loss)| self.by_share && self.owed.could_cause(loss));
        let members = |role| books.members_of(role).rev();
        let over = spare.map(|&(role, _)| role).chain(over.map(|(_, role)| role));
        let over = over.filter(is_exposed).flat_map(members);
        let richer_in_own_role = self.richer_in_own_role().take_while(move |_| !anyone);
        let all = over.chain(richer_in_own_role).chain(others.filter(is_exposed).flat_map(members));
        let mut seen = Vec::new();
        all.filter(move |&member| {
            let is_new = books.victims().has_any(member) && !seen.contains(&member);
            seen.extend(is_new.then_some(member));
            is_new
        })
        .take(LIKELY_MEMBERS)
    }
}
