//! Holds for which it cannot be told when they will fill.
//!
//! Such a hold keeps room idle, so a demand gets one only on evidence that it is starving: it has waited, it has no
//! valid claim, tasks have ended meanwhile, and room on an agent that could take it went to a smaller demand
//! of a role that is owed less. Being owed the most is not enough. Some role always is, and in a cluster
//! where nothing ends it would hold an agent to no purpose.

use super::{Gathering, Placed, is_in_arrears, is_open, may_be_the_gang};
use crate::books::{Books, Plan};
use crate::fairness::Precedence;
use crate::offers::{Offers, patience};
use crate::placement::gang_fit::{self, OtherTasks};
use crate::primitives::{AgentKey, Amounts, DemandKey, Rank, RoleKey};
use crate::quota::guarantees;
use crate::revocation::has_room;
use crate::revocation::schedule::Schedule;
use crate::revocation::search::STRETCH;
use crate::state::{Balance, Node};

/// The number of recent placements that are kept as evidence.
const PLACEMENTS: usize = 64;

impl Gathering {
    /// Whether a waiting demand with no valid claim has been passed over where it could gather.
    pub(in crate::revocation) fn is_starving(
        &self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
    ) -> bool {
        match books.demand(key).gang {
            Some(_) => self.choose_agents(books, offers, key).is_some(),
            None => {
                self.passed_over_on(books, offers, key).next().is_some() && !has_room(books, key)
            }
        }
    }

    /// The holds for a demand that has been starving for long enough. If it has not, a review is set for then.
    /// A role in arrears whose tasks turn over need not wait: its debt shows that it has been starving.
    pub(in crate::revocation) fn try_to_start(
        &mut self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
        schedule: &mut Schedule,
    ) -> Plan {
        let now = books.now();
        let ready_at =
            *self.records[key].starving_since.get_or_insert(now) + patience(books.settings());
        if ready_at > now && !(books.demand(key).turns_over && is_in_arrears(books, key)) {
            schedule.wake_at(ready_at);
            return Plan::new();
        }
        let Some((from, agents)) = self.choose_agents(books, offers, key) else {
            return Plan::new();
        };
        self.start(books, key, from, &agents, None)
    }

    /// Keeps what had gathered on an agent for the next demand in arrears, when the end of one large task has filled
    /// the hold there. Otherwise that room would go back to the small tasks of role `from`, with nothing gained.
    pub(in crate::revocation) fn pass_on(
        &mut self,
        books: &Books,
        offers: &Offers,
        waiting: impl Iterator<Item = DemandKey>,
        (from, agent): (RoleKey, AgentKey),
    ) -> Plan {
        // If `from` has no task left here, the hold could fill only from the tasks of other short roles. They would
        // then pass it back and forth without end, and nobody else could gather on this agent.
        if !books.grants_on(agent).any(|grant| books.role_of(grant) == from) {
            return Plan::new();
        }
        let free = books.agent(agent).free();
        let could_go_on = |&key: &DemandKey| {
            let shape = books.shape_of(key);
            books.shares().step(shape).is_some_and(|step| free[step.kind] > 0)
                && shape.constraints.gang.is_none()
                && self.needs_evidence(books, key)
                && is_in_arrears(books, key)
                && self.may_gather(books, offers, key)
                && self.can_gather_on(books, offers, key, agent)
                && self.is_owed_less(books, from, key)
                && !books.fits_on(shape, agent)
                && !has_room(books, key)
        };
        let first =
            waiting.filter(could_go_on).min_by_key(|&key| Precedence::from_the_top(books, key));
        first.map_or_else(Plan::new, |key| self.start(books, key, from, &[agent], None))
    }

    pub(super) fn note_placement(&mut self, books: &Books, key: DemandKey, agent: AgentKey) {
        let demand = books.demand(key);
        // What a borrower takes, it takes from nobody who is in line.
        if demand.borrows() {
            return;
        }
        if self.placements.len() == PLACEMENTS {
            self.placements.pop_front();
        }
        self.placements.push_back(Placed {
            agent,
            shape: demand.shape,
            role: demand.role,
            share: books.ranking().share(demand.member),
            natural_ends: books.natural_ends(),
        });
    }

