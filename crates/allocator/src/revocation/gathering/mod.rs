//! Gathering: a hold for a demand that cannot have tasks revoked for it, in which room collects as tasks end.
//!
//! `timed.rs` and `evidence.rs` say who gets one, and where. This file says how long one lasts.

mod evidence;
mod timed;

use std::collections::VecDeque;
use std::time::Duration;

use offerd_model::Time;
use offerd_model::limits::DURATION;
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::forecast::Forecast;
use crate::books::{Action, Books, Plan};
use crate::offers::Offers;
use crate::primitives::{
    Account, AgentKey, DemandKey, Rank, RoleKey, ShapeKey, Timer, Timers, doubling,
};
use crate::quota::limits;
use crate::state::{self, Change, Node};

/// How long a hold may take to fill. It doubles each time that one does not, and so does the rest in between.
const FIRST_TRY: Duration = Duration::from_secs(300);
const LONGEST_TRY: Duration = Duration::from_secs(4 * 3600);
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
    /// Whether it could be told when that hold would fill.
    has_forecast: bool,
    /// If its last look could not tell which agent will have room first: when it may look again.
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

    pub(super) fn take_ended(&mut self) -> Option<RoleKey> {
        self.ended.take()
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
            Some(fills) => doubling(LONGEST_TRY, tries, DURATION).max(2 * (fills.at - now)),
            None => doubling(FIRST_TRY, tries, LONGEST_TRY),
        };
        (record.gathers_until, record.rests_until) = (Some(now + length), Time::default());
        (record.gathers_from, record.has_forecast) = (from, fills.is_some());
        self.timers.set(now + length, Timer::EndGathering(key));
        // A job's task must finish in the end, however long it is.
        let longest = if books.waits_in_line(key) { DURATION } else { LONGEST_MIN_RUN };
        let min_run = doubling(FIRST_MIN_RUN, record.losses.saturating_add(1), longest);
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
