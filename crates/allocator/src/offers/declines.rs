//! What frameworks have declined, and so are not offered again, or are offered last.
//!
//! Declining an agent has three effects:
//!
//! - The framework gets nothing from that agent for a short *rest*, so that it cannot spin the master.
//! - If it asked for a *filter*, that one demand gets nothing from the agent until the filter ends.
//! - The agent goes to the other frameworks first, whatever their rank, until one uses it or all have declined.
//!   The rest alone would not do: a few slow decliners of low rank could hand an agent round for ever.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use offerd_model::Time;
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use crate::books::{Action, Books, Plan};
use crate::placement::Refused;
use crate::primitives::{AgentKey, AgentSet, DemandKey, FrameworkKey, Timer, Timers};
use crate::state::Change;

const REST: Duration = Duration::from_millis(100);

/// A round offers the free room twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OfferPass {
    /// A framework gets nothing from an agent that it has declined, so the others have their pick.
    OthersFirst,
    /// It gets what they have left, and then that agent starts going round afresh.
    Leftovers,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Declines {
    frameworks: SecondaryMap<FrameworkKey, Decliner>,
    filters: SecondaryMap<DemandKey, TimedSet>,
    /// For each agent, the frameworks whose `declined` set has it.
    declined_by: Vec<Vec<FrameworkKey>>,
    /// The agents for which that list may have any. Testing this first saves a cache miss on each launch.
    declined_by_any: AgentSet,
    timers: Timers,
}

#[derive(Debug, Clone, Default)]
struct Decliner {
    /// The agents that go to the other frameworks first.
    declined: AgentSet,
    /// The agents that it has only just declined.
    resting: TimedSet,
}

impl Declines {
    /// The agents that a demand is not offered in a pass. Those that are drained too soon for it are among them.
    pub(crate) fn refused<'a>(
        &'a self,
        books: &'a Books,
        key: DemandKey,
        pass: OfferPass,
    ) -> Refused<'a> {
        let Decliner { declined, resting } = &self.frameworks[books.demand(key).framework];
        let in_pass = if pass == OfferPass::OthersFirst { declined } else { &resting.agents };
        [self.filtered(key), &resting.agents, in_pass, books.closed_to(key)]
    }

    /// Whether a demand is not offered an agent in either pass, for now.
    pub(crate) fn refuses(&self, books: &Books, key: DemandKey, agent: AgentKey) -> bool {
        self.refused(books, key, OfferPass::Leftovers).iter().any(|set| set.contains(agent))
    }

    pub(super) fn refuses_any(&self, books: &Books, key: DemandKey) -> bool {
        self.refused(books, key, OfferPass::Leftovers).iter().any(|set| !set.is_empty())
    }

    /// Whether one given agent has room for a demand, and may be offered to it in a pass.
    pub(super) fn would_take(
        &self,
        books: &Books,
        key: DemandKey,
        agent: AgentKey,
        pass: OfferPass,
    ) -> bool {
        books.fit(books.demand(key).shape).now.contains(agent)
            && !self.refused(books, key, pass).iter().any(|set| set.contains(agent))
    }

    /// The agents on which a demand has a filter.
    pub(crate) fn filtered(&self, key: DemandKey) -> &AgentSet {
        &self.filters[key].agents
    }

    /// If a demand has a filter on every agent that could run it: when the first of those ends.
    pub(super) fn refuses_all_until(&self, books: &Books, key: DemandKey) -> Option<Time> {
        let (filters, capable) =
            (&self.filters[key], &books.fit(books.demand(key).loosest()).capable);
        let closed = [&filters.agents, books.agents().offline()];
        filters.first_end().filter(|_| capable.cycle(0, &closed).next().is_none())
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        match *change {
            Change::Declined { demand, agent, filter } => self.note(demand, agent, filter, books),
            Change::OfferUsed(agent) => self.forget(agent),
            Change::AgentAdded => self.declined_by.push(Vec::new()),
            Change::DemandAdded(demand) => drop(self.filters.insert(demand, TimedSet::default())),
            Change::DemandRestated(demand) | Change::DemandRemoved(demand) => {
                self.filters[demand].clear(&mut self.timers, Timer::EndFilter(demand));
            }
            Change::FrameworkAdded(key) => drop(self.frameworks.insert(key, Decliner::default())),
            Change::FrameworkRemoved(key) => {
                let mut framework = self.frameworks.remove(key).expect("the framework was added");
                for agent in framework.declined.iter() {
                    self.declined_by[agent.index()].retain(|&other| other != key);
                }
                framework.resting.clear(&mut self.timers, Timer::EndDeclineRest(key));
            }
            _ => {}
        }
    }

    /// Notes that an agent is being offered. If that is as a leftover, it starts going round afresh.
    pub(super) fn note_offer(&mut self, agent: AgentKey, pass: OfferPass) {
        if pass == OfferPass::Leftovers {
            self.forget(agent);
        }
    }

    pub(super) fn next_timer(&self) -> Option<(Time, Timer)> {
        self.timers.first()
    }

    pub(super) fn end_rest(&mut self, key: FrameworkKey, books: &Books) -> Plan {
        let timer = Timer::EndDeclineRest(key);
        self.frameworks[key].resting.expire(books.now(), &mut self.timers, timer);
        books.demands_of(key).map(Action::Wake).collect()
    }

    pub(super) fn end_filter(&mut self, key: DemandKey, books: &Books) -> Plan {
        self.filters[key].expire(books.now(), &mut self.timers, Timer::EndFilter(key));
        vec![Action::Wake(key)]
    }

    fn note(&mut self, demand: DemandKey, agent: AgentKey, filter: Duration, books: &Books) {
        let (key, now, timers) = (books.demand(demand).framework, books.now(), &mut self.timers);
        let framework = &mut self.frameworks[key];
        if framework.declined.set(agent, true) {
            self.declined_by[agent.index()].push(key);
            self.declined_by_any.set(agent, true);
        }
        framework.resting.insert(agent, now + REST, timers, Timer::EndDeclineRest(key));
        if filter > REST {
            self.filters[demand].insert(agent, now + filter, timers, Timer::EndFilter(demand));
        }
    }

    fn forget(&mut self, agent: AgentKey) {
        if self.declined_by_any.set(agent, false) {
            for framework in self.declined_by[agent.index()].drain(..) {
                self.frameworks[framework].declined.set(agent, false);
            }
        }
    }
}