    /// An agent for each task. The first is where the demand was passed over and is closest to having room.
    /// A gang goes on with the emptiest agents. They come with the role that it was passed over for.
    fn choose_agents(
        &self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
    ) -> Option<(RoleKey, Vec<AgentKey>)> {
        let (demand, shape) = (books.demand(key), books.shape_of(key));
        let distance_to_room = |&Placed { agent: key, .. }: &Placed| {
            let agent = books.agent(key);
            let revocable = agent.capacity.saturating_sub(&guarantees::charged_on(books, key));
            let lacking = shape.amounts.saturating_sub(&agent.vacant());
            (!shape.fits_in(&revocable), Rank::of_share(books.scale().share(&lacking)))
        };
        let Placed { agent: first, role, .. } =
            self.passed_over_on(books, offers, key).min_by_key(distance_to_room)?;
        if has_room(books, key) {
            return None;
        }
        let Some(size) = demand.gang else { return Some((role, vec![first])) };
        if !may_be_the_gang(books, key) {
            return None;
        }
        let (fit, most) = (books.fit(demand.shape), STRETCH + size as usize);
        let others =
            fit.now.iter().take(most).chain(fit.allowed.cycle(first.index(), &[]).take(most));
        let groups = gang_fit::candidate_groups(
            books,
            demand.shape,
            [first].into_iter().chain(others),
            most,
        );
        groups.into_iter().find_map(|mut agents| {
            agents.retain(|&agent| self.can_gather_on(books, offers, key, agent));
            agents.sort_by_cached_key(|&agent| (agent != first, books.rooms().load(agent)));
            let rooms = agents.iter().map(|&agent| {
                let guaranteed = guarantees::charged_on(books, agent);
                let room = self.gatherable(books, agent).saturating_sub(&guaranteed);
                (agent, shape.slots_in_whole_devices(&room))
            });
            gang_fit::fit(books, demand.shape, size, rooms, OtherTasks::Counted)
                .ok()
                .map(|agents| (role, agents))
        })
    }

    /// The placements of another shape that should have come after this demand, on agents where
    /// the demand could gather. There are none while it may not gather at all.
    fn passed_over_on(
        &self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
    ) -> impl Iterator<Item = Placed> {
        let (demand, record) = (books.demand(key), &self.records[key]);
        let may_gather = self.needs_evidence(books, key) && self.may_gather(books, offers, key);
        let share = books.ranking().share(demand.member);
        let was_behind = move |placed: &Placed| {
            if placed.role == demand.role {
                placed.share >= share
            } else {
                self.is_owed_less(books, placed.role, key)
            }
        };
        self.placements
            .iter()
            .rev()
            .take_while(move |placed| may_gather && placed.natural_ends > record.natural_ends)
            .filter(move |placed| placed.shape != demand.shape && was_behind(placed))
            .filter(move |placed| self.can_gather_on(books, offers, key, placed.agent))
            .copied()
    }

    /// A job gets its hold just before it is passed, unless it cannot be told when that hold would fill.
    fn needs_evidence(&self, books: &Books, key: DemandKey) -> bool {
        !books.waits_in_line(key) || self.records[key].searches_from.is_some()
    }

    /// Whether room should gather for a demand at the cost of another role.
    ///
    /// A demand that is owed a whole task goes ahead of any role of higher rank. One that is owed less is repaid
    /// only out of what the other role has beyond its part, or that role would take the room back by revocation.
    fn is_owed_less(&self, books: &Books, other: RoleKey, key: DemandKey) -> bool {
        let (role, shape, shares) = (books.demand(key).role, books.shape_of(key), books.shares());
        let Some(step) = shares.step(shape).filter(|_| books.roles().get(other).is_some()) else {
            return true;
        };
        if shares.is_owed(Node::Own(role), shape) {
            return books.ranking().rank(other) >= books.ranking().rank(role);
        }
        // What is gathering from the role already will soon be gone from it.
        let gatherers = books
            .gatherings()
            .map(|(key, _)| key)
            .filter(|&key| self.records[key].gathers_from == other);
        let promised = gatherers.fold(Amounts::ZERO, |sum, key| sum + &books.serving(key));
        let has_spare = |node| {
            books.scale().counted.and(shape.kinds).iter().any(|kind| {
                let Balance { held, fair } = shares.balance(node, kind).without(promised[kind]);
                Balance { held, fair: fair * books.part_in_use(kind) }.is_over()
            })
        };
        let lag = |role, other| {
            books.path_apart(role, other).last().map(|node| books.debts().lag(node, books.now()))
        };
        // A child that has lately had more than its share gathers nothing: what its parent is owed is for its siblings.
        let is_due = |node| {
            shares.balance(node, step.kind).is_short()
                && !books.debts().is_in_credit(node, books.now())
        };
        books.path_apart(role, other).all(is_due)
            && lag(role, other) > lag(other, role)
            && books.path_apart(other, role).all(has_spare)
    }

    fn can_gather_on(
        &self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
        agent: AgentKey,
    ) -> bool {
        is_open(books, offers, key, agent)
            && books.shape_of(key).fits_in(&self.gatherable(books, agent))
    }

    /// An agent's capacity, less the tasks that have outlasted a hold there. While they run, another try would
    /// only idle the rest of the agent again.
    fn gatherable(&self, books: &Books, agent: AgentKey) -> Amounts {
        let capacity = books.agent(agent).capacity;
        let Some(&tried_at) = self.tried_at.get(&agent) else { return capacity };
        let lasting = books.grants_on(agent).filter(|grant| grant.since <= tried_at);
        lasting.fold(capacity, |room, grant| room.saturating_sub(&grant.amounts))
    }
}
