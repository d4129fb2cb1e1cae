//! Gathering: a hold for a demand that is too large to revoke for, in which room collects as tasks end.
//!
//! A hold keeps room idle, so a demand gets one only on evidence that it is starving: it has waited, it has no
//! valid claim, tasks have ended meanwhile, and room on an agent that could take it went to a smaller demand
//! of a role that is owed less. Being owed the most is not enough. Some role always is, and in a cluster
//! where nothing ends it would hold an agent to no purpose.

use std::collections::VecDeque;
use std::time::Duration;

use offerd_model::Time;
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::forecast::{self, Forecast};
use super::has_room;
use super::schedule::Schedule;
use super::search::STRETCH;
use crate::books::{Action, Books, Plan};
use crate::fairness::Precedence;
use crate::offers::{Offers, patience};
use crate::placement::gang_fit::{self, OtherTasks};
use crate::primitives::{
    Account, AgentKey, Amounts, DemandKey, Rank, RoleKey, ShapeKey, Timer, Timers, doubling,
};
use crate::quota::{guarantees, limits};
use crate::state::{self, Balance, Change, Node};

/// The number of recent placements that are kept as evidence.
const PLACEMENTS: usize = 64;
/// How long a hold may take to fill. It doubles each time that one does not, and so does the rest in between.
const FIRST_TRY: Duration = Duration::from_secs(300);
const LONGEST_TRY: Duration = Duration::from_secs(4 * 3600);
const SEARCH_EVERY: Duration = Duration::from_millis(100);
/// How long a task that starts in gathered room is safe. It doubles each time that such a task is revoked.
const FIRST_MIN_RUN: Duration = Duration::from_secs(60);
const LONGEST_MIN_RUN: Duration = Duration::from_secs(4 * 3600);

#[derive(Debug, Clone, Default)]
pub(super) struct Gathering {
    records: SecondaryMap<DemandKey, Record>,
    placements: VecDeque<Placed>,
    /// Where the next look for the agent that will have room first begins.
    next_agent: usize,
    /// For each agent on which a hold has gathered in vain: when the last such hold began.
    tried_at: FxHashMap<AgentKey, Time>,
    /// The role from which the last hold to end was gathering, until [`Gathering::take_ended`].
    ended: Option<RoleKey>,
    timers: Timers,
}

/// One demand's history of starving and gathering.
#[derive(Debug, Clone, Default)]
struct Record {
    /// While it has a gathering hold: when that is given up.
    gathers_until: Option<Time>,
    /// After a hold that did not fill: when it may have another.
    rests_until: Time,
    /// The role to which room was going when its last hold began.
    gathers_from: RoleKey,
    has_forecast: bool,
    /// When it may next look for the agent that will have room first.
    /// It is `None` unless its last look could not tell.
    searches_from: Option<Time>,
    failures: u32,
    /// Its tasks that started in gathered room and were revoked.
    losses: u32,
    /// When it was first seen starving, since it was last served.
    starving_since: Option<Time>,
    /// A placement is evidence only if more tasks than this had ended by then.
    natural_ends: u64,
}

impl Record {
    fn forget_evidence(&mut self, books: &Books) {
        (self.starving_since, self.natural_ends) = (None, books.natural_ends());
    }
}

/// Free room that went to a demand, and the share that its framework had just before.
#[derive(Debug, Clone, Copy)]
struct Placed {
    agent: AgentKey,
    shape: ShapeKey,
    role: RoleKey,
    share: Rank,
    natural_ends: u64,
}