/// Agents that are each in the set until some time. One timer is kept set, for the first of those times.
#[derive(Debug, Clone, Default)]
struct TimedSet {
    agents: AgentSet,
    /// One end for each agent.
    ends: BinaryHeap<Reverse<(Time, AgentKey)>>,
    /// The agents that were added again while they were in the set, each with its later end.
    extended: FxHashMap<AgentKey, Time>,
}

impl TimedSet {
    fn insert(&mut self, agent: AgentKey, until: Time, timers: &mut Timers, timer: Timer) {
        if !self.agents.set(agent, true) {
            let latest = self.extended.entry(agent).or_insert(until);
            *latest = until.max(*latest);
            return;
        }
        if self.first_end().is_none_or(|first| until < first) {
            self.cancel(timers, timer);
            timers.set(until, timer);
        }
        self.ends.push(Reverse((until, agent)));
    }

    fn clear(&mut self, timers: &mut Timers, timer: Timer) {
        if !self.ends.is_empty() {
            std::mem::take(self).cancel(timers, timer);
        }
    }

    /// Removes the agents whose time is up.
    fn expire(&mut self, now: Time, timers: &mut Timers, timer: Timer) {
        self.cancel(timers, timer);
        while let Some(&Reverse((end, agent))) = self.ends.peek()
            && end <= now
        {
            self.ends.pop();
            if let Some(until) = self.extended.remove(&agent) {
                self.ends.push(Reverse((until, agent)));
            } else {
                self.agents.set(agent, false);
            }
        }
        if let Some(first) = self.first_end() {
            timers.set(first, timer);
        }
    }

    fn cancel(&self, timers: &mut Timers, timer: Timer) {
        if let Some(first) = self.first_end() {
            timers.cancel(first, timer);
        }
    }

    fn first_end(&self) -> Option<Time> {
        self.ends.peek().map(|&Reverse((end, _))| end)
    }
}
