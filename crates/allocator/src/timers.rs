//! Things that lapse. A timer is removed when it is cancelled, so none outlives what it names.

use std::collections::BTreeSet;

use offerd_model::{RescindReason, Time};
use rustc_hash::FxHashMap;

use crate::agent_set::AgentSet;
use crate::{AgentKey, Allocator, DemandKey, FrameworkKey};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Unpause(FrameworkKey, AgentKey),
    Unfilter(DemandKey, AgentKey),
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
    until: FxHashMap<AgentKey, Time>,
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
        if let Some(old) = self.until.insert(agent, until) {
            timers.remove(&(old, timer));
        }
        timers.insert((until, timer));
        self.agents.set(agent, true);
    }

    pub(crate) fn clear(&mut self, timers: &mut Timers, timer: impl Fn(AgentKey) -> Timer) {
        for (agent, until) in std::mem::take(self).until {
            timers.remove(&(until, timer(agent)));
        }
    }

    fn lapse(&mut self, agent: AgentKey) {
        self.until.remove(&agent);
        self.agents.set(agent, false);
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
                Timer::Unpause(framework, agent) => {
                    self.frameworks[framework].paused.lapse(agent);
                    self.demands_of(framework).into_iter().for_each(|demand| self.unpark(demand));
                }
                Timer::Unfilter(demand, agent) => {
                    self.demands[demand].filters.lapse(agent);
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
