//! Things that lapse. A timer is removed when it is cancelled, so none outlives what it names.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use offerd_model::{RescindReason, Time};
use rustc_hash::FxHashMap;

use crate::agent_set::AgentSet;
use crate::{AgentKey, Allocator, DemandKey, FrameworkKey};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// These two are set for the first agent of a [`TimedSet`].
    Unpause(FrameworkKey),
    Unfilter(DemandKey),
    EndBackOff(FrameworkKey),
    EndGathering(DemandKey),
    /// A demand has waited long enough for a preference.
    Relax(DemandKey),
    /// A `min-run` ends that stood in the way of a claim.
    ReviewClaims,
    /// The tasks of an earlier master have had time to be reported.
    EndRecount,
}

type Timers = BTreeSet<(Time, Timer)>;

/// Agents that are each in the set until some time.
#[derive(Debug, Clone, Default)]
pub(crate) struct TimedSet {
    agents: AgentSet,
    /// One for each agent.
    ends: BinaryHeap<Reverse<(Time, AgentKey)>>,
    /// Those that were added again while they were in the set. The later time counts.
    extended: FxHashMap<AgentKey, Time>,
}

impl TimedSet {
    pub(crate) fn agents(&self) -> &AgentSet {
        &self.agents
    }

    pub(crate) fn insert(
        &mut self,
        agent: AgentKey,
        until: Time,
        timers: &mut Timers,
        timer: Timer,
    ) {
        if !self.agents.set(agent, true) {
            let latest = self.extended.entry(agent).or_insert(until);
            *latest = until.max(*latest);
            return;
        }
        if self.first_end().is_none_or(|first| until < first) {
            self.cancel(timers, timer);
            timers.insert((until, timer));
        }
        self.ends.push(Reverse((until, agent)));
    }

    pub(crate) fn clear(&mut self, timers: &mut Timers, timer: Timer) {
        if !self.ends.is_empty() {
            std::mem::take(self).cancel(timers, timer);
        }
    }

    /// Its timer has fired.
    fn lapse(&mut self, now: Time, timers: &mut Timers, timer: Timer) {
        while let Some(&Reverse((_, agent))) =
            self.ends.peek().filter(|Reverse((end, _))| *end <= now)
        {
            self.ends.pop();
            match self.extended.remove(&agent) {
                Some(until) => self.ends.push(Reverse((until, agent))),
                None => _ = self.agents.set(agent, false),
            }
        }
        timers.extend(self.first_end().map(|first| (first, timer)));
    }

    fn cancel(&self, timers: &mut Timers, timer: Timer) {
        self.first_end().into_iter().for_each(|first| _ = timers.remove(&(first, timer)));
    }

    fn first_end(&self) -> Option<Time> {
        self.ends.peek().map(|&Reverse((end, _))| end)
    }
}

impl Allocator {
    pub(crate) fn fire_timers(&mut self, now: Time) {
        while let Some(&(since, offer)) = self.offers.first()
            && since + self.settings.offer_timeout <= now
        {
            self.take_back_unanswered(offer, RescindReason::Expired, now);
        }
        while let Some(&(at, timer)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            self.claims.note_change();
            match timer {
                Timer::Unpause(framework) => {
                    self.frameworks[framework].paused.lapse(now, &mut self.timers, timer);
                    self.demands_of(framework).into_iter().for_each(|demand| self.unpark(demand));
                }
                Timer::Unfilter(demand) => {
                    self.demands[demand].filters.lapse(now, &mut self.timers, timer);
                    self.unpark(demand);
                }
                Timer::EndGathering(demand) => self.give_up_gathering(demand, now),
                Timer::Relax(demand) => self.relax(demand),
                Timer::ReviewClaims => self.claims.retry_at = None,
                Timer::EndRecount => self.end_recount(),
                Timer::EndBackOff(framework) => {
                    self.frameworks[framework].conduct.no_offers_until = None;
                    self.demands_of(framework).into_iter().for_each(|demand| self.settle(demand));
                }
            }
        }
    }
}