impl Gathering {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        match *change {
            Change::TurnTaken { demand, free_room_on: Some(agent), .. } => {
                if !is_in_arrears(books, demand) {
                    self.records[demand].forget_evidence(books);
                }
                self.note_placement(books, demand, agent);
            }
            Change::WaitBegan(demand) | Change::WaitEnded(demand) => {
                self.records[demand].forget_evidence(books);
            }
            Change::GatheringEnded(demand) => {
                let record = &self.records[demand];
                self.ended = (!record.has_forecast).then_some(record.gathers_from);
                self.records[demand].forget_evidence(books);
                self.stop_timer(demand);
            }
            Change::GatheredTaskLost(demand) => {
                if let Some(record) = self.records.get_mut(demand) {
                    record.losses += 1;
                }
            }
            Change::DemandAdded(demand) => {
                self.records.insert(demand, Record::default());
            }
            _ => {}
        }
    }

    pub(super) fn until(&self, key: DemandKey) -> Option<Time> {
        self.records[key].gathers_until
    }

    pub(super) fn next_timer(&self) -> Option<(Time, Timer)> {
        self.timers.first()
    }

    /// Whether a waiting demand with no valid claim has been passed over where it could gather.
    pub(super) fn is_starving(&self, books: &Books, offers: &Offers, key: DemandKey) -> bool {
        match books.demand(key).gang {
            Some(_) => self.choose_agents(books, offers, key).is_some(),
            None => {
                self.passed_over_on(books, offers, key).next().is_some() && !has_room(books, key)
            }
        }
    }

    /// The holds for a demand that has been starving for long enough. If it has not, a review is set for then.
    /// A role in arrears whose tasks turn over need not wait: its debt shows that it has been starving.
    pub(super) fn try_to_start(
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

    pub(super) fn take_ended(&mut self) -> Option<RoleKey> {
        self.ended.take()
    }

    /// Keeps what had gathered on an agent for the next demand in arrears, when the end of one large task has filled
    /// the hold there. Otherwise that room would go back to the small tasks of role `from`, with nothing gained.
    pub(super) fn pass_on(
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

    /// A hold for a job that is about to be passed, if it can be told when the hold would fill.
    pub(super) fn keep_place(
        &mut self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
        from: RoleKey,
    ) -> Option<Plan> {
        let (when, agents) = self.first_room(books, offers, key)?;
        Some(self.start(books, key, from, &agents, Some(when)))
    }

    /// A hold for a patient claim, if timeouts say when it would fill.
    pub(super) fn start_with_known_end(
        &mut self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
    ) -> Option<Plan> {
        let (when, agents) =
            self.first_room(books, offers, key).filter(|(when, _)| !when.is_guess)?;
        Some(self.start(books, key, RoleKey::default(), &agents, Some(when)))
    }

    /// A search that fails is not made again for a while, since each placement could ask for it.
    fn first_room(
        &mut self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
    ) -> Option<(Forecast, Vec<AgentKey>)> {
        let (demand, now) = (books.demand(key), books.now());
        if !self.may_gather(books, offers, key)
            || self.records[key].searches_from > Some(now)
            || !may_be_the_gang(books, key)
        {
            return None;
        }
        let (fit, most) = (books.fit(demand.shape), STRETCH + demand.size() as usize);
        let mut agents: Vec<_> = fit
            .allowed
            .cycle(self.next_agent, &[])
            .take(most)
            .chain(fit.now.iter().take(most))
            .collect();
        self.next_agent += most;
        self.next_agent %= books.agents().len().max(1);
        agents.sort_unstable();
        agents.dedup();
        agents.retain(|&agent| is_open(books, offers, key, agent));
        let found = forecast::first_room(books, key, agents.into_iter());
        self.records[key].searches_from = found.is_none().then(|| now + SEARCH_EVERY);
        found
    }

    fn start(
        &mut self,
        books: &Books,
        key: DemandKey,
        from: RoleKey,
        agents: &[AgentKey],
        fills: Option<Forecast>,
    ) -> Plan {
        let (record, now) = (&mut self.records[key], books.now());
        let tries = record.failures.saturating_add(1);
        // Backfill keeps the room of a hold with a forecast in use, so that hold can afford to wait out wrong guesses.
        let length = match fills {
            Some(fills) => doubling(LONGEST_TRY, tries, Duration::MAX).max(2 * (fills.at - now)),
            None => doubling(FIRST_TRY, tries, LONGEST_TRY),
        };
        (record.gathers_until, record.rests_until) = (Some(now + length), Time::default());
        (record.gathers_from, record.has_forecast) = (from, fills.is_some());
        self.timers.set(now + length, Timer::EndGathering(key));
        let min_run = doubling(FIRST_MIN_RUN, record.losses.saturating_add(1), LONGEST_MIN_RUN);
        let is_promised = fills.is_some_and(|fills| !fills.is_guess);
        vec![Action::Gather(key, state::Gathering::on(agents, now, min_run, is_promised))]
    }

    /// Ends a hold that has not filled in time.
    pub(super) fn give_up(&mut self, key: DemandKey, books: &Books) -> Plan {
        self.stop_timer(key);
        let record = &mut self.records[key];
        record.failures = record.failures.saturating_add(1);
        record.rests_until = books.now() + doubling(FIRST_TRY, record.failures, LONGEST_TRY) / 2;
        let gathering = books.gathering_of(key).expect("its timer ends with it");
        self.tried_at.extend(gathering.tasks.keys().map(|&agent| (agent, gathering.since)));
        vec![Action::EndGathering(key)]
    }

    fn stop_timer(&mut self, key: DemandKey) {
        if let Some(until) = self.records[key].gathers_until.take() {
            self.timers.cancel(until, Timer::EndGathering(key));
        }
    }

    fn note_placement(&mut self, books: &Books, key: DemandKey, agent: AgentKey) {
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

    fn may_gather(&self, books: &Books, offers: &Offers, key: DemandKey) -> bool {
        let (demand, now) = (books.demand(key), books.now());
        demand.holds.is_empty()
            && books.gathering_of(key).is_none()
            && !offers.recovery().is_view_partial()
            && self.records[key].rests_until <= now
            && demand.takes_revocable()
            && !demand.borrows()
            && offers.back_off().no_claims_until(demand.framework, now).is_none()
            && limits::short_for(books, key, Account::held).is_none()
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

/// Whether a role keeps falling behind though it is served. That happens where each of its tasks that ends makes room
/// for just one more, and smaller tasks have the rest.
fn is_in_arrears(books: &Books, key: DemandKey) -> bool {
    let node = Node::Own(books.demand(key).role);
    !books.demand(key).borrows() && books.debts().is_in_arrears(node, books.now())
}

/// Whether room could gather for a demand on an agent. A job may take over the hold of a job that it outranks.
fn is_open(books: &Books, offers: &Offers, key: DemandKey, agent: AgentKey) -> bool {
    books.agent(agent).online
        && books.fit(books.demand(key).shape).allowed.contains(agent)
        && books.agent(agent).holds.is_empty()
        && books.agent(agent).gathers_for().is_none_or(|other| outranks(books, key, other))
        && !offers.declines().refuses(books, key, agent)
}

/// Only one gang gathers at a time, since each can idle many agents.
fn may_be_the_gang(books: &Books, key: DemandKey) -> bool {
    let is_gang = |key| books.demand(key).gang.is_some();
    !is_gang(key)
        || books.gatherings().all(|(other, _)| !is_gang(other) || outranks(books, key, other))
}

fn outranks(books: &Books, key: DemandKey, other: DemandKey) -> bool {
    let (demand, other) = (books.demand(key), books.demand(other));
    demand.member == other.member && demand.priority > other.priority
}
